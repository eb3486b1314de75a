"""Asks for skipped scripts, describes one to the host, and runs one that is allowed."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from ..channel import Channel
from ..messages import Message
from ..request import FROM_LISTENER, AskForGrant, RequestGranted, RequestRefused, RequestWaiting
from . import node_packages
from .notes import ScriptNote, ScriptNotes, allowances
from .programs import StandIn, say
from .protocol import DESCRIPTIONS, NoScript, ScriptDescription

_KIND = "install-script"
_ASK_TIMEOUT = 45  # for the request to be made; nobody waits for its answer
_RUN_TIMEOUT = 3600
_CHECK_INTERVAL = 0.2
_SHOWN_LOG = 4000


def _read(note: ScriptNote) -> ScriptDescription:
    if note.kind == "node":
        return node_packages.describe(note)
    from . import sources  # late: an install of Node packages does not need urllib or tarfile

    return sources.describe(note)


def _steps(note: ScriptNote) -> Iterable[tuple[list[str], str, dict[str, str]]]:
    """Each command with its folder and variables. A build's pip is kept from going to its stand-in."""
    if note.kind == "node":
        return node_packages.steps(note)
    variables = {"PATH": note.search_path, "_PIP_RUNNING_IN_SUBPROCESS": "1"}
    return [(note.build, note.directory if os.path.isdir(note.directory) else "/", variables)]


def _describe(note: ScriptNote) -> ScriptDescription:
    description = _read(note)
    if description.digest == note.digest_after:
        description.digest = note.digest_before
    return description


def _covers(note: ScriptNote, digest: str) -> bool:
    # A package names itself. With nothing shown, only the name that it is installed under can be believed.
    is_named = note.kind != "node" or note.path.endswith(f"/{note.target.rpartition('@')[0]}")
    return any(is_named if it.digests is None else digest in it.digests for it in allowances(note.target))


def is_allowed(note: ScriptNote) -> bool:
    return bool(allowances(note.target)) and _covers(note, _describe(note).digest)


def _run_steps(note: ScriptNote, digest: str, log: IO[bytes]) -> int | None:
    """The status, or None if the grant ended first. That ends the script too."""
    deadline = time.monotonic() + _RUN_TIMEOUT
    for command, folder, variables in _steps(note):
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            log.write(f"{error}\n".encode(errors="replace"))
            return 126
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_CHECK_INTERVAL)
                if process.returncode is None and not _covers(note, digest):
                    return None
                if time.monotonic() > deadline:
                    log.write(b"It was ended after an hour.\n")
                    return 124
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            return process.returncode if process.returncode > 0 else 128 - process.returncode
    return 0


def run_script(notes: ScriptNotes, note: ScriptNote, *, retry_before: float = 0) -> int:
    """Run an allowed script once, and say how it went. A failure from before that time is tried again."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    log = notes.file(note.path, ".log")
    with notes.locked(note) as note:
        if note.status is None or (note.status and note.ended < retry_before):
            if not _covers(note, digest := _describe(note).digest):
                say(f"{note.target} has changed since it was shown, so its install script did not run.")
                return 1
            note.status = None
            try:
                with log.open("wb", buffering=0) as stream:
                    note.status = _run_steps(note, digest, stream)
            finally:
                note.digest_before, note.digest_after, note.ended = digest, _read(note).digest, time.time()
                notes.save(note)
    if note.status is None:
        say(f"The install script of {note.target} was stopped, since its grant ended.")
        return 1
    if note.status:
        for line in log.read_bytes()[-_SHOWN_LOG:].decode(errors="replace").splitlines():
            say(f"  {line}")
        say(f"The install script of {note.target} failed with status {note.status}. Its output is in {log}")
    else:
        say(f"The install script of {note.target} has run.")
    return note.status


def _ask(port: int, target: str, reason: str) -> Message | None:
    """Make a request, which stays after this returns."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), _ASK_TIMEOUT) as stream:
        channel = Channel(stream, FROM_LISTENER)
        channel.send(AskForGrant(_KIND, target, None, reason))
        return channel.receive()
    return None


def ask_for(stand_in: StandIn, skipped: Sequence[ScriptNote]) -> None:
    """Name each of these scripts and ask for it, without waiting for the answer."""
    answer = None
    for target, note in {note.target: note for note in skipped}.items():
        is_node = note.kind == "node"
        what = "has an install script, which did not run" if is_node else "has no wheel, so it must be built"
        say(f"Install scripts are off. {target} {what}.")
        if stand_in.may_ask or not answer:
            answer = _ask(stand_in.port, target, "an install skipped it" if is_node else "it has no wheel")
        if not stand_in.may_ask:
            continue
        command = f"containment request {_KIND} {shlex.quote(target)}"
        then = "" if is_node else " Then install again."
        if isinstance(answer, RequestWaiting):
            say(f"  The person is asked (request {answer.id}).{then} To wait for the answer: {command}")
        elif isinstance(answer, RequestGranted):
            say(f"  It is allowed now.{then} To run it: {command}")
        else:
            why = (
                f"{answer.cause} {answer.fix}" if isinstance(answer, RequestRefused) else "It was not heard."
            )
            say(f"  The person is not asked. {why.strip()} To ask again: {command}")
    if skipped and not stand_in.may_ask:
        if isinstance(answer, RequestRefused):
            say(f"{answer.cause} {answer.fix}")
        if stand_in.may_be_allowed:
            say(f'To allow asking, the person can set hatches.kinds = ["{_KIND}"], beside any level.')


def _copies(notes: ScriptNotes, target: str) -> list[ScriptNote]:
    """The notes for a target, after looking for packages that were installed with no stand-in."""

    def is_there(folder: Path) -> bool:
        document = node_packages.manifest(folder)
        is_target = node_packages.target_of(document) == target
        return is_target and bool(node_packages.install_commands(folder, document))

    found = [it for it in notes if it.target == target and (it.kind != "node" or is_there(Path(it.path)))]
    if not found:
        packages = node_packages.installed(node_packages.roots_around([Path.cwd()]))
        found = [
            ScriptNote(target, "node", str(it), directory=os.getcwd()) for it in filter(is_there, packages)
        ]
        for note in found:
            notes.save(note)
    return found


def _description(notes: ScriptNotes, target: str, known: Sequence[str]) -> Message:
    """Describe one copy: where they differ, one that the person has not allowed."""
    described = []
    for note in _copies(notes, target):
        try:
            described.append(found := _describe(note))
        except OSError as error:
            return NoScript(f"It cannot be read: {error}.")
        found.is_covered = _covers(note, found.digest)
    if not described:
        return NoScript("No install has left a package of that name and version with a script to run.")
    return min(described, key=lambda it: (it.is_covered, it.digest in known))


def serve_host(stand_in: StandIn, words: list[str]) -> int:
    command, target, *rest = words
    notes = ScriptNotes(stand_in.notes)
    if command == "describe":
        sys.stdout.buffer.write(DESCRIPTIONS.encode(_description(notes, target, rest)))
        return 0
    status, since, changed = 0, float(rest[0]) if rest else 0, []
    for note in _copies(notes, target):
        with notes.locked(note) as note:  # a script that is running changes its package
            is_covered = is_allowed(note)
        if not is_covered:
            changed += [note] * (note.status is None)
        elif note.kind == "source" and not note.build:
            say(f"{target} is built by the next uv command that needs it.")
        elif since or note.status is None:
            status = run_script(notes, note, retry_before=since) or status
    if changed and allowances(target):
        say(f"A copy of {target} has other content than was allowed.")
        ask_for(stand_in, changed)
    return status or int(bool(changed))
