"""Chooses a backend that suits the policy and works here, and loads it."""

import contextlib
import dataclasses
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from containment.errors import ContainmentError
from containment.policy.backends import BACKENDS, DEFAULT_ORDER, FALLBACK, OWN_KERNEL_DEFAULT
from containment.policy.policy import Policy
from containment.sandbox.base import Backend, Unavailable

T = TypeVar("T")

# Each is imported only when it is tried: the Docker SDK would add 125 ms to a 320 ms start.
_CLASSES = {
    "bwrap": ("bwrap.backend", "Bubblewrap"),
    "docker": ("containers.backend", "docker_backend"),
    "podman": ("containers.backend", "Podman"),
    "gvisor": ("containers.backend", "Gvisor"),
    "vm": ("vm.backend", "MicroVM"),
    "landlock": ("landlock.backend", "Landlock"),
    "kubernetes": ("kubernetes.backend", "Kubernetes"),
}


class NoBackend(Unavailable):
    """None of the default backends works. `failures` says why, by name."""

    def __init__(self, failures: Mapping[str, Unavailable]) -> None:
        super().__init__(
            "\n".join(["No backend works here.", *(f"  {n}: {e.cause}" for n, e in failures.items())]),
            "\n".join(["Any one of these is enough.", *(f"  {n}: {e.fix}" for n, e in failures.items())]),
        )
        self.failures = failures


def backend_named(name: str, policy: Policy | None = None) -> Backend:
    if name not in BACKENDS:
        raise ContainmentError(
            f"There is no backend called {name!r}.", f"Choose from: {', '.join(BACKENDS)}."
        )
    if BACKENDS[name].linux_only and sys.platform != "linux":
        raise Unavailable(f"The {name} backend needs Linux.", "Use --backend docker or --backend podman.")
    module, backend = _CLASSES[name]
    made: Backend = getattr(importlib.import_module(f"containment.sandbox.{module}"), backend)(policy)
    return made


def start_choosing(policy: Policy) -> Backend | None:
    """Begin the trial of the first candidate, and return that for `choose_backend`."""
    with contextlib.suppress(ContainmentError, OSError):  # which then says what is wrong
        (backend := backend_named(candidates(policy)[0], policy)).start_probe()
        return backend
    return None


def choose_backend(policy: Policy, on_trial: Backend | None = None) -> Backend:
    """The best backend that works here and is as strong as the policy asks."""

    def probed(name: str) -> Backend:
        backend = on_trial if on_trial and on_trial.name == name else backend_named(name, policy)
        if backend.capabilities.remote and not policy.backend:
            raise Unavailable(
                f"Its engine is on another machine ({backend.destination}), "
                "and a session goes there only if you name the backend.",
                f"Use --backend {name}, or: containment config set backend {name}",
            )
        backend.probe()
        return backend

    try:
        return first_available(candidates(policy), probed)
    except Unavailable as error:
        if policy.ceiling.backends:
            error.fix += "\n" + policy.ceiling.says(policy.ceiling.backend_limit)
        raise


def policy_on(backend: Backend, policy: Policy) -> Policy:
    """The policy as this backend takes it. Only the backend knows whether its engine is elsewhere."""
    return dataclasses.replace(backend.policy, is_remote=True) if backend.capabilities.remote else policy


def expected_policy(policy: Policy) -> Policy:
    """The policy as the backend that it names would take it. It starts nothing and contacts nobody."""
    with contextlib.suppress(ContainmentError):  # a start says what is wrong
        if policy.backend and policy.capabilities.images:
            return policy_on(backend_named(policy.backend, policy), policy)
    return policy


def local_backend() -> Backend:
    """The best backend on this machine, to confine the helper of a session that runs on another."""

    def probed(name: str) -> Backend:
        (backend := backend_named(name).on_this_machine()).probe()
        return backend

    first, *engines = DEFAULT_ORDER
    try:
        return first_available((first, FALLBACK, *engines), probed)
    except Unavailable as error:
        error.cause = (
            f"The session's files are kept here, and only a confined helper reads them. {error.cause}"
        )
        raise


def first_available(names: Sequence[str], attempt: Callable[[str], T]) -> T:
    """The result of `attempt` for the first backend that does not raise `Unavailable`."""
    failures = {}
    for name in names:
        try:
            return attempt(name)
        except Unavailable as error:
            if len(names) == 1:
                raise
            failures[name] = error
    raise NoBackend(failures)


def candidates(policy: Policy) -> tuple[str, ...]:
    """The backends to try, best first."""
    if policy.backend and not policy.ceiling.permits_backend(policy.backend):
        wanted = f"{policy.backend} ({policy.origins.get('backend', 'asked for')})"
    elif names := tuple(filter(policy.ceiling.permits_backend, fitting := _fitting(policy))):
        return names
    else:
        wanted = f"{' or '.join(fitting)}, which these settings need"
    raise policy.ceiling.refusal(f"{policy.ceiling.backend_limit}, not {wanted}")


def _fitting(policy: Policy) -> tuple[str, ...]:
    if policy.backend is None:
        if policy.needs_own_kernel:
            return (OWN_KERNEL_DEFAULT,)
        needs_engine = policy.image or policy.runtime or sys.platform != "linux"
        return tuple(name for name in DEFAULT_ORDER if BACKENDS[name].images or not needs_engine)
    if policy.needs_own_kernel and not policy.capabilities.own_kernel:
        raise ContainmentError(
            f"The level {policy.level} needs a kernel of its own, and {policy.backend} shares the host's.",
            "Use --backend vm or --backend gvisor.",
        )
    if (policy.image or policy.runtime) and not policy.capabilities.images:
        raise ContainmentError(
            f"The {policy.backend} backend takes no image and no runtime.",
            "Use --backend docker, podman or gvisor, or leave that setting out.",
        )
    return (policy.backend,)
