"""Which backend builds the walls."""

import importlib

from containment.errors import ContainmentError
from containment.policy.policy import Policy
from containment.sandbox.base import Backend

_BACKENDS = {"bwrap": ("bwrap.backend", "Bubblewrap")}


def backend_named(name: str) -> Backend:
    if name not in _BACKENDS:
        raise ContainmentError(
            f"There is no backend called {name!r}.", f"Choose from: {', '.join(_BACKENDS)}."
        )
    module, backend = _BACKENDS[name]
    made: Backend = getattr(importlib.import_module(f"containment.sandbox.{module}"), backend)()
    return made


def choose_backend(policy: Policy) -> Backend:
    """One that works here and is as strong as the policy asks."""
    backend = backend_named(policy.backend or "bwrap")
    backend.probe()
    return backend
