"""Detects cheaply which package managers the person or the project uses, so that the rest are skipped."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import programs_named


class _ToolMarkers(NamedTuple):
    variables: str  # how their names start
    places: str  # where its settings are when no variable moves them
    manifests: str


_MARKERS = {
    "yarn": _ToolMarkers("YARN_", "~/.yarnrc ~/.yarnrc.yml", "yarn.lock"),
    "go": _ToolMarkers("GO CGO_", "$CONFIG/go ~/Library", "go.mod go.work"),
    "cargo": _ToolMarkers("CARGO_ RUST", "~/.cargo", "Cargo.toml"),
    "bun": _ToolMarkers("BUN_", "~/.bunfig.toml $CONFIG/.bunfig.toml", "bun.lock bun.lockb"),
    "poetry": _ToolMarkers("", "", "pyproject.toml"),
    "java": _ToolMarkers("JAVA JDK GRAALVM GRADLE_", "~/.m2 ~/.gradle", ""),
}


def tools_in_use(context: ToolContext, folders: Sequence[str]) -> set[str]:
    """The tools whose variables, settings or manifests are present. `folders` are those on PATH."""
    used = {
        tool
        for tool, markers in _MARKERS.items()
        if any(name.startswith(tuple(markers.variables.split())) for name in os.environ)
        or any(os.path.lexists(expand(place)) for place in markers.places.split())
        or context.projects.uses(*markers.manifests.split())
    }
    if any(os.path.lexists(folder / ".cargo") for folder in context.checkout.parents):
        used.add("cargo")
    if context.policy.image or any(programs_named("java", folders)):
        used.add("java")
    return used
