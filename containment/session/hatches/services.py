"""The `service` hatch: starts a service of the project's Compose file."""

from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Proposal


class ServiceHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context

    async def propose(self, target: str) -> Proposal:
        raise NotImplementedError
