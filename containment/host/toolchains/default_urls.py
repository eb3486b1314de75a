"""Asks an installed package manager which registry it uses when none is configured."""

import glob
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from containment.host.toolchains.layouts import RUSTUP
from containment.host.toolchains.programs import programs_named, read_head
from containment.host.toolchains.result_cache import CachedResult

_TIMEOUT = 10
_URL = r"(https://[\w.-]+[\w/-]*)"


class DefaultProbe(NamedTuple):
    """How to find one tool's default registry: in its source, or else by running it."""

    program: str
    arguments: str
    answer: str  # a pattern for what it prints
    # Starting npm or pip takes longer than all the rest of a session's start. So first look in the file,
    # relative to the program, where it defines the default; what it prints is for when that has moved.
    source: str = ""
    definition: str = ""


_PIP_SOURCE = "../lib/python3*/*-packages/pip/_internal/models/index.py"
_PIP_DEFINITION = r'\nPyPI = PackageIndex\(\s*"(https://[^"]+)",\s*file_storage_domain="([^"]+)"'
PYTHON = (
    DefaultProbe(
        "pip3", "install --isolated --help", rf"(?s)--index-url <url>.*?{_URL}", _PIP_SOURCE, _PIP_DEFINITION
    ),
    DefaultProbe("uv", "pip install --help", rf"(?s)--default-index <.*?{_URL}"),
)
NPM = (
    DefaultProbe(
        "npm",
        "config get registry --no-update-notifier --logs-max=0",
        _URL,
        "../node_modules/@npmcli/config/lib/definitions/definitions.js",
        rf"Definition\('registry', \{{\s*default: '{_URL}'",
    ),
    DefaultProbe("pnpm", "config get registry", _URL),
)
YARN = (
    DefaultProbe("yarn", "config get registry", _URL),
    DefaultProbe("yarn", "config get npmRegistryServer", _URL),
)
GO_PROXY = (DefaultProbe("go", "env GOPROXY", _URL, "../go.env", rf"(?m)^GOPROXY={_URL}"),)
GO_CHECKSUMS = (
    DefaultProbe("go", "env GOSUMDB", r"^(\w+\.[\w.-]+)", "../go.env", r"(?m)^GOSUMDB=(\w+\.[\w.-]+)"),
)
# Asking must not make a tool download another version of itself, nor read a file that may be the project's.
_PROBE_ENVIRONMENT = {"GOTOOLCHAIN": "local", "GOENV": "off", "COREPACK_ENABLE_NETWORK": "0"}
_PROBE_ENVIRONMENT |= {"COLUMNS": "500", "NO_COLOR": "1"}
_CARGO_INDEX = rb"sparse\+(https://index\.[a-z.]+/)"


def _read_source(probe: DefaultProbe, program: Path) -> list[str]:
    folder = program.resolve().parent
    for name in glob.glob(probe.source, root_dir=folder) if probe.source else ():
        if found := re.search(probe.definition, read_head(folder / name, 1 << 20).decode(errors="replace")):
            return [f"{found[1]}simple", f"https://{found[2]}"] if found.lastindex == 2 else [found[1]]
    return []


def _run(probe: DefaultProbe, program: Path, folders: Sequence[str]) -> list[str]:
    try:
        printed = subprocess.run(
            [program, *probe.arguments.split()],
            cwd="/",
            env=os.environ | _PROBE_ENVIRONMENT | {"PATH": os.pathsep.join(folders)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            timeout=_TIMEOUT,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [found[1]] if (found := re.search(probe.answer, printed)) else []


def lookup(probes: Sequence[DefaultProbe], folders: Sequence[str]) -> list[str]:
    """The default registry's URL, then that of its files if known. Empty if no such tool is in `folders`."""
    available = [(probe, it) for probe in probes for it in programs_named(probe.program, folders)]

    def find() -> tuple[list[str], list[Path]]:
        answer = next(filter(None, (_read_source(*pair) for pair in available)), None)
        answer = answer or next(filter(None, (_run(*pair, folders) for pair in available)), [])
        return answer, [program.resolve() for _, program in available]

    key = [(probe.arguments, str(program)) for probe, program in available]
    return CachedResult("default", key).get(find) if available else []


def cargo_index(folders: Sequence[str]) -> list[str]:
    """The URL of Cargo's default index. No command prints it, so it is read from the program."""
    programs = [program.resolve() for program in programs_named("cargo", folders)]
    if programs:  # it may be rustup, or a version manager's shim
        programs += sorted(Path(RUSTUP.root()).glob("toolchains/*/bin/cargo"))

    def find() -> tuple[list[str], list[Path]]:
        found = (re.search(_CARGO_INDEX, read_head(program, 128 << 20)) for program in programs)
        return next(([match[1].decode()] for match in found if match), []), programs

    return CachedResult("default", list(map(str, programs))).get(find) if programs else []
