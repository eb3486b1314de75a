"""The gateway reports each model call, over HTTP or a WebSocket, however it ends."""

import asyncio
import gzip
import socket
import threading

import pytest

from containment.gateway.metering.outline import JsonOutline
from containment.gateway.refusals import ModelRefused
from containment.policy.hatches import Kind
from containment.policy.rules import Reason
from tests.gateway.test_token_counts import COUNTS, REPLIES, RESPONSE, THOUGHT, WRITTEN
from tests.gateway.test_tool_calls import ITEM, events
from tests.support.gateway import (
    PLACEHOLDER,
    Door,
    allow,
    ask,
    client_hello,
    credential,
    echoes,
    read_head,
    receive,
    send,
)
from tests.support.person import eventually
from tests.support.servers import HttpServer, Reply
from tests.support.websocket import UPGRADE, WebSocket

HEADERS = {"Authorization": PLACEHOLDER}
CREATE = {"type": "response.create", "model": "asked", "input": "go " * 100}


class Meter:
    has_budget = True
    wants_prompt = is_spent = False

    def __init__(self):
        self.open, self.calls = 0, []

    async def admit(self, usage):
        if self.is_spent:
            raise ModelRefused(Reason.BUDGET, "Spent.")

    def began(self, usage):
        self.open += 1

    def ended(self, usage):
        self.open -= 1
        self.calls.append(usage)


@pytest.fixture
def meter():
    return Meter()


@pytest.fixture
def rig(start, secure_web, meter):
    rig = start(
        allow("a.test"), servers={"a.test": secure_web}, credentials=[credential("a.test", is_for_model=True)]
    )
    rig.gateway.calls.meter = meter
    yield rig
    eventually(lambda: not meter.open and not rig.gateway.calls.in_flight)


def post(rig, path="/v1/messages"):
    return rig.fetch("a.test", path, "POST", HEADERS, b'{"model": "asked"}')


def test_a_call_is_in_flight_until_its_last_event_and_each_piece_passes_at_once(rig, secure_web, meter):
    reply, steps = REPLIES["anthropic"], threading.Semaphore(0)
    secure_web.handle = lambda _: Reply.events(
        piece for piece in (reply[:30], reply[30:], b"") if steps.acquire(timeout=60)
    )
    send(link := rig.https("a.test"), "a.test", "/v1/messages", "POST", HEADERS, b"{}")
    response = receive(link, whole=False)
    steps.release()
    assert response.read(30) == reply[:30] and rig.gateway.calls.in_flight == 1
    steps.release()
    assert response.read(len(reply) - 30) == reply[30:]
    (usage,) = eventually(lambda: meter.calls)
    assert (usage.model, usage.counts, usage.gap) == ("m", COUNTS | WRITTEN, "")
    steps.release()


@pytest.mark.parametrize(
    ("reply", "gap"),
    [
        (Reply(gzip.compress(REPLIES["chat, whole"]), headers={"Content-Encoding": "gzip"}), ""),
        (Reply(b"\x28\xb5\x2f\xfd", headers={"Content-Encoding": "zstd"}), "could not be decompressed"),
        (
            Reply.events([events({"choices": [{"finish_reason": "stop"}]}), b"data: [DONE]\n\n"]),
            "gave no counts",
        ),
        (Reply.events([REPLIES["anthropic"][:400]]), "was cut short"),
        (Reply.json({"error": "busy"}, 529), None),
        (Reply.events([events({"type": "error", "error": {"type": "overloaded_error"}})]), None),
    ],
    ids=range(6),
)
def test_a_reply_is_counted_or_has_a_gap_or_is_an_error(rig, secure_web, meter, reply, gap):
    secure_web.handle = lambda _: reply
    post(rig, "/v1/messages/count_tokens")
    assert post(rig).status == reply.status
    (usage,) = eventually(lambda: meter.calls)
    assert (usage and usage.gap.removeprefix("the reply ")) == gap
    assert not usage or bool(usage.estimate) == bool(gap)


def test_a_client_that_hangs_up_before_the_reply_is_charged_an_estimate(rig, secure_web, meter):
    secure_web.handle = lambda request: request.connection.recv(1) or None
    with rig.https("a.test") as link:
        send(link, "a.test", "/v1/responses", "POST", HEADERS, b'{"model": "asked"}' + b" " * 30_000)
        eventually(lambda: secure_web.requests)
    (usage,) = eventually(lambda: meter.calls)
    assert usage.model == "asked" and not usage.counts and usage.estimate["input_tokens"] > 10_000


def test_a_refused_call_never_reaches_the_provider_but_a_free_one_does(rig, secure_web, meter):
    meter.is_spent = True
    refusal = post(rig)
    assert (refusal.status, refusal.refusal) == (400, "budget") and not secure_web.requests
    assert ask(rig.https("a.test"), "a.test", "/v1/realtime", headers=HEADERS | UPGRADE).status == 426
    assert post(rig, "/v1/messages/count_tokens").status == 200


def test_a_models_host_without_a_key_is_read_for_a_budget_and_else_reported(
    start, secure_web, meter, authority
):
    secure_web.handle = lambda _: Reply(REPLIES["chat, whole"])
    servers = {"a.test": secure_web}
    rig = start(allow("a.test", is_for_model=True), servers=servers, environment=authority.environment)
    rig.gateway.calls.meter = meter
    for meter.has_budget in (True, False):
        rig.fetch("a.test", "/v1/messages", "POST")
    eventually(lambda: [usage.gap for usage in meter.calls] == ["", "the connection is not read"])


@pytest.fixture(params=[False, True], ids=["plain", "compressed"])
def ends(request, rig, secure_web):
    """The client's and the server's end of a WebSocket through the gateway."""
    servers, done = [], threading.Event()
    secure_web.handle = lambda request: servers.append(WebSocket.accept(request)) or (done.wait() and None)
    offer = {"Sec-WebSocket-Extensions": "permessage-deflate"} if request.param else {}
    with rig.https("a.test") as link:
        send(link, "a.test", "/v1/responses", headers=HEADERS | UPGRADE | offer)
        assert read_head(link).startswith(b"HTTP/1.1 101")
        yield WebSocket(link, masks=True, compresses=request.param), eventually(lambda: servers)[0]
    done.set()


def test_each_response_on_a_websocket_is_a_call_and_a_refusal_waits_for_the_open_one(rig, meter, ends):
    (client, server), calls = ends, rig.gateway.calls
    completed = {"type": "response.completed", "response": RESPONSE | {"text": "x" * 70_000}}
    for message, in_flight in ((CREATE | {"generate": False}, 0), (CREATE, 1)):
        client.send(message, split=True)
        assert server.receive() == message and calls.in_flight == in_flight
        for event in ({"type": "response.output_item.done", "item": ITEM}, completed):
            server.send(event, split=True)
            assert client.receive() == event
        eventually(lambda: not meter.open)
    assert [(it.counts, it.gap) for it in meter.calls] == [(COUNTS | THOUGHT, "")] * 2
    assert calls.ended_with_tool_call and rig.events("tool", name="bash") and server.pings == 2

    client.send(CREATE)
    assert server.receive() == CREATE
    meter.is_spent = True
    client.send(CREATE)
    server.send(completed)
    assert client.receive() == completed
    assert client.receive()["status"] == 400
    assert client.receive() is None
    client.link.close()
    assert server.receive() is None
    assert len(meter.calls) == 3


@pytest.mark.parametrize("leaver", [0, 1], ids=["client", "server"])
def test_a_websocket_that_ends_in_a_response_leaves_an_uncounted_call(meter, ends, leaver):
    client, server = ends
    client.send(CREATE)
    server.receive()
    server.send({"type": "error", "status": 429})
    client.receive()
    client.send(CREATE)
    server.receive()
    ends[leaver].link.shutdown(2)
    eventually(lambda: len(meter.calls) == 2)
    assert meter.calls[0] is None and (meter.calls[1].model, meter.calls[1].gap) == (
        "asked",
        "the reply was cut short",
    )


BULKY = {"type": "response.completed", "response": {"output": [[]] * 400_000, "usage": RESPONSE["usage"]}}


@pytest.fixture
def bytes_per_turn(monkeypatch):
    """How much JSON was outlined in each turn of the gateway's loop that outlined any."""
    turns, is_open, feed = [], [], JsonOutline.feed

    def counting(self, data):
        if not is_open:
            turns.append(0)
            is_open.append(asyncio.get_running_loop().call_soon(is_open.clear))
        turns[-1] += len(data)
        feed(self, data)

    monkeypatch.setattr(JsonOutline, "feed", counting)
    return turns


def test_a_reply_that_inflates_hugely_is_read_in_short_steps(rig, secure_web, meter, bytes_per_turn):
    secure_web.handle = lambda _: Reply(gzip.compress(events(BULKY)), headers={"Content-Encoding": "gzip"})
    with rig.https("a.test") as link:
        ask(link, "a.test", "/v1/responses", "POST", HEADERS, b"{}")
        assert eventually(lambda: meter.calls)[0].counts == COUNTS | THOUGHT
    assert max(bytes_per_turn) < 600_000 < sum(bytes_per_turn)


def test_so_is_a_message_on_a_websocket(meter, ends, bytes_per_turn):
    client, server = ends
    client.send(CREATE)
    server.receive()
    threading.Thread(target=server.send, args=(BULKY,)).start()
    assert client.receive() == BULKY
    assert eventually(lambda: meter.calls)[0].counts == COUNTS | THOUGHT
    assert max(bytes_per_turn) < 600_000 < sum(bytes_per_turn)


@pytest.fixture
def local_model(start, meter):
    """Connects to a server as to the port of a local model that takes no key."""

    def connect(server):
        rig = start(model_ports=[server.port])
        rig.gateway.calls.meter = meter
        inside, outside = socket.socketpair()
        inside.settimeout(60)
        rig.call(rig.gateway.accept_host_port, outside, server.port, Door(kind=Kind.HOST_PORT))
        return inside

    meter.has_budget, meter.wants_prompt = False, True
    return connect


def test_a_local_model_is_counted_under_any_name_and_takes_large_bodies(local_model, web, meter):
    lines, large = [b'{"done":false}\n', b'{"prompt_eval_count":9,"eval_count":2}\n'], bytes(70 << 20)
    web.handle = lambda _: Reply(iter(lines))
    with local_model(web) as link:
        for path, body in (("/api/pull", b"{}"), ("/api/blobs/sha256:0", large), ("/api/chat", large)):
            assert ask(link, "models.localhost", path, "POST", body=body).content == b"".join(lines)
            request = web.requests.pop()
            assert (request.headers["Host"], len(request.body)) == ("models.localhost", len(body))
    assert [it.counts for it in eventually(lambda: meter.calls)] == [{"input_tokens": 9, "output_tokens": 2}]


@pytest.mark.parametrize("kind", ["other", "http2", "tls"])
def test_a_local_models_port_takes_any_protocol_unless_a_budget_must_count(local_model, echo, meter, kind):
    first = {"other": b"\0ping", "http2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "tls": client_hello("a.test")}
    with local_model(echo) as link:
        assert echoes(link, first[kind])
    meter.has_budget = True
    with local_model(echo) as link:
        link.sendall(first[kind])
        assert receive(link).refusal


def test_a_local_model_may_listen_on_ipv6_alone(local_model):
    try:
        server = HttpServer(address="::1")
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    with server, local_model(server) as link:
        assert ask(link, f"[::1]:{server.port}").status == 200
