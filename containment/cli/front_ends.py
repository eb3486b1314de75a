"""Runs a session in the TUI, in the background or on plain streams, and tells the person how it ended."""

import collections
import contextlib
import dataclasses
import os
import threading
from typing import TYPE_CHECKING

from containment.checks.demo_mode import is_demo
from containment.cli.common import confirm, is_interactive, progress_line, tell
from containment.cli.held import hold_output
from containment.cli.signals import terminal_size
from containment.cli.streams import pass_through
from containment.errors import ContainmentError
from containment.events import Event
from containment.loading import importing
from containment.policy.backends import FALLBACK
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.hatches import BUDGET, KEPT_KINDS
from containment.policy.hosts import join_port
from containment.policy.policy import Policy
from containment.policy.rules import QUIET_REASONS, Reason
from containment.sandbox.choice import NoBackend, choose_backend
from containment.session.attachment import Attachment, Ending
from containment.session.handle import Session
from containment.session.journal import JournalReader
from containment.session.launch import launch
from containment.session.record import Folder, State
from containment.session.start_request import StartRequest
from containment.text import counted, plain
from containment.tui.layout import pane_size
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.tui.running import Detached

_MAX_LISTED = 10
_HOW_TO_ALLOW = "Allow a host with --allow HOST, or be asked with --ask."
_UNSEEN_SIZE = 120, 40  # of a session that is started with no terminal


def run_in_tui(request: StartRequest) -> int:
    from containment.session.terminal_host.process import HostProcess  # late: see loading.py

    columns, rows = os.get_terminal_size()
    size = pane_size(columns or 80, rows or 24)
    request = dataclasses.replace(request, size=size, has_tui=True, at_terminal=True, starts_in_view=True)
    attachment, host = launch(request), HostProcess()
    with importing():
        from containment.tui.running import run_sessions  # late: its 120 ms pass as the sandbox is built

    link = host.take_over(_started(attachment, request), size)
    return after_tui(link.name, run_sessions(link, is_new=True), read_only=request.policy.read_only)


def after_tui(name: str, outcome: "Ending | Detached", *, read_only: bool = False) -> int:
    """Say how to come back, or else go on to the review of the session that has ended."""
    if not isinstance(outcome, Ending):
        if not is_demo():
            _tell_way_back(outcome)
        return 0
    session = Session(name)
    tell_exit_reason(outcome)
    tell(*session.remote_notices())
    if session.state is State.KEPT and not (read_only or session.record.options.get("read_only")):
        from containment.cli.review import review_session  # late: it would add 30 ms to `run`

        review_session(session)
    else:
        _tell_what_is_left(session)
    return outcome.status


def _tell_way_back(detached: "Detached") -> None:
    front, running, shells = detached
    tell(*(f"Your shell in {name} has ended with the TUI." for name in shells))
    if len(running) > 1:
        also = f"\nOr go straight to {front}: containment attach {front}" if front else ""
        tell(f"Detached. {len(running)} sessions are still running.\nSee them all: containment attach{also}")
    elif running:
        tell(
            f"Detached. Session {running[0]} is still running.\nReturn to it: containment attach {running[0]}"
        )


def run_detached(request: StartRequest, *, awaits_view: bool) -> int:
    from containment.session.terminal_host.process import HostProcess  # late: see loading.py

    window = terminal_size()
    size = pane_size(*window) if window else _UNSEEN_SIZE
    request = dataclasses.replace(request, size=size, has_tui=True, starts_in_view=awaits_view)
    attachment, host = launch(request), HostProcess()
    attachment = _started(attachment, request)
    host.take_over_unseen(attachment, size, awaits_view=awaits_view)
    print(attachment.name, flush=True)
    tell_start(attachment)
    if window and not is_demo():
        tell(f"It runs in the background. Open it with: containment attach {attachment.name}")
    return 0


def run_on_streams(request: StartRequest) -> int:
    is_held = request.policy.hold_output
    earlier = Folder(request.name).journal if request.name else None
    offset = earlier.stat().st_size if earlier and earlier.exists() else 0
    request = dataclasses.replace(request, size=None if is_held else terminal_size())
    attachment = _started(launch(request), request)
    session = Session(attachment.name)
    tell_start(attachment)
    if not terminal_size():
        threading.Thread(target=_announce_requests, args=(session, offset), daemon=True).start()
    elif session.record.remote:
        threading.Thread(target=_announce_cuts, args=(session, offset), daemon=True).start()
    ending = hold_output(attachment, session) if is_held else pass_through(attachment, size=request.size)
    tell_exit_reason(ending)
    tell(*session.remote_notices())
    tell_refusals(JournalReader(session.folder.journal, offset))
    _tell_what_is_left(session)
    return ending.status


def run_exec(attachment: Attachment) -> int:
    """Run the command of an `exec`. On a terminal, its bytes reach only the emulator, never the real one."""
    wait_for_start(attachment)
    if len(attachment.streams) > 1:
        tell_start(attachment)
        return pass_through(attachment, as_text=True).status
    from containment.session.links import DirectLink  # late: see loading.py
    from containment.tui.exec_app import run_plain  # late: Textual would add 120 ms to `run`

    return run_plain(DirectLink(attachment, terminal_size() or (80, 24))).status


def tell_start(attachment: Attachment) -> None:
    tell(*(attachment.report.notices if is_demo() else attachment.report.lines()))
    attachment.report.mark_printed()


def _started(attachment: Attachment, request: StartRequest) -> Attachment:
    """Wait for the start. If it fails and the person takes the fallback backend, start again on that."""
    try:
        wait_for_start(attachment)
    except ContainmentError:
        if not (fallback := offer_fallback(request.policy)):
            raise
        attachment = launch(request.on_backend(fallback))
        wait_for_start(attachment)
    return attachment


def offer_fallback(policy: Policy) -> str | None:
    """Where no default backend works, offer the weaker one. Returns its name if the person agrees."""
    if policy.backend or not is_interactive():
        return None
    with contextlib.suppress(ContainmentError):
        try:
            choose_backend(policy)
        except NoBackend as error:
            lacking = choose_backend(dataclasses.replace(policy, backend=FALLBACK)).probe().lacking
            tell(str(error))
            tell("\n".join([f"The {FALLBACK} backend does work here, but it is weaker:", *lacking]))
            return FALLBACK if confirm("Use it for this session?") else None
    return None


def wait_for_start(attachment: Attachment) -> None:
    with progress_line() as progress:
        attachment.wait_until_started(progress)


def _announce_requests(session: Session, offset: int) -> None:
    """Print new requests and lost connections, as no TUI does. A terminal is left to the agent."""
    with contextlib.suppress(OSError, ContainmentError):
        for entry in (entry for batch in session.follow(offset) for entry in batch):
            if entry["event"] == Event.REQUEST:
                time = "" if entry["kind"] in (BUDGET, *KEPT_KINDS) else " --for 5m"
                tell(
                    f"Request {entry['id']} is waiting: {entry['kind']} {plain(entry['target'])}\n"
                    f"Answer it with: containment approve {session.name} {entry['id']}{time}"
                )
            elif entry["event"] == Event.DISCONNECT:
                tell(plain(f"{entry['cause']}\n{entry['fix']}", keep="\n"))
            elif entry["event"] == Event.RECONNECT:
                tell("The connection is back.")


def _announce_cuts(session: Session, offset: int) -> None:
    """Say why a raw terminal stands still. This writes over the agent's screen, so not for a short cut."""
    is_told = False
    with contextlib.suppress(OSError, ContainmentError):
        for entry in (entry for batch in session.follow(offset) for entry in batch):
            lines = []
            if entry["event"] == Event.DISCONNECT and session.status().get("disconnected"):
                is_told = True
                lines = f"{entry['cause']}\n{entry['fix']}".splitlines()
                lines.append(f"To end it, from another terminal: containment stop {session.name}")
            elif entry["event"] == Event.RECONNECT and is_told:
                is_told, lines = False, ["The connection is back."]
            if lines:
                os.write(2, ("\r\ncontainment: " + "\r\n  ".join(map(plain, lines)) + "\r\n").encode())


def tell_exit_reason(ending: Ending) -> None:
    if ending.reason == "timeout":
        tell("The command was stopped by --timeout.")
    elif ending.reason not in ("exited", "stopped"):
        tell(f"The command was ended at the session's {ending.reason} limit.")


def tell_refusals(journal: JournalReader, advice: str = _HOW_TO_ALLOW) -> None:
    refused: collections.Counter[tuple[str, str]] = collections.Counter()
    remarks: dict[str, None] = {}
    ceiling = NO_CEILING
    for entry in journal.read():
        if team := entry.get("team_policy"):
            ceiling = Ceiling(team["file"], team["contact"])
        if ceiling and entry.get("verdict") == "deny" and ceiling.origin in entry.get("rule", ""):
            remarks[plain(ceiling.says("does not permit a host that was tried"))] = None
        if entry.get("verdict") == "deny" and entry["reason"] not in QUIET_REASONS:
            refused[join_port(entry["host"], entry["port"]), entry["reason"]] += 1
        if remark := entry.get("error") or (entry["event"] == Event.LIMIT and entry["text"]):
            remarks[plain(remark)] = None
    tell(*list(remarks)[:_MAX_LISTED])
    if not refused:
        return
    lines = [
        f"{plain(target)} ({reason}, {counted(times, 'time')})"
        for (target, reason), times in refused.most_common(_MAX_LISTED)
    ]
    if len(refused) > _MAX_LISTED:
        lines.append(f"and {len(refused) - _MAX_LISTED} more; see `containment log`")
    if any(reason == Reason.UNLISTED for _, reason in refused):
        lines.append(advice)
    tell("\n".join(["Refused:", *lines]))


def _tell_what_is_left(session: Session) -> None:
    unsaved, is_kept = session.unsaved(), session.state is State.KEPT
    if is_demo() or not (unsaved or is_kept):
        return
    from containment.workspace import reports  # late: 11 of the 135 ms of CPU of a run that leaves nothing

    if unsaved:
        tell(reports.only_in_session(session.name, unsaved))
    if not is_kept:
        return
    if session.folder.collected.exists():
        tell(f"What was written to /output is in {session.folder.collected}")
    if notice := session.memory_notice():
        tell(notice)
    changes = session.changes()
    if not changes:
        with Store(session.folder.workspace).review() as review:
            if others := reports.other_work(review):
                tell(others)
    changed = counted(len(changes), "changed file")
    tell(
        f"Session {session.name} is kept, with {changed}.\n"
        f"Review it with: containment review {session.name}   (or diff, merge, discard)"
    )
