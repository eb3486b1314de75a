"""Quick signs that the person or the project uses a tool. Without one, its module is not even imported."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from containment.host.toolchains.defaults import programs_called
from containment.host.toolchains.managers import expand
from containment.host.toolchains.registries import Registries


class _Signs(NamedTuple):
    variables: str  # how their names start
    places: str  # where its settings are when no variable moves them
    manifests: str


_SIGNS = {
    "yarn": _Signs("YARN_", "~/.yarnrc ~/.yarnrc.yml", "yarn.lock"),
    "go": _Signs("GO CGO_", "$CONFIG/go ~/Library", "go.mod go.work"),
    "cargo": _Signs("CARGO_ RUST", "~/.cargo", "Cargo.toml"),
    "bun": _Signs("BUN_", "~/.bunfig.toml $CONFIG/.bunfig.toml", "bun.lock bun.lockb"),
    "poetry": _Signs("", "", "pyproject.toml"),
    "java": _Signs("JAVA JDK GRAALVM GRADLE_", "~/.m2 ~/.gradle", ""),
}


def _any_exists(paths: Iterable[str]) -> bool:
    return any(map(os.path.lexists, paths))


def tools_in_use(registries: Registries, folders: Sequence[str]) -> set[str]:
    """`folders` are those of PATH."""
    names = "\n" + "\n".join(os.environ)
    used = {
        tool
        for tool, signs in _SIGNS.items()
        if any(f"\n{start}" in names for start in signs.variables.split())
        or _any_exists(map(expand, signs.places.split()))
        or registries.projects.uses(*signs.manifests.split())
    }
    if _any_exists(f"{folder}/.cargo" for folder in registries.checkout.parents):
        used.add("cargo")
    if registries.policy.image or any(programs_called("java", folders)):
        used.add("java")
    return used
