"""Either end of a WebSocket on a blocking socket, with permessage-deflate if asked for."""

import base64
import hashlib
import json
import os
import zlib

from tests.support.gateway import read_exactly

TEXT, CLOSE, PING = 1, 8, 9
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}


class WebSocket:
    def __init__(self, link, *, masks=False, compresses=False):
        self.link, self._masks = link, masks
        self._deflater = zlib.compressobj(wbits=-15) if compresses else None
        self._inflater = zlib.decompressobj(-15)
        self.pings = 0

    @classmethod
    def accept(cls, request):
        """Answer a `servers.Request`. It compresses if the client offers to."""
        compresses = "permessage-deflate" in (request.headers["Sec-WebSocket-Extensions"] or "")
        key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        lines = ["HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", "Upgrade: websocket"]
        lines.append(
            f"Sec-WebSocket-Accept: {base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()}"
        )
        lines += ["Sec-WebSocket-Extensions: permessage-deflate"] * compresses
        request.connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return cls(request.connection, compresses=compresses)

    def encode(self, value, *, split=False):
        """A message. With `split`, it is in two frames with a ping between them."""
        data, first = json.dumps(value).encode(), TEXT
        if self._deflater:
            data = (self._deflater.compress(data) + self._deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]
            first |= 0x40
        if not split:
            return self._frame(0x80 | first, data)
        return self._frame(first, data[:5]) + self._frame(0x80 | PING, b"hi") + self._frame(0x80, data[5:])

    def send(self, value, **options):
        self.link.sendall(self.encode(value, **options))

    def _frame(self, first, data):
        size = len(data)
        code, extra = (size, 0) if size < 126 else (126, 2) if size < 65536 else (127, 8)
        mask = os.urandom(4) * self._masks
        head = bytes([first, code | 0x80 * self._masks]) + size.to_bytes(8)[8 - extra :]
        return head + mask + _masked(data, mask)

    def receive(self):
        """The next message, or None at the end."""
        data, is_compressed = b"", False
        while len(head := read_exactly(self.link, 2)) == 2 and head[0] & 15 != CLOSE:
            size = head[1] & 127
            if size > 125:
                size = int.from_bytes(read_exactly(self.link, 2 if size == 126 else 8))
            mask = read_exactly(self.link, 4 * (head[1] >> 7))
            payload = _masked(read_exactly(self.link, size), mask)
            if head[0] & 8:
                self.pings += 1
                continue
            data, is_compressed = data + payload, is_compressed or head[0] & 0x40
            if head[0] & 0x80:
                return json.loads(
                    self._inflater.decompress(data + b"\0\0\xff\xff") if is_compressed else data
                )
        return None


def _masked(data, mask):
    return bytes(byte ^ mask[at % 4] for at, byte in enumerate(data)) if mask else data
