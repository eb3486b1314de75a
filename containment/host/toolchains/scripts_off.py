"""Turns install scripts off, and provides the stand-ins that make a skipped script a request."""

import shlex
from collections.abc import Sequence

from containment.host import system
from containment.host.agents.documents import parse, put, render
from containment.host.provisions import Provisions
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.programs import programs_named
from containment.inside.install_scripts.protocol import GRANTS_VARIABLE, PROGRAM
from containment.policy.hatches import Kind
from containment.policy.plan import GRANTS, HOME, REQUEST_PORT, RUNTIME

# The tools' own switches. Only a default: anything inside can set them back.
_SWITCHES = {
    "npm_config_ignore_scripts": "true",
    "pnpm_config_ignore_scripts": "true",
    "YARN_ENABLE_SCRIPTS": "false",
    "PIP_ONLY_BINARY": ":all:",
    "UV_NO_BUILD": "1",
}
# A manager gets a stand-in if it is installed or the project uses it, so that others still seem absent.
_MANIFESTS = {
    "npm": ("package.json",),
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "uv": ("uv.lock",),
    "uvx": ("uv.lock",),
}
_WITHOUT_SWITCH = {"Poetry": "poetry.lock", "Cargo": "Cargo.toml", "Bundler": "Gemfile"}
_NOTES = HOME / ".local/state/install-scripts"
_PIP = RUNTIME / "pip-stand-in"


def turn_scripts_off(found: Provisions, context: ToolContext, folders: Sequence[str]) -> None:
    policy = context.policy
    could = policy.ceiling.permits_kind(Kind.INSTALL_SCRIPT) and not policy.offline
    mode = "ask" if Kind.INSTALL_SCRIPT in policy.hatches else "could" if could else "never"
    start = shlex.join([*system.inside_command("install_scripts.main"), str(REQUEST_PORT), mode, str(_NOTES)])
    names = {RUNTIME / "bin" / PROGRAM: "containment", _PIP: "pip"}
    for name, manifests in _MANIFESTS.items():
        is_installed = not policy.image and any(programs_named(name, folders))
        if is_installed or context.projects.uses(*manifests):
            names[RUNTIME / "bin" / name] = name
    found.files |= {path: f'#!/bin/sh\nexec {start} "$0" {it} "$@"\n'.encode() for path, it in names.items()}
    found.environment |= _SWITCHES | {"PIP_PYTHON": str(_PIP), GRANTS_VARIABLE: str(GRANTS)}
    # Yarn 1 and Bun read none of those variables, and later versions of Yarn refuse the one for Yarn 1.
    found.home_files[".yarnrc"] = found.home_files.get(".yarnrc", b"") + b'"ignore-scripts" true\n'
    settings = parse(".toml", found.home_files.get(".bunfig.toml", b"").decode())
    put(settings, ("install", "ignoreScripts"), True)
    found.home_files[".bunfig.toml"] = render(".toml", settings)
    if others := ", ".join(name for name, file in _WITHOUT_SWITCH.items() if context.projects.uses(file)):
        found.notices.append(
            f"Install scripts are off, but these still run their packages' builds: {others}."
        )
