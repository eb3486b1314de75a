"""Removes the containers that a crash or a lost connection has left on other machines."""

import contextlib
from collections.abc import Iterator

from containment.errors import ContainmentError
from containment.sandbox.remote.claims import RemoteClaim, claim_keys
from containment.session.handle import Session
from containment.session.record import State


def remove_leftovers() -> Iterator[str]:
    """Remove those that nobody uses, and yield what became of each."""
    for key in claim_keys():
        if not (claim := RemoteClaim.take(key)):
            continue
        claim.close()  # the session takes it, to fetch its work
        where = claim.containers.where
        try:
            fetch_and_remove(claim.session, key)
        except ContainmentError as error:
            yield (
                f"{where} is left, from session {claim.session}. {error}\n"
                f"It ends by itself. If that machine is gone for good, delete {claim.path}"
            )
        else:
            yield f"Removed {where}, which session {claim.session} had left."


def fetch_and_remove(name: str, key: str) -> None:
    """Fetch a session's last work from a claim's containers, and only then remove them."""
    if _is_unsettled(session := Session(name)):
        session.checkpoint()
        if _is_unsettled(session):
            raise ContainmentError(
                "Its last files could not be fetched.", f"To give them up: containment discard {name} --now"
            )
    if claim := RemoteClaim.take(key):
        claim.remove_containers()


def _is_unsettled(session: Session) -> bool:
    with contextlib.suppress(ContainmentError):  # it is deleted, damaged, or was a check's
        return session.state is not State.RUNNING and not session.record.settled
    return False
