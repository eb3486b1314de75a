"""Starts bubblewrap with init inside, and does not wait for either."""

import os
import socket
from collections.abc import Collection
from typing import NamedTuple

from containment.host.system import inside_command
from containment.policy.plan import Plan
from containment.sandbox.base import TerminalSize
from containment.sandbox.bwrap.arguments import Arguments
from containment.sandbox.spawning import Spawned, spawn


class StartedBubblewrap(NamedTuple):
    outer: Spawned
    to_init: socket.socket
    info: int  # a pipe on which bubblewrap reports init's process id
    has_overlays: bool


def start_bubblewrap(
    program: str, options: Collection[str], plan: Plan, size: TerminalSize | None
) -> StartedBubblewrap:
    ours, theirs = socket.socketpair()
    info, info_end = os.pipe()
    with theirs, open(info_end, "wb"), Arguments(plan, options) as arguments:
        init = [*inside_command("init"), str(theirs.fileno())]
        command = [program, "--info-fd", str(info_end), *arguments.words, "--", *init]
        outer = spawn(command, [*arguments.descriptors, info_end, theirs.fileno()], size)
    return StartedBubblewrap(outer, ours, info, "--overlay" in options)
