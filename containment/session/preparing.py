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
from containment.session.keeper import Busy, Keeper, delete
from containment.session.names import free_name
from containment.session.order import Opening, Order
from containment.session.record import Folder, Record, State
from containment.workspace import githooks
from containment.workspace.copies import with_modes
from containment.workspace.omissions import of_session
from containment.workspace.pending_merge import unfinished_merges
from containment.workspace.recovery import recover


class Ready(NamedTuple):
    keeper: Keeper
    backend: Backend
    found: Survey
    notices: list[str]


def get_ready(
    order: Order, chosen: Callable[[], Backend], held: contextlib.ExitStack, progress: Callable[[str], None]
) -> Ready:
    """`held` gets the session's lock. It deletes a new session whose command never starts.

    `chosen` waits for the backend, and raises if there is none. Only quick work on a new session goes ahead.
    """

    def confine(program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return chosen().confine(program, readable=readable, writable=writable)

    def before_slow_work(text: str) -> None:
        chosen()
        progress(text)

    resuming = order.opening is Opening.RESUME
    own = Record.load(Folder(order.name)).command if order.name and order.opening is Opening.VISIT else ()
    found = planning.look_around(
        order.policy, order.command, order.checkout, resuming=resuming, own_command=own
    )
    if order.opening is Opening.NEW:
        keeper = held.enter_context(_new_session(order, confine, found.agent))
        held.callback(_delete_unless_started, keeper)
    else:
        keeper = held.enter_context(_kept_session(order, chosen().confine))
        keeper.follow_project(order.checkout.root)
    notices = _prepare(order, keeper, before_slow_work)
    _furnish(order, keeper, chosen(), found.provisions)
    return Ready(keeper, chosen(), found, [*order.notices, *notices])


def _delete_unless_started(keeper: Keeper) -> None:
    if not keeper.has_started:
        keeper.workspace.close()
        delete(keeper.folder)


def _new_session(order: Order, confine: Confine, agent: str) -> Keeper:
    record = Record(
        name=order.name or free_name(),
        repository=str(order.checkout.root),
        directory=str(order.checkout.directory),
        command=list(order.command),
        options={},
        created=time.time(),
        updated=time.time(),
        agent=agent,
        is_repository=order.checkout.is_repository,
        had_tui=order.has_tui,
        has_full_history=order.policy.full_history,
    )
    return Keeper.create(record, confine)


def _kept_session(order: Order, confine: Confine) -> Keeper:
    assert order.name
    for _ in Busy.retries(order.name):
        with contextlib.suppress(Busy):
            return Keeper.open(Folder(order.name), confine)
        if Session(order.name).state is State.RUNNING:
            break
    raise Busy(order.name)


def _prepare(order: Order, keeper: Keeper, progress: Callable[[str], None]) -> list[str]:
    """Returns notices for the person."""
    policy, record, workspace = order.policy, keeper.record, keeper.workspace
    notices = []
    if unfinished_merges():
        progress("Looking at an unfinished merge")
        notices = recover()
    if order.opening is Opening.NEW:
        if not expects_engine(policy) or (os.cpu_count() or 1) > 2:  # otherwise it would hold up the sandbox
            workspace.start_helper()
        notices += workspace.create(
            order.checkout,
            record.name,
            from_ref=order.from_ref,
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
    elif record.state != State.KEPT and not keeper.store.has_unmerged_work() and not keeper.changes():
        # What is no longer revealed must not be brought up to date.
        workspace.reveal_and_carry(
            order.checkout, [it for it in keeper.store.state.reveal if it in policy.reveal], ()
        )
        keeper.sync()  # nothing of the agent's is left, so it goes on from what the person has now
    return notices


def _furnish(order: Order, keeper: Keeper, backend: Backend, provisions: Provisions) -> None:
    """An engine would make a missing mount point as root, and follow a link to one."""
    root, policy = order.checkout.root, order.policy
    personal, _ = planning.home_files(
        keeper.folder, Provisions(home_files=provisions.project_files), root, backend
    )
    hooks = githooks.find(order.checkout, root if backend.has_mounts else keeper.workspace.worktree)
    home_files = keeper.memory.prepare_home(
        provisions.memory,
        *planning.home_files(keeper.folder, provisions, root, backend),
        home=None if order.opening is Opening.NEW else keeper.workspace,
        root=None if backend.has_mounts else keeper.workspace.worktree,
    )
    keeper.workspace.prepare(
        planning.mount_points(provisions, root),
        *home_files,
        home_points=planning.mount_points(provisions, HOME) if backend.has_mounts else (),
        home_file_points=planning.mount_points(provisions, HOME, files=True) if backend.has_mounts else (),
        in_place=not backend.has_mounts,
        injected={**with_modes(personal), **hooks.files},
        hooks=hooks.folder,
    )
    if order.opening is not Opening.NEW:
        keeper.workspace.reveal_and_carry(order.checkout, policy.reveal, policy.carry)
    state = keeper.store.state
    assert state.omitted
    provisions.left_out += of_session(order.checkout, policy, provisions.mounts, state.omitted, state.carried)
    provisions.left_out += hooks.left_out
    if order.checkout.has_jj:
        provisions.notices.append(
            "There is no jj repository inside: use git there. jj takes up what you merge."
        )
    keeper.note_dependency_folders()
    remove_tree(keeper.folder.scratch)
    for folder in (keeper.folder.grants / GRANTED_SOCKETS.name, keeper.folder.trust):
        folder.mkdir(parents=True)
    record = keeper.record
    record.backend, record.level, record.options = backend.name, order.policy.level, dict(order.options)
