"""What must hold for any bytes on a channel, and for any words in a request."""

import contextlib
import socket

from containment.errors import ContainmentError
from containment.inside.channel import BadMessage, Channel, decode, encode
from containment.policy.hatches import Kind, canonical_target, parse_grant
from containment.text import plain
from containment.units import format_duration, parse_duration

LIMIT = 200


def messages_in(*pieces):
    ours, theirs = socket.socketpair()
    found = []
    with theirs, contextlib.closing(Channel(ours, limit=LIMIT)) as channel:
        try:
            for piece in filter(None, pieces):
                theirs.sendall(piece)
                channel.fill()
                while (message := channel.buffered()) is not None:
                    found.append(encode(message))
        except BadMessage:
            found.append(None)
    return found


def check(data, split):
    whole = messages_in(data)
    assert whole == messages_in(data[:split], data[split:])
    texts = [data.decode(errors="surrogateescape")]
    for line in filter(None, whole):
        assert encode(decode(line)) == line
        texts += map(str, decode(line).values())
    for text in texts:
        plain(text).encode()
        for kind in Kind:
            with contextlib.suppress(ContainmentError):
                target = canonical_target(kind, text)
                assert target and plain(target)
                with contextlib.suppress(ContainmentError):  # quoting can take it past the longest
                    assert canonical_target(kind, target) == target
        with contextlib.suppress(ContainmentError):
            parse_grant(text)
        with contextlib.suppress(ContainmentError):
            format_duration(parse_duration(text))
