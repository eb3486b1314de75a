"""What a hatch with state of its own is given, and what it offers."""

from contextlib import AsyncExitStack
from typing import NamedTuple, Protocol

from containment.events import Emit
from containment.gateway.gateway import Gateway
from containment.host.provisions import Provisions
from containment.policy.policy import Policy
from containment.sandbox.base import Sandbox
from containment.session.hatches.grants import Proposal
from containment.session.hatches.port_router import PortRouter
from containment.session.hatches.registry import GrantRegistry
from containment.session.locked_session import LockedSession
from containment.workspace.checkout import Checkout


class HatchContext(NamedTuple):
    """The parts of one run of a session."""

    locked: LockedSession
    policy: Policy
    provisions: Provisions
    checkout: Checkout
    sandbox: Sandbox
    router: PortRouter
    gateway: Gateway
    registry: GrantRegistry
    emit: Emit
    stack: AsyncExitStack  # unwound at the run's end, after every grant has ended


class Hatch(Protocol):
    async def propose(self, target: str, *, is_standing: bool) -> Proposal:
        """Work out what a grant of this canonical target would open. It opens nothing.

        Nobody is shown a standing grant: it comes from the settings, or the session has kept it.
        """
