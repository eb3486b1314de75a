"""The `package` hatch: shows a system package in the running sandbox.

Each grant has one layer, with all that its package needs and the system lacks. So no grant depends on
another, and any one can end.
"""

import asyncio
import collections
import contextlib
import functools
import os
import re
from collections.abc import Callable

from containment import code_snapshot
from containment.errors import ContainmentError
from containment.host.packages import cache, messages
from containment.host.packages.bundles import Bundle, host_release, load_bundles, save_bundles
from containment.policy.hatches import Kind, net_pattern
from containment.policy.hosts import Target, canonical_host
from containment.policy.rules import Outcome, Reason, judge
from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Grant, Proposal
from containment.text import plain
from containment.units import format_duration

_LOOK_UP_TIMEOUT, _FETCH_TIMEOUT = 300, 3600
_MAX_LOOK_UPS = 8  # that wait at a time
_LOOK_UPS_PER_PERIOD, _PERIOD = 40, 600  # each takes the host a second or two
_ANSWER_LASTS = 300  # seconds, so that a preview and the grant after it agree
_MAX_LINE = 16 << 20


class PackageHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context
        self._job = (context.locked.record.backend, context.policy.image)
        self._pinned = load_bundles(context.locked.folder.packages)
        self._granted: set[str] = set()  # in this run
        self._layers: dict[Grant, cache.HeldLayer] = {}  # of the grants that are open, the oldest first
        self._changing = asyncio.Lock()
        self._look_ups: dict[str, asyncio.Task[Bundle]] = {}
        self._recent: collections.deque[float] = collections.deque(maxlen=_LOOK_UPS_PER_PERIOD)
        self._one_look_up = asyncio.Lock()
        self._answers: dict[str, tuple[float, Bundle]] = {}
        context.stack.push_async_callback(self._close)

    async def propose(self, target: str, *, is_standing: bool) -> Proposal:
        if not self._context.policy.capabilities.packages:
            raise ContainmentError(
                "This backend cannot add a package.",
                "Add it to the session's image."
                if self._context.policy.image
                else "Have it installed on the machine, where it shows at once.",
            )
        bundle = await self._bundle_for(target, is_standing)
        if not bundle.archives:
            if not is_standing:
                raise ContainmentError(f"{target} is installed already.", "There is nothing to grant.")
            return Proposal(Kind.PACKAGE, target, _open_nothing)
        held: dict[Grant, cache.HeldLayer] = {}

        async def prepare(grant: Grant) -> None:
            held[grant] = await self._hold(bundle)
            grant.stack.callback(os.close, held[grant].lock)

        async def open_(grant: Grant) -> str:
            return await self._show(grant, bundle, held.pop(grant))

        return Proposal(
            Kind.PACKAGE, target, open_, bundle.totals, contents=bundle.contents(), prepare=prepare
        )

    async def _bundle_for(self, name: str, is_standing: bool) -> Bundle:
        """The session's own versions, unless a grant of them has ended and somebody asks anew."""
        is_open = any(grant.target == name for grant in self._layers)
        pinned = self._pinned.get(name) if is_standing or is_open or name not in self._granted else None
        if pinned and (is_open or (not self._context.policy.image and pinned.system == host_release())):
            return pinned
        now = self._context.registry.clock()
        self._answers = {key: it for key, it in self._answers.items() if now - it[0] < _ANSWER_LASTS}
        if name in self._answers:
            return self._answers[name][1]
        if name not in self._look_ups:
            if not is_standing:
                self._count_look_up(now)
            self._look_ups[name] = asyncio.create_task(self._look_up(name, pinned, is_standing))
            self._look_ups[name].add_done_callback(functools.partial(self._note_answer, name))
        return await asyncio.shield(self._look_ups[name])  # for whoever asks again, if this client gives up

    def _count_look_up(self, now: float) -> None:
        if len(self._look_ups) >= _MAX_LOOK_UPS:
            raise ContainmentError(f"{_MAX_LOOK_UPS} packages are being looked up.", "Wait, and ask again.")
        if len(self._recent) == self._recent.maxlen and (left := self._recent[0] + _PERIOD - now) > 0:
            raise ContainmentError(
                f"This session has looked up {len(self._recent)} packages within {format_duration(_PERIOD)}.",
                f"Ask again in {format_duration(int(left) + 1)}.",
            )
        self._recent.append(now)

    async def _look_up(self, name: str, pinned: Bundle | None, is_standing: bool) -> Bundle:
        """The agent cannot cause a standing grant, so an image's sources need no allow rule for one."""
        job = messages.LookUpPackage(*self._job, name, pinned)
        async with self._one_look_up:
            return await self._run(job, _LOOK_UP_TIMEOUT, lambda host: is_standing)

    def _note_answer(self, name: str, task: asyncio.Task[Bundle]) -> None:
        del self._look_ups[name]
        if not task.cancelled() and not task.exception():
            self._answers[name] = (self._context.registry.clock(), task.result())

    async def _hold(self, bundle: Bundle) -> cache.HeldLayer:
        shown = set(re.findall(r"(?m)^\w+://([^/:\s]+)", "\n".join(bundle.sources).lower()))
        try:
            for _ in range(2):  # a `prune` may come between the fetch and the lock
                if layer := await asyncio.to_thread(cache.hold_layer, bundle.key):
                    return layer
                await self._run(messages.FetchBundle(*self._job, bundle), _FETCH_TIMEOUT, shown.__contains__)
            raise ContainmentError("The package's files were deleted from the cache.", "Grant it again.")
        except OSError as error:
            raise ContainmentError.of(error) from None
        except ContainmentError:  # these versions may be gone for good
            self._answers.pop(bundle.name, None)
            self._pinned.pop(bundle.name, None)
            raise

    async def _show(self, grant: Grant, bundle: Bundle, layer: cache.HeldLayer) -> str:
        if self._pinned.get(bundle.name) != bundle:
            path = self._context.locked.folder.packages
            try:
                await asyncio.to_thread(save_bundles, path, self._pinned | {bundle.name: bundle})
            except OSError as error:
                raise ContainmentError.of(error) from None
            self._pinned[bundle.name] = bundle
        self._granted.add(bundle.name)
        self._layers[grant] = layer
        grant.stack.push_async_callback(self._hide, grant)
        await self._update_sandbox()
        said = [
            f"{bundle.name} {bundle.archives[0].version} is here, read-only. Its install scripts did not run."
        ]
        said += [f"Left out: {', '.join(layer.left_out[:10])}."] if layer.left_out else []
        return plain(" ".join([*said, *bundle.notes[:10]]), limit=3000)

    async def _hide(self, grant: Grant) -> None:
        del self._layers[grant]
        if self._context.registry.kinds:  # otherwise the session stops, and the sandbox goes as a whole
            await asyncio.sleep(0)  # so that the grants which end together cost one change
            await self._update_sandbox()

    async def _update_sandbox(self) -> None:
        async with self._changing:
            await self._context.sandbox.show_layers([layer.files for layer in self._layers.values()])

    async def _run(
        self, job: messages.PackageJob, timeout: float, is_agreed: Callable[[str], bool]
    ) -> Bundle:
        """Have `package_program` do one job. `is_agreed` says which hosts need no allow rule or grant."""
        command = code_snapshot.python_command("containment.session.hatches.package_program")
        pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=pipe,
                stdout=pipe,
                stderr=nothing,
                cwd="/",
                start_new_session=True,
                limit=_MAX_LINE,
            )
        except OSError as error:
            raise ContainmentError.of(error) from None
        assert process.stdin and process.stdout
        with contextlib.closing(process.stdin):  # which ends it
            process.stdin.write(messages.TO_PACKAGE_PROGRAM.encode(job))
            try:
                async with asyncio.timeout(timeout):
                    while line := await process.stdout.readline():
                        match messages.FROM_PACKAGE_PROGRAM.decode(line):
                            case messages.SourceQuestion(host=host, port=port):
                                answer = self._judge(host, port, is_agreed(host))
                                process.stdin.write(messages.TO_PACKAGE_PROGRAM.encode(answer))
                            case messages.BundleReady(bundle=bundle):
                                return bundle
                            case messages.PackageFailure(cause=cause, fix=fix):
                                raise ContainmentError(
                                    plain(cause, limit=3000), plain(fix, keep="\n", limit=1000)
                                )
            except TimeoutError:
                raise ContainmentError(
                    f"The package manager did not finish within {format_duration(timeout)}.",
                    "Check that this machine reaches its package sources, and try again.",
                ) from None
        raise ContainmentError("The process that gets packages ended early.", "Try again.")

    def _judge(self, host: str, port: int, is_agreed: bool) -> messages.SourceAnswer:
        try:
            self._context.policy.check_host(target := Target(canonical_host(host), port))
        except ContainmentError as error:
            return messages.SourceAnswer(f"{error.cause} {error.fix}".strip())
        verdict = judge(self._context.gateway.rules, target)  # with those added since the start
        if verdict.reason is Reason.DENY_RULE:
            return messages.SourceAnswer(f"{target} is denied: {verdict.rule}.")
        grants = [
            grant
            for grant in self._context.registry.grants.values()
            if grant.is_available
            and (
                grant.kind is Kind.OPEN_NET
                or (grant.kind is Kind.NET and net_pattern(grant.target).matches(target))
            )
        ]
        is_allowed = is_agreed or verdict.outcome is Outcome.ALLOW or bool(grants)
        return messages.SourceAnswer("", is_allowed, verdict.vouched or any(it.vouched for it in grants))

    async def _close(self) -> None:
        for task in (waiting := list(self._look_ups.values())):
            task.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)


async def _open_nothing(grant: Grant) -> str:
    return f"{grant.target} is installed already."
