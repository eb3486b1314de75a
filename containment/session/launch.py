"""Starting a supervisor."""

import contextlib
import os
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from containment.errors import trace
from containment.inside.channel import Channel
from containment.loading import importing
from containment.sandbox.choice import choose_backend
from containment.session.attachment import Attachment
from containment.session.order import Order

_ENOUGH_DESCRIPTORS = 16384
_TURN = 0.0005  # seconds; a thread that waits for a program gets the interpreter back this soon


def launch(order: Order) -> Attachment:
    """Fork a supervisor. It builds the sandbox while the front end loads. Call it before any thread."""
    ours, theirs = socket.socketpair()
    sys.stdout.flush()
    if os.fork():
        theirs.close()
        return Attachment(Channel(ours))
    try:
        ours.close()
        _leave_terminal()
        _raise_descriptor_limit()
        sys.setswitchinterval(_TURN)
        with importing(), ThreadPoolExecutor() as meanwhile:  # programs answer while the imports run
            import uvloop

            backend = meanwhile.submit(choose_backend, order.policy)
            meanwhile.submit(_ask_git, order)
            from containment.session.supervisor import supervise
        uvloop.run(supervise(order, backend.result, Channel(theirs)))
    except BaseException as error:
        with contextlib.suppress(OSError):
            Channel(theirs).send(
                {
                    "error": {
                        "cause": f"The supervisor met a bug:\n{trace(error)}",
                        "fix": "Please report this.",
                    }
                }
            )
    finally:
        os._exit(0)


def _ask_git(order: Order) -> None:
    """An error comes again when the supervisor asks."""
    order.checkout.remotes()
    order.checkout.ignored()


def _leave_terminal() -> None:
    """Signals reach the front end alone, and no pipe of the person's stays open through this process."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_DESCRIPTORS)), hard))
