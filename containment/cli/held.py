"""Holds back the output of a paranoid `run` and scans it for secrets. `release` prints it."""

import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from containment.cli.common import CliParser, confirm, tell
from containment.cli.picking import pick_session
from containment.cli.streams import pass_through
from containment.errors import ContainmentError
from containment.events import Event
from containment.files import remove_tree
from containment.policy.secrets import find_secrets
from containment.session.attachment import Attachment, Ending
from containment.session.handle import Session
from containment.units import format_size

_MAX_HELD = 256 << 20  # of each stream; past it, the command's writes fail
_STREAMS = ("stdout", "stderr")
_MAX_LISTED = 10


def hold_output(attachment: Attachment, session: Session) -> Ending:
    held = session.folder.held
    held.mkdir(exist_ok=True)
    with (held / "stdout").open("ab") as stdout, (held / "stderr").open("ab") as stderr:
        ending = pass_through(attachment, outputs=(stdout.fileno(), stderr.fileno()), limit=_MAX_HELD)
    if not any(path.stat().st_size for path in held.iterdir()):
        remove_tree(held)
    elif not _offer(session, said_yes=False):
        tell(f"The output is held. Release it with: containment release {session.name}")
    return ending


def release_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_flag("--yes", help="do not ask, even if the scan finds a secret")


def release_command(arguments: Namespace) -> None:
    session = pick_session(arguments.name, lambda each: each.folder.held.exists(), "session with held output")
    if not session.folder.held.exists():
        raise ContainmentError(
            f"Session {session.name} has no held output.", "Only `run --level paranoid` holds output back."
        )
    if not _offer(session, said_yes=arguments.yes):
        raise ContainmentError("The output stays held.", "Confirm at the prompt, or with --yes.")


def _offer(session: Session, *, said_yes: bool) -> bool:
    paths = [session.folder.held / name for name in _STREAMS]
    findings = [finding for path in paths for finding in _scan(path)]
    sizes = ", ".join(f"{format_size(path.stat().st_size)} of {path.name}" for path in paths)
    verdict = findings[:_MAX_LISTED] or ["The scan found no secret of a known format."]
    tell("\n".join([f"Held: {sizes}.", *verdict]))
    if not (said_yes or confirm("Release it?")):
        return False
    session.note(Event.NOTICE, text=f"The held output was released: {sizes}.")
    for path, stream in zip(paths, (sys.stdout, sys.stderr), strict=True):
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream.buffer)
        stream.flush()
    remove_tree(session.folder.held)
    return True


def _scan(path: Path) -> list[str]:
    text = os.fsdecode(path.read_bytes())
    findings = [f"{path.name}, line {finding.line}: {finding.kind}" for finding in find_secrets(text)]
    if "\x1b" in text:
        findings.append(f"{path.name} has escape sequences, which a terminal would obey")
    if path.stat().st_size >= _MAX_HELD:
        findings.append(f"{path.name} was cut at {format_size(_MAX_HELD)}")
    return findings
