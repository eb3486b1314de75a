"""What a bubblewrap sandbox enforces on this machine."""

from containment.sandbox.base import Strength


def strength(landlock_version: int, *, copy_on_write: bool = True) -> Strength:
    enforced, lacking = ["namespaces", "seccomp"], []
    if landlock_version:
        enforced.append(f"Landlock {landlock_version}")
    else:
        lacking.append("no Landlock in this kernel")
    if not copy_on_write:
        lacking.append("dependency folders are read-only: overlays need Linux 5.12 and a local disk")
    return Strength(tuple(enforced), tuple(lacking))
