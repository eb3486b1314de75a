"""The commands on an agent's work: `diff`, `sync`, `discard`, `checkpoints` and `rollback`."""

import contextlib
import os
import sys
import time
from argparse import Namespace
from dataclasses import replace

from containment.cli.common import CliParser, confirm, show, show_json, show_table, table_lines, tell
from containment.cli.memory import show_beside_diff, tell_waiting
from containment.cli.picking import pick_work
from containment.errors import ContainmentError
from containment.session import retention
from containment.session.handle import Session
from containment.session.record import State
from containment.session.turns.stored import Turn, by_turn, find_turn, load_turns
from containment.text import counted, plain
from containment.workspace import rejections, reports
from containment.workspace.changes import FileChange
from containment.workspace.comparison import Comparison
from containment.workspace.creation import first_few
from containment.workspace.patches import patch_of
from containment.workspace.reports import ActionReport
from containment.workspace.review import Review
from containment.workspace.seen import SeenChanges
from containment.workspace.selection import Selection
from containment.workspace.state import Checkpoint
from containment.workspace.store import Store

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def is_damaged(session: Session) -> bool:
    """Whether the session's record is damaged. Its saved work can then still be seen and merged."""
    with contextlib.suppress(ContainmentError):
        return not session.record
    return True


def open_review(session: Session, checkpoint: str | None) -> Review:
    store = Store(session.folder.workspace)
    if checkpoint is None and is_damaged(session):
        tell(f"The record of session {session.name} is damaged. This is its last checkpoint.")
        return store.review()
    return store.review(session.checkpoint() if checkpoint is None else checkpoint)


def report(ending: ActionReport) -> None:
    if ending.summary:
        show(ending.summary)
    tell(*ending.notices)


def tell_left_behind(session: Session, review: Review) -> None:
    tell(*reports.left_behind(review, session.unsaved()))


def rejected_paths(selection: Selection) -> str:
    return first_few(sorted({*selection.rejected_files, *(path for path, _ in selection.rejected_hunks)}))


def diff_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_argument("--checkpoint", metavar="ID", help="show this checkpoint, not the latest work")
    parser.add_argument("--turn", metavar="N", type=int, help="show only what this turn changed")
    parser.add_flag("--unreviewed", help="leave out what you have seen in the review")
    parser.add_flag("--stat", help="list only the files and their line counts")


def diff_command(arguments: Namespace) -> None:
    if arguments.turn is not None and (arguments.checkpoint or arguments.unreviewed):
        raise ContainmentError("--turn cannot go with --checkpoint or --unreviewed.", "Give only one.")
    session = pick_work(arguments.name)
    if arguments.turn is not None:
        _diff_turn(session, arguments.turn, stat=arguments.stat)
        return
    with open_review(session, arguments.checkpoint) as review:
        if arguments.unreviewed:
            _diff_unreviewed(session, review, stat=arguments.stat)
        else:
            _print_changes(review, stat=arguments.stat)
        if not (selection := rejections.remembered(review)).is_everything:
            tell(f"A merge leaves out what you rejected in: {rejected_paths(selection)}.")
        if review.files and not is_damaged(session) and session.state is State.RUNNING:
            command = f"containment merge {session.name} --checkpoint {review.checkpoint.id}"
            tell(f"The agent is still running. To merge exactly this: {command}")
        tell_left_behind(session, review)
    show_beside_diff(session, whole=not arguments.stat)
    tell(*session.remote_notices(), *session.mirror_notices())


def _diff_turn(session: Session, number: int, *, stat: bool) -> None:
    if not is_damaged(session):
        session.checkpoint()
    turn = find_turn(session.folder, number)
    tell(_turn_heading(turn))
    with Store(session.folder.workspace).between(turn.start, turn.end) as changed:
        _print_changes(changed, stat=stat)
        if not changed.files:
            tell("It changed no file." if turn.end else "It has changed no file so far.")


def _diff_unreviewed(session: Session, review: Review, *, stat: bool) -> None:
    with SeenChanges(review, session.folder.seen).rest() as rest:
        _print_changes(rest, stat=stat)
        if review.files and not rest.files:
            tell("You have seen every change.")


def _print_changes(changed: Comparison, *, stat: bool) -> None:
    if stat:
        show_table((), map(_stat_row, changed.files))
    elif sys.stdout.isatty():
        _draw(changed.patch(binary=False))
    else:
        sys.stdout.buffer.writelines(patch_of(changed))
    sys.stdout.flush()


def _turn_heading(turn: Turn) -> str:
    return f"Turn {turn.number}{'' if turn.end else ' (open)'}, from {turn.start}: {turn.summary(80)}"


def _stat_row(file: FileChange) -> tuple[str, str, str]:
    return file.status, "binary" if file.is_binary else f"+{file.added} -{file.removed}", file.path


def _draw(patch: bytes) -> None:
    for line in os.fsdecode(patch).split("\n")[:-1]:
        colour, text = _COLOURS.get(line[:1]), plain(line, keep="\t")
        print(f"\x1b[{colour}m{text}\x1b[m" if colour and not os.environ.get("NO_COLOR") else text)


def sync_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_flag("--pr", help="bring in what others pushed to the pull request, not your checkout's work")


def sync_command(arguments: Namespace) -> None:
    session = pick_work(arguments.name, with_work=False)
    if arguments.pr:
        from containment.cli.pull_request import sync_request  # late: no other command here needs the forge

        report(sync_request(session))
    else:
        sync_session(session)


def sync_session(session: Session) -> None:
    name, conflicts = session.name, session.sync()
    report(reports.synced(name, conflicts))
    if conflicts:
        is_running = session.state is State.RUNNING
        way = "resume" if not is_running else "attach" if session.folder.terminal.exists() else "exec"
        tell(f"Go to it with: containment {way} {name}\nAfterwards: containment merge {name}")


def discard_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_flag("-y", "--yes", help="do not ask, even if there is unmerged work")
    parser.add_flag("--now", help="delete the session permanently, and free its space")


def discard_command(arguments: Namespace) -> None:
    if arguments.now and arguments.name is None:
        raise ContainmentError(
            "--now deletes permanently, so it needs a session's name.", "List them with: containment ls"
        )
    session = pick_work(arguments.name, with_work=False)
    if not arguments.yes and not _is_safe_to_discard(session, now=arguments.now):
        _confirm_discard(session, now=arguments.now)
    if arguments.now:
        tell(*session.delete())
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


def checkpoints_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()


def checkpoints_command(arguments: Namespace) -> None:
    session = pick_work(arguments.name, with_work=False)
    session.checkpoint()
    listed, turns = Store(session.folder.workspace).checkpoints(), []
    try:
        turns = load_turns(session.folder)
    except ContainmentError as error:
        tell(error.cause)
    groups = by_turn(listed, turns)
    if arguments.json:
        show_json([_checkpoint_fields(each, turn) for turn, held in groups for each in held])
        return
    lines = table_lines(("ID", "TIME", "FILES", "LINES", "WHEN"), map(_checkpoint_row, listed))
    indent = "  " if turns else ""
    print(indent + next(lines))
    for place, (turn, held) in enumerate(groups):
        if turn or place:
            show(_turn_heading(turn) if turn else "Outside a turn")
        for line in [next(lines) for _ in held] or ["no changes"]:
            print(indent + line)


def _checkpoint_fields(checkpoint: Checkpoint, turn: Turn | None) -> dict[str, object]:
    names = ("id", "label", "time", "files", "added", "removed", "thinned")
    fields = {name: getattr(checkpoint, name) for name in names}
    return fields | {"turn": turn and turn.number, "prompt": turn and turn.prompt}


def _checkpoint_row(checkpoint: Checkpoint) -> tuple[object, ...]:
    moment = time.strftime("%b %d %H:%M:%S", time.localtime(checkpoint.time))
    lines = f"+{checkpoint.added} -{checkpoint.removed}"
    return checkpoint.id, moment, checkpoint.files, lines, checkpoint.label


def rollback_arguments(parser: CliParser) -> None:
    parser.add_name(optional=False)
    parser.add_argument("checkpoint", metavar="ID", nargs="?", help="as `containment checkpoints` shows it")
    parser.add_argument("--turn", metavar="N", type=int, help="go back to before this turn, in place of ID")


def rollback_command(arguments: Namespace) -> None:
    if (arguments.checkpoint is None) == (arguments.turn is None):
        raise ContainmentError(
            "Name either a checkpoint's ID, or a turn with --turn.",
            f"List them with: containment checkpoints {arguments.name}",
        )
    session = pick_work(arguments.name)
    if session.state is not State.RUNNING and not session.record.settled:
        session.checkpoint()  # this ends the turn of a session that was killed
    checkpoint = place = arguments.checkpoint
    if arguments.turn is not None:
        turn = find_turn(session.folder, arguments.turn)
        checkpoint, place = turn.start, f"before turn {turn.number}"
        if later := load_turns(session.folder)[-1].number - turn.number:
            place += f", and so before {counted(later, 'later turn')}"
    undo = session.rollback(checkpoint)
    if (target := Store(session.folder.workspace).state.find(checkpoint)).thinned:
        tell(reports.thinning_notice(target.id, target.thinned))
    show(f"Rolled back to {place}. Undo it with: containment rollback {session.name} {undo}")
