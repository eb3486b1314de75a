"""The two commands that the host runs for a request: `describe` before the yes, and `run` after it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ..messages import Message
from . import node_packages
from .asking import ask_for
from .protocol import DESCRIPTIONS, NoScript
from .real_manager import StandIn, say
from .running import describe, is_allowed, is_covered, run_script
from .skipped_scripts import SkippedScript, SkippedScripts, allowances


def _copies(scripts: SkippedScripts, target: str) -> list[SkippedScript]:
    """The copies of a target, after looking for packages that were installed with no stand-in."""

    def is_there(folder: Path) -> bool:
        document = node_packages.manifest(folder)
        is_target = node_packages.target_of(document) == target
        return is_target and bool(node_packages.install_commands(folder, document))

    found = [it for it in scripts if it.target == target and (it.kind != "node" or is_there(Path(it.path)))]
    if not found:
        packages = node_packages.installed(node_packages.roots_around([Path.cwd()]))
        found = [
            SkippedScript(target, "node", str(it), directory=os.getcwd()) for it in filter(is_there, packages)
        ]
        for script in found:
            scripts.save(script)
    return found


def _description(scripts: SkippedScripts, target: str, known: Sequence[str]) -> Message:
    """Describe one copy: where they differ, one that the person has not allowed."""
    described = []
    for script in _copies(scripts, target):
        try:
            described.append(found := describe(script))
        except OSError as error:
            return NoScript(f"It cannot be read: {error}.")
        found.is_covered = is_covered(script, found.digest)
    if not described:
        return NoScript("No install has left a package of that name and version with a script to run.")
    return min(described, key=lambda it: (it.is_covered, it.digest in known))


def serve_host(stand_in: StandIn, words: list[str]) -> int:
    command, target, *rest = words
    scripts = SkippedScripts(stand_in.folder)
    if command == "describe":
        sys.stdout.buffer.write(DESCRIPTIONS.encode(_description(scripts, target, rest)))
        return 0
    status, since, changed = 0, float(rest[0]) if rest else 0, []
    for script in _copies(scripts, target):
        with scripts.locked(script) as script:  # a script that is running changes its package
            may_run = is_allowed(script)
        if not may_run:
            changed += [script] * (script.status is None)
        elif script.kind == "sdist" and not script.build:
            say(f"{target} is built by the next uv command that needs it.")
        elif since or script.status is None:
            status = run_script(scripts, script, retry_before=since) or status
    if changed and allowances(target):
        say(f"A copy of {target} has other content than was allowed.")
        ask_for(stand_in, changed)
    return status or int(bool(changed))
