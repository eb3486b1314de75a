"""What a supervisor does before there is a sandbox: take the session, and get its files ready."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.host.provisions import Provisions
from containment.host.survey import Survey
from containment.policy.plan import GRANTED_SOCKETS, HOME
from containment.sandbox.base import Backend, Confine, Helper
from containment.sandbox.choice import expects_engine
from containment.session import planning
from containment.session.handle import Session
from containment.session.locked_session import LockedSession, SessionBusy, delete
from containment.session.names import free_name
from containment.session.record import Folder, Record, State
from containment.session.start_request import StartMode, StartRequest
from containment.workspace import githooks
from containment.workspace.copies import with_modes
from containment.workspace.omissions import of_session
from containment.workspace.pending_merge import unfinished_merges
from containment.workspace.recovery import recover


class Ready(NamedTuple):
    locked: LockedSession
    backend: Backend
    found: Survey
    notices: list[str]


def get_ready(
    request: StartRequest,
    chosen: Callable[[], Backend],
    held: contextlib.ExitStack,
    progress: Callable[[str], None],
) -> Ready:
    """`held` gets the session's lock. It deletes a new session whose command never starts.

    `chosen` waits for the backend, and raises if there is none. Only quick work on a new session goes ahead.
    """

    def confine(program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return chosen().confine(program, readable=readable, writable=writable)

    def before_slow_work(text: str) -> None:
        chosen()
        progress(text)

    resuming = request.mode is StartMode.RESUME
    own = (
        Record.load(Folder(request.name)).command
        if request.name and request.mode is StartMode.OTHER_COMMAND
        else ()
    )
    found = planning.survey_host(
        request.policy, request.command, request.checkout, resuming=resuming, own_command=own
    )
    if request.mode is StartMode.NEW:
        locked = held.enter_context(_new_session(request, confine, found.agent))
        held.callback(_delete_unless_started, locked)
    else:
        locked = held.enter_context(_kept_session(request, chosen().confine))
        locked.follow_project(request.checkout.root)
    notices = _prepare(request, locked, before_slow_work)
    _furnish(request, locked, chosen(), found.provisions)
    return Ready(locked, chosen(), found, [*request.notices, *notices])


def _delete_unless_started(locked: LockedSession) -> None:
    if not locked.has_started:
        locked.workspace.close()
        delete(locked.folder)


def _new_session(request: StartRequest, confine: Confine, agent: str) -> LockedSession:
    record = Record(
        name=request.name or free_name(),
        repository=str(request.checkout.root),
        directory=str(request.checkout.directory),
        command=list(request.command),
        options={},
        created=time.time(),
        updated=time.time(),
        agent=agent,
        is_repository=request.checkout.is_repository,
        had_tui=request.has_tui,
        has_full_history=request.policy.full_history,
    )
    return LockedSession.create(record, confine)


def _kept_session(request: StartRequest, confine: Confine) -> LockedSession:
    assert request.name
    for _ in SessionBusy.retries(request.name):
        with contextlib.suppress(SessionBusy):
            return LockedSession.open(Folder(request.name), confine)
        if Session(request.name).state is State.RUNNING:
            break
    raise SessionBusy(request.name)


def _prepare(request: StartRequest, locked: LockedSession, progress: Callable[[str], None]) -> list[str]:
    """Returns notices for the person."""
    policy, record, workspace = request.policy, locked.record, locked.workspace
    notices = []
    if unfinished_merges():
        progress("Looking at an unfinished merge")
        notices = recover()
    if request.mode is StartMode.NEW:
        if not expects_engine(policy) or (os.cpu_count() or 1) > 2:  # otherwise it would hold up the sandbox
            workspace.start_helper()
        notices += workspace.create(
            request.checkout,
            record.name,
            from_ref=request.from_ref,
            full_history=policy.full_history,
            reveal=policy.reveal,
            carry=policy.carry,
            progress=progress,
        )
    elif record.has_full_history and not policy.full_history:
        raise ContainmentError(
            f"Session {record.name} already holds the whole git history, which these settings would hide.",
            "Merge or discard it, and start a new session.",
        )
    elif record.state != State.KEPT and not locked.store.has_unmerged_work() and not locked.store.changes():
        # What is no longer revealed must not be brought up to date.
        workspace.reveal_and_carry(
            request.checkout, [it for it in locked.store.state.reveal if it in policy.reveal], ()
        )
        locked.sync()  # nothing of the agent's is left, so it goes on from what the person has now
    return notices


def _furnish(request: StartRequest, locked: LockedSession, backend: Backend, provisions: Provisions) -> None:
    """An engine would make a missing mount point as root, and follow a link to one."""
    root, policy = request.checkout.root, request.policy
    personal, _ = planning.home_files(
        locked.folder, Provisions(home_files=provisions.project_files), root, backend
    )
    hooks = githooks.find(request.checkout, root if backend.has_mounts else locked.workspace.worktree)
    home_files = locked.memory.prepare_home(
        provisions.memory,
        *planning.home_files(locked.folder, provisions, root, backend),
        home=None if request.mode is StartMode.NEW else locked.workspace,
        root=None if backend.has_mounts else locked.workspace.worktree,
    )
    locked.workspace.prepare(
        planning.mount_points(provisions, root),
        *home_files,
        home_points=planning.mount_points(provisions, HOME) if backend.has_mounts else (),
        home_file_points=planning.mount_points(provisions, HOME, files=True) if backend.has_mounts else (),
        in_place=not backend.has_mounts,
        injected={**with_modes(personal), **hooks.files},
        hooks=hooks.folder,
    )
    if request.mode is not StartMode.NEW:
        locked.workspace.reveal_and_carry(request.checkout, policy.reveal, policy.carry)
    state = locked.store.state
    assert state.omitted
    provisions.left_out += of_session(
        request.checkout, policy, provisions.mounts, state.omitted, state.carried
    )
    provisions.left_out += hooks.left_out
    if request.checkout.has_jj:
        provisions.notices.append(
            "There is no jj repository inside: use git there. jj takes up what you merge."
        )
    locked.record_dependency_folders()
    remove_tree(locked.folder.scratch)
    for folder in (locked.folder.grants / GRANTED_SOCKETS.name, locked.folder.trust):
        folder.mkdir(parents=True)
    record = locked.record
    record.backend, record.level, record.options = backend.name, request.policy.level, dict(request.options)
