"""Finds out whether the agent or the image could get code into a Python that the engine starts inside."""

import base64
import functools
import json
from collections.abc import Callable
from pathlib import Path

from containment.host import system
from containment.policy.plan import RUNTIME, Access, Plan
from containment.sandbox.containers.container import unstarted_container
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.roots import TEMPORARY, RootFilesystem
from containment.text import plain

# With an image, these are all the places from which the host's loader and Python take code.
_LOADED = (Path("/etc/ld.so.preload"), RUNTIME)


def way_into_python(engine: Engine, plan: Plan, root: RootFilesystem) -> str | None:
    """One such way, as a clause for a message. The image's variables are the caller's to clear."""
    writable = [*TEMPORARY, *(str(mount.target) for mount in plan.mounts if mount.access is not Access.READ)]
    if any(system.python().is_relative_to(folder) for folder in writable):
        return "containment's Python lies in a folder that the agent can change"
    if not plan.image:
        return None
    if not engine.facts.shares_host:
        return "it would run the image's Python as root"
    with unstarted_container(engine, root.image) as name:
        return _way_in_image(root, functools.cache(functools.partial(_real_path, engine, name)))


def _way_in_image(root: RootFilesystem, real_path: Callable[[Path], Path | None]) -> str | None:
    def resolved(path: Path) -> Path:
        found = Path("/")
        for index, name in enumerate(path.parts[1:], 1):
            if not (real := real_path(found / name)):
                return found.joinpath(*path.parts[index:])
            found = real
        return found

    for path in _LOADED:
        if real_path(path):
            return f"the image has {path}"
        if resolved(path) != path:
            return f"the image's {path.parent} is a link"
    for target in (*map(Path, TEMPORARY), *(mount.target for mount in root.mounts)):
        real = resolved(target)
        if real != target and any(real.is_relative_to(it) or it.is_relative_to(real) for it in _LOADED):
            return f"the image leads {plain(str(target))} to {plain(str(real), limit=200)}"
    return None


def _real_path(engine: Engine, container: str, path: Path) -> Path | None:
    """Where `path` leads, if it is a link; else itself, or None if it is missing."""
    api = engine.api
    address = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    answer = api.head(address, params={"path": str(path)}, timeout=api.timeout)
    if answer.status_code == 404:
        return None
    answer.raise_for_status()
    facts = json.loads(base64.urlsafe_b64decode(answer.headers["X-Docker-Container-Path-Stat"]))
    return Path(facts["linkTarget"] or path)
