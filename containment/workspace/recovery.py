"""Finds the merges that were killed, and has each finished or undone."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.workspace import project
from containment.workspace.checkout import Checkout, ProjectGone
from containment.workspace.git import explained
from containment.workspace.history import key_for
from containment.workspace.landing import DAMAGE, Landing, exclusively, records_directory, unfinished_merges
from containment.workspace.layout import Layout
from containment.workspace.locks import LockTaken
from containment.workspace.state import State, state_lock
from containment.workspace.transaction import STAGE, Transaction

_RECOVERY_TIMEOUT = 1  # for the git of a merge that was killed to end


def recover() -> list[str]:
    """Finish or undo each merge that was killed. Returns what to tell the person. Cheap if there is none."""
    notices = []
    for record in unfinished_merges():
        try:
            with explained(), suppress(FileNotFoundError, LockTaken):  # it has ended, or is still running
                checkout = _checkout_of(Landing.load(record))
                with exclusively(checkout, _RECOVERY_TIMEOUT):
                    notices += _settle(record, checkout)
        except DAMAGE:
            notices.append(_put_aside(record))
        except ProjectGone:
            continue  # `ls` shows it with its session
        except ContainmentError as error:
            notices.append(f"An interrupted merge could not be put right. {error}")
    return notices


def recover_checkout(checkout: Checkout) -> list[str]:
    """Call it within `exclusively`."""
    notices = []
    for record in records_directory().glob(f"{key_for(checkout.root)}.[bd]*"):
        try:
            _checkout_of(Landing.load(record))
            notices += _settle(record, checkout)
        except DAMAGE:
            notices.append(_put_aside(record))
        except ProjectGone:  # it was that of another project, which lay here before
            record.rename(record.with_stem(os.urandom(12).hex()))
    return notices


def _checkout_of(landing: Landing) -> Checkout:
    layout = Layout(Path(landing.workspace))
    try:
        state = State.load(layout)
    except ContainmentError:  # the checkout must be put right all the same
        return Checkout.at(Path(landing.root), is_repository=landing.is_repository)
    state.root = landing.root
    return project.find(layout, state, accept_copy=False)


def _put_aside(record: Path) -> str:
    aside = records_directory() / f"damaged-{record.name}.json"
    with suppress(OSError):
        record.rename(aside)
    return (
        f"The record of an interrupted merge is damaged, and was put aside as {aside}.\n"
        f"If a checkout has a folder {STAGE}, that holds its earlier files. The session still has the work."
    )


def _settle(record: Path, checkout: Checkout) -> list[str]:
    landing = Landing.load(record)
    transaction = Transaction(landing, checkout)
    transaction.record = record
    with ExitStack() as stack:
        if transaction.layout.state.exists():
            stack.enter_context(state_lock(transaction.layout))
        outcome = "finished" if transaction.settle() else "undone; the work is still in the session"
    return [f"A merge of {landing.name} was interrupted. It has been {outcome}.", *transaction.notices]
