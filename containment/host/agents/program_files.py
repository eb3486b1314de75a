"""Finds an agent's own code behind its command, which may be a link, a wrapper script or a shim.

The files are only ever read as data.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from containment.host.agents.catalog import install_folder
from containment.host.toolchains.programs import read_head

_MAX_WRAPPERS = 16
_PATH_IN_SCRIPT = re.compile(r"(?:\$\{?\w+\}?|~)?/[\w.@+/-]+")
# Where the shims of version managers, and npx, find a package.
_SHARED_MODULES = (
    ".npm/_npx/*/node_modules",
    ".volta/tools/image/packages/{package}/lib/node_modules",
    ".asdf/installs/nodejs/*/lib/node_modules",
    ".local/share/mise/installs/*/*/lib/node_modules",
    ".nvm/versions/node/*/lib/node_modules",
)


def program_files(name: str, package: str, within: tuple[str, ...]) -> Iterator[Path]:
    """The files that may hold an agent's code, likeliest first: its programs, then its npm package's.

    `package` is a glob for the package's name, and `within` has globs for the files in it.
    """

    def packaged(*modules: Path) -> Iterator[Path]:
        for folder in modules:
            for pattern in within:
                for found in sorted(glob.glob(f"{package}/{pattern}", root_dir=folder)):
                    yield folder / found

    for program in _programs(name):
        yield program
        yield from packaged(*(folder for folder in program.parents if folder.name == "node_modules"))
    # A sandbox filled this folder, so no link may lead out of it.
    folder = install_folder(name).resolve()
    for file in (folder / name, *packaged(folder / "node_modules")):
        if Path(os.path.realpath(file)).is_relative_to(folder) and os.path.isfile(file):
            yield file
    for pattern in _SHARED_MODULES:
        yield from packaged(*sorted(Path.home().glob(pattern.format(package=package)), reverse=True))


def _programs(name: str) -> Iterator[Path]:
    """Every `name` on PATH, since a wrapper may call the next, and the programs that wrappers mention."""
    pending = [os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder)]
    seen: set[str] = set()
    while pending and len(seen) < _MAX_WRAPPERS:
        if not os.path.isfile(path := pending.pop(0)) or (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        yield Path(real)
        pending[:0] = _named_in(real, name)


def _named_in(script: str, name: str) -> list[str]:
    text = os.fsdecode(read_head(Path(script)))
    words = _PATH_IN_SCRIPT.findall(text.partition("\n")[2]) if text.startswith("#!") else []
    # A variable that is not in the environment usually holds the script's own folder.
    paths = (os.path.expanduser(os.path.expandvars(word)) for word in words if name in word)
    return [re.sub(r"^\$\{?\w+\}?", lambda _: os.path.dirname(script), path) for path in paths]
