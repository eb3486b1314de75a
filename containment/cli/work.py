"""The commands on an agent's work: diff, merge, sync, discard, checkpoints and rollback."""

import os
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from containment.cli.common import (
    Parser,
    add_json,
    add_name,
    choose,
    confirm,
    is_interactive,
    pick_session,
    show,
    show_json,
    show_table,
    tell,
)
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.record import State
from containment.text import counted, plain
from containment.workspace import endings
from containment.workspace.endings import Ending
from containment.workspace.landing import recover
from containment.workspace.review import Review
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.workspace.merge import Conflicted

_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


def pick_work(name: str | None, *, with_work: bool = True) -> tuple[Session, Store]:
    for notice in recover():
        tell(notice)

    def is_open(session: Session) -> bool:
        return session.state in (State.RUNNING, State.KEPT)

    def has_work(session: Session) -> bool:
        if session.state is State.RUNNING or not session.record.settled:
            return True
        return is_open(session) and Store(session.folder.workspace).has_unmerged_work()

    fits = has_work if name is None and with_work and any(map(has_work, Session.all())) else is_open
    session = pick_session(name, fits, "running or kept session")
    return session, Store(session.folder.workspace)


def _review(session: Session, store: Store, checkpoint: str | None) -> Review:
    return store.review(session.checkpoint() if checkpoint is None else checkpoint)


def _report(ending: Ending) -> None:
    if ending.summary:
        show(ending.summary)
    for notice in ending.notices:
        tell(notice)


def _tell_left_behind(review: Review) -> None:
    _report(Ending(notices=tuple(endings.left_behind(review))))


def diff(parser: Parser) -> None:
    add_name(parser)
    parser.add_argument("--checkpoint", metavar="ID", help="an earlier state, instead of the present one")
    parser.add_argument("--stat", action="store_true", help="list the files, with counts of lines")
    parser.set_defaults(run=_diff)


def _diff(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name)
    with _review(session, store, arguments.checkpoint) as review:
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
            sys.stdout.buffer.write(review.patch())
        sys.stdout.flush()
        if review.files and session.state is State.RUNNING:
            command = f"containment merge {session.name} --checkpoint {review.checkpoint.id}"
            tell(f"The agent is still running. To merge exactly this: {command}")
        _tell_left_behind(review)


def _draw(patch: bytes) -> None:
    for line in os.fsdecode(patch).split("\n")[:-1]:
        colour, text = _COLOURS.get(line[:1]), plain(line, keep="\t")
        print(f"\x1b[{colour}m{text}\x1b[m" if colour and not os.environ.get("NO_COLOR") else text)


def merge(parser: Parser) -> None:
    add_name(parser)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--apply", action="store_true", help="leave the changes uncommitted")
    modes.add_argument("--commits", action="store_true", help="rebuild the agent's commits, one by one")
    modes.add_argument("--branch", metavar="B", help="commit to a new branch, and leave the checkout alone")
    modes.add_argument("--markers", action="store_true", help="on a conflict, apply it with conflict markers")
    parser.add_argument("--checkpoint", metavar="ID", help="an earlier state, instead of the present one")
    parser.add_argument("-m", "--message", metavar="TEXT", help="the commit message")
    parser.add_argument("-y", "--yes", action="store_true", help="merge although the review has flags")
    parser.set_defaults(run=_merge)


def _merge(arguments: Namespace) -> None:
    from containment.workspace import merge as merging
    from containment.workspace.merge import Conflicted, Mode

    session, store = pick_work(arguments.name)
    mode = Mode.APPLY if arguments.apply else Mode.COMMITS if arguments.commits else Mode.COMMIT
    mode = mode if arguments.branch is None else Mode.BRANCH
    with _review(session, store, arguments.checkpoint) as review:
        if not review.files:
            tell(f"Session {session.name} has nothing to merge.")
            _tell_left_behind(review)
            return
        _insist_on_yes(review, rebuilds=mode is Mode.COMMITS, said_yes=arguments.yes)
        markers = arguments.markers
        while True:
            result = merging.merge(
                review,
                mode=mode,
                message=arguments.message,
                branch=arguments.branch,
                markers=markers,
                accept_intermediate=True,
                progress=tell if len(review.files) > 1000 else lambda text: None,
            )
            if not isinstance(result, Conflicted):
                break
            way = _way_out(session.name, result)
            if way == "sync":
                _sync_session(session)
                return
            mode, markers = (Mode.BRANCH, False) if way == "branch" else (mode, True)
        session.merged(**result.event())
        _report(endings.merged(review, result))


def _insist_on_yes(review: Review, *, rebuilds: bool, said_yes: bool) -> None:
    from containment.workspace.flags import flags_for

    concerns = [f"{plain(flag.path)}: {plain(flag.text)}" for flag in flags_for(review)]
    for each in review.intermediate if rebuilds else ():
        lines = [line for hunk in review.hunks(each.file) for line in hunk.lines if line.kind == "+"]
        shown = [f"    +{plain(os.fsdecode(line.content).rstrip(), limit=200)}" for line in lines[:200]]
        shown += [f"    and {len(lines) - 200:,} more lines"] if len(lines) > 200 else []
        heading = f"{plain(each.file.path)}: in commit {each.commit.subject[:80]!r}, but not in the diff"
        concerns.append("\n".join([heading, *shown]))
    if not concerns:
        return
    tell("\n".join([f"The review has {counted(len(concerns), 'flag')}:", *concerns]))
    if not said_yes and not confirm("Merge all the same?"):
        raise ContainmentError(
            "Nothing was merged.",
            f"Look with `containment review {review.name}`, or accept the flags with --yes.",
        )


def _way_out(name: str, result: "Conflicted") -> str:
    listing = (f"{plain(conflict.path)}: {conflict.reason}" for conflict in result.conflicts[:50])
    cause = "\n".join(
        [f"{counted(len(result.conflicts), 'conflict')}; your checkout is untouched.", *listing]
    )
    ways = {
        "markers": (f"merge {name} --markers", "apply it with conflict markers"),
        "branch": (f"merge {name} --branch containment/{name}", "put it on a branch"),
        "sync": (f"sync {name}", "bring your newer work into the session, for the agent to go on from"),
    }
    if not result.can_mark:
        del ways["markers"]
    if not is_interactive():
        raise ContainmentError(
            cause, "\n".join(f"To {text}: containment {words}" for words, text in ways.values())
        )
    tell(cause)
    return list(ways)[choose("Which way? Enter leaves all as it is.", [text for _, text in ways.values()])]


def sync(parser: Parser) -> None:
    add_name(parser)
    parser.set_defaults(run=lambda arguments: _sync_session(pick_work(arguments.name, with_work=False)[0]))


def _sync_session(session: Session) -> None:
    _report(endings.synced(session.name, session.sync()))


def discard(parser: Parser) -> None:
    add_name(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="discard although there is unmerged work")
    parser.set_defaults(run=_discard)


def _discard(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name, with_work=False)
    if not arguments.yes and store.exists and session.state is not State.DISCARDED:
        session.checkpoint()
        if store.has_unmerged_work() and not confirm(
            f"Session {session.name} has unmerged work. Discard it?"
        ):
            raise ContainmentError(
                f"Session {session.name} has unmerged work, and was kept.",
                f"See it with `containment diff {session.name}`, or discard it with --yes.",
            )
    session.discard()
    _report(endings.discarded(session.name))


def checkpoints(parser: Parser) -> None:
    add_name(parser)
    add_json(parser)
    parser.set_defaults(run=_checkpoints)


def _checkpoints(arguments: Namespace) -> None:
    session, store = pick_work(arguments.name, with_work=False)
    session.checkpoint()
    listed = store.checkpoints()
    if arguments.json:
        fields = ("id", "label", "time", "files", "added", "removed")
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


def rollback(parser: Parser) -> None:
    add_name(parser, optional=False)
    parser.add_argument("checkpoint", metavar="ID", help="from `containment checkpoints`")
    parser.set_defaults(run=_rollback)


def _rollback(arguments: Namespace) -> None:
    session, _ = pick_work(arguments.name)
    undo = session.rollback(arguments.checkpoint)
    show(f"Rolled back to {arguments.checkpoint}. Undo it with: containment rollback {session.name} {undo}")
