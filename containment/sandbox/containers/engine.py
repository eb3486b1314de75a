"""Connects to Docker or Podman, learns what it can do, and explains its failures."""

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import docker
import docker.errors

from containment.directories import cache_directory
from containment.files import write_atomically
from containment.sandbox.base import Unavailable
from containment.text import plain

_OLDEST_API = (1, 40)
_API_TIMEOUT, _PING_TIMEOUT = 120, 20
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LIMITS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpus": "CpuCfsQuota"}
_CONTROLLERS = {"memory": "memory", "pids": "pids", "cpus": "cpu"}
_START = {
    "docker": "Install Docker and start it: `sudo systemctl start docker`, or open Docker Desktop.",
    "podman": "Install Podman and start its API: `systemctl --user enable --now podman.socket`, "
    "or `podman machine start` on macOS.",
}
_GET_ACCESS = {
    "docker": "Join the group that owns it (`sudo usermod -aG docker $USER`, then log in again), "
    "or use rootless Podman.",
    "podman": "Use your own: unset CONTAINER_HOST, and run `systemctl --user enable --now podman.socket`.",
}


class EngineDown(Unavailable):
    """Nothing answers at the engine's address."""


class EngineFacts(NamedTuple):
    architecture: str
    is_rootless: bool
    shares_host: bool  # it runs on this kernel and sees these files; otherwise it is in a virtual machine
    limits: list[str]  # those that it really enforces
    runtimes: dict[str, str]  # the program behind each name
    tried: dict[str, list[str]]  # the runtimes with which a container has run, and the flaws that it met


class Engine:
    """A client of one engine's API. `name` is "docker" or "podman", for messages."""

    is_remote = False

    def __init__(self, name: str, address: str) -> None:
        self.name, self.address = name, address
        self.title = self.command = name  # what messages call it, and how a person reaches it
        with self.translating_errors(), self._client("1.40") as first:
            answer = first.get(f"{first.base_url}/_ping", timeout=_PING_TIMEOUT)
        version = answer.headers.get("Api-Version", "")
        if tuple(int(part) for part in version.split(".") if part.isdecimal()) < _OLDEST_API:
            raise Unavailable(
                f"What answers at {plain(address)} is not Docker 19.03, Podman 4 or a later one.",
                _START[name],
            )
        self.is_podman = "Libpod-Api-Version" in answer.headers
        self.api: Any = self._client(version)  # half of its methods have no types

    def _client(self, version: str) -> docker.APIClient:
        client = docker.APIClient(self.address, version=version, timeout=_API_TIMEOUT)
        client.trust_env = False  # no proxy stands between us and a local engine
        return client

    @functools.cached_property
    def facts(self) -> EngineFacts:
        """What the engine can do. Cached for as long as its socket is the same: Podman is slow to answer."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            known = json.loads(self.cache_file.read_bytes())
            if known["socket"] and known["socket"] == self._socket_identity():
                return EngineFacts(**known["facts"])
        with self.translating_errors():
            return self._ask_podman() if self.is_podman else self._ask_docker()

    def remember_success(self, runtime: str, flaws: list[str]) -> None:
        self.facts.tried[runtime] = flaws
        known = {"socket": self._socket_identity(), "facts": self.facts._asdict()}
        with contextlib.suppress(OSError):
            write_atomically(self.cache_file, json.dumps(known).encode())

    def forget(self) -> None:
        self.cache_file.unlink(missing_ok=True)
        self.__dict__.pop("facts", None)

    @property
    def cache_file(self) -> Path:
        return cache_directory() / "engines" / f"1-{hashlib.sha256(self.address.encode()).hexdigest()[:16]}"

    @property
    def socket(self) -> Path:
        """The engine's unix socket. For a TCP address, a path at which there is nothing."""
        return Path("/", self.address.removeprefix("unix://"))

    def _socket_identity(self) -> list[int]:
        with contextlib.suppress(OSError):
            found = self.socket.stat()
            return [found.st_ino, found.st_ctime_ns]
        return []

    def _ask_docker(self) -> EngineFacts:
        info = self.api.info()
        if info.get("OSType") != "linux":
            raise Unavailable("This engine does not run Linux containers.", "Switch it to Linux containers.")
        has_cgroups = info.get("CgroupDriver") != "none"
        return EngineFacts(
            architecture=_ARCHITECTURES.get(info["Architecture"], info["Architecture"]),
            is_rootless="name=rootless" in (info.get("SecurityOptions") or ()),
            shares_host=_is_this_kernel(info["KernelVersion"]) and "Desktop" not in info["OperatingSystem"],
            limits=[limit for limit, key in _LIMITS.items() if has_cgroups and info.get(key)],
            runtimes={
                name: each.get("path") or each.get("runtimeType") or name
                for name, each in info["Runtimes"].items()
            },
            tried={},
        )

    def _ask_podman(self) -> EngineFacts:
        """Use Podman's own API: through Docker's, it claims limits that it ignores."""
        answer = self.api.get(f"{self.api.base_url}/v4.0.0/libpod/info", timeout=_API_TIMEOUT)
        answer.raise_for_status()
        host = answer.json()["host"]
        is_rootless = host["security"]["rootless"]
        has_cgroups = not is_rootless or (host["cgroupVersion"], host["cgroupManager"]) == ("v2", "systemd")
        controllers = (host.get("cgroupControllers") or ()) if has_cgroups else ()
        return EngineFacts(
            architecture=host["arch"],
            is_rootless=is_rootless,
            shares_host=_is_this_kernel(host["kernel"]),
            limits=[limit for limit, controller in _CONTROLLERS.items() if controller in controllers],
            runtimes={host["ociRuntime"]["name"]: host["ociRuntime"]["path"]},  # its API can choose no other
            tried={},
        )

    def check_runtime(self, runtime: str | None) -> None:
        if runtime and runtime not in self.facts.runtimes:
            known = plain(", ".join(self.facts.runtimes), limit=300)
            raise Unavailable(
                f"{self.title} has no runtime called {runtime!r}, only {known}.",
                "Podman's API runs only its default: set `runtime` in containers.conf."
                if self.is_podman
                else 'Install it, list it under "runtimes" in /etc/docker/daemon.json (for gVisor: '
                "`sudo runsc install -- --network=none`), and restart Docker.",
            )

    def image(self, reference: str) -> dict[str, Any] | None:
        with self.translating_errors(), contextlib.suppress(docker.errors.NotFound):
            found: dict[str, Any] = self.api.inspect_image(reference)
            return found
        return None

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            raise self.failure(str(error.explanation or error)) from None
        except (OSError, docker.errors.DockerException) as error:
            raise self._unreachable(repr(error)) from None

    def failure(self, words: str) -> Unavailable:
        said = plain(" ".join(words.split()), limit=700) or "it printed nothing"
        if any(sign in said for sign in ("source path does not exist", "statfs ", "ounts denied")):
            return Unavailable(
                f"{self.name} cannot see the session's files: {said}",
                "Share that folder with the engine, writable, or use an engine that runs on this machine.",
            )
        return Unavailable(
            f"{self.title} could not run the container: {said}", "`containment doctor` checks this machine."
        )

    def _unreachable(self, why: str) -> Unavailable:
        where = plain(self.address)
        if "PermissionError" in why:
            return Unavailable(f"You may not use {self.name}'s socket, {where}.", _GET_ACCESS[self.name])
        return EngineDown(f"{self.name} is not running: nothing answers at {where}.", _START[self.name])


def _is_this_kernel(release: str) -> bool:
    return sys.platform == "linux" and release == os.uname().release
