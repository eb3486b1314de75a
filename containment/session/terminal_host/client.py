"""Reaches a running session's terminal host, for `attach`, `peek` and `send`."""

import contextlib

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import Message, WrongVersion
from containment.session import control
from containment.session.handle import Session
from containment.session.messages import CallResult, Failure
from containment.session.record import State
from containment.session.terminal_host import messages

_SUBMIT_TIMEOUT = 120


class NoTerminal(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Session {name} has no terminal to share: it is still starting, "
            "or `run`, `exec` or an older containment started it.",
            f"Open a shell in it with `containment exec {name}`, or stop it and: "
            f"containment resume --detach {name}",
        )


def ask(
    session: Session, question: Message, timeout: float = control.ANSWER_TIMEOUT
) -> tuple[Channel, Message]:
    """Connect, send the first message, and return the open channel and the answer."""
    name = session.name
    try:
        stream = control.connect(session.folder.terminal).stream
    except control.NotRunning:
        if session.state is State.RUNNING:
            raise NoTerminal(name) from None
        raise
    channel = Channel(stream, messages.FROM_HOST, limit=messages.MAX_LINE_BYTES)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(channel.close)
        stream.settimeout(timeout)
        try:
            with contextlib.suppress(ConnectionError):  # it has ended, as the missing answer shows
                channel.send(question)
            answer = channel.receive()
        except WrongVersion:
            raise control.OtherVersion(name, control.peer_pid(channel)) from None
        except TimeoutError:
            raise control.NotAnswering(name, control.peer_pid(channel), "terminal host") from None
        if answer is None or isinstance(answer, Failure):
            raise answer.to_error() if answer else control.NotRunning(name)
        on_failure.pop_all()
    return channel, answer


def _call(session: Session, question: Message, timeout: float) -> object:
    channel, answer = ask(session, question, timeout)
    channel.close()
    if not isinstance(answer, CallResult):  # it has ended meanwhile
        raise control.NotRunning(session.name)
    return answer.value


def peek(session: Session) -> str:
    """The screen as untrusted text, a line for each row."""
    return str(_call(session, messages.PeekScreen(), control.ANSWER_TIMEOUT))


def submit(session: Session, text: bytes) -> None:
    """Paste text, and press Enter."""
    peek(session)  # a suspended host would otherwise type it later, after the caller was told that it failed
    _call(session, messages.SubmitText(text), _SUBMIT_TIMEOUT)
