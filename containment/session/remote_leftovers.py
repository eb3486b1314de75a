"""Removes the containers that a crash or a lost connection has left on other machines."""

import contextlib
from collections.abc import Iterator

from containment.errors import ContainmentError
from containment.sandbox.remote.claims import RemoteClaim, claim_keys
from containment.session.handle import Session
from containment.session.record import State


def remove_leftovers() -> Iterator[str]:
    """Fetch the last work from each, then remove it. Yields what became of them."""
    for key in claim_keys():
        if not (claim := RemoteClaim.take(key)):
            continue
        claim.close()  # the session takes it, to fetch its work
        where = claim.containers.where
        try:
            _fetch_work(Session(claim.session))
            if again := RemoteClaim.take(key):
                again.remove_containers()
        except ContainmentError as error:
            yield (
                f"{where} is left, from session {claim.session}. {error}\n"
                f"It ends by itself. If that machine is gone for good, delete {claim.path}"
            )
        else:
            yield f"Removed {where}, which session {claim.session} had left."


def _fetch_work(session: Session) -> None:
    is_unsettled = False
    with contextlib.suppress(ContainmentError):  # it is deleted, damaged, or was a check's
        is_unsettled = session.state is not State.RUNNING and not session.record.settled
    if is_unsettled:
        session.checkpoint()
