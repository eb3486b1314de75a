"""Limits the memory that model requests take while the gateway holds them to read them."""

from containment.gateway.context import GatewayContext
from containment.gateway.limits import MODEL_BODIES_BYTES, MODEL_BODY_BYTES
from containment.gateway.messages import Body
from containment.gateway.refusals import Refused
from containment.policy.rules import Reason


class HeldBody:
    """One request's share of that memory."""

    def __init__(self, context: GatewayContext) -> None:
        self._sizes = context.model_bodies

    async def read(self, body: Body) -> bytes:
        self.reserve(body.length or 0)
        return await body.read_ahead(self.reserve)

    def reserve(self, size: int) -> None:
        held = self._sizes
        if size > MODEL_BODY_BYTES:
            raise unchecked(f"it is over {MODEL_BODY_BYTES >> 20} MiB", 413)
        if size > held.get(self, 0):
            if sum(held.values()) - held.get(self, 0) + size > MODEL_BODIES_BYTES:
                raise unchecked(f"the {MODEL_BODIES_BYTES >> 20} MiB buffer is in use; try again", 503)
            held[self] = size

    def release(self) -> None:
        self._sizes.pop(self, None)


def unchecked(cause: str, status: int = 400) -> Refused:
    text = f"This model request cannot be checked for the hosts that it names: {cause}."
    return Refused(Reason.UNCHECKED, text, status=status, error=text)
