"""Starting a supervisor."""

import contextlib
import os
import resource
import signal
import socket
import sys
import threading

from containment.errors import ContainmentError, trace
from containment.inside.channel import Channel
from containment.session.attachment import Attachment
from containment.session.order import Order

_ENOUGH_DESCRIPTORS = 16384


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
        # git answers while the imports run. An error comes again when the supervisor asks.
        asking = threading.Thread(target=_ask_git, args=(order,))
        asking.start()
        import uvloop

        from containment.session.supervisor import supervise

        asking.join()
        uvloop.run(supervise(order, Channel(theirs)))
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
    with contextlib.suppress(ContainmentError):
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
