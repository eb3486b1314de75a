"""Finds the scripts and files that a package.json makes npm run at an install."""

import re

from containment.workspace.flags.documents import UNREADABLE, from_json, pick

_AT_INSTALL = (
    "preinstall install postinstall prepublish preprepare prepare postprepare dependencies pnpm:devPreinstall"
)
_CALLED = re.compile(r"\b(?:npm run(?:-script)?|(?:pnpm|yarn|bun)(?: run)?) +([\w:.-]+)")
_SCRIPT = re.compile(
    r"(?:\b(?:node|sh|bash|python3?|tsx|ts-node|bun|zx)(?: +-\S+)* +|(?:^|[;&|] *)(?=\./))([\w./-]+)"
)


def lifecycle(text: str) -> dict[str, object]:
    """npm's install scripts, and the scripts that those call."""
    scripts, found = pick(from_json(text), "scripts.*"), {}
    pending = _AT_INSTALL.split()
    while pending:
        if (name := f"scripts.{pending.pop()}") in scripts and name not in found:
            found[name] = scripts[name]
            pending += [
                f"{when}{it}" for it in _CALLED.findall(str(scripts[name])) for when in ("pre", "", "post")
            ]
    return found


def files_run_at_install(manifest: bytes) -> list[str]:
    """The files that the install scripts run, relative to the manifest's folder."""
    try:
        commands = lifecycle(manifest.decode("utf-8-sig")).values()
    except UNREADABLE:
        return []
    named = (script for command in commands for script in _SCRIPT.findall(str(command)[:2000]))
    return [path for script in named for path in (script, f"{script}.js")]
