"""The `install-script` hatch: lets one version of a package, with one content, run its install script.

The package is read inside the sandbox, and its script runs there. This side shows the text, remembers which
content the person allowed, and tells the sandbox of each open grant.
"""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.events import Event
from containment.files import write_atomically
from containment.inside.install_scripts import protocol
from containment.inside.install_scripts.protocol import Allowance, NoScript, ScriptDescription
from containment.inside.messages import BadMessage
from containment.policy.hatches import Kind
from containment.sandbox import listeners
from containment.sandbox.async_channel import readable
from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Grant, Proposal
from containment.text import counted, plain

FORMAT = 1
_DESCRIBE_TIMEOUT = 30
_MAX_OUTPUT = 512 << 10
_MAX_TEXT = protocol.MAX_BYTES + (16 << 10)
_MAX_REMEMBERED = 16  # contents of one version
_LINE_LENGTH = 200
_SOURCE = "It was read inside the sandbox, where the agent can change files."
_UNSHOWN = "What these load by a computed name, take from other packages or download is not shown."


class AllowedContents:
    """The digests that the person has allowed for one target in one repository, in any of its sessions."""

    def __init__(self, repository: Path, target: str) -> None:
        name = hashlib.sha256(os.fsencode(f"{repository}\0{target}")).hexdigest()[:32]
        self._file, self._target = state_directory() / "install-scripts" / f"{name}.json", target

    def load(self) -> list[str] | None:
        """None if nothing was ever shown. A damaged file allows nothing, so the person is asked again."""
        try:
            stored = json.loads(self._file.read_bytes())
            return Allowance.from_params(stored).digests or [] if stored["format"] == FORMAT else []
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, LookupError):
            return []

    def add(self, digest: str) -> list[str]:
        digests = [*(it for it in self.load() or () if it != digest), digest][-_MAX_REMEMBERED:]
        stored = {"format": FORMAT, "target": self._target, "digests": digests}
        write_atomically(self._file, json.dumps(stored).encode())
        return digests


class InstallScriptHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context
        self._reading = asyncio.Lock()  # one at a time, since each hashes a whole package

    async def propose(self, target: str, *, is_standing: bool) -> Proposal:
        if is_standing:  # it covers the content that was allowed before, if any was
            return Proposal(Kind.INSTALL_SCRIPT, target, functools.partial(self._open, None))
        if self._context.policy.install_scripts:
            raise ContainmentError("Install scripts are on in this session.", "Install the package as usual.")
        registry = self._context.registry
        earlier = [
            it for it in registry.grants.values() if (it.kind, it.target) == (Kind.INSTALL_SCRIPT, target)
        ]
        found = await self._describe(target)
        for grant in earlier:
            if grant.is_open and not found.is_covered:  # or it would answer a request for other content
                await registry.revoke(grant.id, by="changed content")
        known = self._contents_of(target).load()
        detail = "runs this install script in the sandbox"
        if known and found.digest not in known:
            detail += "; its content differs from what you allowed before"
        opener = functools.partial(self._open, found.digest)
        return Proposal(Kind.INSTALL_SCRIPT, target, opener, detail, contents=_contents(found))

    def _contents_of(self, target: str) -> AllowedContents:
        return AllowedContents(self._context.checkout.root, target)

    async def _describe(self, target: str) -> ScriptDescription:
        known = self._contents_of(target).load() or []
        try:
            async with asyncio.timeout(_DESCRIBE_TIMEOUT), self._reading:
                answer = protocol.DESCRIPTIONS.decode(await self._output(1, "describe", target, *known))
        except TimeoutError:
            answer = NoScript(f"The sandbox did not read it within {_DESCRIBE_TIMEOUT} s.")
        except BadMessage:
            answer = NoScript("The sandbox's account of it is not valid, or is too long.")
        if isinstance(answer, ScriptDescription):
            texts = (*(it for _, it in answer.commands), *(file.text for file in answer.files))
            if sum(map(len, texts)) + 20 * len(texts) <= _MAX_TEXT:
                return answer
            answer = NoScript("Its commands are too long to read.")
        assert isinstance(answer, NoScript)
        raise ContainmentError(
            f"The install script of {target} cannot be shown. {plain(answer.cause, limit=300)}",
            "Run the install first: it names the scripts that it skips.",
        )

    async def _output(self, stream: int, *arguments: str) -> bytes:
        """Run the program inside, and return the start of its stdout (1) or stderr (2)."""
        process = await self._context.sandbox.exec([protocol.PROGRAM, *arguments], None)
        output, has_ended = bytearray(), False
        try:
            while not has_ended and len(output) < _MAX_OUTPUT:
                await readable(process.streams[stream])
                with contextlib.suppress(BlockingIOError):
                    output += (chunk := os.read(process.streams[stream], 1 << 16))
                    has_ended = not chunk
        finally:
            for descriptor in process.streams:
                os.close(descriptor)
            if not has_ended and arguments[0] == "describe":  # a run ends by itself with its grant
                with contextlib.suppress(OSError, ContainmentError):
                    await asyncio.wait_for(process.signal(signal.SIGTERM), 1)
        return bytes(output)

    async def _open(self, digest: str | None, grant: Grant) -> str:
        context, contents = self._context, self._contents_of(grant.target)
        if context.policy.install_scripts:
            return "install scripts are on in this session anyway"
        file = context.locked.folder.grants / protocol.ALLOWANCES / f"{grant.id}.json"
        try:
            digests = contents.add(digest) if digest else contents.load()
            file.parent.mkdir(exist_ok=True)
            write_atomically(file, protocol.ALLOWANCE.encode(Allowance(grant.target, digests)), 0o644)
        except OSError as error:
            raise ContainmentError(
                f"The grant cannot be stored: {error.strerror}.", "Correct that, and grant it again."
            ) from None
        running = await grant.stack.enter_async_context(contextlib.AsyncExitStack())  # is closed last
        grant.stack.push_async_callback(context.sandbox.refresh_grants)
        grant.stack.callback(file.unlink, missing_ok=True)  # a script that is running ends when this goes
        await context.sandbox.refresh_grants()
        if context.locked.is_running:
            running.push_async_callback(listeners.cancel, asyncio.create_task(self._run(grant.target)))
        return "its script runs now, and again whenever an install brings the same content"

    async def _run(self, target: str) -> None:
        try:
            said = (await self._output(2, "run", target)).decode(errors="replace").splitlines()
        except (OSError, ContainmentError) as error:
            self._context.emit(Event.NOTICE, text=f"The install script of {target} did not start: {error}")
            return
        if results := [line for line in said if not line.startswith("containment:  ")]:
            text = plain(results[-1].removeprefix("containment: "), limit=400)
            self._context.emit(Event.NOTICE, text=f"From the sandbox: {text}")


def _quoted(text: str) -> Iterator[str]:
    """The lines of a package's text, each marked so that none can pass for one of ours."""
    for line in text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else ():
        shown = plain(line.replace("\t", "    "))
        yield from (f"  | {shown[at : at + _LINE_LENGTH]}" for at in range(0, len(shown) or 1, _LINE_LENGTH))


def _contents(found: ScriptDescription) -> tuple[str, ...]:
    lines = [f"From {plain(found.origin, limit=300)}", _SOURCE, f"Content: sha256 {found.digest}"]
    for name, command in found.commands:
        lines += (f"{plain(name, limit=60)}:", *_quoted(command))
    for file in found.files:
        lines += (f"File {plain(file.name, limit=200)}, {counted(file.size, 'byte')}:", *_quoted(file.text))
        lines += [f"NOT SHOWN: {counted(file.cut, 'byte')} of that file."] * bool(file.cut)
    lines += [f"NOT SHOWN: {counted(found.more_files, 'more file')}."] * bool(found.more_files)
    if (over := len(lines) - 2 * protocol.MAX_LINES) > 0:
        lines[-over:] = [f"NOT SHOWN: {counted(over, 'more line')}."]
    return (*lines, _UNSHOWN)
