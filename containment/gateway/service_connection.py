"""A connection to a granted service. It leaves no network, so no rule applies to it and it gets no key."""

from typing import Any

from containment.gateway.buffers import cap
from containment.gateway.connection import TargetConnection
from containment.gateway.context import GatewayContext
from containment.gateway.dialer import Upstream
from containment.gateway.doors import ServiceRoute
from containment.gateway.refusals import Refused
from containment.gateway.streams import SocketStream, set_nonblocking_nodelay
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, Reason, Verdict


class ServiceConnection(TargetConnection):
    is_at_provider = is_metered = False
    is_only_counted = True

    def __init__(self, context: GatewayContext, target: Target, route: ServiceRoute) -> None:
        super().__init__(context, target, None)
        self.verdict, self.credentials = Verdict(Outcome.ALLOW, Reason.GRANT), []
        self._is_mirrored = False
        self._route = route

    def allowed_by(self) -> dict[str, Any]:
        return {**super().allowed_by(), "service": self._route.service}

    def reapply_rules(self) -> None:
        pass

    async def _decide(self, client: SocketStream) -> None:
        self.use_grant(self._route.door)

    async def _dial(self, *, tls: bool) -> Upstream:
        try:
            sock = await self._route.dial()
        except OSError as error:
            cause = (error.strerror or str(error)).rstrip(".")
            text = f"The service {self._route.service} does not answer at {self.target}: {cause}."
            raise Refused(Reason.UNREACHABLE, text) from None
        set_nonblocking_nodelay(sock)
        cap(sock)
        return Upstream(SocketStream(sock))
