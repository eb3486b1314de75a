"""The commands on an agent's work: diff, sync, discard, checkpoints and rollback."""

import contextlib
import os
import sys
import time
from argparse import Namespace
from dataclasses import replace

from containment.cli.common import (
    CliParser,
    add_json,
    add_name,
    confirm,
    pick_session,
    show,
    show_json,
    show_table,
    tell,
)
from containment.cli.memory import show_beside_diff, tell_waiting
from containment.errors import ContainmentError
from containment.session import retention
from containment.session.handle import Session
from containment.session.record import State
from containment.session.recovery import recover
from containment.text import plain
from containment.workspace import rejections, reports
from containment.workspace.creation import first_few
from containment.workspace.memory.store import MemoryStore
from containment.workspace.patches import patch_of
from containment.workspace.reports import ActionReport
from containment.workspace.review import Review
from containment.workspace.selection import Selection
from containment.workspace.store import Store

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def pick_work(name: str | None, *, with_work: bool = True) -> tuple[Session, Store]:
    for notice in recover():
        tell(notice)

    def is_open(session: Session) -> bool:
        return session.state in (State.RUNNING, State.KEPT)

    def has_work(session: Session) -> bool:
        if session.state is State.RUNNING or not session.record.settled:
            return True
        folder = session.folder
        return is_open(session) and (
            Store(folder.workspace).has_unmerged_work() or MemoryStore(folder.memory).is_waiting
        )

    def is_known_to_have_work(session: Session) -> bool:
        with contextlib.suppress(ContainmentError):
            return has_work(session)
        return False

    prefers_work = name is None and with_work and any(map(is_known_to_have_work, Session.all()))
    session = pick_session(name, has_work if prefers_work else is_open, "running or kept session")
    return session, Store(session.folder.workspace)


def is_damaged(session: Session) -> bool:
    """Whether its record is. Its saved work can then still be seen and merged."""
    with contextlib.suppress(ContainmentError):
        return not session.record
    return True


def open_review(session: Session, store: Store, checkpoint: str | None) -> Review:
    if checkpoint is None and is_damaged(session):
        tell(f"The record of session {session.name} is damaged. This is its last checkpoint.")
        return store.review()
    return store.review(session.checkpoint() if checkpoint is None else checkpoint)


def report(ending: ActionReport) -> None:
    if ending.summary:
        show(ending.summary)
    for notice in ending.notices:
        tell(notice)


def tell_left_behind(session: Session, review: Review) -> None:
    report(ActionReport(notices=tuple(reports.left_behind(review, session.unsaved()))))


def rejected_paths(selection: Selection) -> str:
    return first_few(sorted({*selection.rejected_files, *(path for path, _ in selection.rejected_hunks)}))


def diff(parser: CliParser) -> None:
    add_name(parser)
    parser.add_argument("--checkpoint", metavar="ID", help="an earlier state, instead of the present one")
    parser.add_argument("--stat", action="store_true", help="list the files, with counts of lines")
    parser.set_defaults(run=_diff)


def _diff(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name)
    with open_review(session, store, arguments.checkpoint) as review:
        if arguments.stat:
            show_table(
                (),
                (
                    (file.status, "binary" if file.is_binary else f"+{file.added} -{file.removed}", file.path)
                    for file in review.files
                ),
            )
        elif sys.stdout.isatty():
            _draw(review.patch(binary=False))
        else:
            sys.stdout.buffer.writelines(patch_of(review))
        sys.stdout.flush()
        if not (selection := rejections.remembered(review)).is_everything:
            tell(f"A merge leaves out what you rejected in: {rejected_paths(selection)}.")
        if review.files and not is_damaged(session) and session.state is State.RUNNING:
            command = f"containment merge {session.name} --checkpoint {review.checkpoint.id}"
            tell(f"The agent is still running. To merge exactly this: {command}")
        tell_left_behind(session, review)
    show_beside_diff(session, whole=not arguments.stat)


def _draw(patch: bytes) -> None:
    for line in os.fsdecode(patch).split("\n")[:-1]:
        colour, text = _COLOURS.get(line[:1]), plain(line, keep="\t")
        print(f"\x1b[{colour}m{text}\x1b[m" if colour and not os.environ.get("NO_COLOR") else text)


def sync(parser: CliParser) -> None:
    add_name(parser)
    parser.set_defaults(run=lambda arguments: sync_session(pick_work(arguments.name, with_work=False)[0]))


def sync_session(session: Session) -> None:
    report(reports.synced(session.name, session.sync()))


def discard(parser: CliParser) -> None:
    add_name(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="discard although there is unmerged work")
    parser.add_argument("--now", action="store_true", help="delete the session for good, and free its space")
    parser.set_defaults(run=_discard)


def _discard(arguments: Namespace) -> None:
    if arguments.now and arguments.name is None:
        raise ContainmentError(
            "--now deletes for good, so it needs a name.", "List them with: containment ls"
        )
    session, _ = pick_work(arguments.name, with_work=False)
    if not arguments.yes and not _is_safe_to_discard(session, now=arguments.now):
        _confirm_discard(session, now=arguments.now)
    if arguments.now:
        session.delete()
        show(f"Deleted {session.name}.")
    else:
        session.discard()
        report(reports.discarded(session.name))


def _is_safe_to_discard(session: Session, *, now: bool) -> bool:
    if now:
        return retention.may_delete_now(session.folder)
    if session.state is State.DISCARDED:
        return True
    session.checkpoint()
    return not retention.has_work(session.folder, replace(session.record, settled=True))


def _confirm_discard(session: Session, *, now: bool) -> None:
    name = session.name
    if unsaved := session.unsaved():
        tell(reports.only_in_session(name, unsaved))
    tell_waiting(session)
    holds = "is damaged, and may have" if is_damaged(session) else "has"
    if not confirm(f"Session {name} {holds} unmerged work. {'Delete it for good' if now else 'Discard it'}?"):
        raise ContainmentError(
            f"Session {name} {holds} unmerged work, and was kept.",
            f"See it with `containment diff {name}`, or discard it with --yes.",
        )


def checkpoints(parser: CliParser) -> None:
    add_name(parser)
    add_json(parser)
    parser.set_defaults(run=_checkpoints)


def _checkpoints(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name, with_work=False)
    session.checkpoint()
    listed = store.checkpoints()
    if arguments.json:
        fields = ("id", "label", "time", "files", "added", "removed", "thinned")
        show_json([{name: getattr(checkpoint, name) for name in fields} for checkpoint in listed])
        return
    rows = (
        (
            each.id,
            time.strftime("%b %d %H:%M:%S", time.localtime(each.time)),
            each.files,
            f"+{each.added} -{each.removed}",
            each.label,
        )
        for each in listed
    )
    show_table(("ID", "TIME", "FILES", "LINES", "WHEN"), rows)


def rollback(parser: CliParser) -> None:
    add_name(parser, optional=False)
    parser.add_argument("checkpoint", metavar="ID", help="from `containment checkpoints`")
    parser.set_defaults(run=_rollback)


def _rollback(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name)
    undo = session.rollback(arguments.checkpoint)
    if (target := store.state.find(arguments.checkpoint)).thinned:
        tell(reports.thinning_notice(target.id, target.thinned))
    show(f"Rolled back to {arguments.checkpoint}. Undo it with: containment rollback {session.name} {undo}")
