"""Collects the status of every session for `ls`, marking those that are damaged, stuck or half merged."""

from concurrent.futures import ThreadPoolExecutor

from containment.errors import ContainmentError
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


def _status(session: Session) -> Status | None:
    status: Status | None = None
    try:
        status = session.stored_status()
        Store(session.folder.workspace).check()
        return session.status(_ANSWER_TIMEOUT)
    except NotAnswering as error:
        return _with_problem(session, status, State.RUNNING, "not answering", error)
    except OtherVersion as error:
        return _with_problem(session, status, State.RUNNING, "other version", error)
    except (ContainmentError, OSError) as error:
        is_deleted = not session.folder.has_started
        return None if is_deleted else _with_problem(session, status, State.DAMAGED, "damaged", error)


def _with_problem(
    session: Session, known: Status | None, state: State, problem: str, error: Exception
) -> Status:
    if not known:
        changed = session.folder.root.lstat().st_mtime
        known = Status(
            name=session.name, branch=f"containment/{session.name}", created=changed, updated=changed
        )
        known |= Status(agent="", command=[], repository="", backend="", level="", exit_status=None)
    return known | Status(state=state, problem=problem, advice=str(error))
