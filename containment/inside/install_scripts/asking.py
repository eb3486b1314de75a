"""Names skipped scripts to the agent, and makes a request for each."""

import contextlib
import shlex
import socket
from collections.abc import Sequence

from ..channel import Channel
from ..messages import Message
from ..request import FROM_LISTENER, AskForGrant, RequestGranted, RequestRefused, RequestWaiting
from .real_manager import StandIn, say
from .skipped_scripts import SkippedScript

_KIND = "install-script"
_ASK_TIMEOUT = 45  # for the request to be made; nobody waits for its answer


def _ask(port: int, target: str, reason: str) -> Message | None:
    """Make a request, which stays after this returns."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), _ASK_TIMEOUT) as stream:
        channel = Channel(stream, FROM_LISTENER)
        channel.send(AskForGrant(_KIND, target, None, reason))
        return channel.receive()
    return None


def ask_for(stand_in: StandIn, skipped: Sequence[SkippedScript]) -> None:
    """Name each of these scripts and ask for it, without waiting for the answer."""
    answer = None
    for target, script in {script.target: script for script in skipped}.items():
        is_node = script.kind == "node"
        what = "has an install script, which did not run" if is_node else "has no wheel, so it must be built"
        say(f"Install scripts are off. {target} {what}.")
        if stand_in.may_ask or not answer:
            answer = _ask(stand_in.port, target, "an install skipped it" if is_node else "it has no wheel")
        if not stand_in.may_ask:
            continue
        command = f"containment request {_KIND} {shlex.quote(target)}"
        then = "" if is_node else " Then install again."
        if isinstance(answer, RequestWaiting):
            say(f"  The person is asked (request {answer.id}).{then} To wait for the answer: {command}")
        elif isinstance(answer, RequestGranted):
            say(f"  It is allowed now.{then} To run it: {command}")
        else:
            why = (
                f"{answer.cause} {answer.fix}" if isinstance(answer, RequestRefused) else "It was not heard."
            )
            say(f"  The person is not asked. {why.strip()} To ask again: {command}")
    if skipped and not stand_in.may_ask:
        if isinstance(answer, RequestRefused):
            say(f"{answer.cause} {answer.fix}")
        if stand_in.may_be_allowed:
            say(f'To allow asking, the person can set hatches.kinds = ["{_KIND}"], beside any level.')
