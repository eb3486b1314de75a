"""Turns a service's spec and its image into the engine API's request to create a container."""

import io
import posixpath
import re
import tarfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from containment.errors import ContainmentError
from containment.policy.compose.spec import ServiceHealthCheck, ServiceSpec, ServiceVolume
from containment.sandbox.containers.config import LABEL
from containment.sandbox.services.group import ContainerGroup
from containment.sandbox.services.holder import ServiceHolder
from containment.sandbox.services.messages import DriverSettings
from containment.text import plain

# What an official image needs to take its folders as root, change to its user, and signal its workers.
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")
# A runtime enters the working folder with all its powers, and crun would follow the holder's links from here.
HOLDER_PROCESS = "/proc/1"
MAX_VOLUMES = 8
_HOST_SECRETS = "/run/secrets"
_SHM_SIZE = 64 << 20
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
_PLAIN_PATH = re.compile(r'(/[^/,:"\\\x00-\x1f]+)+')
_KERNEL_PATH = re.compile(r"/(proc|sys)(/.*)?")
_SYSTEMD = re.compile(r"(.*/)?systemd|(/usr(/local)?)?/sbin/init")
_MAX_HEALTH_SECONDS = 300
_NO_CORE_FILES = {"Name": "core", "Soft": 0, "Hard": 0}
_OTHER_PROCESSES = 1024


class HealthProbe(NamedTuple):
    command: list[str]
    timeout: float  # for one run
    patience: float  # for a first success


class ServiceConfig:
    """A spec merged with what its image declares. Making one refuses what could not be run safely."""

    def __init__(self, spec: ServiceSpec, image: dict[str, Any], settings: DriverSettings) -> None:
        self._spec, self._image_id, self._settings = spec, image["Id"], settings
        self._declared: dict[str, Any] = image.get("Config") or {}
        self.memory = min(spec.memory or settings.memory, settings.memory)
        self.stop_signal: str = spec.stop_signal or self._declared.get("StopSignal") or "SIGTERM"
        self.volumes = self._volumes()
        self._command = self._whole_command()
        # Podman would fill a name without a value from its own environment.
        if bare := [name for name in self._declared.get("Env") or () if "=" not in name]:
            raise self._refusal(f"its image takes the variable {plain(bare[0], limit=80)} from the host")

    def _volumes(self) -> list[ServiceVolume]:
        """The spec's, and the image's own, which the engine would otherwise make beyond every limit."""
        spec = self._spec
        taken = {each.target for each in spec.volumes} | {each.target for each in spec.tmpfs}
        declared = {
            posixpath.normpath(f"/{path.lstrip('/')}") for path in self._declared.get("Volumes") or ()
        }
        for path in taken | declared:
            # Podman joins a mount's fields into one text, and splits it again.
            if not _PLAIN_PATH.fullmatch(path) or _KERNEL_PATH.fullmatch(path):
                raise self._refusal(f"{plain(path, limit=80)!r} cannot be the place of a volume")
        volumes = [*spec.volumes, *map(ServiceVolume, sorted(declared - taken))]
        if len(volumes) > MAX_VOLUMES:
            raise self._refusal(f"it has more than {MAX_VOLUMES} volumes")
        return volumes

    def _whole_command(self) -> list[str]:
        entrypoint, command = self._spec.entrypoint, self._spec.command
        if entrypoint is None:
            entrypoint = self._declared.get("Entrypoint")
            command = self._declared.get("Cmd") if command is None else command
        if not (whole := [*filter(None, (entrypoint or ())[:1]), *(entrypoint or ())[1:], *(command or ())]):
            raise self._refusal("neither it nor its image has a command")
        if _SYSTEMD.fullmatch(whole[0]):  # Podman would let it write its own cgroup
            raise self._refusal("it starts systemd")
        return whole

    def _refusal(self, why: str) -> ContainmentError:
        return ContainmentError(f"{self._spec.name} cannot be run: {why}.", "Change it in the Compose file.")

    @property
    def health(self) -> HealthProbe | None:
        ours, theirs = self._spec.healthcheck or ServiceHealthCheck(), self._declared.get("Healthcheck") or {}

        def seconds(given: float | None, name: str, default: float) -> float:
            return given or theirs.get(name, 0) / 1e9 or default

        kind, *words = ours.test or theirs.get("Test") or ["NONE"]
        if kind not in ("CMD", "CMD-SHELL") or not words:
            return None
        shell = (self._declared.get("Shell") or ["/bin/sh", "-c"]) if kind == "CMD-SHELL" else []
        timeout = seconds(ours.timeout, "Timeout", 30)
        retries = ours.retries or theirs.get("Retries") or 3
        patience = seconds(ours.start_period, "StartPeriod", 0)
        patience += retries * seconds(ours.interval, "Interval", 30)
        return HealthProbe([*shell, *words], *(min(it, _MAX_HEALTH_SECONDS) for it in (timeout, patience)))

    def request(
        self, group: ContainerGroup, holder: ServiceHolder, names: Mapping[str, str]
    ) -> dict[str, Any]:
        """`names` has the engine's name for the volume at each place."""
        spec, engine = self._spec, group.engine
        share = self.memory // (len(spec.tmpfs) + 1)  # these count as memory, even where no cgroup says so
        host: dict[str, Any] = {
            "NetworkMode": f"container:{holder.name}",
            "PidMode": f"container:{holder.name}",
            "IpcMode": "private",
            "UsernsMode": group.user_namespace,
            "CapDrop": ["ALL"],
            "CapAdd": list(CAPABILITIES),
            "SecurityOpt": ["no-new-privileges"],
            "ReadonlyRootfs": spec.read_only and not spec.files,  # the engine copies no file into such a one
            "ShmSize": min(spec.shm_size or _SHM_SIZE, share),
            "Tmpfs": {
                each.target: f"rw,nosuid,nodev,size={min(each.size or share, share)},"
                f"mode={0o1777 if each.mode is None else each.mode:o}"
                for each in spec.tmpfs
            },
            "Mounts": [
                {"Type": "volume", "Source": names[it.target], "Target": it.target, "ReadOnly": it.read_only}
                for it in self.volumes
            ],
            "LogConfig": {"Type": "none"},  # the driver keeps the end of its output
            "Ulimits": [_NO_CORE_FILES],
        }
        if engine.is_podman:
            host["SecurityOpt"].append(f"mask={HOLDER_PROCESS}")
            # Docker shares the holder's file by itself. Podman would give the service the host's.
            hosts = {"Type": "bind", "Source": holder.details["HostsPath"], "Target": "/etc/hosts"}
            host["Mounts"].append(hosts | {"ReadOnly": True})
            if _HOST_SECRETS not in names:  # or Podman puts the host's there, such as RHEL's subscription
                host["Tmpfs"].setdefault(_HOST_SECRETS, "rw,nosuid,nodev,size=1m,mode=755")
        else:
            host["MaskedPaths"] = [*holder.details["HostConfig"]["MaskedPaths"], HOLDER_PROCESS]
        return {
            "Image": self._image_id,
            "Entrypoint": self._command[:1],
            "Cmd": self._command[1:],
            "Env": [f"{name}={value}" for name, value in self._environment(engine.is_podman).items()],
            "User": spec.user or self._declared.get("User") or "0",
            "WorkingDir": spec.working_dir or self._declared.get("WorkingDir") or "/",
            "Hostname": holder.hostname if engine.is_podman else "",  # Docker takes the holder's
            "Labels": {LABEL: "1"},
            "Healthcheck": {"Test": ["NONE"]},  # the driver runs it: Podman would need systemd's timers
            "StopSignal": "SIGKILL",  # for a removal; the driver sends `stop_signal` first
            "HostConfig": host | self._limits(group),
        }

    def _environment(self, is_podman: bool) -> dict[str, str]:
        declared = dict(each.split("=", 1) for each in self._declared.get("Env") or ())
        # Podman would pass on its own proxy settings, with any login in them.
        proxies = [*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES)] if is_podman else []
        variables = dict.fromkeys(proxies, "") | declared | dict(self._spec.environment)
        # NVIDIA's runtime, where it is the default, gives a container the devices that this names.
        return variables | {name: "void" for name in variables if name == "NVIDIA_VISIBLE_DEVICES"}

    def _limits(self, group: ContainerGroup) -> dict[str, Any]:
        facts, pids = group.engine.facts, self._settings.pids
        limits: dict[str, Any] = {}
        if "memory" in facts.limits:
            limits |= dict.fromkeys(("Memory", "MemorySwap"), self.memory)
        if "cpus" in facts.limits and self._settings.cpus:
            limits |= {"CpuPeriod": 100_000, "CpuQuota": round(self._settings.cpus * 100_000)}
        if "pids" in facts.limits:
            limits["PidsLimit"] = pids
        elif facts.is_rootless:  # holds a fork bomb until the driver sees it; it counts all of a user's
            ceiling = {"Name": "nproc", "Soft": pids + _OTHER_PROCESSES, "Hard": pids + _OTHER_PROCESSES}
            limits["Ulimits"] = [_NO_CORE_FILES, ceiling]
        return limits

    def files(self) -> bytes:
        """The spec's files, as an archive for the container's root."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for file in self._spec.files:
                entry, content = tarfile.TarInfo(file.target.lstrip("/")), file.content.encode()
                entry.size, entry.mode, entry.uid, entry.gid = len(content), file.mode, file.uid, file.gid
                tar.addfile(entry, io.BytesIO(content))
        return archive.getvalue()
