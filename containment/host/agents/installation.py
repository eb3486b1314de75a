"""Plans how a missing agent is installed: the command to run in a sandbox, and what it needs."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from containment.host.agents.catalog import find_program, install_folder, profile_for
from containment.policy.hosts import HostPattern

_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}


class Installation(NamedTuple):
    command: tuple[str, ...]  # to run inside a sandbox
    folder: Path  # all that it may write
    hosts: tuple[HostPattern, ...]  # what it needs beside the registries
    description: str


def installation_for(name: str) -> Installation | None:
    """The plan for installing an agent. None if its profile has no method that works on this machine."""
    profile = profile_for(name) if "/" not in name else None
    if profile is None or (install := profile.install) is None:
        return None
    hosts: tuple[HostPattern, ...] = ()
    if install.npm and find_program("npm"):
        way, source = "npm", install.npm
    elif install.pip:
        way, source = "pip", install.pip
    elif install.archive:
        way, source, hosts = "archive", install.archive, install.hosts
    else:
        return None
    machine = os.uname().machine
    source = source.replace("{processor}", _PROCESSORS.get(machine, machine))
    folder = install_folder(name)
    script = Path(__file__).with_name("installer.py").read_text()
    python = os.path.realpath(sys.executable)
    command = (python, "-I", "-c", script, way, source, install.program, str(folder), name)
    what = source if way == "archive" else f"the {way} package {source}"
    return Installation(command, folder, hosts, f"{what} into {folder}")
