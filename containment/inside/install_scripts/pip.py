"""The stand-in for pip.

PIP_PYTHON makes every pip from 22.3 on hand its command to this, as if to an interpreter. A program on PATH
would miss `python -m pip` and the pip of each virtual environment.
"""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

from .manager_process import call, end_with_parent
from .real_manager import StandIn, become, say, subcommand

_INSTALLING = "install download wheel"
_OTHERS = "uninstall list show freeze check config cache index inspect help lock hash debug search"
_MISSING = re.compile(r"No matching distribution found for ([A-Za-z0-9][\w.-]*)(?:\[.*?\])?([^;\n]*)")
_SOURCE = re.compile(r"Skipping link: No sources permitted for \S+ (\S+)")
_BUILD_VALUES = "-i --index-url --extra-index-url -f --find-links --trusted-host -C --config-settings"
_BUILD_SWITCHES = "--no-index --no-build-isolation --use-pep517 --no-use-pep517 --pre"


def _interpreter(runner: str) -> str:
    """The Python that the calling pip runs on: by its command line, or else by where that pip lies."""
    with contextlib.suppress(OSError):
        name = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().partition(b"\0")[0])
        if re.match("python|pypy", os.path.basename(name)) and (found := shutil.which(name)):
            return os.path.abspath(found)
    version = re.search(r"/(python3[\d.]*)/", runner)
    name = version[1] if version else "python3"
    beside = (str(folder / "bin" / each) for folder in Path(runner).parents for each in (name, "python3"))
    return next(filter(os.path.isfile, beside), None) or shutil.which(name) or name


def run_pip(stand_in: StandIn, arguments: list[str]) -> int:
    end_with_parent(signal.SIGTERM)  # the pip that was called passes no signal on
    runner, *words = arguments
    pip = [_interpreter(runner), runner]
    if "--python" in (word.partition("=")[0] for word in words):  # in the wrong place, which pip should say
        del os.environ["PIP_PYTHON"], os.environ["_PIP_RUNNING_IN_SUBPROCESS"]
    word = subcommand(words, f"{_INSTALLING} {_OTHERS}")
    if word not in _INSTALLING.split() or os.environ.get("PIP_ONLY_BINARY") != ":all:":
        become([*pip, *words])
    return _install(stand_in, pip, words, words.index(word) + 1)


def _skipped_links(command: list[str]) -> list[str]:
    """The sdists that pip passed over. It fails once more for this, since a log hides a build's errors."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        call(command, {"PIP_LOG": log.name}, errors="take")
        return _SOURCE.findall(log.read())


def _install(stand_in: StandIn, pip: list[str], words: list[str], position: int) -> int:
    from . import python_install, python_versions, sdists  # late: see main.py
    from .skipped_scripts import SkippedScripts  # late: see main.py

    tried = set()
    for _ in range(python_install.MAX_ROUNDS):
        wheels = python_install.built_wheels(SkippedScripts(stand_in.folder))
        command = [*pip, *words[:position], *wheels, *words[position:]]
        status, output = call(command, errors="copy")
        output = python_install.undecorated(output) if status else ""
        python_install.explain_dates(output)
        if not (missing := _MISSING.search(output)):
            break
        name = python_versions.normal_name(missing[1])
        if not (source := sdists.pick(_skipped_links(command), name, missing[2])) or source in tried:
            break
        tried.add(source)
        if not (script := python_install.fetch_sdist(stand_in, f"{name}@{source[0]}", source[1])):
            break
        options = [*sdists.option_words(words, _BUILD_VALUES, _BUILD_SWITCHES), *wheels]
        script.build = [
            *pip,
            "wheel",
            "--no-deps",
            "--wheel-dir",
            sdists.wheels(script),
            *options,
            script.path,
        ]
        if not python_install.build_or_ask(stand_in, script):
            break
        say(f"{script.target} is allowed, so the install runs again.")
    return status
