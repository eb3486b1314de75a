"""The hatches that a session makes only when it first needs one."""

from collections.abc import Callable

from containment.policy.hatches import Kind
from containment.session.hatches.context import Hatch, HatchContext
from containment.session.hatches.install_scripts import InstallScriptHatch
from containment.session.hatches.packages import PackageHatch
from containment.session.hatches.services import ServiceHatch

HATCHES: dict[Kind, Callable[[HatchContext], Hatch]] = {
    Kind.PACKAGE: PackageHatch,
    Kind.SERVICE: ServiceHatch,
    Kind.INSTALL_SCRIPT: InstallScriptHatch,
}
