"""The hatches that a session makes only when it first needs one."""

from collections.abc import Callable

from containment.policy.hatches import Kind
from containment.session.hatches.context import Hatch, HatchContext
from containment.session.hatches.grants import Proposal
from containment.session.hatches.install_scripts import InstallScriptHatch
from containment.session.hatches.packages import PackageHatch
from containment.session.hatches.services import ServiceHatch

_HATCHES: dict[Kind, Callable[[HatchContext], Hatch]] = {
    Kind.PACKAGE: PackageHatch,
    Kind.SERVICE: ServiceHatch,
    Kind.INSTALL_SCRIPT: InstallScriptHatch,
}


class OnDemandHatches:
    def __init__(self, context: HatchContext) -> None:
        self._context = context
        self._made: dict[Kind, Hatch] = {}

    async def propose(self, kind: Kind, target: str, *, is_standing: bool) -> Proposal:
        if kind not in self._made:
            self._made[kind] = _HATCHES[kind](self._context)
        return await self._made[kind].propose(target, is_standing=is_standing)
