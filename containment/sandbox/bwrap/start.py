"""Starts bubblewrap with init inside, and does not wait for either."""

import contextlib
import os
import re
import socket
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from containment.host.system import inside_command
from containment.inside.linux import pidfd_open
from containment.policy.plan import Plan
from containment.sandbox.base import TerminalSize
from containment.sandbox.bwrap.arguments import Arguments
from containment.sandbox.filesystem import TEMPORARY
from containment.sandbox.limits import LimitEnforcer
from containment.sandbox.spawning import Spawned, spawn


class LimitedInit(NamedTuple):
    pid: int
    pidfd: int
    enforcer: LimitEnforcer


class StartedBubblewrap(NamedTuple):
    outer: Spawned
    to_init: socket.socket
    info: int  # a pipe on which bubblewrap reports init's process id
    init: Future[LimitedInit | None]  # None if bubblewrap has failed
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
    # Joining a cgroup waits 10 to 20 ms for the kernel or systemd, in which the caller goes on.
    pool = ThreadPoolExecutor(1)
    limited = pool.submit(_apply_limits, info, plan)
    pool.shutdown(wait=False)
    return StartedBubblewrap(outer, ours, info, limited, "--overlay" in options)


def _apply_limits(info: int, plan: Plan) -> LimitedInit | None:
    if not (child := re.search(rb'"child-pid": (\d+)', os.read(info, 4096))):
        return None
    pid = int(child[1])
    inside = f"/proc/{pid}/root"
    in_memory = [inside + folder for folder in TEMPORARY]
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as undo:  # bubblewrap says why
        undo.callback(os.close, pidfd := pidfd_open(pid))
        enforcer = LimitEnforcer(pid, plan.limits, proc=f"{inside}/proc", in_memory=in_memory)
        undo.pop_all()
        return LimitedInit(pid, pidfd, enforcer)
    return None
