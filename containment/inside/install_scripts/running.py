"""Decides whether a skipped script is allowed, and runs one that is."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from typing import IO

from . import node_packages
from .protocol import ScriptDescription
from .real_manager import say
from .skipped_scripts import SkippedScript, SkippedScripts, allowances

_RUN_TIMEOUT = 3600
_CHECK_INTERVAL = 0.2
_SHOWN_LOG = 4000


def _read(script: SkippedScript) -> ScriptDescription:
    if script.kind == "node":
        return node_packages.describe(script)
    from . import sdists  # late: an install of Node packages does not need urllib or tarfile

    return sdists.describe(script)


def _steps(script: SkippedScript) -> Iterable[tuple[list[str], str, dict[str, str]]]:
    """Each command with its folder and variables. A build's pip is kept from going to its stand-in."""
    if script.kind == "node":
        return node_packages.steps(script)
    variables = {"PATH": script.search_path, "_PIP_RUNNING_IN_SUBPROCESS": "1"}
    return [(script.build, script.directory if os.path.isdir(script.directory) else "/", variables)]


def describe(script: SkippedScript) -> ScriptDescription:
    description = _read(script)
    if description.digest == script.digest_after:
        description.digest = script.digest_before
    return description


def is_covered(script: SkippedScript, digest: str) -> bool:
    """Whether an open grant covers this content."""
    granted = [it.digests for it in allowances(script.target)]
    if any(digest in digests for digests in granted if digests):
        return True
    if None not in granted:
        return False
    if script.kind == "sdist" or digest == script.digest_before:
        return True
    # The person named it unseen, and a Node package can claim any name and version.
    from .published import is_published  # late: only such a grant needs tarfile

    return is_published(script.target, digest, script.path, script.directory)


def is_allowed(script: SkippedScript) -> bool:
    return bool(allowances(script.target)) and is_covered(script, describe(script).digest)


def _run_steps(script: SkippedScript, digest: str, log: IO[bytes]) -> int | None:
    """The status, or None if the grant ended first. That ends the script too."""
    deadline = time.monotonic() + _RUN_TIMEOUT
    for command, folder, variables in _steps(script):
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            log.write(f"{error}\n".encode(errors="replace"))
            return 126
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_CHECK_INTERVAL)
                if process.returncode is None and not is_covered(script, digest):
                    return None
                if time.monotonic() > deadline:
                    log.write(b"It was ended after an hour.\n")
                    return 124
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            return process.returncode if process.returncode > 0 else 128 - process.returncode
    return 0


def run_script(scripts: SkippedScripts, script: SkippedScript, *, retry_before: float = 0) -> int:
    """Run an allowed script once, and say how it went. A failure from before that time is tried again."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(-number))  # see `main`
    log = scripts.file(script.path, ".log")
    with scripts.locked(script) as script:
        if script.status is None or (script.status and script.ended < retry_before):
            if not is_covered(script, digest := describe(script).digest):
                say(f"{script.target} has changed since it was shown, so its install script did not run.")
                return 1
            script.status, script.digest_before, script.digest_after = None, digest, digest
            scripts.save(script)
            try:
                with log.open("wb", buffering=0) as stream:
                    script.status = _run_steps(script, digest, stream)
            finally:
                script.digest_after, script.ended = _read(script).digest, time.time()
                scripts.save(script)
    if script.status is None:
        say(f"The install script of {script.target} was stopped, since its grant ended.")
        return 1
    if script.status:
        for line in log.read_bytes()[-_SHOWN_LOG:].decode(errors="replace").splitlines():
            say(f"  {line}")
        say(f"The install script of {script.target} failed with status {script.status}. See {log}")
    else:
        say(f"The install script of {script.target} has run.")
    return script.status
