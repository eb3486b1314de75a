"""Offers to install a missing agent. The download runs in a sandbox that can write one folder."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from containment.cli.common import confirm, tell
from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.host.agents import Installation, installation_for
from containment.host.agents.catalog import is_installed_here


def offer_install(name: str, fallback: Callable[[], str | None]) -> bool:
    """Ask, install, and return whether the agent is there now. With no terminal, nothing happens."""
    installation = installation_for(name)
    if installation is None or not confirm(
        f"{name} is not on your PATH. A sandbox can download {installation.description}.\nInstall it?"
    ):
        return False
    backend = ["--backend", chosen] if (chosen := fallback()) else []
    folder = installation.folder
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder.with_name(f".{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed_here(name):
            return True
        remove_tree(folder)  # what an interrupted install left
        folder.mkdir()
        tell(f"Installing {name}…")
        if _run(installation, backend) or not is_installed_here(name):
            remove_tree(folder)
            raise ContainmentError(
                f"{name} could not be installed.",
                "The lines above say why. Try again, or install it yourself.",
            )
    return True


def _run(installation: Installation, backend: Sequence[str]) -> int:
    """Run the installer in a sandbox, with a throwaway repository and state so that no session remains."""
    options = [*backend, "--level", "standard", "--no-ask", "--mount", f"{installation.folder}:rw"]
    options += [word for host in installation.hosts for word in ("--allow", str(host))]
    scratch = Path(tempfile.mkdtemp(prefix="containment-install-"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"XDG_STATE_HOME": str(scratch / "state"), "PYTHONPATH": str(PACKAGE.parent)}
    environment["XDG_DATA_HOME"] = str(scratch / "data")  # no session may mount a part of its own
    try:
        subprocess.run(["git", "init", "--quiet", scratch / "empty"], env=environment, check=True)
        return subprocess.call(
            [sys.executable, "-m", "containment", "run", *options, "--", *installation.command],
            cwd=scratch / "empty",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
        )
    finally:
        remove_tree(scratch)
