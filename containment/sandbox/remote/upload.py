"""Sends read-only files to a run's volume, and learns what its image has. Nothing of ours is there yet."""

import collections
import contextlib
import gzip
import io
import json
import os
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.host import system
from containment.policy.plan import Mount, Plan
from containment.sandbox.filesystem import file_mode
from containment.sandbox.remote.containers import RemoteContainers, StreamReader
from containment.sandbox.remote.layout import PYTHON, UPLOADED, RemoteLayout
from containment.sandbox.storage import Unreachable
from containment.text import plain
from containment.units import format_size

MAX_SIZE, MAX_FILES = 1 << 30, 50_000
_LARGE = 20 << 20
_SILENCE = 60  # seconds
_MAX_FACTS = 1 << 17
_OLDEST_PYTHON = [3, 11]
# It stays until its stdin ends, since the last output of a command that exits can be lost.
_UNPACK = f"""
import json, os, shutil, sys, tarfile
facts = sys.version_info[:2], sys.executable, bool(shutil.which("git")), os.uname()[4], dict(os.environ)
resolvers = open("/etc/resolv.conf").read(4096) if os.path.isfile("/etc/resolv.conf") else ""
print(json.dumps([*facts, resolvers]), flush=True)
source = open(0, "rb", 0)
with tarfile.open(fileobj=source, mode="r|gz", bufsize=1 << 16) as archive:
    archive.extraction_filter = lambda member, _: member
    archive.extractall("/")
    sent = set(archive.getnames())
for top in sys.argv[1:]:
    for folder, _, names in os.walk(top):
        for path in (folder + "/" + name for name in names):
            if path[1:] not in sent:
                os.unlink(path)
open("{UPLOADED}", "w").close()
print("done", flush=True)
source.read()
"""
# What the engine or the cluster adds to the image's own variables.
_NOT_THE_IMAGES = ("KUBERNETES_", "HOSTNAME=", "HOME=", "LC_CTYPE=")


class ImageFacts(NamedTuple):
    """What the image has, as it says itself before any agent has run."""

    python: str
    machine: str  # as `uname -m` names it
    environment: dict[str, str]
    cluster_variables: dict[str, str]  # these and /etc/resolv.conf tell the container what is near it
    resolvers: str

    def inside_command(self, program: str) -> list[str]:
        return [self.python, *system.inside_command(program)[1:]]


class Upload:
    """One archive on its way. `facts` are known at once; add to it, then `finish`.

    A file in `exactly` that the archive lacks is deleted.
    """

    def __init__(self, containers: RemoteContainers, image: str, exactly: Path | None = None) -> None:
        self._containers = containers
        self._stream = containers.run("helper", [*PYTHON, "-c", _UNPACK, *map(str, filter(None, [exactly]))])
        self._stream.socket.settimeout(_SILENCE)
        self._answers = io.BufferedReader(StreamReader(self._stream))
        with self._explaining():
            self.facts = _checked_facts(self._answers.readline(_MAX_FACTS), image)
            self._sink = self._stream.socket.makefile("wb")
            self._packed = gzip.GzipFile(fileobj=self._sink, mode="wb", compresslevel=1)
            self._archive = tarfile.TarFile(fileobj=self._packed, mode="w")

    def add_plan(self, plan: Plan, layout: RemoteLayout) -> None:
        """Add the plan's files and copies of its mounts. What another mount or a file covers is not sent."""
        for point, is_folder in layout.points.items():
            self._add_made(point, None if is_folder else b"", 0o755 if is_folder else 0o644)
        for _, source, place in copied_paths(plan, layout):
            self.add_copy(source, place)
        for target, content in plan.files.items():
            self._add_made(layout.places[target], content, file_mode(content))

    def add_copy(self, source: Path, place: Path) -> None:
        """Add one file, link or empty folder. One that cannot be read could not be read inside either."""
        with self._explaining(), contextlib.suppress(FileNotFoundError, PermissionError):
            self._archive.add(source, str(place), recursive=False, filter=_plain_entry)

    def _add_made(self, place: Path, content: bytes | None, mode: int) -> None:
        entry = tarfile.TarInfo(str(place)[1:])
        entry.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
        entry.size, entry.mode = len(content or b""), mode
        with self._explaining():
            self._archive.addfile(entry, io.BytesIO(content or b""))

    def finish(self) -> None:
        with self._explaining():
            self._archive.close()
            self._packed.close()
            self._sink.close()
            if self._answers.readline(16) != b"done\n":
                raise OSError
        self._stream.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError, RecursionError):
            said = plain(" ".join(self._stream.stderr().split())[-400:]) or "the connection ended"
            self._stream.close()
            raise self._containers.why_ended("helper") or Unreachable(
                f"The session's files did not reach {self._containers.where}: {said}",
                "Try again. `containment doctor` checks the connection.",
            ) from None
        except BaseException:
            self._stream.close()
            raise


def _checked_facts(line: bytes, image: str) -> ImageFacts:
    version, python, has_git, machine, variables, resolvers = json.loads(line)
    if version < _OLDEST_PYTHON or not has_git:
        raise lacking(image, "git" if version >= _OLDEST_PYTHON else "a Python as new as 3.11")
    own = {str(k): str(v) for k, v in dict(variables).items() if not f"{k}=".startswith(_NOT_THE_IMAGES)}
    added = {str(k): str(v) for k, v in dict(variables).items() if str(k).startswith("KUBERNETES_")}
    return ImageFacts(str(python), str(machine), own, added, str(resolvers))


def lacking(image: str, what: str) -> ContainmentError:
    return ContainmentError(
        f"The image {plain(image)} lacks {what}.",
        "It needs python3 (3.11 or newer) and git. "
        f"Add them: containment image build AGENT --base {plain(image)}",
    )


def _plain_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = entry.mode & 0o755 | (0o700 if entry.isdir() else 0o600)
    return None if entry.isdev() else entry


def copied_paths(plan: Plan, layout: RemoteLayout) -> Iterator[tuple[Mount, Path, Path]]:
    """Each path on this machine that is copied, after its mount and before its place."""
    covered = {*plan.files, *(mount.target for mount in plan.mounts)}
    for mount in plan.mounts:
        if mount.target in layout.places and mount.target not in plan.files:
            source = mount.source.resolve()
            for below in paths_below(source, mount.target, covered):
                yield mount, source / below, layout.places[mount.target] / below


def paths_below(source: Path, target: Path, covered: Collection[Path] = ()) -> Iterator[Path]:
    """The relative paths of `source` and all within it, less what is `covered` once it lies at `target`."""
    pending = [Path()]
    while pending:
        yield (below := pending.pop())
        if (source / below).is_dir() and not (source / below).is_symlink():
            with contextlib.suppress(FileNotFoundError, PermissionError):
                names = os.listdir(source / below)
                pending += (below / name for name in names if target / below / name not in covered)


def large_copies(plan: Plan, layout: RemoteLayout) -> list[str]:
    """Name the mounts that slow every start. Raises if the copies are too large to send."""
    sizes: collections.Counter[Mount] = collections.Counter()
    total = 0
    for count, (mount, source, _) in enumerate(copied_paths(plan, layout), 1):
        with contextlib.suppress(OSError):
            sizes[mount] += (size := source.lstat().st_size)
            total += size
        if total > MAX_SIZE or count > MAX_FILES:
            raise ContainmentError(
                f"Mounts are copied to the other machine, and with {_named(mount)} they pass the "
                f"limit of 1 GiB and {MAX_FILES:,} files.",
                "Put these files in the image, and take out the mount or the setting that names them.",
            )
    return [f"{_named(mount)}, {format_size(size)}" for mount, size in sizes.items() if size > _LARGE]


def _named(mount: Mount) -> str:
    return plain(f"{mount.target} ({mount.origin})" if mount.origin else str(mount.target))
