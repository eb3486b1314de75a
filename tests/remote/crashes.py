"""Kills the supervisor of a session on another machine."""

import os
import signal

from containment.inside import procfs
from tests.support.person import eventually


def kill_supervisor(supervisor):
    """Return once the process that it leaves behind has done what it can."""
    children = (pid for pid in procfs.pids() if procfs.parent_of(pid) == supervisor)
    (left,) = (pid for pid in children if "fetch_and_remove" in procfs.read(f"/proc/{pid}/cmdline"))
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not procfs.read(f"/proc/{left}/cmdline"))
