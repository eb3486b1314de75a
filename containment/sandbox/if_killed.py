"""Has a command run if this process dies without warning, so that nothing is left in an engine."""

import functools
import subprocess
from collections.abc import Callable, Sequence

_RUN_UNLESS_CANCELLED = ("/bin/sh", "-c", 'read -r line || exec "$@"', "sh")


def run_if_killed(command: Sequence[str]) -> Callable[[], object]:
    """Start a shell that waits beside this process. Returns the function that calls it off."""
    shell = subprocess.Popen(
        [*_RUN_UNLESS_CANCELLED, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    return functools.partial(shell.communicate, b"\n")
