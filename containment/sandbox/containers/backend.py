"""The Docker, Podman and gVisor backends, which differ mainly in their engine and runtime."""

import dataclasses
import functools
import os
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.host import system
from containment.host.config import BUILT_IMAGE
from containment.host.provisions import Provisions
from containment.inside import landlock
from containment.policy.plan import Access, Limits, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox import seccomp
from containment.sandbox.base import Backend, Creating, Helper, Sandbox, Strength, TerminalSize, Unavailable
from containment.sandbox.choice import candidates
from containment.sandbox.containers import address
from containment.sandbox.containers.claims import clear_groups
from containment.sandbox.containers.config import ConfigRenderer, can_overlay
from containment.sandbox.containers.container import Container, ContainerHelper, clear_leftovers, run_to_end
from containment.sandbox.containers.engine import Engine, EngineDown
from containment.sandbox.containers.packing import PACKED_FILE, packed_command, packed_modules
from containment.sandbox.containers.roots import TEMPORARY, RootFilesystem, root_for
from containment.sandbox.filesystem import file_mode, helper_plan, landlock_rights
from containment.sandbox.gaps import UNLIMITED, Gap
from containment.sandbox.images import for_image
from containment.sandbox.limits import rlimits

if TYPE_CHECKING:
    from containment.sandbox.containers.sandbox import ContainerSandbox

_CONFIGURE_TIMEOUT = 120
_COPIES = "a path is granted as a read-only copy"
_GVISOR_THREADS = 512
_GVISOR_FLAWS = {
    "stat": "this gVisor is too old for GNU `ls FILE`, `ls -l` and `stat`",
    "tty": "this gVisor is too old to have /dev/tty",
}
_NO_OVERLAYS = "dependency folders are read-only: the engine cannot lay an overlay on them"


class ContainerBackend(Backend):
    """Runs plans in containers. A subclass says which engine to connect to, and with which runtime."""

    relay_options: tuple[str, ...] = ()
    default_runtime: str | None = None

    @property
    def _runtime(self) -> str | None:
        return self.policy.runtime or self.default_runtime

    @abstractmethod
    def _connect(self) -> Engine: ...

    @functools.cached_property
    def engine(self) -> Engine:
        clear_leftovers(engine := self._connect())
        clear_groups(engine)
        return engine

    @functools.cached_property
    def _renderer(self) -> ConfigRenderer:
        if self._runtime and self._runtime not in self.engine.facts.runtimes:
            self.engine.forget()  # it may have been added since
        self._check_runtime()
        return ConfigRenderer(self.engine, self._runtime)

    @property
    def _shares_kernel(self) -> bool:
        """Whether containers surely run on this kernel. Any named runtime may have its own."""
        return self.engine.facts.shares_host and not self._runtime

    def _check_runtime(self) -> None:
        self.engine.check_runtime(self._runtime)

    def probe(self) -> Strength:
        self._trial()
        unlimited = [] if self.engine.facts.shares_host else self._ignored_limits(self.policy.limits)
        return self._isolation() + Strength((), tuple(UNLIMITED[name] for name in unlimited))

    def _trial(self) -> list[str]:
        """Run a trial container, once per engine start. Returns the flaws found by `kernel_check`."""
        engine, renderer, runtime = self.engine, self._renderer, self._runtime or ""
        if runtime not in engine.facts.tried:
            root = self._helper_root()
            config = renderer.config(root, root.inside_command("kernel_check"))
            output, stderr = run_to_end(engine, "trial", config)
            if not output.startswith(b"ran"):
                raise engine.failure(stderr)
            engine.remember_success(runtime, output.decode().split()[1:])
        return engine.facts.tried[runtime]

    def _isolation(self) -> Strength:
        kind = "rootless container" if self.engine.facts.is_rootless else "container"
        runtime = [f"runtime {self._runtime}"] if self._runtime else []
        return Strength((kind, *runtime, "seccomp"), (_COPIES,))

    def _ignored_limits(self, limits: Limits) -> list[str]:
        return [name for name in UNLIMITED if getattr(limits, name) and name not in self.engine.facts.limits]

    def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Creating:
        rules = _filter(plan, keep_cores="cpus" in self._ignored_limits(plan.limits))
        socket = self.engine.socket.resolve()
        for mount in plan.mounts:
            if f"{socket}/".startswith(os.path.join(os.path.realpath(mount.source), "")):
                raise ContainmentError(
                    f"{mount.source} cannot be mounted: with {self.engine.name}'s socket, {socket}, "
                    "the agent could leave the sandbox.",
                    "Mount a folder that does not hold it.",
                )
        token = os.urandom(8).hex()
        root = root_for(self.engine, plan)
        plan = self._adapted(plan, root)
        packed = {PACKED_FILE: packed_modules()} if self.engine.facts.shares_host else {}
        files = _write_files({**plan.files, **packed}, scratch / "files")
        root = dataclasses.replace(root, mounts=[*root.mounts, *files])
        starting = ThreadPoolExecutor(1).submit(self._start, plan, root, token, bool(size))
        return self._finish_creating(starting, plan, root, size, token, rules)

    async def _finish_creating(
        self,
        starting: Future[tuple[Container, Strength]],
        plan: Plan,
        root: RootFilesystem,
        size: TerminalSize | None,
        token: str,
        rules: bytes,
    ) -> Sandbox:
        # These load while the engine works, which saves 37 ms.
        import asyncio

        from containment.sandbox.containers.mounting import GvisorMounter, HelperMounter
        from containment.sandbox.containers.sandbox import ContainerSandbox

        container, strength = await asyncio.wrap_future(starting)
        sandbox = ContainerSandbox(container, plan, size, token)
        sandbox.shares_sockets = self.capabilities.shared_sockets and self._shares_kernel
        sandbox.barred_sockets = (self.engine.socket.resolve(),)
        if "runsc" in self.engine.facts.runtimes.get(self._runtime or "", ""):
            sandbox.mount_layers_by(GvisorMounter(container, self.engine, plan, root))
        else:
            sandbox.mount_layers_by(HelperMounter(container, token, self._renderer, self._helper_root))
        if (first := candidates(self.policy)[0]) != self.name:
            sandbox.notices = (
                f"This session runs on {self.name}, since {first} does not work here. "
                f"`containment doctor` says why; `containment config set backend {self.name}` keeps it so.",
            )
        wanted = rlimits(plan.limits)
        rights = landlock_rights(plan) | dict.fromkeys(TEMPORARY, landlock.EVERYTHING)
        if not (self.capabilities.own_kernel or self.engine.facts.is_rootless):
            wanted.pop("RLIMIT_NPROC", None)  # with no user namespace, it counts all the person's processes
        try:
            version = await asyncio.wait_for(sandbox.configure(rights, wanted, rules), _CONFIGURE_TIMEOUT)
        except BaseException as error:
            await sandbox.close()
            for stream in sandbox.process.streams:
                os.close(stream)
            if isinstance(error, OSError):
                raise self.engine.failure(container.splitter.stderr or str(error)) from None
            raise
        strength += Strength((f"Landlock {version}",)) if version else Strength((), ("no Landlock here",))
        sandbox.strength = self._isolation() + strength + self._apply_limits(sandbox, plan.limits)
        return sandbox

    def _engine_limits(self, limits: Limits) -> Limits:
        return limits

    def _apply_limits(self, sandbox: "ContainerSandbox", limits: Limits) -> Strength:
        kept = " and ".join(name for name in self.engine.facts.limits if getattr(limits, name))
        others = sandbox.enforce_limits(self._ignored_limits(limits))
        return Strength((f"{kept} by cgroup",) if kept else ()) + others

    def _start(
        self, plan: Plan, root: RootFilesystem, token: str, has_terminal: bool
    ) -> tuple[Container, Strength]:
        is_packed = self.engine.facts.shares_host
        program = functools.partial(packed_command, root.python) if is_packed else root.inside_command
        passer = program("stdio_passer") if has_terminal else ()

        def start(overlays: bool) -> Container:
            command = [*program("relay"), *self.relay_options, token]
            config = self._renderer.config(root, command, self._engine_limits(plan.limits), overlays=overlays)
            cleanup = self._renderer.cleanup(self._helper_root(), layered) if overlays else None
            return Container(self.engine, plan.name, config, cleanup, passer)

        layered = [mount for mount in root.mounts if mount.access is Access.COPY_ON_WRITE]
        if layered and all(map(can_overlay, layered)):
            try:
                return start(overlays=True), Strength(())
            except Unavailable:  # some file systems carry none. Read-only is tighter, and is reported
                pass
        return start(overlays=False), Strength((), (_NO_OVERLAYS,) if layered else ())

    def _adapted(self, plan: Plan, root: RootFilesystem) -> Plan:
        plan = for_image(plan, root.python, root.environment, self.policy.setup)
        if not self._renderer.is_mapped_to_root:
            return plan
        ids = f":x:{os.getuid()}:{os.getgid()}:".encode()
        files = {path: content.replace(ids, b":x:0:0:") for path, content in plan.files.items()}
        return dataclasses.replace(plan, files=files)

    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        try:
            root = self._helper_root(readable, writable)
            config = self._renderer.config(root, root.inside_command(program))
            if not self._shares_kernel:  # inotify does not cross kernels
                config["Env"].append("CONTAINMENT_POLL=1")
            return ContainerHelper(Container(self.engine, "helper", config))
        except EngineDown as error:
            raise Unavailable(error.cause, f"{error.fix}\nThe session's work is kept until then.") from None

    def _helper_root(self, readable: Sequence[Path] = (), writable: Sequence[Path] = ()) -> RootFilesystem:
        """A confined helper's files. Never the session's image, which a repository may have chosen."""
        if not self.engine.facts.shares_host:
            if not self.engine.image(BUILT_IMAGE):
                raise Unavailable(
                    f"{self.engine.name} runs in a virtual machine, and needs an image with Python and git.",
                    "Make it: containment image build AGENT",
                )
            plan = helper_plan(Provisions(), readable, writable, git=False)
            return root_for(self.engine, dataclasses.replace(plan, image=BUILT_IMAGE))
        base = system.system()
        # Each mount slows the start, and of the settings it needs only the loader's.
        base.mounts = [m for m in base.mounts if system.is_system(m.target) or m.target.name.startswith("ld")]
        plan = helper_plan(base, readable, writable, git=True)
        plan = dataclasses.replace(plan, mounts=tuple(dict.fromkeys(plan.mounts)))  # engines refuse repeats
        return dataclasses.replace(root_for(self.engine, plan), environment=plan.environment)


class Docker(ContainerBackend):
    name = "docker"

    def _connect(self) -> Engine:
        return Engine("docker", address.docker_address())


class LocalDocker(Docker):
    """Docker on this machine, although the person's own address leads to another."""

    def _connect(self) -> Engine:
        return Engine("docker", address.local_docker_address())


def docker_backend(policy: Policy | None) -> Backend:
    """The docker backend for the engine that the person has chosen, here or on another machine."""
    if remote := address.ssh_address():
        from containment.sandbox.ssh.backend import DockerOverSsh  # late: a local start needs none of it

        return DockerOverSsh(policy, remote)
    return Docker(policy)


class Podman(ContainerBackend):
    name = "podman"

    def _connect(self) -> Engine:
        return Engine("podman", address.podman_address())


class Gvisor(Docker):
    name = "gvisor"
    relay_options = ("--gvisor",)
    default_runtime = "runsc"

    def _check_runtime(self) -> None:
        super()._check_runtime()
        if "runsc" not in self.engine.facts.runtimes[self._runtime or ""]:
            raise Unavailable(
                f"The runtime {self._runtime!r} is not gVisor's.",
                "Use --backend docker for any other runtime.",
            )

    def _isolation(self) -> Strength:
        flaws = tuple(_GVISOR_FLAWS[flaw] for flaw in self._trial() if flaw in _GVISOR_FLAWS)
        return Strength(("gVisor's own kernel", "container", "seccomp"), (_COPIES, *flaws))

    def _engine_limits(self, limits: Limits) -> Limits:
        """Loosen the process limit: the cgroup counts gVisor's threads too, and gVisor dies at it."""
        return dataclasses.replace(limits, pids=limits.pids and 2 * limits.pids + _GVISOR_THREADS)

    def _apply_limits(self, sandbox: "ContainerSandbox", limits: Limits) -> Strength:
        if limits.memory:  # gVisor cannot see its cgroup, and reports a process killed there as exit status 1
            sandbox.container.watch_memory_kills()
        is_loose = limits.pids and "nproc" in self._trial()
        exact = dataclasses.replace(limits, pids=None) if is_loose else limits
        return super()._apply_limits(sandbox, exact) + Strength((), (Gap.PIDS,) if is_loose else ())


def _filter(plan: Plan, *, keep_cores: bool) -> bytes:
    """containment's seccomp filter, which the relay loads on top of the engine's own."""
    if sys.platform == "linux":
        return seccomp.compiled(seccomp.deny_rules(allow_ptrace=plan.allow_ptrace, keep_cores=keep_cores))
    if not plan.allow_ptrace:
        raise ContainmentError(
            "This level forbids debugging inside, and the filter for that can only be built on Linux.",
            "Use --level standard with --read-only.",
        )
    return b""


def _write_files(files: Mapping[Path, bytes], folder: Path) -> list[Mount]:
    folder.mkdir(parents=True)
    mounts = []
    for number, (path, content) in enumerate(files.items()):
        source = folder / str(number)
        source.write_bytes(content)
        source.chmod(file_mode(content))
        mounts.append(Mount(source, path))
    return mounts
