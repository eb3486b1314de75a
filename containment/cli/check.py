"""`check`: runs the project's tests on what would land, in a fresh sandbox, and records the result."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from argparse import REMAINDER, SUPPRESS, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from containment import code_snapshot
from containment.cli import front_ends
from containment.cli.common import CliParser, is_interactive, tell
from containment.cli.held import hold_output
from containment.cli.options import offer_trust
from containment.cli.picking import pick_work
from containment.cli.start import request_with_saved_flags
from containment.cli.streams import pass_through
from containment.errors import ContainmentError
from containment.events import Event
from containment.host.agents.redaction import redact
from containment.policy.hosts import join_port
from containment.session.attachment import Attachment, Ending
from containment.session.check.folders import temporary_folder
from containment.session.check.output import OutputTail
from containment.session.check.result import CheckOutcome, CheckResult, rejections_digest
from containment.session.check.temporary import CheckJob, policy_for_check
from containment.session.handle import Session
from containment.session.hatches.kept import copy_kept
from containment.session.journal import JournalReader
from containment.session.launch import launch
from containment.session.past_access import blocked_hosts
from containment.session.start_request import StartMode, StartRequest
from containment.workspace import rejections
from containment.workspace.creation import first_few
from containment.workspace.landing import find_target, last_branch
from containment.workspace.review import Review
from containment.workspace.selection import Selection
from containment.workspace.store import Store

_SAVE_INTERVAL = 1
_MAX_HOSTS = 100  # in the journal


def check_arguments(parser: CliParser) -> None:
    parser.usage = "containment check [NAME] [-- COMMAND…]"
    parser.epilog = (
        "With no COMMAND, it runs the setting `check`, or else the command of the last check.\n\n"
        "example:\n  containment check calm-otter -- npm test"
    )
    # The review has a checkpoint and a selection of its own, and gives them as JSON on stdin.
    parser.add_flag("--from-review", help=SUPPRESS)
    parser.add_argument("command", metavar="COMMAND", nargs=REMAINDER, help=SUPPRESS)


def check_command(arguments: Namespace) -> int:
    name, typed = _name_and_command(arguments.command)
    session = pick_work(name)
    store = Store(session.folder.workspace)
    if is_interactive():
        offer_trust(store.project().root)
    request = request_with_saved_flags(
        session, StartMode.CHECK, typed, {"deny": blocked_hosts(session.folder)}
    )
    command, is_typed = _choose_command(session, request, typed)
    work, selection = _shown_work(store) if arguments.from_review else _latest_work(session, store)
    with open(os.devnull) as nothing:  # the command gets no input, so none is taken from the caller
        os.dup2(nothing.fileno(), 0)
    checkout = request.checkout
    checkout.directory = checkout.root
    target = find_target(work, checkout, last_branch(work))
    work.close()  # the supervisor cannot share its git process
    policy, notices = policy_for_check(request.policy, session.record)
    code_snapshot.pin()  # now, so that a kill during this slow step leaves no folder
    with temporary_folder() as folder:
        copy_kept(session.folder, folder)
        result = CheckResult(
            sandbox=folder.name,
            started=time.time(),
            command=command,
            is_typed=is_typed,
            checkpoint=work.checkpoint.id,
            work=work.tree,
            rejections=rejections_digest(selection),
            reveal=list(policy.reveal),
            remarks=[*request.notices, *notices],
            branch=target.branch or "",
        )
        request = replace(
            request,
            name=folder.name,
            command=command,
            policy=policy,
            from_ref=target.tip,
            standing_notices=[*request.standing_notices, *notices],
            check=CheckJob(folder, work, selection, target),
        )
        part = "" if selection.is_everything else ", without what you rejected,"
        tell(f"Checking {result.checkpoint} of {session.name}{part} on top of {result.target}.")
        with folder.journal.open("a+b") as journal:  # kept open, since the supervisor deletes it at its end
            run = _CheckRun(session, result, Path(f"/dev/fd/{journal.fileno()}"), arguments.from_review)
            return run.run(request)


def _name_and_command(words: list[str]) -> tuple[str | None, list[str]]:
    name, rest = (words[0], words[1:]) if words and words[0] != "--" else (None, words)
    if rest and (rest[0] != "--" or len(rest) == 1):
        cause = "There is no command after --." if rest[0] == "--" else f"{rest[0]!r} is not expected here."
        raise ContainmentError(cause, "Write: containment check [NAME] [-- COMMAND…]")
    return name, rest[1:]


def _choose_command(session: Session, request: StartRequest, typed: list[str]) -> tuple[list[str], bool]:
    """Return the command, and whether the person typed it."""
    if typed or request.policy.check:
        return typed or list(request.policy.check), bool(typed)
    if (last := CheckResult.load(session.folder)) and last.is_typed:
        return last.command, True
    tell(*request.standing_notices)  # one may say that the repository's file is not trusted
    raise ContainmentError(
        "There is no command to check with.",
        f"Give one: containment check {session.name} -- COMMAND…\n"
        'Or put one in your settings, such as: check = "make test"',
    )


def _latest_work(session: Session, store: Store) -> tuple[Review, Selection]:
    work = store.review(session.checkpoint())
    return work, rejections.remembered(work)


def _shown_work(store: Store) -> tuple[Review, Selection]:
    shown = json.load(sys.stdin)
    work = store.review(shown["checkpoint"])
    if [work.base, work.tree] != shown["trees"]:  # the hunks would have other numbers
        raise ContainmentError("The review is out of date.", "Reload it, and check again.")
    return work, Selection(frozenset(shown["files"]), frozenset(map(tuple, shown["hunks"])))


class _CheckRun:
    """The front end of a check. It keeps the stored result up to date, however the check ends."""

    def __init__(self, session: Session, result: CheckResult, journal: Path, is_unseen: bool) -> None:
        self._session, self._result, self._journal = session, result, journal
        self._is_unseen = is_unseen  # nobody reads this process's streams
        self._tail = OutputTail()

    def run(self, request: StartRequest) -> int:
        result = self._result
        with result.running(self._session.folder):
            try:
                attachment = launch(request)
                ending = self._follow(attachment, is_held=request.policy.hold_output)
                self._note_ending(ending, attachment.last_signal)
            except ContainmentError as error:
                result.problem, result.status = str(error), error.status
                raise
            finally:
                self._record()
        front_ends.tell_exit_reason(ending)
        front_ends.tell_refusals(JournalReader(self._journal), advice="To allow a host, set network.allow.")
        tell(f"The check {result.verdict}.")
        return result.status

    def _follow(self, attachment: Attachment, *, is_held: bool) -> Ending:
        try:
            front_ends.wait_for_start(attachment)
        except ContainmentError:
            self._result.outcome = CheckOutcome.CONFLICT if self._read_landing() else CheckOutcome.ERROR
            raise
        self._read_landing()
        if not self._is_unseen:
            front_ends.tell_start(attachment)
        feed, *outputs = attachment.streams
        attachment.streams = (feed, *map(self._tail.watch, outputs))
        try:
            with self._saving_output():
                if self._is_unseen:
                    return pass_through(attachment, outputs=(1, 1))
                if is_held:
                    return hold_output(attachment, self._session)
                return pass_through(attachment, as_text=True)
        except ContainmentError:
            raise ContainmentError("The check's sandbox was killed.", "Run the check again.") from None
        finally:
            self._tail.wait_for_end()

    def _read_landing(self) -> bool:
        """Take the files' digest from the supervisor. Returns whether they have conflicts."""
        for entry in JournalReader(self._journal).read():
            if entry["event"] == Event.CHECK:
                self._result.landing = entry["landing"]
                return bool(entry["conflicts"])
        return False

    @contextlib.contextmanager
    def _saving_output(self) -> Iterator[None]:
        """Store the output as it grows, for the review to show."""
        has_ended = threading.Event()

        def save() -> None:
            while not has_ended.wait(_SAVE_INTERVAL):
                if (output := self._tail.text()) != self._result.output:
                    self._result.output = output
                    with contextlib.suppress(OSError):  # the last write reports it
                        self._result.update(self._session.folder)

        (thread := threading.Thread(target=save, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _note_ending(self, ending: Ending, sent: int) -> None:
        """A command that was cut short has not passed, even if it caught the signal and exited with 0."""
        result = self._result
        if ending.reason == "exited" and not sent:
            result.status = ending.status
            result.outcome = CheckOutcome.FAILED if ending.status else CheckOutcome.PASSED
            return
        result.status = ending.status or 128 + (sent or signal.SIGTERM)
        if ending.reason in ("exited", "stopped"):
            result.outcome = CheckOutcome.STOPPED
        else:
            result.outcome, result.problem = CheckOutcome.FAILED, f"It was ended at a limit: {ending.reason}."

    def _record(self) -> None:
        result, session = self._result, self._session
        if result.outcome == CheckOutcome.RUNNING:
            result.outcome = CheckOutcome.STOPPED
        result.output, result.seconds = self._tail.text(), round(time.time() - result.started, 1)
        hosts: dict[str, dict[str, None]] = {"allow": {}, "deny": {}}
        for entry in JournalReader(self._journal).read():
            if entry.get("verdict") in hosts:
                hosts[entry["verdict"]][join_port(entry["host"], entry["port"])] = None
        allowed, refused = (list(each)[:_MAX_HOSTS] for each in hosts.values())
        result.remarks += [f"Refused: {first_few(refused)}."] if refused else []
        try:
            result.update(session.folder)
            session.note(
                Event.CHECK,
                command=[redact(word) for word in result.command],
                checkpoint=result.checkpoint,
                branch=result.branch or None,
                outcome=result.outcome,
                status=result.status,
                seconds=result.seconds,
                allowed=allowed,
                refused=refused,
            )
        except (ContainmentError, OSError) as error:
            tell(f"The result was not recorded in full. {ContainmentError.of(error).cause}")
