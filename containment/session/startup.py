"""The start of a session, in the supervisor's process. `_run` has the steps, in order."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from containment import code_snapshot
from containment.errors import ContainmentError
from containment.events import Event
from containment.files import remove_tree
from containment.host.denied_paths import check_project
from containment.host.provisions import Provisions
from containment.host.survey import Survey
from containment.host.within_ceiling import plan_within
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.loading import importing
from containment.policy.flags import TITLE
from containment.policy.plan import GRANTED_SOCKETS, HOME
from containment.sandbox.base import Backend, Confine, TerminalSize
from containment.sandbox.choice import backend_named, choose_backend, policy_on
from containment.sandbox.storage import Storage
from containment.session import journal_copies, late_removal, planning, restricting_files
from containment.session.attachment import Ending
from containment.session.handle import Session
from containment.session.locked_session import LockedSession, SessionBusy, delete
from containment.session.messages import CommandEnded, Failure, StartProgress
from containment.session.names import free_name
from containment.session.pruning import prune_daily
from containment.session.record import Folder, Record, State
from containment.session.start_request import StartMode, StartRequest
from containment.session.titles import make_title
from containment.text import plain
from containment.workspace import githooks
from containment.workspace.copies import with_modes
from containment.workspace.omissions import of_session
from containment.workspace.pending_merge import unfinished_merges
from containment.workspace.recovery import recover
from containment.workspace.store import read_lock


def main(request: StartRequest, front_end: Channel, on_trial: Backend | None) -> None:
    """Run a session in this process, and tell the front end how it ended or why it did not start."""
    afterwards = contextlib.ExitStack()
    try:
        outcome: Message = CommandEnded(*_run(request, front_end, on_trial, afterwards))
    except (ContainmentError, OSError) as error:
        outcome = Failure.of(error)
    front_end.stream.setblocking(True)
    _send(front_end, outcome)
    front_end.close()
    with contextlib.suppress(OSError):  # `prune` tries again
        afterwards.close()
    prune_daily()


def _run(
    request: StartRequest, front_end: Channel, on_trial: Backend | None, afterwards: contextlib.ExitStack
) -> Ending:
    _check_destination(request)
    backend = choose_backend(request.policy, on_trial)
    request = dataclasses.replace(request, policy=policy_on(backend, request.policy))
    policy, checkout = request.policy, request.checkout
    with _lock(request, backend) as locked, contextlib.ExitStack() as running:
        needs_helper = request.mode is StartMode.NEW  # a check takes no checkpoints
        if needs_helper and not backend.capabilities.images:
            locked.workspace.start_helper()  # it loads during the survey, and not beside the sandbox
        survey = _survey_host(request)
        # A container would hold up a refusal of the survey's, and with few cores the sandbox.
        if needs_helper and backend.capabilities.images and (os.cpu_count() or 1) > 2:
            locked.workspace.start_helper()
        running.enter_context(_copying_journal(request, locked))
        # A check borrows the objects of its session, which may be thinning them.
        with read_lock(request.check.work.layout) if request.check else contextlib.nullcontext():
            notices = _make_worktree(request, locked, partial(_send_progress, front_end))
            _write_files(request, locked, backend, survey.provisions)
        plan = planning.make_plan(
            locked.folder, policy, survey, checkout, locked.workspace.mounts(policy.read_only)
        )
        plan = plan_within(policy.ceiling, plan)
        backend.progress = partial(_send_progress, front_end)
        creating = backend.create(plan, request.size and TerminalSize(*request.size), locked.folder.scratch)
        locked.record.destination = backend.destination
        locked.record.remote = backend.storage.where if backend.storage else ""
        notices += [f"It runs in {backend.storage.where}."] if backend.storage else []
        with importing():  # while the sandbox starts, which saves 20 ms of a 320 ms run
            from containment.session.supervisor import Supervisor
        locked.workspace.set_aside = partial(late_removal.set_aside, afterwards)
        supervisor = Supervisor(request, locked, backend, survey, front_end)
        running.enter_context(_ending_if_killed(locked.folder.name, backend.storage))
        return supervisor.run(plan, creating, [*request.notices, *notices])


@contextlib.contextmanager
def _ending_if_killed(name: str, storage: Storage | None) -> Iterator[None]:
    """A remote sandbox takes this process's death for a cut, and would wait. So another process ends it."""
    with contextlib.ExitStack() as stack:
        if storage:
            from containment.sandbox.if_killed import run_if_killed  # late: only a remote start needs it

            call = "containment.session.remote_leftovers", "fetch_and_remove(*sys.argv[1:])"
            stack.callback(run_if_killed([*code_snapshot.python_command(*call), name, storage.key]))
        yield


def _check_destination(request: StartRequest) -> None:
    """Keep a session from following a changed DOCKER_HOST or current context. It contacts nobody."""
    name, last = request.stays_at or ("", "")
    if name == request.policy.backend and (now := backend_named(name, request.policy).destination) != last:
        raise ContainmentError(
            f"This session ran at {plain(last) or 'this machine'}, "
            f"and {name} now leads to {now or 'this machine'}.",
            f"Set your context or DOCKER_HOST back, or move it: containment resume NAME --backend {name}",
        )


def _copying_journal(request: StartRequest, locked: LockedSession) -> contextlib.AbstractContextManager[None]:
    locked.is_supervised = True
    if not request.policy.ceiling.journals:
        return contextlib.nullcontext()
    return journal_copies.copied_afterwards(
        locked.folder, request.policy.ceiling, lambda text: locked.journal.emit(Event.NOTICE, text=text)
    )


def _send(front_end: Channel, message: Message) -> None:
    with contextlib.suppress(OSError):  # the front end has gone
        front_end.send(message)


def _send_progress(front_end: Channel, text: str) -> None:
    _send(front_end, StartProgress(text))


def _survey_host(request: StartRequest) -> Survey:
    if common := request.checkout.common_directory:  # a linked worktree has its history elsewhere
        check_project(request.policy.ceiling, common, list)
    is_other = request.mode is StartMode.OTHER_COMMAND
    own = Record.load(Folder(request.name)).command if request.name and is_other else ()
    resuming = request.mode is StartMode.RESUME
    survey = planning.survey_host(
        request.policy, request.command, request.checkout, resuming=resuming, own_command=own
    )
    for sign in survey.signs if request.has_tui else ():
        if fault := sign.find_fault():
            raise ContainmentError(f"In the signs of {survey.agent}'s profile, {fault}.", "Correct it.")
    if request.check:
        request.check.withhold_models(survey.provisions)
    return survey


@contextlib.contextmanager
def _lock(request: StartRequest, backend: Backend) -> Iterator[LockedSession]:
    """Create or open the session under its lock. A new one whose command never starts is deleted."""
    if request.check:
        with request.check.session(_new_record(request), backend.confine) as locked:
            yield locked
        return
    if request.mode is not StartMode.NEW:
        with _open_session(request, backend.confine) as locked:
            locked.follow_project(request.checkout.root)
            yield locked
        return
    with LockedSession.create(_new_record(request), backend.confine) as locked:
        try:
            yield locked
        finally:
            if not locked.has_started:
                locked.workspace.close()
                delete(locked.folder)


def _new_record(request: StartRequest) -> Record:
    return Record(
        name=request.name or free_name(),
        repository=str(request.checkout.root),
        directory=str(request.checkout.directory),
        command=list(request.command),
        options={},
        created=time.time(),
        updated=time.time(),
        agent=Path(request.command[0]).name,
        is_repository=request.checkout.is_repository,
        had_tui=request.has_tui,
        has_full_history=request.policy.full_history,
        counts_spend=True,
    )


def _open_session(request: StartRequest, confine: Confine) -> LockedSession:
    assert request.name
    for _ in SessionBusy.retries(request.name):
        with contextlib.suppress(SessionBusy):
            return LockedSession.open(Folder(request.name), confine)
        if Session(request.name).state is State.RUNNING:
            break
    raise SessionBusy(request.name)


def _make_worktree(
    request: StartRequest, locked: LockedSession, progress: Callable[[str], None]
) -> list[str]:
    """Make a new session's worktree, or bring a finished one's up to date. Returns notices to show."""
    policy, record, workspace = request.policy, locked.record, locked.workspace
    notices = []
    if unfinished_merges():
        progress("Looking at an unfinished merge")
        notices = recover()
    if request.is_new:
        notices += workspace.create(
            request.checkout,
            record.name,
            from_ref=request.from_ref,
            full_history=policy.full_history,
            reveal=policy.reveal,
            carry=policy.carry,
            use_spare=policy.spare_worktree,
            progress=progress,
            read_files=request.check and partial(request.check.merge, request.checkout, policy, locked),
        )
    elif record.has_full_history and not policy.full_history:
        is_teams = policy.ceiling.limits.get("full_history") is False
        raise ContainmentError(
            f"Session {record.name} already holds the whole git history, which these settings would hide."
            + (f" {policy.ceiling.says('asks for that')}" if is_teams else ""),
            "Merge or discard it, and start a new session.",
        )
    elif record.state != State.KEPT and not locked.store.has_unmerged_work() and not locked.store.changes():
        # What is no longer revealed must not be brought up to date.
        workspace.reveal_and_carry(
            request.checkout, [it for it in locked.store.state.reveal if it in policy.reveal], ()
        )
        locked.sync()  # nothing of the agent's is left, so it goes on from what the person has now
    return notices


def _write_files(
    request: StartRequest, locked: LockedSession, backend: Backend, provisions: Provisions
) -> None:
    """Write the person's set-up into HOME and the worktree, and make the mount points.

    A container engine would make a missing mount point as root, and follow a link to one.
    """
    root, policy, has_mounts = request.checkout.root, request.policy, backend.capabilities.mounts
    personal, _ = planning.home_files(
        locked.folder, Provisions(home_files=provisions.project_files), root, backend
    )
    hooks = githooks.find(request.checkout, root if has_mounts else locked.workspace.worktree, policy.ceiling)
    if not request.is_new:
        restricting_files.remove_outdated(locked.workspace, provisions.home_files)
    home_files = locked.memory.prepare_home(
        provisions.memory,
        *planning.home_files(locked.folder, provisions, root, backend),
        home=None if request.is_new else locked.workspace,
        root=None if has_mounts else locked.workspace.worktree,
    )
    locked.workspace.prepare(
        planning.mount_points(provisions, root),
        *home_files,
        home_points=planning.mount_points(provisions, HOME) if has_mounts else (),
        home_file_points=planning.mount_points(provisions, HOME, files=True) if has_mounts else (),
        in_place=not has_mounts,
        injected={**with_modes(personal), **hooks.files},
        hooks=hooks.folder,
    )
    if not request.is_new:
        locked.workspace.reveal_and_carry(request.checkout, policy.reveal, policy.carry)
    provisions.warnings += locked.workspace.take_notices()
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
    locked.folder.terminal.unlink(missing_ok=True)  # an earlier run's: this one may have no terminal host
    for folder in (locked.folder.grants / GRANTED_SOCKETS.name, locked.folder.trust):
        folder.mkdir(parents=True)
    record = locked.record
    record.backend, record.level, record.options = backend.name, request.policy.level, dict(request.options)
    if title := record.options.pop(TITLE, ""):
        record.title = make_title(title)
