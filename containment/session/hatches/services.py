"""The `service` hatch: starts a service of the project's Compose file, and leads connections to it."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from containment.errors import ContainmentError
from containment.events import Event
from containment.gateway.streams import reset
from containment.host.system import HOSTNAME
from containment.policy.addresses import is_public
from containment.policy.backends import capabilities_of
from containment.policy.compose.describe import describe
from containment.policy.compose.names import may_be_real
from containment.policy.compose.spec import Condition, ServiceSelection, ServiceSpec
from containment.policy.hatches import Kind, net_pattern
from containment.policy.hosts import HostPattern, Target, canonical_host, is_address, split_port
from containment.policy.rules import Reason, judge
from containment.sandbox.base import Arrival
from containment.sandbox.services.messages import ServiceImage
from containment.sandbox.services.runner import ServiceRunner
from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Grant, Proposal
from containment.session.services import tcp_dns
from containment.session.services.compose_files import ComposeFiles, ComposeReading
from containment.session.services.running import RunningServices
from containment.text import plain
from containment.units import format_size

_MAX_IMAGE_PORTS = 32
_FINISHES: Condition = "service_completed_successfully"


class ServiceHatch:
    def __init__(self, context: HatchContext) -> None:
        self._context = context
        folder, backend = context.locked.folder, context.locked.record.backend
        self._runner = ServiceRunner(
            folder.services, folder.scratch, context.policy.limits, backend, self._on_end, self._notice
        )
        self._running = RunningServices(self._runner)
        self._files = ComposeFiles(context.locked, context.checkout.root)
        self._reader = ThreadPoolExecutor(1, "compose")  # however often the agent asks, one file is parsed
        self._granted: dict[Grant, ComposeReading] = {}
        self._endings: set[asyncio.Task[None]] = set()
        self._needs_resolver = not capabilities_of(backend).mounts  # it has no resolv.conf of ours
        context.gateway.service_at = self._running.route
        context.stack.callback(self._reader.shutdown, wait=False, cancel_futures=True)
        context.stack.push_async_callback(self._runner.close)

    async def propose(self, target: str, *, is_standing: bool) -> Proposal:
        """A standing grant is shown to nobody, so it takes the person's own file, and pulls nothing."""
        engine = await self._engine()
        reading = await self._read(target, is_standing)
        specs = reading.selection.specs
        self._running.check_beside_others(specs)
        images = {spec.name: await self._image(spec) for spec in specs}
        missing = {it.image: _registry_of(images[it.name]) for it in specs if not images[it.name].id}
        for name, registry in missing.items():
            self._check_pull(name, registry, engine, is_standing)
        names = {spec.name: self._names_inside(spec) for spec in specs}
        ports: dict[str, list[int]] = {}

        async def prepare(grant: Grant) -> None:
            self._running.hold(specs, grant)
            for name, registry in missing.items():
                self._check_pull(name, registry, engine, is_standing)  # a deny may have been added since
                if not (await self._runner.image(name)).id:
                    await self._runner.pull(name)
            for spec in specs:
                image, condition = await self._image(spec), _condition(spec, reading.selection)
                if not image.id or images[spec.name].id not in (None, image.id):
                    raise ContainmentError(
                        f"{spec.image} is no longer the image that was shown.", "Ask for the service again."
                    )
                await self._running.start(spec.name, image.id, condition)
                if condition != _FINISHES:
                    exposed = image.ports[:_MAX_IMAGE_PORTS]
                    ports[spec.name] = list(dict.fromkeys([*(it.target for it in spec.ports), *exposed]))

        async def open_(grant: Grant) -> str:
            serving = [spec for spec in reversed(specs) if spec.name in ports]
            places = [await self._open(grant, spec, names[spec.name], ports[spec.name]) for spec in serving]
            await self._serve_names()
            self._granted[grant] = reading
            grant.stack.callback(self._granted.pop, grant)
            return f"{'; '.join(places)}. A change to the Compose file counts once this grant has ended"

        # Every image is named here, where no long value of the file can push it out of sight.
        others = ", ".join(f"{spec.name} ({spec.image})" for spec in specs[:-1])
        return Proposal(
            Kind.SERVICE,
            target,
            open_,
            f"{specs[-1].image} on {engine}" + (f", with {others}" if others else ""),
            tuple(_pull_warning(name, registry) for name, registry in missing.items()),
            contents=tuple(self._contents(reading, images, names)),
            prepare=prepare,
        )

    async def _engine(self) -> str:
        try:
            return await self._runner.engine()
        except ContainmentError as error:
            instead = "Or run the server inside, as in: containment request package postgresql"
            may_ask = Kind.PACKAGE in self._context.registry.kinds
            raise ContainmentError(error.cause, f"{error.fix}\n{instead}" if may_ask else error.fix) from None

    async def _read(self, name: str, is_standing: bool) -> ComposeReading:
        """A service that is granted stays as it was shown, whatever has become of the file."""
        for grant, reading in self._granted.items():
            if grant.target == name and grant.is_open:
                return reading
        read = functools.partial(self._files.read, name, from_checkout=is_standing)
        return await asyncio.get_running_loop().run_in_executor(self._reader, read)

    async def _image(self, spec: ServiceSpec) -> ServiceImage:
        """The image that it runs from, or else the one that its name leads to now."""
        if (held := self._running.held.get(spec.name)) and held.image_id:
            return await self._runner.image(held.image_id)
        image = await self._runner.image(spec.image)
        if image.id and _digits(image.id).startswith(_digits(spec.image)):
            raise ContainmentError(
                f"{spec.name}.image: {spec.image} is an image's id, which does not show what would run.",
                "Write the image's name and tag, as postgres:16.",
            )
        return image

    def _check_pull(self, image: str, registry: Target, engine: str, is_standing: bool) -> None:
        cause, fix = f"{engine} does not have the image {image}", f"The person can run: {engine} pull {image}"
        try:
            self._context.policy.check_host(registry)
        except ContainmentError as error:
            raise ContainmentError(f"{cause}, and cannot pull it. {error.cause}", error.fix or fix) from None
        if (verdict := judge(self._context.gateway.rules, registry)).reason is Reason.DENY_RULE:
            raise ContainmentError(f"{cause}, and {registry} is denied: {verdict.rule}.", fix)
        if is_standing:
            raise ContainmentError(f"{cause}, and a grant at the start pulls nothing.", fix)

    def _names_inside(self, spec: ServiceSpec) -> tuple[str, ...]:
        gateway = self._context.gateway
        known = [HostPattern(HOSTNAME), *(HostPattern(pin.host) for pin in gateway.pins)]
        known += [rule.pattern for rule in gateway.rules if rule.sparing is None]
        grants = self._context.registry.grants.values()
        known += [net_pattern(grant.target) for grant in grants if grant.kind is Kind.NET]
        known += [host for credential in gateway.credentials for host in credential.hosts]
        return tuple(name for name in spec.host_names if not may_be_real(name, known))

    def _contents(
        self,
        reading: ComposeReading,
        images: Mapping[str, ServiceImage],
        names: Mapping[str, tuple[str, ...]],
    ) -> Iterator[str]:
        state = "as in your checkout" if reading.is_as_in_checkout else "NOT as in your checkout"
        yield f"From {plain(' and '.join(reading.paths))}, {state}."
        for spec in reversed(reading.selection.specs):
            id_ = images[spec.name].id
            found = f"on this machine as {_digits(id_)[:12]}" if id_ else "to be pulled"
            yield f"{spec.name}: {spec.image}, {found}"
            yield from describe(spec)
            if hidden := [name for name in spec.host_names if name not in names[spec.name]]:
                yield f"  not called {' or '.join(hidden)} inside, since that could be a real host"
        yield from reading.selection.remarks
        most = self._runner.settings
        yield (
            f"A service gets at most {format_size(most.memory)} of memory, {most.pids:,} processes and "
            f"{format_size(most.disk)} of data. It has no way out, and no port or folder of this machine. "
            "It runs on the engine's kernel, whatever the session's backend."
        )

    async def _open(self, grant: Grant, spec: ServiceSpec, names: tuple[str, ...], ports: list[int]) -> str:
        """Listen for one service. Returns where it answers."""
        router, places, problems = self._context.router, [], []
        self._running.held[spec.name].open(grant, names)
        for port in ports if names else ():
            try:
                await grant.stack.enter_async_context(router.listening(port))
                places.append(f"{names[0]}:{port}")
            except OSError:
                problems.append(
                    f"port {port} is in use inside, so only $http_proxy reaches {names[0]}:{port}"
                )
        for port in filter(None, (each.published for each in spec.ports)):
            try:
                await grant.stack.enter_async_context(router.listening(port, self._accept, Kind.SERVICE))
            except OSError:
                raise ContainmentError(
                    f"Port {port}, which {spec.name} publishes, is in use inside the sandbox.",
                    "Stop what listens on it there or revoke the grant that has it, and try again.",
                ) from None
            places.append(f"localhost:{port}")
        where = f"is at {' and '.join(places)}" if places else "has no port to connect to"
        return f"{spec.name} {where}" + "".join(f" ({problem})" for problem in problems)

    def _accept(self, arrival: Arrival) -> None:
        if route := self._running.route(target := Target("localhost", arrival.port)):
            self._context.gateway.accept_service(arrival.stream, target, route)
        else:
            reset(arrival.stream)

    async def _serve_names(self) -> None:
        if self._needs_resolver:
            context, self._needs_resolver = self._context, False
            resolver = tcp_dns.TcpResolver(context.gateway.answer_dns_for_services)
            context.stack.push_async_callback(resolver.close)
            with contextlib.suppress(OSError):
                await context.sandbox.listen("127.0.0.1", tcp_dns.PORT, resolver.accept)

    def _on_end(self, name: str, text: str) -> None:
        """End the grants that need a service which has died, so that asking again starts it anew."""
        self._notice(text)
        if held := self._running.held.get(name):
            held.ending = text
            for grant in held.open_for:
                self._endings.add(ending := asyncio.create_task(self._revoke(grant)))
                ending.add_done_callback(self._endings.discard)

    async def _revoke(self, grant: Grant) -> None:
        with contextlib.suppress(ContainmentError):  # it has ended meanwhile
            await self._context.registry.revoke(grant.id, by="session")

    def _notice(self, text: str) -> None:
        self._context.emit(Event.NOTICE, text=text)


def _condition(spec: ServiceSpec, selection: ServiceSelection) -> Condition:
    """The most that any dependent waits for."""
    wanted = {other.depends_on.get(spec.name) for other in selection.specs}
    strongest: tuple[Condition, ...] = (_FINISHES, "service_healthy")
    return next((each for each in strongest if each in wanted), "service_started")


def _digits(image_id: str) -> str:
    return image_id.removeprefix("sha256:")


def _registry_of(image: ServiceImage) -> Target:
    host, port = split_port(image.registry)
    return Target(canonical_host(host), port or 443)


def _pull_warning(image: str, registry: Target) -> str:
    host = registry.host
    is_private = host.split(".")[-1] == "localhost" or (is_address(host) and not is_public(host))
    place = str(registry).removesuffix(":443") + (", a private address" if is_private else "")
    return f"{image} would be pulled from {place}. The agent can choose that name, and carry data in it."
