"""Turns install scripts off, and provides the stand-ins that make a skipped script a request."""

import os
import re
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
# Only a manager that is there gets a stand-in, or `command -v` would lie. For an image, these files tell.
_MANIFESTS = {
    "npm": ("package.json",),
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "uv": ("uv.lock",),
    "uvx": ("uv.lock",),
}
_WITHOUT_SWITCH = {"Poetry": "poetry.lock", "Cargo": "Cargo.toml", "Bundler": "Gemfile"}
_SKIPPED = HOME / ".local/state/install-scripts"
_PIP = RUNTIME / "pip-stand-in"


def _stand_in(name: str, mode: str) -> bytes:
    """A Python script, since a shell drops variables with names such as `npm_config_@corp:registry`."""
    python = str(system.python())
    first = f"#!{python} -IS"
    if not re.fullmatch(r"[\w/.+-]{1,100}", python, re.ASCII):  # which that line cannot hold
        first = f"#!/bin/sh\n'''exec' {shlex.quote(python)} -IS \"$0\" \"$@\"\n' '''"
    # Written as for a shell, since a backend without mounts puts quoted paths in their place.
    words = f"{system.INSIDE_PROGRAMS} {REQUEST_PORT} {mode} {_SKIPPED}"
    return os.fsencode(f"""{first}
import os, shlex, sys
folder, *words = shlex.split(r\"\"\" {words} \"\"\")
sys.path.append(os.path.dirname(folder))
from inside.install_scripts.main import main
sys.exit(main([*words, sys.argv[0], "{name}", *sys.argv[1:]]))
""")


def turn_scripts_off(found: Provisions, context: ToolContext, folders: Sequence[str]) -> None:
    policy = context.policy
    could = policy.ceiling.permits_kind(Kind.INSTALL_SCRIPT) and not policy.offline
    mode = "ask" if Kind.INSTALL_SCRIPT in policy.hatches else "could" if could else "never"
    names = {RUNTIME / "bin" / PROGRAM: "containment", _PIP: "pip"}
    for name, manifests in _MANIFESTS.items():
        if context.projects.uses(*manifests) if policy.image else any(programs_named(name, folders)):
            names[RUNTIME / "bin" / name] = name
    found.files |= {path: _stand_in(name, mode) for path, name in names.items()}
    found.environment |= _SWITCHES | {"PIP_PYTHON": str(_PIP), GRANTS_VARIABLE: str(GRANTS)}
    # Or the .npmrc of a dependency from git could name a program of its own, which npm would run.
    found.environment.setdefault("npm_config_git", "git")
    # Yarn 1 and Bun read none of those variables, and later versions of Yarn refuse the one for Yarn 1.
    found.home_files[".yarnrc"] = found.home_files.get(".yarnrc", b"") + b'"ignore-scripts" true\n'
    settings = parse(".toml", found.home_files.get(".bunfig.toml", b"").decode())
    put(settings, ("install", "ignoreScripts"), True)
    found.home_files[".bunfig.toml"] = render(".toml", settings)
    if others := ", ".join(name for name, file in _WITHOUT_SWITCH.items() if context.projects.uses(file)):
        found.notices.append(
            f"Install scripts are off, but these still run their packages' builds: {others}."
        )
