"""The interface through which the gateway finds grants and asks for new ones. A door is a live grant."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.rules import Reason, Rule


class Door(Protocol):
    """A live grant, as the gateway uses it."""

    @property
    def id(self) -> str: ...

    @property
    def kind(self) -> Kind: ...

    @property
    def vouched(self) -> bool:
        """Whether the person confirmed this exact private address."""

    def admit(self, cut: Callable[[], None]) -> AbstractContextManager[None]:
        """Tie one connection to the grant. `cut` is called when the grant ends, or at once if it has."""


class ServiceRoute(NamedTuple):
    """The way to one port of a granted service."""

    service: str
    door: Door
    dial: Callable[[], Awaitable[socket.socket]]


class Refusal(NamedTuple):
    """Why a request was not granted."""

    reason: Reason
    request: str | None = None
    note: str = ""  # the person's, for the agent


class Doors(Protocol):
    """The session's grants, as the gateway uses them."""

    kinds: frozenset[Kind] = frozenset(Kind)  # those that can be requested; 0.1.0 had no such member

    def covering(self, target: Target) -> Door | None:
        """Take a live `net` grant, or else `open-net`, for one connection. A one-time grant comes once."""

    def for_credential(self, name: str) -> Door | None: ...

    async def ask(
        self, target: Target, detail: str, peer: object, held: Callable[[str], None]
    ) -> Door | Rule | Refusal:
        """Ask the person, or refuse at once where nobody is asked.

        A Rule means "always allow", and has been added to the gateway. `detail` is empty unless a request
        goes beyond a rule's routes.

        `peer` is whatever the gateway was given with the connection. `held` is called with the request's id
        if the answer is going to take time. The gateway cancels the wait when its hold runs out or the client
        leaves; the request stays.
        """
