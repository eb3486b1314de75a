"""Finds the merges that were killed, and has each finished or undone."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.workspace import pending_merge, project
from containment.workspace.checkout import Checkout, ProjectGone
from containment.workspace.git import explain_os_errors
from containment.workspace.history import key_for
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.locks import LockTaken
from containment.workspace.pending_merge import RECORD_ERRORS, PendingMerge, merge_lock
from containment.workspace.state import WorkspaceState, state_lock
from containment.workspace.transaction import STAGING_FOLDER, MergeTransaction

_RECOVERY_TIMEOUT = 1  # for the git of a merge that was killed to end


def recover() -> list[str]:
    """Finish or undo each merge that was killed. Returns what to tell the person. Cheap if there is none."""
    notices = []
    for record in pending_merge.unfinished_merges():
        try:
            with explain_os_errors(), suppress(FileNotFoundError, LockTaken):  # it has ended, or still runs
                checkout = _checkout_of(PendingMerge.load(record))
                with merge_lock(checkout, _RECOVERY_TIMEOUT):
                    notices += _recover_one(record, checkout)
        except RECORD_ERRORS:
            notices.append(_put_aside(record))
        except ProjectGone:
            continue  # `ls` shows it with its session
        except ContainmentError as error:
            notices.append(f"An interrupted merge could not be put right. {error}")
    return notices


def recover_checkout(checkout: Checkout) -> list[str]:
    """Like `recover`, for one checkout. Call it within `merge_lock`."""
    notices = []
    for record in pending_merge.records_directory().glob(f"{key_for(checkout.root)}.[bd]*"):
        try:
            _checkout_of(PendingMerge.load(record))
            notices += _recover_one(record, checkout)
        except RECORD_ERRORS:
            notices.append(_put_aside(record))
        except ProjectGone:  # the record is of another project, which had this path before
            record.rename(record.with_stem(os.urandom(12).hex()))
    return notices


def _checkout_of(pending: PendingMerge) -> Checkout:
    layout = WorkspaceLayout(Path(pending.workspace))
    try:
        state = WorkspaceState.load(layout)
    except ContainmentError:  # the checkout must be put right all the same
        return Checkout.at(Path(pending.root), is_repository=pending.is_repository)
    state.root = pending.root
    return project.find(layout, state, accept_copy=False)


def _put_aside(record: Path) -> str:
    aside = pending_merge.records_directory() / f"damaged-{record.name}.json"
    with suppress(OSError):
        record.rename(aside)
    return (
        f"The record of an interrupted merge is damaged, and was put aside as {aside}.\n"
        f"If a checkout has a folder {STAGING_FOLDER}, that holds its earlier files. "
        "The session still has the work."
    )


def _recover_one(record: Path, checkout: Checkout) -> list[str]:
    pending = PendingMerge.load(record)
    transaction = MergeTransaction(pending, checkout)
    transaction.record = record
    with ExitStack() as stack:
        if transaction.layout.state.exists():
            stack.enter_context(state_lock(transaction.layout))
        outcome = "finished" if transaction.finish_or_undo() else "undone; the work is still in the session"
    return [f"A merge of {pending.name} was interrupted. It has been {outcome}.", *transaction.notices]
