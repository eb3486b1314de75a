"""Picks the session that a command acts on: the named one, the only candidate, or one the person chooses."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from containment.cli.common import choose, is_interactive, table_lines, tell
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.record import State
from containment.text import plain

_MAX_TITLE = 40


def is_live(session: Session) -> bool:
    return session.state in (State.RUNNING, State.KEPT)


def pick_session(
    name: str | None, fits: Callable[[Session], bool] = lambda session: True, kind: str = "session"
) -> Session:
    """Find the named session, or else one for which `fits` holds, preferring this repository's."""
    if name is not None:
        return Session.find(name)
    fitting = []
    for session in Session.all():
        try:
            fitting += [session] if fits(session) else []
        except ContainmentError:
            tell(f"Skipping session {session.name}, which is damaged. `containment ls` says more.")
    here = Path.cwd()
    fitting = [session for session in fitting if here.is_relative_to(session.record.repository)] or fitting
    if not fitting:
        raise ContainmentError(f"There is no {kind}.", "List all sessions with: containment ls")
    if len(fitting) == 1:
        return fitting[0]
    fitting.sort(key=lambda session: -session.record.updated)
    if not is_interactive():
        names = ", ".join(session.name for session in fitting[:20])
        raise ContainmentError(f"Several sessions match: {names}.", "Name one.")
    return fitting[choose("Which session?", list(table_lines((), [_row(it) for it in fitting[:20]])))]


def _row(session: Session) -> list[str]:
    record = session.record
    return [session.name, session.state, record.agent, plain(record.title, limit=_MAX_TITLE)]


def pick_work(name: str | None, *, with_work: bool = True) -> Session:
    """Pick a session to diff, merge or the like. `with_work` prefers those that have unmerged work."""
    # Importing these here saves 55 of 105 ms in the commands that need only `pick_session`.
    from containment.session.recovery import recover
    from containment.workspace.memory.store import MemoryStore
    from containment.workspace.store import Store

    tell(*recover())

    def has_work(session: Session) -> bool:
        if session.state is State.RUNNING or not session.record.settled:
            return True
        folder = session.folder
        return is_live(session) and (
            Store(folder.workspace).has_unmerged_work() or MemoryStore(folder.memory).is_waiting
        )

    def is_known_to_have_work(session: Session) -> bool:
        with contextlib.suppress(ContainmentError):
            return has_work(session)
        return False

    prefers_work = name is None and with_work and any(map(is_known_to_have_work, Session.all()))
    return pick_session(name, has_work if prefers_work else is_live, "running or kept session")
