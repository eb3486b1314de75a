"""Listens on ports inside the sandbox, and routes each connection to the gateway or to a grant."""

import contextlib
import errno
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from containment.policy.hatches import Kind
from containment.sandbox.base import Arrival, Sandbox, Undo

Accept = Callable[[Arrival], None]
LOOPBACK = ("127.0.0.1", "::1")


@dataclass
class _OpenPort:
    undo: list[Undo] = field(default_factory=list)
    users: int = 0
    local: list[Accept] = field(default_factory=list)
    kind: Kind = Kind.HOST_PORT  # what `local` leads to


class PortRouter:
    """Shares each port among the rules and grants that need it, and closes it after the last."""

    def __init__(self, sandbox: Sandbox, direct: Accept) -> None:
        self._sandbox = sandbox
        self._direct = direct
        self._ports: dict[int, _OpenPort] = {}

    @contextlib.asynccontextmanager
    async def listening(
        self, port: int, local: Accept | None = None, kind: Kind = Kind.HOST_PORT
    ) -> AsyncIterator[None]:
        """Listen on a port. Connections to localhost go to `local`, and all others to the gateway.

        Localhost's port leads to one `kind` at a time: what is meant for a service must not reach the host.
        """
        if not (opened := self._ports.get(port)):
            opened = _OpenPort([await self._sandbox.listen("0.0.0.0", port, self._route)])
            self._ports[port] = opened
        if local and opened.local and opened.kind is not kind:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        opened.users += 1
        if local:
            opened.local.append(local)
            opened.kind = kind
        try:
            if local and len(opened.undo) == 1:
                with contextlib.suppress(OSError):  # there may be no IPv6
                    opened.undo.append(await self._sandbox.listen("::1", port, self._route))
            yield
        finally:
            opened.users -= 1
            if local:
                opened.local.remove(local)
            if not opened.users:
                for undo in self._ports.pop(port).undo:
                    await undo()

    def _route(self, arrival: Arrival) -> None:
        opened = self._ports.get(arrival.port)
        accept = opened.local[-1] if opened and opened.local and arrival.address in LOOPBACK else self._direct
        accept(arrival)
