"""Keeps a helper running on the other machine, and starts a new one whenever the connection is back."""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast, get_args

from containment.errors import ContainmentError
from containment.inside.messages import Message
from containment.inside.workspace import protocol
from containment.inside.workspace.protocol import A, Frame, HelperRequest
from containment.sandbox.base import Helper
from containment.sandbox.storage import RemoteEnded, Storage, Unreachable
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.remote.changed_files import LARGEST_REPLY

# In seconds.
_HEARTBEAT_INTERVAL = 2
_LONGEST_WAIT = 600  # for a whole reply, however many heartbeats come, besides the time for its bytes
_GREETING_LIMIT = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5
# In bytes, for one reply.
_HELD_IN_MEMORY, _FRAME_COST = 64 << 20, 8 << 10
_SLOWEST_RATE = 32 << 10  # bytes a second
_STREAMED = (protocol.ScanWorktree, protocol.ScanLinked, protocol.PackObjects, protocol.ExportFromArea)


class RemoteHelperClient(HelperClient):
    """A client whose helper may be slow to reach, and may never stop talking."""

    def __init__(self, storage: Storage) -> None:
        self._writing, self._heard = threading.Lock(), threading.Event()
        self._waited = 0.0
        folders = {area: storage.place(area) for area in get_args(protocol.Area)}
        history = storage.place("history")
        super().__init__(lambda *_, **__: storage.start_helper(), folders, history, threading.Event())
        self.is_remote = True

    def await_greeting(self) -> None:
        """Return once the helper has been heard, or raise why it has not."""
        self._process.result()
        if not self._heard.wait(_GREETING_LIMIT) or not self.is_usable:
            raise HelperLost

    def keep_alive(self, changed: threading.Event) -> None:
        """Send heartbeats until the helper is lost. Without them, its container would end."""
        self._changed = changed
        process = self._process.result()
        while not self._ended.wait(_HEARTBEAT_INTERVAL):
            self._waited += _HEARTBEAT_INTERVAL * (self._unanswered and not self._is_queue_full)
            if self._waited > _LONGEST_WAIT:
                self.close()
            elif self._writing.acquire(blocking=False):  # or else a frame is on its way, which is as good
                with suppress(OSError, ValueError):
                    assert process.stdin
                    process.stdin.write(b"\n")
                    process.stdin.flush()
                self._writing.release()

    def stream(self, request: HelperRequest[A], payload: bytes = b"") -> Iterator[Frame]:
        room, self._waited = LARGEST_REPLY if isinstance(request, _STREAMED) else _HELD_IN_MEMORY, 0
        for message, content in super().stream(request, payload):
            if (room := room - _FRAME_COST - len(content)) < 0:
                self.close()
                raise HelperLost
            self._waited = max(0, self._waited - len(content) / _SLOWEST_RATE)
            yield message, content

    def close(self) -> None:
        """Any thread may call it."""
        self._mark_lost()
        self._free_slots.release()
        self._process.add_done_callback(
            lambda started: None if started.exception() else started.result().kill()
        )

    def _send(self, process: Helper, message: Message, content: bytes = b"") -> None:
        with self._writing, suppress(OSError, ValueError):
            super()._send(process, message, content)

    def _mark_lost(self) -> None:
        super()._mark_lost()
        self._heard.set()

    def _read(self, stream: IO[bytes] | None) -> None:
        super()._read(cast(IO[bytes], _HeardReader(cast(io.BufferedReader, stream), self)))

    def note_heard(self) -> None:
        self._missed = 0
        self._heard.set()


class _HeardReader(io.RawIOBase):
    """Counts any byte as a heartbeat, since those wait behind a large frame on a slow link."""

    def __init__(self, stream: io.BufferedReader, client: RemoteHelperClient) -> None:
        self._stream, self._client = stream, client

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if data := self._stream.read1(len(buffer)):
            buffer[: len(data)] = data
            self._client.note_heard()
        return len(data)


class HelperConnection:
    """Reconnects on a thread of its own, so that during a cut `helper` can fail at once."""

    def __init__(self, storage: Storage, changed: threading.Event, *, is_new: bool) -> None:
        """The first helper of a storage that `is_new` can be used at once: requests wait for its start."""
        self._storage, self._changed = storage, changed
        self._news = threading.Condition()
        self._hurry = threading.Event()
        self._latest = RemoteHelperClient(storage)
        self._client = self._latest if is_new else None
        self._error: ContainmentError | None = None  # of the last attempt
        self._failures = 0
        self._is_closed = False
        threading.Thread(target=self._keep_connected, name="helper connection", daemon=True).start()

    def helper(self, patience: float = 0) -> HelperClient:
        """Raises Unreachable or RemoteEnded. With `patience`, it first waits so long for one more attempt."""
        with self._news:
            if patience and not self._is_connected():
                failures = self._failures
                self._hurry.set()
                self._news.wait_for(
                    lambda: self._is_connected() or self._is_over() or self._failures > failures, patience
                )
            if self._client and self._is_connected():
                return self._client
            if isinstance(self._error, RemoteEnded | Unreachable):
                raise type(self._error)(self._error.cause, self._error.fix)
            raise Unreachable(
                f"The session's files are in {self._storage.where}, which does not answer.",
                "Try again when the connection is back.",
            )

    def close(self) -> None:
        with self._news:
            self._is_closed = True
            self._latest.close()
            self._news.notify_all()
        self._hurry.set()

    def _is_connected(self) -> bool:
        return bool(self._client and self._client.is_usable)

    def _is_over(self) -> bool:
        return self._is_closed or isinstance(self._error, RemoteEnded)

    def _keep_connected(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            started, error = time.monotonic(), self._use(self._latest)
            self._latest.close()
            with self._news:
                self._error, self._failures = error, self._failures + bool(error)
                self._news.notify_all()
            if not error and time.monotonic() - started > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            self._hurry.wait(pause)
            self._hurry.clear()
            pause = min(2 * pause, _LONGEST_PAUSE)
            with self._news:
                if self._is_over():
                    return
                self._latest = RemoteHelperClient(self._storage)

    def _use(self, client: RemoteHelperClient) -> ContainmentError | None:
        """Offer a client until it is lost. Returns why, if it never answered."""
        try:
            if client is not self._client:
                client.await_greeting()
                with self._news:
                    self._client, self._error = client, None
                    self._news.notify_all()
                self._changed.set()
            client.keep_alive(self._changed)
        except (ContainmentError, OSError) as error:
            return ContainmentError.of(error)
        return None
