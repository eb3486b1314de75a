"""Which backend builds the walls."""

import importlib
import sys
from collections.abc import Mapping

from containment.errors import ContainmentError
from containment.policy.policy import Policy
from containment.sandbox.base import Backend, Unavailable

# Each is imported only when it is tried, and its constructor takes the policy.
_BACKENDS = {
    "bwrap": ("bwrap.backend", "Bubblewrap"),
    "docker": ("containers.backend", "Docker"),
    "podman": ("containers.backend", "Podman"),
    "gvisor": ("containers.backend", "Gvisor"),
    "vm": ("vm.backend", "MicroVM"),
    "landlock": ("landlock.backend", "Landlock"),
}
NAMES = tuple(_BACKENDS)
_OWN_KERNEL = ("vm", "gvisor")
_LINUX_ONLY = ("bwrap", "vm", "landlock")
_DEFAULT_POLICY = Policy()


class NoBackend(Unavailable):
    """None of the backends that are taken unasked works. `failures` says why, by name."""

    def __init__(self, failures: Mapping[str, Unavailable]) -> None:
        super().__init__(
            "\n".join(["No backend works here.", *(f"  {n}: {e.cause}" for n, e in failures.items())]),
            "\n".join(["Any one of these is enough.", *(f"  {n}: {e.fix}" for n, e in failures.items())]),
        )
        self.failures = failures


def backend_named(name: str, policy: Policy = _DEFAULT_POLICY) -> Backend:
    if name not in _BACKENDS:
        raise ContainmentError(f"There is no backend called {name!r}.", f"Choose from: {', '.join(NAMES)}.")
    if name in _LINUX_ONLY and sys.platform != "linux":
        raise Unavailable(f"The {name} backend needs Linux.", "Use --backend docker or --backend podman.")
    module, backend = _BACKENDS[name]
    made: Backend = getattr(importlib.import_module(f"containment.sandbox.{module}"), backend)(policy)
    return made


def choose_backend(policy: Policy) -> Backend:
    """One that works here and is as strong as the policy asks."""
    names, failures = candidates(policy), {}
    for name in names:
        try:
            backend = backend_named(name, policy)
            backend.probe()
        except Unavailable as error:
            if len(names) == 1:
                raise
            failures[name] = error
        else:
            return backend
    raise NoBackend(failures)


def expects_engine(policy: Policy) -> bool:
    """Known before any backend is imported."""
    return _BACKENDS[candidates(policy)[0]][0].startswith("containers.")


def candidates(policy: Policy) -> tuple[str, ...]:
    """The backends to try, best first. gVisor and Landlock are taken only by name."""
    if policy.backend is None:
        if policy.needs_own_kernel:
            return ("vm",)
        needs_engine = policy.image or policy.runtime or sys.platform != "linux"
        return ("docker", "podman") if needs_engine else ("bwrap", "docker", "podman")
    if policy.needs_own_kernel and policy.backend not in _OWN_KERNEL:
        raise ContainmentError(
            f"The level {policy.level} needs a kernel of its own, and {policy.backend} shares the host's.",
            "Use --backend vm or --backend gvisor.",
        )
    if policy.backend in _LINUX_ONLY and (policy.image or policy.runtime):
        raise ContainmentError(
            f"The {policy.backend} backend takes no image and no runtime.",
            "Use --backend docker, podman or gvisor, or leave that setting out.",
        )
    return (policy.backend,)
