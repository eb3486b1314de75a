"""`memory`: shows, accepts and declines changes to an agent's memory. `diff` and `merge` show them too."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from containment.cli.common import CliParser, confirm, is_interactive, show, show_json, tell
from containment.cli.picking import pick_work
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.text import plain
from containment.workspace import reports
from containment.workspace.memory.changes import MemoryChange, id_of, summary


def memory_arguments(parser: CliParser) -> None:
    parser.add_name()
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--accept", metavar="ID", nargs="+", help="keep these changes for later sessions")
    ways.add_argument("--decline", metavar="ID", nargs="*", help="drop these changes; with no ID, all")
    parser.add_json()


def memory_command(arguments: Namespace) -> None:
    session = pick_work(arguments.name)
    session.checkpoint()
    changes = session.memory()
    if (ids := arguments.accept or arguments.decline) is not None:
        changes = _named(session, changes, ids) if ids else changes
        if arguments.accept and all(change.problem for change in changes):
            raise ContainmentError(
                f"{plain(changes[0].path)}: {changes[0].notes[0]}",
                f"Fix it with `containment exec {session.name}`, or decline it.",
            )
        session.decide_memory(changes, accept=bool(arguments.accept))
    if arguments.json:
        show_json([_as_json(change) for change in changes])
    elif not changes:
        tell(f"Session {session.name} has no memory changes to accept or decline.")
    elif ids is not None:
        show(reports.memory_decided(changes, accept=bool(arguments.accept)))
        tell_waiting(session)
    else:
        show("\n".join(_lines(changes)))
        sys.stdout.flush()
        tell(_how_to_decide(session, changes))


def _named(session: Session, changes: list[MemoryChange], ids: Sequence[str]) -> list[MemoryChange]:
    whole = id_of(changes) if changes else None
    if unknown := set(ids) - {whole, *(change.id for change in changes)}:
        raise ContainmentError(
            f"No waiting memory has the ID {min(unknown)[:40]!r}: it may have changed since you saw it.",
            f"Look again: containment memory {session.name}",
        )
    return [change for change in changes if whole in ids or change.id in ids]


def _as_json(change: MemoryChange) -> dict[str, object]:
    return {name: getattr(change, name) for name in ("id", "path", "status", "old", "new", "notes")}


def _lines(changes: Sequence[MemoryChange], *, whole: bool = True) -> Iterator[str]:
    """Format memory changes as a diff. Each line of content has a sign, so none can pass for a heading."""
    for change in changes:
        added, removed = change.counts
        facts = f"{change.status}, +{added} -{removed}" + f", ID {change.id}" * whole
        yield f"memory {plain(change.path)} ({facts})"
        yield from (f"! {note}" for note in change.notes)
        for hunk in change.hunks if whole else ():
            yield f"@@ -{hunk.old_start},{hunk.old_count} +{hunk.new_start},{hunk.new_count} @@"
            for line in hunk.lines:
                yield line.kind + plain(os.fsdecode(line.content).removesuffix("\n").expandtabs(4))


def _how_to_decide(session: Session, changes: Sequence[MemoryChange]) -> str:
    command = f"containment memory {session.name}"
    accept = [f"To keep it for later sessions: {command} --accept {id_of(changes)}"]
    is_possible = not all(change.problem for change in changes)
    return "\n".join([*accept * is_possible, f"To drop it: {command} --decline"])


def _waiting(session: Session) -> list[MemoryChange]:
    """Return the memory changes that await a decision. Damage is reported, and does not stop the command."""
    try:
        return session.memory()
    except ContainmentError as error:
        tell(str(error))
        return []


def _tell(changes: Sequence[MemoryChange], *, whole: bool = True) -> None:
    heading = f"{summary(changes)}. What you accept becomes instructions for later sessions:"
    tell("\n".join([heading, *_lines(changes, whole=whole)]))


def tell_waiting(session: Session) -> None:
    if notice := session.memory_notice():
        tell(notice)


def show_beside_diff(session: Session, *, whole: bool) -> None:
    """Print the waiting memory on stderr, so that the patch on stdout still applies."""
    if changes := _waiting(session):
        _tell(changes, whole=whole)
        tell(_how_to_decide(session, changes) if whole else f"Read it: containment memory {session.name}")


def offer_after_merge(session: Session, *, may_ask: bool) -> None:
    """Show the waiting memory and ask whether to keep it. No flag of `merge` accepts it."""
    if not (changes := _waiting(session)):
        return
    _tell(changes)
    can_ask = may_ask and is_interactive() and not all(change.problem for change in changes)
    if can_ask and confirm("Keep this memory for later sessions?"):
        session.decide_memory(changes, accept=True)
        show(reports.memory_decided(changes, accept=True))
        tell_waiting(session)
    else:
        tell(f"The memory was not accepted; it stays in the session.\n{_how_to_decide(session, changes)}")
