"""Spares each new HOME its own copy of containment's code, which takes 0.15 s, 1,150 files and 10 MB.

A person gets a folder of links to one real copy. The lock is their own, and so is all that they can delete.
"""

import os
import subprocess
import sys
from pathlib import Path

_PIN = "from containment import code_snapshot; code_snapshot.pin()"


class SharedCode:
    def __init__(self, folder, project):
        folder.chmod(0o1777)  # root's tests switch user
        self._folder, self._project = folder, project

    def link_into(self, state):
        copy = self._copy()
        state.mkdir(mode=0o700, parents=True)
        (state / "code").mkdir(mode=0o700)
        (links := state / "code" / copy.name).mkdir(mode=0o700)
        for part in copy.iterdir():
            if part.name != "lock":
                (links / part.name).symlink_to(part)

    def _copy(self):
        state = Path(self._folder, str(os.getuid()))
        if not state.exists():
            settings = {"XDG_STATE_HOME": str(state), "PYTHONPATH": str(self._project)}
            subprocess.run([sys.executable, "-c", _PIN], env=settings, cwd="/", check=True)
        (copy,) = state.glob("containment/code/*")
        return copy
