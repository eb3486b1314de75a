"""The settings and state that all of a gateway's connections share."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from containment.events import Emit
from containment.gateway import limits
from containment.gateway.authority import Authority
from containment.gateway.doors import Doors, ServiceRoute
from containment.gateway.model_calls import ModelCalls
from containment.gateway.refusals import Refused
from containment.gateway.secrets import SecretCache
from containment.gateway.traffic_log import TrafficLog
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.credentials import Credential
from containment.policy.hosts import HostPattern, Target
from containment.policy.rules import Pin, Reason, Rule

if TYPE_CHECKING:
    from containment.gateway.dialer import Dialer


@dataclass(kw_only=True, eq=False, repr=False)
class GatewayContext:
    """The part of a `Gateway` that its connections use."""

    rules: Sequence[Rule]
    pins: Sequence[Pin]
    credentials: Sequence[Credential]
    offline: bool
    environment: Mapping[str, str]  # the host's, for its proxy and its trusted roots
    authority: Authority
    doors: Doors
    emit: Emit
    judge_indirect: bool = False
    provider_tools: Collection[str] = ()
    model_ports: Collection[int] = ()  # of the host's loopback
    model_hosts: Sequence[HostPattern] = ()  # providers' hosts that count as a model's, whatever opens them
    ceiling: Ceiling = NO_CEILING  # for the words of refusals; `rules` and the rest enforce it
    clock: limits.Clock = time.monotonic
    hold: float = limits.HOLD_SECONDS

    def __post_init__(self) -> None:
        self.rules, self.environment = tuple(self.rules), dict(self.environment)
        self.service_at: Callable[[Target], ServiceRoute | None] = lambda target: None
        self.log = TrafficLog(self.emit, self.clock)
        self.calls = ModelCalls()
        self.secrets = SecretCache(self.clock)
        self.parser = ThreadPoolExecutor(1, "parser")  # a model request can take too long for the loop
        self.model_bodies: dict[object, int] = {}  # the bytes held of each
        self.large_bodies: set[object] = set()  # the exchanges that hold one in memory
        self._rate = limits.TokenBucket(limits.REQUEST_BURST, limits.REQUESTS_PER_SECOND, self.clock)

    @cached_property
    def dialer(self) -> "Dialer":
        from containment.gateway.dialer import Dialer

        return Dialer(self.pins, self.environment, self.authority.added_roots)

    def count_request(self) -> None:
        if not self._rate.take():
            text = f"At most {limits.REQUESTS_PER_SECOND:,} requests a second can be made. Slow down."
            self.log.limit("requests", text)
            raise Refused(Reason.LIMIT, text, status=429)
