"""The `install-script` hatch: lets one version of a package run its install script."""

from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Proposal


class InstallScriptHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context

    async def propose(self, target: str) -> Proposal:
        raise NotImplementedError

    def propose_standing(self, target: str) -> Proposal:
        raise NotImplementedError
