"""The life of one service: it is made, awaited, watched, stopped and saved."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from containment.errors import ContainmentError, trace
from containment.inside.messages import Message
from containment.inside.service_messages import MeasureService
from containment.policy.compose.spec import Condition, ServiceSpec, ServiceVolume
from containment.sandbox.async_channel import first_of
from containment.sandbox.base import Unavailable
from containment.sandbox.containers.engine import EngineDown
from containment.sandbox.services import images
from containment.sandbox.services.config import ServiceConfig
from containment.sandbox.services.container import ServiceContainer
from containment.sandbox.services.group import ContainerGroup
from containment.sandbox.services.holder import ServiceNetwork
from containment.sandbox.services.messages import DriverNotice, DriverSettings, ServiceEnded
from containment.sandbox.services.volumes import SessionVolume
from containment.units import format_size

_PORT_SECONDS = 30  # after which a service that opens none of its ports counts as started
_SETTLE_SECONDS = 0.5  # for one that has nothing to wait for, to see whether it fails at once
_COMPLETION_SECONDS = 600
_STOP_SECONDS = 10
_PORT_INTERVAL, _HEALTH_INTERVAL, _PROCESS_INTERVAL, _DISK_INTERVAL = 0.05, 0.25, 0.5, 2
_MAX_PROBED_PORTS = 16
_FIX = "Correct its settings in the Compose file, and ask again."


def explained(error: Exception) -> ContainmentError:
    if isinstance(error, ContainmentError | OSError):
        return ContainmentError.of(error)
    return ContainmentError(f"The services met a bug:\n{trace(error)}", "Please report this.")


class ServiceContext:
    """What a session's services share."""

    def __init__(
        self, group: ContainerGroup, settings: DriverSettings, tell: Callable[[Message], None]
    ) -> None:
        self.group, self.settings, self.tell = group, settings, tell
        self.network = ServiceNetwork(group, Path(settings.scratch))
        self._volumes: dict[str, SessionVolume] = {}
        self._loop = asyncio.get_running_loop()

    def volume(self, service: str, volume: ServiceVolume) -> SessionVolume:
        title = f"the volume {volume.name}" if volume.name else f"{service}'s {volume.target}"
        if title not in self._volumes:
            folder, limit = Path(self.settings.data), self.settings.disk
            self._volumes[title] = SessionVolume(self.group, title, folder, limit, self._notify)
        return self._volumes[title]

    def _notify(self, text: str) -> None:
        self._loop.call_soon_threadsafe(self.tell, DriverNotice(text))


class RunningService:
    """Starts once `previous`, the last life of a service of that name, is over."""

    def __init__(
        self, context: ServiceContext, spec: ServiceSpec, previous: asyncio.Task[None] | None
    ) -> None:
        self.spec = spec
        self._context = context
        self._prefix = context.group.new_prefix()
        self.holder = context.network.new_holder(f"{self._prefix}holder", spec)
        self._container = ServiceContainer(context.group, f"{self._prefix}service-{spec.name}")
        self._volumes: dict[str, SessionVolume] = {}
        self._has_served = self._is_job = self._is_over_disk = False
        self._is_ready, self._is_over, self.stopping = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._failure: ContainmentError | None = None
        self.life = asyncio.create_task(self._live(previous))

    @property
    def can_be_awaited(self) -> bool:
        return not self.stopping.is_set() and not self._failure

    async def wait_for(self, condition: Condition) -> None:
        if condition == "service_completed_successfully":
            self._is_job = True
            try:
                await asyncio.wait_for(self._is_over.wait(), _COMPLETION_SECONDS)
            except TimeoutError:
                raise self._error(f"did not complete within {_COMPLETION_SECONDS} seconds") from None
        else:
            await first_of(self._is_ready.wait(), self._is_over.wait())
        if self._failure:
            raise self._failure

    async def _live(self, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await asyncio.wait([previous])
        async with contextlib.AsyncExitStack() as stack:
            try:
                if not self.stopping.is_set():
                    await self._run(await self._create(stack))
                if self.stopping.is_set():
                    raise ContainmentError(f"{self.spec.name} was stopped.")
            except Exception as error:
                self._failure = explained(error)
            finally:
                self._is_over.set()
            if self._failure and self._is_ready.is_set() and not self.stopping.is_set():
                self._context.tell(ServiceEnded(self.spec.name, self._failure.cause))

    async def _create(self, stack: contextlib.AsyncExitStack) -> ServiceConfig:
        """Never cancelled, since the engine would go on making what it was asked for."""
        context, spec, group = self._context, self.spec, self._context.group
        if not (image := await asyncio.to_thread(images.inspect, group.engine, spec.image)):
            name = group.engine.name
            raise ContainmentError(
                f"{name} has no image {spec.image}.", f"Fetch it: {name} pull {spec.image}"
            )
        config = ServiceConfig(spec, image, context.settings)
        self._ports = [port.target for port in spec.ports] or list(images.exposed_ports(image))
        self._volumes = {each.target: context.volume(spec.name, each) for each in config.volumes}
        for volume in self._volumes.values():
            stack.push_async_callback(volume.release)
            await volume.take()
        stack.push_async_callback(context.network.remove, self.holder)
        stack.push_async_callback(asyncio.to_thread, group.remove, self._prefix)
        await context.network.add(self.holder)
        request = config.request(group, self.holder, {path: it.name for path, it in self._volumes.items()})
        try:
            await self._container.start(request, config.files() if spec.files else None)
        except EngineDown:
            raise
        except Unavailable as error:
            raise ContainmentError(f"The service {spec.name} did not start. {error.cause}", _FIX) from None
        stack.push_async_callback(self._stop, config)
        return config

    async def _stop(self, config: ServiceConfig) -> None:
        if self._is_ready.is_set() and self.stopping.is_set():  # otherwise it has failed, or is not saved
            await self._container.stop(config.stop_signal, _STOP_SECONDS)
        for volume in self._volumes.values():
            volume.is_worth_saving |= self._is_ready.is_set()
            volume.is_worth_saving &= not self._is_over_disk

    async def _run(self, config: ServiceConfig) -> None:
        """Returns when it is asked to stop or has completed, and raises if it fails."""
        watches = self._become_ready(config), self._watch_processes(config), self._watch_disk()
        await first_of(self.stopping.wait(), self._watch_end(), *watches)

    async def _watch_end(self) -> None:
        how = await asyncio.shield(self._container.ended)
        if how or ((self._has_served or self.spec.ports) and not self._is_job):
            raise self._error(how or "exited with status 0")
        self._is_ready.set()  # it was a job, such as a migration

    async def _become_ready(self, config: ServiceConfig) -> None:
        started, probe = time.monotonic(), config.health
        # A port first: the check of PostgreSQL's image already passes while its first, private server runs.
        while self._ports and time.monotonic() - started < _PORT_SECONDS and not await self._accepts():
            await asyncio.sleep(_PORT_INTERVAL)
        started, pause = time.monotonic(), _HEALTH_INTERVAL
        while probe and not self._is_job and (said := await self._container.check_health(probe)) is not None:
            if time.monotonic() - started > probe.patience:
                check = f" Its health check printed:\n{said}\n" if said else ""
                raise self._error(f"was not healthy after {probe.patience:g} seconds", check)
            await asyncio.sleep(pause := min(2, pause * 1.2))
        if not (probe or self._ports):
            await asyncio.sleep(_SETTLE_SECONDS)
        if not self._is_job:
            self._is_ready.set()
        await self._is_over.wait()

    async def _accepts(self) -> bool:
        for port in self._ports[:_MAX_PROBED_PORTS]:
            with contextlib.suppress(OSError), await self.holder.dial(port):
                self._has_served = True
                break
        return self._has_served

    async def _watch_processes(self, config: ServiceConfig) -> None:
        """Enforce the limits that the engine ignores, as rootless Podman does without cgroups."""
        ignored = {"memory", "pids"} - set(self._context.group.engine.facts.limits)
        while ignored:
            await asyncio.sleep(_PROCESS_INTERVAL)
            try:
                usage = await self.holder.ask(MeasureService(0))
            except ConnectionError as error:
                await self._unwatched(error)
            if "memory" in ignored and usage.memory > config.memory:
                raise self._error("was killed at its memory limit")
            if "pids" in ignored and usage.pids > self._context.settings.pids:
                raise self._error(f"was killed at its limit of {self._context.settings.pids} processes")
        await self._is_over.wait()

    async def _watch_disk(self) -> None:
        """Engines have no quota on most file systems, so this measures, less often where that is slow."""
        limit, took = self._context.settings.disk, [0.0, 0.0]
        while True:
            await asyncio.sleep(min(5 * _DISK_INTERVAL, max(_DISK_INTERVAL, 10 * min(took))))
            started = time.monotonic()
            try:
                size = (await self.holder.ask(MeasureService(0))).disk + await self._container.written()
                for volume in set(self._volumes.values()):
                    size += await asyncio.shield(volume.measure())  # its answer must not be left unread
            except (OSError, ContainmentError) as error:
                await self._unwatched(error)
            if size > limit:
                self._is_over_disk = True
                raise self._error(f"was stopped, and not saved: its files outgrew {format_size(limit)}")
            took = [took[1], time.monotonic() - started]

    async def _unwatched(self, error: Exception) -> NoReturn:
        """A service that cannot be measured must not run. Mostly it has ended, and that says more."""
        await asyncio.sleep(_STOP_SECONDS / 2)
        raise self._error(f"was stopped, since it could not be measured: {str(error).splitlines()[0]}")

    def _error(self, what: str, more: str = "") -> ContainmentError:
        output = str(self._container.output)
        ending = f"Its output ended with:\n{output}" if output else "It printed nothing."
        saved = [str(each.archive) for each in self._volumes.values() if each.archive.exists()]
        return ContainmentError(
            f"The service {self.spec.name} {what}.{more or ' '}{ending}",
            _FIX + (f" To start without its saved data, delete {' and '.join(saved)}." if saved else ""),
        )
