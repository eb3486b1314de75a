"""Turns a plan into the engine API's request to create a container."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from containment.host.system import HOSTNAME, SYSTEM_PATH
from containment.policy.plan import Access, Limits, Mount
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.roots import TEMPORARY, RootFilesystem
from containment.sandbox.containers.submounts import submounts
from containment.sandbox.filesystem import overlay_layers, tmpfs_size

LABEL = "containment.version"
STREAM_SETTINGS = ("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr")
_NO_LIMITS = Limits()


class ConfigRenderer(NamedTuple):
    engine: Engine
    runtime: str | None

    @property
    def is_mapped_to_root(self) -> bool:
        """Whether to run as uid 0: in rootless Docker, only that uid writes files that the person owns."""
        return self.engine.facts.is_rootless and not self.engine.is_podman

    def config(
        self,
        root: RootFilesystem,
        command: Sequence[str],
        limits: Limits = _NO_LIMITS,
        *,
        overlays: bool = False,
    ) -> dict[str, Any]:
        temporary = tmpfs_size(limits)
        host: dict[str, Any] = {
            "NetworkMode": "none",
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            # SELinux would keep it from the worktree, unless the person's files were relabelled.
            "SecurityOpt": ["no-new-privileges", "label=disable"],
            "ReadonlyRootfs": True,
            "UsernsMode": self._user_namespace(),
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
            # An image's VOLUME would be a writable folder on the engine's disk, beyond every limit.
            "Tmpfs": dict.fromkeys(root.volumes, "ro,size=1m")
            | dict.fromkeys(TEMPORARY, f"rw,exec,nosuid,nodev,mode=1777,size={temporary}")
            | (_podmans_folders(root) if self.engine.is_podman else {}),
            "ShmSize": temporary,
            "LogConfig": {"Type": "none"},  # stdout is the wire, with all the traffic on it
            "AutoRemove": True,
            "Runtime": self.runtime or "",
            "Mounts": [],
            "Binds": [],
        }
        binds = []
        for mount in root.mounts:
            if overlays and mount.access is Access.COPY_ON_WRITE:
                self._add_overlay(host, mount)
            else:
                binds.append(mount)
        if self.engine.facts.shares_host:
            binds += submounts([mount for mount in binds if mount.access is not Access.WRITE], root.mounts)
        host["Mounts"] += map(self._bind, binds)
        search = [*SYSTEM_PATH, *root.environment.get("PATH", "").split(os.pathsep)]
        return {
            "Image": root.image,
            "Entrypoint": list(command[:1]),
            "Cmd": list(command[1:]),
            "Env": ["LANG=C.UTF-8", f"PATH={os.pathsep.join(filter(None, dict.fromkeys(search)))}"],
            "User": "0:0" if self.is_mapped_to_root else f"{os.getuid()}:{os.getgid()}",
            "WorkingDir": "/",
            "Hostname": HOSTNAME,
            # The runtime alone makes the loopback. Docker would take 0.15 s over it, and switch ::1 off.
            "NetworkDisabled": True,
            "Labels": {LABEL: "1"},
            "Healthcheck": {"Test": ["NONE"]},
            "StopSignal": "SIGKILL",
            **dict.fromkeys(STREAM_SETTINGS, True),
            "HostConfig": host | self._limits(limits),
        }

    def cleanup(self, root: RootFilesystem, mounts: Sequence[Mount]) -> dict[str, Any] | None:
        """A container that deletes the overlays' work folders, where only the engine's root can."""
        folders = [mount.scratch / "work" for mount in mounts if mount.scratch]
        if not folders or self.is_mapped_to_root or not os.getuid():
            return None
        works = [Mount(folder, Path(f"/work-{n}"), Access.WRITE) for n, folder in enumerate(folders)]
        root = RootFilesystem(root.image, [*root.mounts, *works], root.python)
        config = self.config(root, ["rm", "-rf", *(f"{work.target}/work" for work in works)])
        config["HostConfig"] |= {"CapAdd": ["DAC_OVERRIDE"], "Runtime": ""}
        return config | {"User": "0:0"}

    def _user_namespace(self) -> str:
        if not self.engine.facts.is_rootless:
            return "host"  # a daemon that remaps uids would write files that the person does not own
        return "keep-id" if self.engine.is_podman else ""

    def _limits(self, limits: Limits) -> dict[str, int]:
        wanted = {
            "memory": dict.fromkeys(("Memory", "MemorySwap"), limits.memory or 0),
            "pids": {"PidsLimit": limits.pids or -1},
            "cpus": {"CpuPeriod": 100_000, "CpuQuota": round((limits.cpus or 0) * 100_000)},
        }
        return {
            key: value for name in self.engine.facts.limits for key, value in wanted[name].items() if value
        }

    def _bind(self, mount: Mount) -> dict[str, Any]:
        read_only = mount.access is not Access.WRITE
        bind = {
            "Type": "bind",
            "Source": str(mount.source),
            "Target": str(mount.target),
            "ReadOnly": read_only,
        }
        # What is mounted beneath it is added one by one. Without root, the kernel does not let that be left
        # out, and Podman reads any BindOptions as asking for that.
        is_alone = read_only and not self.engine.facts.is_rootless
        return bind | ({"BindOptions": {"NonRecursive": True}} if is_alone else {})

    def _add_overlay(self, host: dict[str, Any], mount: Mount) -> None:
        assert mount.scratch
        upper, work = overlay_layers(mount.scratch)
        layers = f"upperdir={upper},workdir={work}"
        if self.engine.is_podman:
            host["Binds"].append(f"{mount.source}:{mount.target}:O,{layers}")
            return
        options = {"type": "overlay", "device": "overlay", "o": f"lowerdir={mount.source},{layers}"}
        volume = {"NoCopy": True, "DriverConfig": {"Name": "local", "Options": options}}
        host["Mounts"].append({"Type": "volume", "Target": str(mount.target), "VolumeOptions": volume})


def _podmans_folders(root: RootFilesystem) -> dict[str, str]:
    """Ours replace Podman's: its /run has no size, and its /run/secrets has the host's subscription keys."""
    folders = {"/run": "rw,mode=755,size=1m"}
    if all(mount.target != Path("/run/secrets") for mount in root.mounts):
        folders["/run/secrets"] = "rw,mode=755,size=1m"
    return folders


def can_overlay(mount: Mount) -> bool:
    """Whether it can be an overlay. The paths go in one option string, where these characters are syntax."""
    return bool(mount.scratch) and set(',:\\"').isdisjoint(f"{mount.source}{mount.target}{mount.scratch}")
