"""Relays a WebSocket of OpenAI's Responses API, on which each `response.create` is a model call."""

import asyncio
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any

from containment.gateway.context import GatewayContext
from containment.gateway.held_bodies import HeldBody
from containment.gateway.metering.call import ModelCall
from containment.gateway.metering.frames import CLOSE, TEXT, FrameReader, server_frame
from containment.gateway.metering.pacing import Reading, effort_of, write_then_read
from containment.gateway.metering.replies import MessageBuffer
from containment.gateway.metering.tokens import LAST_RESPONSE_EVENTS
from containment.gateway.refusals import ModelRefused, Refused
from containment.gateway.streams import SocketStream, run_together
from containment.policy.rules import Reason

_NORMAL_CLOSURE = (1000).to_bytes(2)
_MAX_OPEN_CALLS = 256
_FRAME_PIECE_EFFORT = 64


class ResponsesSocket:
    """A client's message is passed on once it is whole and admitted. The server's pass as they come."""

    def __init__(
        self,
        context: GatewayContext,
        client: SocketStream,
        server: SocketStream,
        new_call: Callable[[], ModelCall],
    ) -> None:
        self._client, self._server = client, server
        self._new_call = new_call
        self._held = HeldBody(context)
        self._calls: deque[ModelCall] = deque()  # oldest first
        self._sent = 0  # the requests' sizes add up, since each may go on from the one before
        self._from_server, self._reply = FrameReader(), MessageBuffer(self._read)
        self._is_quiet = asyncio.Event()  # no call is open, and no message of the server's is half passed
        self._is_quiet.set()
        self._is_refused = False

    async def run(self) -> Refused | None:
        """Relay until the end or a refusal, which it returns. A compressed stream cannot skip a message."""
        try:
            await run_together(self._relay_requests(), self._relay_replies())
        except Refused as refused:
            error = ModelRefused(refused.reason, refused.text).as_json()
            await self._client.write(server_frame(TEXT, error) + server_frame(CLOSE, _NORMAL_CLOSURE))
            return refused
        except zlib.error:
            raise ConnectionResetError("a WebSocket message could not be decompressed") from None
        finally:
            self._held.release()
            for call in self._calls:
                call.end()
        return None

    async def _relay_requests(self) -> None:
        frames, raw, content = FrameReader(), bytearray(), bytearray()
        try:
            while data := await self._client.read():
                for piece in frames.feed(data):
                    raw += piece.raw
                    content += piece.content
                    self._held.reserve(len(raw) + len(content))
                    if piece.ends_message:
                        await self._admit(bytes(content))
                        await self._pass_on(raw, content)
                if raw and frames.is_between_messages:  # a ping, a pong or a close
                    await self._pass_on(raw, content)
                await asyncio.sleep(0)  # one read can hold thousands of tiny frames
        except Refused:
            while not self._is_quiet.is_set():
                await self._is_quiet.wait()
            self._is_refused = True
            raise
        if self._calls:  # nobody is listening, and the model would go on writing
            raise ConnectionResetError("the client left")
        await self._server.write_eof()

    async def _pass_on(self, raw: bytearray, content: bytearray) -> None:
        await self._server.write(bytes(raw))
        raw.clear()
        content.clear()
        self._held.release()

    async def _admit(self, content: bytes) -> None:
        call = self._new_call()
        facts = await call.read_request(content)
        # With a key twice, or an escape, the server might read another type.
        if facts.kind == "response.cancel" and b"create" not in content and b"\\" not in content:
            return
        if len(self._calls) >= _MAX_OPEN_CALLS:
            raise Refused(Reason.LIMIT, "Too many responses are open on this WebSocket.")
        is_call = facts.kind in ("response.create", "")
        await call.admit(is_warm_up=not (is_call and facts.generates))
        if not is_call:  # if it leads to a response, that becomes a call
            call.end(was_served=False)
            return
        self._sent = call.request_size = self._sent + facts.size
        self._calls.append(call)
        self._is_quiet.clear()

    async def _relay_replies(self) -> None:
        while (data := await self._server.read()) and not self._is_refused:
            self._is_quiet.clear()
            await write_then_read(self._client.write(data), self._reading(data))
            if self._from_server.is_between_messages and not self._calls:
                self._is_quiet.set()
        if not self._is_refused:
            while self._calls:
                self._calls.popleft().end()
            self._is_quiet.set()
            await self._client.write_eof()

    def _reading(self, data: bytes) -> Reading:
        for piece in self._from_server.feed(data):
            self._reply.add(piece.content)
            if piece.ends_message:
                self._reply.end()
            yield effort_of(piece.content) + _FRAME_PIECE_EFFORT

    def _read(self, message: Any) -> None:
        kind = str(message.get("type")) if isinstance(message, dict) else ""
        if not self._calls and (
            kind in ("response.created", *LAST_RESPONSE_EVENTS) or kind.endswith(".delta")
        ):
            self._calls.append(call := self._new_call())
            call.request_size = self._sent
            call.begin()
        if self._calls:
            self._calls[0].read(message)
            if kind == "error" or not self._calls[0].is_open:
                self._calls.popleft().end()
