"""Starting a supervisor."""

import contextlib
import os
import resource
import signal
import socket
import sys
from concurrent.futures import Future, ThreadPoolExecutor

from containment import code_snapshot
from containment.errors import ContainmentError, trace
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.loading import importing
from containment.sandbox.base import Backend
from containment.sandbox.choice import choose_backend
from containment.session import messages
from containment.session.attachment import Attachment, Ending
from containment.session.start_request import StartRequest

_ENOUGH_DESCRIPTORS = 16384
_TURN = 0.0005  # seconds; a thread that waits for a program gets the interpreter back this soon


def launch(request: StartRequest) -> Attachment:
    """Fork a supervisor. It builds the sandbox while the front end loads. Call it before any thread."""
    code_snapshot.pin()
    ours, theirs = socket.socketpair()
    sys.stdout.flush()
    if os.fork():
        theirs.close()
        return Attachment(Channel(ours, messages.from_supervisor()))
    try:
        ours.close()
        _leave_terminal()
        _raise_descriptor_limit()
        sys.setswitchinterval(_TURN)
        _serve(request, Channel(theirs, messages.to_supervisor()))
    finally:
        os._exit(0)


def _serve(request: StartRequest, channel: Channel) -> None:
    try:
        message: Message = messages.CommandEnded(*_supervise(request, channel))
    except ContainmentError as error:
        message = messages.Failure.of(error)
    except OSError as error:
        message = messages.Failure.of(ContainmentError.of(error))
    except BaseException as error:
        message = messages.Failure.of(
            ContainmentError(f"The supervisor met a bug:\n{trace(error)}", "Please report this.")
        )
    channel.stream.setblocking(True)
    _tell(channel, message)
    channel.close()
    from containment.session.pruning import prune_daily

    prune_daily()


def _supervise(request: StartRequest, channel: Channel) -> Ending:
    """git does its part of the start while the backend is imported and tried."""
    choice: Future[Backend] = Future()
    with contextlib.ExitStack() as held:
        with importing(), ThreadPoolExecutor(1) as in_turn:
            in_turn.submit(_ask_git, request)
            from containment.session.building import build_and_run
            from containment.session.preparing import get_ready

            ready = in_turn.submit(
                get_ready,
                request,
                choice.result,
                held,
                lambda text: _tell(channel, messages.StartProgress(text)),
            )
            try:
                choice.set_result(choose_backend(request.policy))
            finally:
                choice.cancel()  # if there is none, so that nothing waits for it
        return build_and_run(request, ready.result(), channel)


def _tell(channel: Channel, message: Message) -> None:
    with contextlib.suppress(OSError):  # the front end has gone
        channel.send(message)


def _ask_git(request: StartRequest) -> None:
    """An error comes again when the supervisor asks."""
    request.checkout.remotes()
    request.checkout.ignored()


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
