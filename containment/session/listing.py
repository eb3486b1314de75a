"""Collects the status of sessions for a list, marking those that are damaged, stuck or half merged."""

from concurrent.futures import ThreadPoolExecutor

from containment.errors import ContainmentError
from containment.session import memos
from containment.session.control import NotAnswering, OtherVersion
from containment.session.handle import Session
from containment.session.record import State
from containment.session.views import Status
from containment.workspace.pending_merge import half_merged
from containment.workspace.store import Store

_ANSWER_TIMEOUT = 2
_MAX_THREADS = 32


def statuses() -> list[Status]:
    with ThreadPoolExecutor(_MAX_THREADS) as pool:  # so that stuck sessions time out together
        found = [status for status in pool.map(_status, Session.all_with_damaged()) if status]
    unfinished = half_merged()
    for status in (each for each in found if each["name"] in unfinished and "problem" not in each):
        status["problem"] = "half merged"
        status["advice"] = (
            f"A merge of session {status['name']} has begun and not ended.\n"
            "If you suspended it, use `fg`, or end it: the next command then finishes or undoes it.\n"
            "If you moved the project, run `containment ls` in it."
        )
    return found


def stored_status(session: Session) -> Status | None:
    """What the disk says of a session, or that it is damaged. None if it is gone, or has yet to start."""
    status: Status | None = None
    try:
        status = session.stored_status()
        Store(session.folder.workspace).check()
    except (ContainmentError, OSError) as error:
        return _damaged(session, status, error)
    return status


def unreachable(status: Status, error: ContainmentError) -> Status:
    """Mark a session whose supervisor runs, but cannot be asked."""
    problem = "other version" if isinstance(error, OtherVersion) else "not answering"
    return status | Status(state=State.RUNNING, problem=problem, advice=str(error))


def _status(session: Session) -> Status | None:
    if not (stored := stored_status(session)) or "problem" in stored:
        return stored
    memos.remember_status(session.folder)
    try:
        return session.status(_ANSWER_TIMEOUT)
    except (NotAnswering, OtherVersion) as error:
        return unreachable(stored, error)
    except (ContainmentError, OSError) as error:
        return _damaged(session, stored, error)


def _damaged(session: Session, known: Status | None, error: Exception) -> Status | None:
    try:
        changed = session.folder.root.lstat().st_mtime
    except OSError:
        return None
    if not session.folder.has_started:
        return None
    if not known:
        known = Status(
            name=session.name, branch=f"containment/{session.name}", created=changed, updated=changed
        )
        known |= Status(agent="", command=[], repository="", backend="", level="", exit_status=None)
        known |= Status(title="", spend=None)
    return known | Status(state=State.DAMAGED, problem="damaged", advice=str(error))
