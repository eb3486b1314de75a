"""What a supervisor does before there is a sandbox: take the session, and get its files ready."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.host.provisions import Provisions
from containment.host.survey import Survey
from containment.policy.plan import GRANTED_SOCKETS, HOME
from containment.sandbox.base import Backend
from containment.session import planning
from containment.session.handle import Session
from containment.session.keeper import Busy, Keeper, delete
from containment.session.names import free_name
from containment.session.order import Opening, Order
from containment.session.record import Folder, Record, State
from containment.workspace.landing import recover


class Ready(NamedTuple):
    keeper: Keeper
    backend: Backend
    found: Survey
    notices: list[str]


def get_ready(
    order: Order, backend: Backend, held: contextlib.ExitStack, progress: Callable[[str], None]
) -> Ready:
    """`held` gets the session's lock. It deletes a new session whose command never starts."""
    resuming = order.opening is Opening.RESUME
    found = planning.look_around(
        order.policy, order.command, order.checkout, resuming=resuming, backend=backend
    )
    keeper = held.enter_context(_take_session(order, backend, found.agent))
    if order.opening is Opening.NEW:
        held.callback(_delete_unless_started, keeper)
    notices = _prepare(order, keeper, backend, found.provisions, progress)
    return Ready(keeper, backend, found, [*order.notices, *notices])


def _delete_unless_started(keeper: Keeper) -> None:
    if not keeper.has_started:
        keeper.workspace.close()
        delete(keeper.folder)


def _take_session(order: Order, backend: Backend, agent: str) -> Keeper:
    if order.opening is Opening.NEW:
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
        return Keeper.create(record, backend.confine)
    assert order.name
    for _ in Busy.retries(order.name):
        with contextlib.suppress(Busy):
            return Keeper.open(Folder(order.name), backend.confine)
        if Session(order.name).state is State.RUNNING:
            break
    raise Busy(order.name)


def _prepare(
    order: Order, keeper: Keeper, backend: Backend, provisions: Provisions, progress: Callable[[str], None]
) -> list[str]:
    """Returns notices for the person."""
    policy, record, workspace = order.policy, keeper.record, keeper.workspace
    notices = recover()
    if order.opening is Opening.NEW:
        if backend.has_cheap_helper or (os.cpu_count() or 1) > 2:  # otherwise it would hold up the sandbox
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
    elif record.state != State.KEPT and not keeper.store.has_unmerged_work():
        keeper.sync()  # nothing of the agent's is left, so it goes on from what the person has now
    _furnish(order, keeper, backend, provisions)
    remove_tree(keeper.folder.scratch)
    (keeper.folder.grants / GRANTED_SOCKETS.name).mkdir(parents=True)
    record.backend, record.level, record.options = backend.name, policy.level, dict(order.options)
    return notices


def _furnish(order: Order, keeper: Keeper, backend: Backend, provisions: Provisions) -> None:
    """An engine would make a missing mount point as root, and follow a link to one."""
    root = order.checkout.root
    keeper.workspace.prepare(
        planning.mount_points(provisions, root),
        *planning.home_files(keeper.folder, provisions, root, backend),
        home_points=planning.mount_points(provisions, HOME) if backend.has_mounts else (),
        in_place=not backend.has_mounts,
    )
