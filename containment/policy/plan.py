"""The plan: the backend-neutral description of a sandbox. What it does not list does not exist inside."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

# Fixed places inside. HOME differs from the person's, so that their tools can keep their own paths
# without a mount point ever lying in a folder that the agent can write.
HOME = Path("/home/sandbox")
OUTPUT = Path("/output")
GRANTS = Path("/grants")  # a read-only mount of a folder that the session fills
GRANTED_SOCKETS = GRANTS / "sockets"
RUNTIME = Path("/run/containment")
CA_BUNDLE = RUNTIME / "trust/ca-bundle.pem"

PROXY_PORT = 3128
REQUEST_PORT = 3129  # where `containment request` asks
DIRECT_PORTS = (22, 80, 443)  # listened on for programs that ignore the proxy variables

# A session's own folders, by their roles. "own" is the confined helper's, and is never mounted.
Area = Literal["tree", "git", "own", "history", "home", "output", "grants", "trust"]


class Access(StrEnum):
    READ = "ro"
    WRITE = "rw"
    COPY_ON_WRITE = "cow"  # writable inside; the source never changes


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    access: Access = Access.READ
    origin: str = ""  # why it is in the plan, for `explain`
    scratch: Path | None = None  # for COPY_ON_WRITE: a host folder that takes the writes
    area: Area | None = None  # a backend with a `Storage` keeps it there, and not at `source`


@dataclass(frozen=True)
class Limits:
    """The resources that a session may use. None is unlimited."""

    memory: int | None = None
    pids: int | None = None
    cpus: float | None = None
    disk: int | None = None
    timeout: float | None = None


@dataclass(frozen=True)
class Plan:
    name: str
    command: tuple[str, ...]
    directory: Path
    environment: Mapping[str, str] = field(repr=False)
    # The host's programs and libraries. A backend that is given an image leaves these out.
    system: tuple[Mount, ...] = ()
    # All else. A mount inside another comes after it.
    mounts: tuple[Mount, ...] = ()
    links: Mapping[Path, str] = field(default_factory=dict)  # symlinks to make, and their targets
    # Read-only files to make. One that starts with "#!" is executable.
    files: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    limits: Limits = Limits()
    allow_ptrace: bool = True
    image: str | None = None
