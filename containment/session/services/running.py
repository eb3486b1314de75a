"""Keeps each service running, and its connections open, for as long as any grant needs it."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from containment.errors import ContainmentError
from containment.gateway.doors import ServiceRoute
from containment.policy.compose.spec import Condition, ServiceSpec, clash_between
from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.sandbox.services.runner import ServiceRunner
from containment.session.hatches.grants import Grant
from containment.session.hatches.port_router import LOOPBACK


class HeldService:
    """A service that grants need. To the gateway it is one door, which is open while any of theirs is."""

    kind = Kind.SERVICE
    vouched = False

    def __init__(self, spec: ServiceSpec) -> None:
        self.spec = spec
        self.image_id = ""  # once it has been started
        self.needed_by: list[Grant] = []  # with those that are still being prepared
        self.open_for: list[Grant] = []
        self.names: tuple[str, ...] = ()  # those that answer inside
        self.ending = ""  # why it ended unasked, if it did
        self.starting = asyncio.Lock()
        self._last_id = ""
        self._cuts: set[Callable[[], None]] = set()

    @property
    def is_open(self) -> bool:
        return any(grant.is_open for grant in self.open_for)

    @property
    def id(self) -> str:
        return next((grant.id for grant in self.open_for if grant.is_open), self._last_id)

    @contextlib.contextmanager
    def admit(self, cut: Callable[[], None]) -> Iterator[None]:
        if not self.is_open:
            cut()
        self._cuts.add(cut)
        try:
            yield
        finally:
            self._cuts.discard(cut)

    def open(self, grant: Grant, names: tuple[str, ...]) -> None:
        """Let connections in, at these names and the published ports, until the grant ends."""
        self.check_is_alive()
        self.names, self._last_id = names, grant.id
        self.open_for.append(grant)
        grant.stack.callback(self.open_for.remove, grant)
        grant.stack.enter_context(grant.admit(self._cut_if_shut))

    def check_is_alive(self) -> None:
        if self.ending:
            raise ContainmentError(self.ending, "Correct the cause, and ask for the service again.")

    def _cut_if_shut(self) -> None:
        while self._cuts and not self.is_open:
            self._cuts.pop()()


class RunningServices:
    def __init__(self, runner: ServiceRunner) -> None:
        self._runner = runner
        self.held: dict[str, HeldService] = {}

    def check_beside_others(self, specs: Sequence[ServiceSpec]) -> None:
        """Refuse services that differ from those of the same name that run, or that clash with the rest."""
        for spec in specs:
            for held in self.held.values():
                if held.spec.name != spec.name:
                    cause = clash_between(spec, held.spec)
                else:
                    cause = "" if held.spec == spec else f"{spec.name} is running with other settings."
                if cause:
                    grants = " and ".join(f"{grant.id} (service {grant.target})" for grant in held.needed_by)
                    raise ContainmentError(cause, f"Ask again once {grants} has ended or been revoked.")

    def hold(self, specs: Sequence[ServiceSpec], grant: Grant) -> None:
        """Claim these services until the grant ends. Dependents are then stopped first."""
        self.check_beside_others(specs)
        for spec in specs:
            held = self.held.setdefault(spec.name, HeldService(spec))
            held.needed_by.append(grant)
            grant.stack.callback(self._release, held, grant)

    async def start(self, name: str, image_id: str, condition: Condition) -> None:
        """Start it from exactly this image, wherever its tag leads by then."""
        held = self.held[name]
        async with held.starting:
            held.check_is_alive()
            spec = ServiceSpec(**vars(held.spec))
            spec.image = held.image_id = image_id
            await self._runner.start(spec, condition)

    def route(self, target: Target) -> ServiceRoute | None:
        for held in self.held.values():
            if target.host in ("localhost", *LOOPBACK):
                port = next((it.target for it in held.spec.ports if it.published == target.port), None)
            else:
                port = target.port if target.host in held.names else None
            if port and held.is_open:
                name = held.spec.name
                return ServiceRoute(name, held, functools.partial(self._runner.dial, name, port))
        return None

    def _release(self, held: HeldService, grant: Grant) -> None:
        held.needed_by.remove(grant)
        if not held.needed_by:
            del self.held[held.spec.name]
            self._runner.stop(held.spec.name)
