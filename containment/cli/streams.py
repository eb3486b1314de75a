"""Copies bytes between a sandboxed command's streams and this process's own, when there is no TUI.

The sandbox never gets the person's descriptors: it could reopen a file behind one, or keep a terminal.
"""

import codecs
import contextlib
import math
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator

from containment.cli import signals
from containment.session.attachment import Attachment, Ending
from containment.text import plain

_CHUNK = 1 << 17

Filter = Callable[[bytes], bytes]


def pass_through(
    attachment: Attachment,
    *,
    size: tuple[int, int] | None = None,
    outputs: tuple[int, int] = (1, 2),
    as_text: bool = False,
    limit: float = math.inf,
) -> Ending:
    """Copy the streams until the command ends. `size` is that of its terminal, if it has one.

    With `as_text`, what goes to a terminal has its escape sequences spelled out.
    """
    feed, *sources = attachment.streams
    with contextlib.ExitStack() as held:
        held.enter_context(signals.forwarding(attachment, size))
        if size:
            held.enter_context(_raw_terminal())
        pumps = []
        for source, sink in zip(sources or [os.dup(feed)], outputs, strict=False):
            change = _text_only() if as_text and os.isatty(sink) else bytes
            pumps.append(_pump(source, sink, change, closing=source, limit=limit))
        ended, ending_now = os.pipe()
        _pump(0, feed, bytes, closing=feed, until=ended)
        ending = attachment.wait()
        os.close(ending_now)  # stop reading stdin: what is typed from here on is for the shell
        if not size:
            held.close()  # stop forwarding signals too: the last output may wait for its reader for ever
        for pump in pumps:
            pump.join()
    return ending


def _pump(
    source: int, sink: int, change: Filter, *, closing: int, limit: float = math.inf, until: int | None = None
) -> threading.Thread:
    def copy() -> None:
        # A background job then gets an error from its terminal, and is not stopped.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})
        copied = 0
        with contextlib.suppress(OSError):
            while copied < limit and (data := _read(source, until)):
                copied += len(data)
                _write_all(sink, memoryview(change(data)))
        os.close(closing)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


def _read(source: int, until: int | None) -> bytes:
    watched = [source] if until is None else [source, until]
    while until not in select.select(watched, [], [])[0]:
        with contextlib.suppress(BlockingIOError):
            return os.read(source, _CHUNK)
    return b""


def _write_all(sink: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(sink, data) :]
        except BlockingIOError:
            select.select([], [sink], [])


def _text_only() -> Filter:
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    return lambda data: plain(decoder.decode(data), keep="\n\t").encode()


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # flushed, so that no reply to a query reaches the shell
            termios.tcsetattr(0, termios.TCSAFLUSH, settings)
