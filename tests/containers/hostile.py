"""The host's side, fed any bytes in the place of a relay's. It may hang up, and may do nothing worse."""

import asyncio
import base64
import contextlib
import json
import os
import socket
from dataclasses import dataclass, field

from containment.errors import ContainmentError
from containment.inside import wire
from containment.inside.relay_messages import FROM_RELAY
from tests.containers.bare import Bare, plan_of

COMMAND, LISTENER = 1, 7  # the numbers that the host gives them


def frame(kind, number, payload=b""):
    return wire.header(kind, number, len(payload)) + payload


def message(method, v=FROM_RELAY.version, **params):
    return frame(wire.MESSAGE, 0, json.dumps({"v": v, "method": method, "params": params}).encode())


def arrival(number, **changed):
    address = base64.b64encode(socket.inet_pton(socket.AF_INET6, "::1")).decode()
    good = {"stream": number, "listener": LISTENER, "address": address, "peer_port": 9}
    return message("accepted", **good | changed)


GOOD = (
    message("ready")
    + arrival(2)
    + frame(wire.DATA, 2, b"hello")
    + frame(wire.CREDIT, 2, wire.COUNT.pack(0))
    + frame(wire.ASK, 2)
    + frame(wire.END, 2)
    + frame(wire.STOP, 2)
    + frame(wire.DATA, COMMAND + 2, b"output")
    + message("dns", packet="AQ==", client=["127.0.0.1", 9])
    + message("exited", id=COMMAND, status=3)
)


@dataclass
class Heard:
    error: OSError | None = None
    status: int | ContainmentError = 0
    received: list = field(default_factory=list)
    queries: list = field(default_factory=list)


async def _hear(data):
    heard, arrivals = Heard(), []
    ours, theirs = socket.socketpair()
    sandbox = Bare(ours, plan_of("true"), None)
    mux = sandbox.connection.mux
    orders = asyncio.gather(
        sandbox.start(), sandbox.listen("::1", 80, arrivals.append), sandbox.serve_dns(heard.queries.append)
    )
    await asyncio.sleep(0)
    mux.feed(b"".join(message("reply", id=number, errno=0) for number in (COMMAND, LISTENER, LISTENER + 2)))
    await orders
    try:
        mux.feed(data)
    except OSError as error:  # the one kind that the mux takes for the end of the wire
        heard.error = error
    mux.close(heard.error)
    try:
        heard.status = await sandbox.process.wait()
    except ContainmentError as error:
        heard.status = error
    await sandbox.close()
    theirs.close()
    for each in arrivals:
        assert each.port == 80 and set(each.address) <= set("0123456789abcdef.:")
        with each.stream, contextlib.suppress(ConnectionResetError):
            heard.received.append(each.stream.recv(100))
    for stream in sandbox.process.streams:
        os.close(stream)
    assert not mux.streams
    return heard


def hear(data):
    return asyncio.run(_hear(data))
