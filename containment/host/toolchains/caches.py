"""Mounts the download caches that the person's projects share, copy-on-write."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from containment.directories import own_directories
from containment.host.exposure import overlap
from containment.host.provisions import Provisions
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.manifests import has_link_in
from containment.host.toolchains.programs import InstallCollector
from containment.host.toolchains.script_scanner import ScriptScanner
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, Access, Mount
from containment.policy.policy import Policy


class SharedCache(NamedTuple):
    """One tool's cache on the host, and how the tool finds it inside."""

    origin: str
    folder: Path
    variables: Mapping[str, str] = {}  # they lead the tools to it
    target: Path | None = None  # if not its own path
    must_write: bool = True  # the tool cannot use it read-only
    records: str = ""  # patterns for files in it where the tool notes URLs, with any login that they have


def at_own_path(origin: str, variable: str, folder: str, *, must_write: bool = True) -> SharedCache:
    """A cache that must keep its host path, since it or the project's dependencies record that path."""
    return SharedCache(origin, Path(folder), {variable: os.path.realpath(folder)}, must_write=must_write)


def at_home(origin: str, folder: str | Path, place: str, records: str = "") -> SharedCache:
    """A cache that appears at `place` in the sandbox's HOME, where the tool looks by default."""
    return SharedCache(origin, Path(expand(str(folder))), target=HOME / place, records=records)


def is_safe_to_mount(folder: Path) -> bool:
    """Whether `folder` exists and spares HOME and containment's own folders, unlike GOCACHE=~/.cache."""
    if not folder.is_absolute() or not os.path.isdir(folder):
        return False
    real = folder.resolve()
    return not Path.home().resolve().is_relative_to(real) and not any(
        overlap(real, own.resolve()) for own in own_directories()
    )


def shared_left_out(origins: dict[Path, str], policy: Policy) -> list[LeftOut]:
    """Report the shared folders that a level above `standard` leaves out."""
    mounted = [mount.source.resolve() for mount in policy.mounts]
    reason = f"The level {policy.level} leaves out what your projects share."
    advice = "A mount is read-only, at its own path. At the level standard, the tool uses it as outside."
    return [
        LeftOut(f"{origin} ({folder})", reason, "mounts", (str(folder),), advice)
        for folder, origin in origins.items()
        if not any(map(folder.resolve().is_relative_to, mounted))
    ]


def _why_left_out(
    cache: SharedCache, checkout: Path, policy: Policy, scanner: ScriptScanner
) -> LeftOut | None:
    what = f"{cache.origin} ({cache.folder})"
    if has_link_in(checkout, cache.folder):
        reason = "A link in the project leads to it, and a project cannot bring anything in."
        return LeftOut(what, reason, advice="Name the cache by its own path.")
    if not policy.capabilities.copy_on_write and cache.must_write:
        reason = f"The {policy.backend} backend has no copy-on-write."
        return LeftOut(what, reason, advice="The tool fills a new one. Or use another backend.")
    for file in (file for pattern in cache.records.split() for file in cache.folder.glob(pattern)):
        if secret := scanner.secret_in(file):
            return LeftOut(what, f"{file} holds what looks like {secret}.", advice="Delete that file.")
    return None


def provide_caches(
    caches: Iterable[SharedCache], checkout: Path, policy: Policy, installs: InstallCollector
) -> Provisions:
    present = [it for it in {cache.folder: cache for cache in caches}.values() if is_safe_to_mount(it.folder)]
    if policy.level != "standard":
        origins = {it.folder: it.origin for it in present if not has_link_in(checkout, it.folder)}
        return Provisions(left_out=shared_left_out(origins, policy))
    found, scanner = Provisions(), ScriptScanner()
    for cache in present:
        if held := _why_left_out(cache, checkout, policy, scanner):
            found.left_out.append(held)
            continue
        real = cache.folder.resolve() if cache.target else installs.follow(cache.folder)
        found.mounts.append(Mount(real, cache.target or real, Access.COPY_ON_WRITE, cache.origin))
        found.environment |= cache.variables
    scanner.save()
    return found
