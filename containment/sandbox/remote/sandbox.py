"""One running sandbox on another machine."""

from containment.policy.plan import Plan
from containment.sandbox.base import Sandbox, TerminalSize
from containment.sandbox.remote.containers import RemoteContainers
from containment.sandbox.remote.layout import RemoteLayout
from containment.sandbox.remote.upload import ImageFacts


async def connect(
    containers: RemoteContainers,
    layout: RemoteLayout,
    facts: ImageFacts,
    plan: Plan,
    size: TerminalSize | None,
    *,
    has_network: bool,
) -> Sandbox:
    """Reach the relay and have it restrict itself. `has_network`: the container has more than a loopback."""
    raise NotImplementedError
