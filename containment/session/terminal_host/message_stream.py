"""Messages over a socket, by callbacks on the event loop. Sending never waits for the peer."""

import contextlib
import socket
from collections.abc import Callable, Sequence

from containment.inside.channel import Channel
from containment.inside.messages import BadMessage, Message
from containment.session.terminal_host.messages import MAX_LINE_BYTES
from containment.terminal.stream import PtyStream


class MessageStream:
    def __init__(
        self, channel: Channel, received: Callable[[list[Message]], None], ended: Callable[[], None]
    ) -> None:
        """`received` gets what each burst of reads has brought. `ended` is not called after `close`."""
        self._channel, self._received, self._ended = channel, received, ended
        self.bytes = PtyStream(channel.stream.fileno(), channel.add, self._deliver, MAX_LINE_BYTES)
        self.is_closed = False

    def start(self) -> None:
        self.bytes.start()
        self._deliver(0)

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """Queue a message. Descriptors go with it only if nothing else is queued."""
        line, sent = self._channel.schema.encode(message), 0
        if descriptors and not self.bytes.backlog:
            with contextlib.suppress(OSError):
                sent = socket.send_fds(self._channel.stream, [line], descriptors)
        if sent < len(line):
            self.bytes.send(line[sent:])

    def close(self) -> None:
        self.is_closed = True
        self.bytes.close()
        self._channel.close()

    def _deliver(self, _: int) -> None:
        found, is_over = [], self.bytes.ended
        try:
            while message := self._channel.buffered():
                found.append(message)
        except BadMessage:
            is_over = True
        if found:
            self._received(found)
        if is_over and not self.is_closed:
            self.close()
            self._ended()
