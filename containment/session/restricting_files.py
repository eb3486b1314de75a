"""Takes `install_scripts` and `min_package_age` out of the HOME of a session that resumes without them."""

import contextlib
import os
from collections.abc import Collection

from containment.errors import ContainmentError
from containment.host.toolchains.provide import RESTRICTING_FILES
from containment.workspace.workspace import Workspace

_MAX_FILES = 30


def remove_outdated(workspace: Workspace, provided: Collection[str]) -> None:
    """Remove the files that the last start wrote for those settings, unless this start writes them again."""
    for _, listed, _ in workspace.memory_files(RESTRICTING_FILES):
        for name in [*os.fsdecode(listed).splitlines()[:_MAX_FILES], RESTRICTING_FILES]:
            if name not in provided:
                with contextlib.suppress(ContainmentError):  # the agent can change the list and the files
                    workspace.remove_home(name)
