"""Finds an engine's API address the way its own client does, and tells a local one from a remote one."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from docker.context.api import ContextAPI
from docker.context.config import get_current_context_name

from containment.sandbox.base import Unavailable
from containment.text import plain

_DOCKER_SOCKET = "unix:///var/run/docker.sock"


def docker_address() -> str:
    return _local(os.environ.get("DOCKER_HOST") or _context_address() or _DOCKER_SOCKET)


def ssh_address() -> str | None:
    """Docker's address, if it is reached over SSH."""
    with contextlib.suppress(Unavailable):  # `docker_address` says why
        if (address := os.environ.get("DOCKER_HOST") or _context_address() or "").startswith("ssh://"):
            return address
    return None


def local_docker_address() -> str:
    """Docker's address on this machine, when the chosen one leads over SSH."""
    here = _context_address()
    return _local(here) if here and not here.startswith("ssh://") else _DOCKER_SOCKET


def podman_address() -> str:
    if named := os.environ.get("CONTAINER_HOST"):
        return _local(named)
    if "podman" in (named := os.environ.get("DOCKER_HOST", "")):
        return _local(named)
    if sys.platform != "linux" and shutil.which("podman"):
        ask = ["podman", "machine", "inspect", "--format", "{{.ConnectionInfo.PodmanSocket.Path}}"]
        if path := subprocess.run(ask, capture_output=True, text=True).stdout.partition("\n")[0]:
            return f"unix://{path}"
    runtime = (os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}") if os.getuid() else "/run"
    return f"unix://{Path(runtime, 'podman/podman.sock')}"


def _context_address() -> str | None:
    fix = "`docker context ls` lists them; choose one with `docker context use`, or set DOCKER_HOST."
    try:
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        context = ContextAPI.get_context(name)
    except Exception as error:  # the library raises a bare Exception for a damaged file
        raise Unavailable(f"The Docker context cannot be read: {plain(str(error))}", fix) from None
    if context is None:
        raise Unavailable(f"There is no Docker context called {name!r}.", fix)
    return None if name == "default" else context.Host


def _local(address: str) -> str:
    try:
        parts = urlsplit(address)
        is_loopback = parts.scheme == "tcp" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        raise Unavailable(f"{address!r} is not an engine's address.", "Write it as unix:///PATH.") from None
    if parts.scheme == "unix" or (is_loopback and not os.environ.get("DOCKER_TLS_VERIFY")):
        return address
    if parts.scheme == "ssh":
        raise Unavailable(
            f"The engine on {plain(parts.hostname or '')} is reached over SSH, which only the docker backend "
            "can do.",
            "Use --backend docker with DOCKER_HOST=ssh://HOST, or an engine on this machine.",
        )
    raise Unavailable(
        f"The engine at {plain(parts.scheme)}://{plain(parts.hostname or '')} is not a local one, "
        "so it cannot be given the session's worktree.",
        "Use an engine on this machine, by its unix socket, or Docker at ssh://HOST: set DOCKER_HOST, "
        "or run `docker context use`.",
    )
