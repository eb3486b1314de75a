"""The `package` hatch: shows a system package in the running sandbox."""

from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Proposal


class PackageHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context

    async def propose(self, target: str) -> Proposal:
        raise NotImplementedError
