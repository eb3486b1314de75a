"""Chooses a container's image and mounts, and the Python that runs containment's programs in it."""

import dataclasses
import hashlib
import io
import os
import re
import sys
import sysconfig
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from containment.errors import ContainmentError
from containment.host import system
from containment.host.config import BUILT_IMAGE
from containment.policy.plan import RUNTIME, Access, Mount, Plan
from containment.sandbox.containers.engine import Engine
from containment.sandbox.filesystem import uncovered
from containment.text import plain

EMPTY_IMAGES = "localhost/containment-empty"
TEMPORARY = ("/tmp", "/var/tmp")
_HOST = RUNTIME / "host"
_REFERENCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,400}")


@dataclass(frozen=True)
class RootFilesystem:
    """What a container's files are made from, and the command that runs Python among them."""

    image: str
    mounts: Sequence[Mount]  # all of the container's
    python: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)  # the image's own
    volumes: Sequence[str] = ()  # the folders that the image asks the engine to make writable

    def inside_command(self, program: str) -> list[str]:
        return [*self.python, *system.inside_command(program)[1:]]


def root_for(engine: Engine, plan: Plan) -> RootFilesystem:
    if plan.image:
        return _named(engine, plan, plan.image)
    if not engine.facts.shares_host:
        raise ContainmentError(
            f"{engine.name} runs in a virtual machine, where this machine's programs are of no use.",
            f"Make an image with `containment image build AGENT`, and start with --image {BUILT_IMAGE}.",
        )
    # The engine makes a /sys of its own.
    mounts = [mount for mount in plan.system if not mount.target.is_relative_to("/sys")] + list(plan.mounts)
    return RootFilesystem(_empty_image(engine, uncovered(plan.links, mounts)), mounts, [str(system.python())])


def _empty_image(engine: Engine, links: Mapping[Path, str]) -> str:
    """An image with only the plan's symlinks, which cannot be mounted. Each set is imported once."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        folders = {Path("/opt"), *(parent for path in links for parent in path.parents[:-1])}  # for packages
        for folder in sorted(folders - set(links)):
            entry = tarfile.TarInfo(str(folder)[1:])
            # runc gives a tmpfs the mode of the folder under it, whatever its options say.
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if str(folder) in TEMPORARY else 0o755
            tar.addfile(entry)
        for path, text in sorted(links.items()):
            entry = tarfile.TarInfo(str(path)[1:])
            entry.type, entry.linkname = tarfile.SYMTYPE, text
            tar.addfile(entry)
    tag = f"1-{hashlib.sha256(archive.getvalue()).hexdigest()[:16]}"
    if not engine.image(reference := f"{EMPTY_IMAGES}:{tag}"):
        with engine.translating_errors():
            said = engine.api.import_image_from_data(archive.getvalue(), reference)
        if not engine.image(reference):
            raise engine.failure(said)
    return reference


def check_reference(reference: str) -> str:
    if not _REFERENCE.fullmatch(reference) or ".." in reference:
        raise ContainmentError(
            f"{plain(reference, limit=80)!r} is not an image's name.", "Write it as NAME or NAME:TAG."
        )
    return reference


def image_root(engine: Engine, reference: str, mounts: Sequence[Mount]) -> RootFilesystem:
    """An image as it is, with its own Python. Raises if the engine lacks it, or cannot run it."""
    if not (image := engine.image(check_reference(reference))):
        raise ContainmentError(
            f"{engine.title} has no image called {reference}.",
            "Make it: containment image build AGENT"
            if reference == BUILT_IMAGE
            else f"Fetch it ({engine.command} pull {reference}), or see what there is: containment image ls",
        )
    built_for, wanted = f"{image['Os']}/{image['Architecture']}", plain(f"linux/{engine.facts.architecture}")
    if built_for != wanted:
        raise ContainmentError(
            f"The image {reference} is for {plain(built_for)}, and this engine runs {wanted}.",
            f"Fetch the right one: {engine.command} pull --platform {wanted} {reference}",
        )
    settings = image.get("Config") or {}
    variables = settings.get("Env") or ()
    environment = {name: value for name, _, value in (each.partition("=") for each in variables)}
    taken = {str(mount.target) for mount in mounts}
    volumes = {os.path.normpath(f"/{name.lstrip('/')}") for name in settings.get("Volumes") or ()} - taken
    return RootFilesystem(image["Id"], mounts, ["python3"], environment, sorted(volumes))


def _named(engine: Engine, plan: Plan, reference: str) -> RootFilesystem:
    root = image_root(engine, reference, plan.mounts)
    if engine.facts.shares_host:
        return _with_host_python(root)
    unusable = system.runtime().mounts[1:]
    kept = [m for m in plan.mounts if m.access is not Access.COPY_ON_WRITE and m not in unusable]
    return dataclasses.replace(root, mounts=kept)


def _with_host_python(root: RootFilesystem) -> RootFilesystem:
    """Mount the host's Python, with its loader and libraries, so that the image needs none."""

    def moved(path: Path) -> Path:
        return _HOST / path.relative_to("/")

    lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    mapped = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    loader = next(path for path in mapped if re.match(r"ld[-.].*so", path.name))
    needed = (
        path for path in mapped if re.match(r"lib(c|m|z|ffi|expat|python[0-9.]*)[-.].*so|libc\.so", path.name)
    )
    libraries = sorted({loader.parent, *(path.parent for path in needed if "-packages" not in str(path))})
    if not system.is_system(system.python()):
        libraries.append(Path(sys.base_prefix, "lib").resolve())
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    extensions = Path(sys.base_exec_prefix, sys.platlibdir, standard.name).resolve()
    parts = sorted({system.python(), standard, extensions, *libraries})
    mounts = [Mount(part, moved(part)) for part in parts if set(part.parents).isdisjoint(parts)]
    search = os.pathsep.join(str(moved(folder)) for folder in libraries)
    python = [str(moved(loader)), "--library-path", search, str(moved(system.python()))]
    return dataclasses.replace(root, mounts=[*root.mounts, *mounts], python=python)
