"""What must hold for any bytes on a channel, and for any words in a request."""

import contextlib
import socket

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import BadMessage
from containment.inside.request import TO_LISTENER
from containment.policy.hatches import Kind, canonical_target, parse_grant
from containment.session.messages import to_supervisor
from containment.text import plain
from containment.units import format_duration, parse_duration

LIMIT = 200


def messages_in(schema, *pieces):
    ours, theirs = socket.socketpair()
    found = []
    with theirs, contextlib.closing(Channel(ours, schema, limit=LIMIT)) as channel:
        try:
            for piece in filter(None, pieces):
                theirs.sendall(piece)
                channel.fill()
                while (message := channel.buffered()) is not None:
                    found.append(message)
        except BadMessage:
            found.append(None)
    return found


def check(data, split):
    texts = [data.decode(errors="surrogateescape")]
    for schema in (lambda: TO_LISTENER, to_supervisor):
        whole, parts = (
            [each and schema().encode(each) for each in messages_in(schema(), *pieces)]
            for pieces in ([data], [data[:split], data[split:]])
        )
        assert whole == parts
        for line in filter(None, whole):
            assert schema().encode(schema().decode(line)) == line
            texts += map(str, schema().decode(line).to_params().values())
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
