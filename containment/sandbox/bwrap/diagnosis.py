"""Says what a bubblewrap sandbox enforces here, or why it could not be built and how to fix that."""

from containment.sandbox.base import Strength, Unavailable
from containment.text import plain

INSTALL = "Install it with your package manager, for example: sudo apt install bubblewrap"

_APPARMOR = """AppArmor forbids user namespaces here, as Ubuntu does from 24.04. Allow bubblewrap:
  sudo apt install apparmor-profiles
  sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_NO_NAMESPACES = (
    "This machine, or the container around you, forbids user namespaces. "
    "Check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone."
)
_FIXES = {
    "RTM_NEWADDR": _APPARMOR,
    "uid map": _APPARMOR,
    "namespace": _NO_NAMESPACES,
    "mount proc": "A container around you hides parts of /proc, so no new one can be mounted.",
}


def strength(landlock_version: int, *, copy_on_write: bool = True) -> Strength:
    enforced, lacking = ["namespaces", "seccomp"], []
    if landlock_version:
        enforced.append(f"Landlock {landlock_version}")
    else:
        lacking.append("no Landlock in this kernel")
    if not copy_on_write:
        lacking.append("dependency folders are read-only: overlays need Linux 5.12 and a local disk")
    return Strength(tuple(enforced), tuple(lacking))


def explain(output: str) -> Unavailable:
    said = plain(" ".join(output.split()), limit=600) or "it printed nothing"
    fix = next(
        (fix for sign, fix in _FIXES.items() if sign in said), "`containment doctor` checks this machine."
    )
    return Unavailable(f"bubblewrap could not build the sandbox: {said}", fix)
