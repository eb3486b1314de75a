"""Makes a fork. It becomes a session only with its record, which is written last."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.events import Event
from containment.sandbox.base import Confine
from containment.session import control, messages
from containment.session.forking.copying import OriginalChanged, copy_session
from containment.session.forking.family import Family, record_origin
from containment.session.forking.restrictions import grants_left_behind, options_for_fork
from containment.session.handle import Session
from containment.session.hatches.kept import copy_kept
from containment.session.journal import JournalReader
from containment.session.locked_session import LockedSession, SessionBusy, delete, helpers_backend
from containment.session.names import numbered_names
from containment.session.past_access import writable_paths
from containment.session.record import Folder, Record, State
from containment.session.turns.stored import carry_into_fork
from containment.workspace import forking
from containment.workspace.creation import first_few
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote.away import AwayMark
from containment.workspace.state import Checkpoint
from containment.workspace.store import Store

_TRIES = 3


class Forked(NamedTuple):
    name: str
    notices: list[str]


def fork(original: Session, name: str | None = None, checkpoint: str | None = None) -> Forked:
    """Make a kept session with the files, HOME and history of another: as it is, or as of a checkpoint."""
    if name is not None:
        Folder(name)
    for _ in range(_TRIES - 1):
        with contextlib.suppress(OriginalChanged):
            return _attempt(original, name, checkpoint)
    return _attempt(original, name, checkpoint)


def _attempt(original: Session, name: str | None, checkpoint: str | None) -> Forked:
    with _held(original) as held:
        record, store = original.record, Store(original.folder.workspace)
        store.check()
        target = None if checkpoint is None else store.state.find(checkpoint)
        confine = helpers_backend(record).confine
        options, notices = options_for_fork(original.folder, record)
        notices += [] if held else grants_left_behind(original)
        with _new_session(replace(record, options=options), name, confine) as new:
            if held:
                if target:
                    new.workspace.start_helper()
                notices += copy_session(original, record, new, confine, is_live=False)
            elif record.remote:
                notices += _copy_from_away(original, record, new, confine)
                _save_as_if_stopped(new, original.name)
            else:
                with new.workspace.being_copied_from(WorkspaceLayout(original.folder.workspace)):
                    notices += copy_session(original, record, new, confine, is_live=True)
                _save_as_if_stopped(new, original.name)
            if target:
                notices += _go_back(new, original.name, target)
            if any(new.folder.output.iterdir()):
                new.folder.collected.mkdir()
                new.workspace.export("output", ["."], new.folder.collected)
            carry_into_fork(original.folder, new.folder, target.id if target else new.store.latest().id)
            copy_kept(original.folder, new.folder)
            record_origin(new.folder, record, at := target.id if target else None)
            event = {"original": original.name, "fork": new.folder.name, "checkpoint": at}
            writable = sorted(set(writable_paths(JournalReader(original.folder.journal))))
            new.journal.emit(Event.FORK, **event, writable=writable)
            new.record.journal_hash = new.journal.last_hash
            new.record.save(new.folder)  # before `save` removes the mark of an unfinished start
            new.save()
        if held:
            held.journal.emit(Event.FORK, **event)
        else:
            with contextlib.suppress(ContainmentError):  # the fork is made all the same
                original.note(Event.FORK, **event)
    return Forked(new.folder.name, notices)


@contextlib.contextmanager
def _held(session: Session) -> Iterator[LockedSession | None]:
    """Lock a stopped session, with all its work saved. Yields None for one that is running."""
    with contextlib.ExitStack() as stack:
        held = None
        for _ in SessionBusy.retries(session.name):
            with contextlib.suppress(SessionBusy):
                held = stack.enter_context(LockedSession.open(session.folder))
                held.answer(messages.TakeCheckpoint())
                break
            if session.state is State.RUNNING:
                if Store(session.folder.workspace).is_interrupted:
                    session.checkpoint()
                break
        yield held


@contextlib.contextmanager
def _new_session(original: Record, name: str | None, confine: Confine) -> Iterator[LockedSession]:
    """Make and lock the fork's folder. It is deleted again unless it has its record by the end."""

    def create(name: str) -> LockedSession:
        record = replace(original, name=name, created=time.time(), state=State.KEPT, exit_status=None)
        record.settled = record.counts_spend = True
        return LockedSession.create(record, confine)

    def create_numbered() -> LockedSession:
        names = numbered_names(Family.of(original).name)
        while True:
            with contextlib.suppress(ContainmentError):  # another fork is just taking that name
                return create(next(names))

    with create_numbered() if name is None else create(name) as new:
        try:
            yield new
        finally:
            if not new.folder.record.exists():
                new.workspace.close()
                delete(new.folder)


def _copy_from_away(original: Session, record: Record, new: LockedSession, confine: Confine) -> list[str]:
    """Copy a session that runs on another machine, from the files that its supervisor fetches."""
    notices = []
    try:
        control.call(original.folder.control, messages.FetchFiles())
    except control.NotRunning:
        raise OriginalChanged(original.name) from None
    except ContainmentError as error:
        notices = [f"{error.cause}\nThe fork has the last checkpoint, and may lack ignored files."]
    if not (tree := AwayMark.load(WorkspaceLayout(original.folder.workspace)).tree):
        raise OriginalChanged(original.name)
    notices += copy_session(original, record, new, confine, is_live=True)
    AwayMark(tree=tree).save(WorkspaceLayout(new.folder.workspace))  # checkpoints have come in meanwhile
    return notices


def _save_as_if_stopped(new: LockedSession, original: str) -> None:
    """Save the files of a running agent as they were copied. Unlike the end of a run, this deletes none."""
    new.workspace.checkpoint(label := f"fork of {original}")
    if new.workspace.apply_worktrees() or not new.store.state.is_surveyed:
        new.workspace.checkpoint(label)
    new.memory.collect(new.workspace)


def _go_back(new: LockedSession, original: str, target: Checkpoint) -> list[str]:
    """Give the fork the files and commits of a checkpoint. Returns notices about what stays as it is now."""
    from containment.workspace.reports import thinning_notice  # late: it loads the review

    layout, target = WorkspaceLayout(new.folder.workspace), new.store.state.find(target.id)
    later = new.workspace.rollback(target.id)
    new.workspace.checkpoint(label := f"fork of {original} at {target.id}")
    forking.forget_after(layout, target, label)
    notices = [
        f"The files and commits are those of {target.id}. The conversation, the rest of HOME, ignored files\n"
        "and installed packages are as they are now. Tell the agent that its later work is gone."
    ]
    if target.thinned:
        notices.append(thinning_notice(target.id, target.thinned))
    if merged := forking.merged_since(layout, later.tree):
        notices.append(f"You merged later work on {first_few(merged)}. Merging the fork would undo that.")
    return notices
