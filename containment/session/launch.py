"""Forks a session's supervisor from its front end. `startup` has what the new process then does."""

import contextlib
import os
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from containment import code_snapshot
from containment.errors import ContainmentError, trace
from containment.inside.channel import Channel
from containment.loading import importing
from containment.sandbox.choice import start_choosing
from containment.session import messages
from containment.session.attachment import Attachment
from containment.session.start_request import StartRequest

_DESCRIPTOR_LIMIT = 16384


def launch(request: StartRequest) -> Attachment:
    """Fork a supervisor, and return without waiting for it. Call it before starting any thread.

    While the supervisor loads, this process pins the code, and others try the backend and ask git about the
    checkout. That saves 30 ms of a 320 ms run.
    """
    ours, theirs = socket.socketpair()
    from_pinner, to_supervisor = os.pipe()
    sys.stdout.flush()
    if os.fork():
        theirs.close()
        with open(from_pinner, "rb"), open(to_supervisor, "wb") as pipe:
            pipe.write(os.fsencode(code_snapshot.pin()))
        return Attachment(Channel(ours, messages.from_supervisor()))
    front_end = Channel(theirs, messages.to_supervisor())
    try:
        ours.close()
        os.close(to_supervisor)
        _leave_terminal()
        if request.has_tui:
            _close_inherited_descriptors()
        _raise_descriptor_limit()
        with importing(), ThreadPoolExecutor(1) as pool:
            on_trial = start_choosing(request.policy)
            # The checkout remembers both, for the survey. That also meets any error again.
            pool.submit(request.checkout.remotes)
            pool.submit(request.checkout.ignored)
            from containment.session import startup  # here, so that the TUI loads at the same time
        with open(from_pinner, "rb") as pinned:
            copy = os.fsdecode(pinned.read())
        if copy:  # or else the front end has gone, or is saying why it could not pin
            code_snapshot.pin_to(Path(copy))
            startup.main(request, front_end, on_trial)
    except BaseException as error:
        bug = ContainmentError(f"The supervisor met a bug:\n{trace(error)}", "Please report this.")
        theirs.setblocking(True)
        front_end.send(messages.Failure.of(bug))
    finally:
        os._exit(0)


def _leave_terminal() -> None:
    """Detach, so that signals reach only the front end, and this process keeps none of its pipes open."""
    os.setsid()
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:  # as under `nohup` or `&`; the agent would inherit it
            signal.signal(number, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)


def _close_inherited_descriptors() -> None:
    """Let go of the caller's pipes and locks, which a session that outlives it would hold for hours."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):  # none that Python opens is
                os.close(descriptor)


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTOR_LIMIT)), hard))
