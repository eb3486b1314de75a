"""The ports that are listened on inside, and where each one's connections go."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from containment.sandbox.base import Arrival, Sandbox, Undo

Accept = Callable[[Arrival], None]
LOOPBACK = ("127.0.0.1", "::1")


@dataclass
class _Line:
    undo: list[Undo] = field(default_factory=list)
    users: int = 0
    local: list[Accept] = field(default_factory=list)


class Switchboard:
    def __init__(self, sandbox: Sandbox, direct: Accept) -> None:
        self._sandbox = sandbox
        self._direct = direct
        self._lines: dict[int, _Line] = {}

    @contextlib.asynccontextmanager
    async def line(self, port: int, local: Accept | None = None) -> AsyncIterator[None]:
        """Listen on a port. Connections to localhost go to `local`; those to a name, to the gateway."""
        if not (line := self._lines.get(port)):
            line = _Line([await self._sandbox.listen("0.0.0.0", port, self._route)])
            self._lines[port] = line
        if local and len(line.undo) == 1:
            with contextlib.suppress(OSError):  # there may be no IPv6
                line.undo.append(await self._sandbox.listen("::1", port, self._route))
        line.users += 1
        line.local += [local] if local else []
        try:
            yield
        finally:
            line.users -= 1
            if local:
                line.local.remove(local)
            if not line.users:
                for undo in self._lines.pop(port).undo:
                    await undo()

    def _route(self, arrival: Arrival) -> None:
        line = self._lines.get(arrival.port)
        accept = line.local[-1] if line and line.local and arrival.address in LOOPBACK else self._direct
        accept(arrival)
