"""The host's client for the confined helper. Its answers are checked like anything else from inside."""

import io
import queue
import re
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, cast, get_args

from containment.errors import ContainmentError
from containment.inside import procfs
from containment.inside.messages import Message
from containment.inside.workspace import entries, protocol
from containment.inside.workspace.entries import Entry
from containment.inside.workspace.objects import Content, chunks, size_of
from containment.inside.workspace.protocol import A, Frame, HelperRequest
from containment.sandbox.base import Confine
from containment.sandbox.base import Helper as Process
from containment.workspace.git import Git

_MAX_MISSED_HEARTBEATS = 10
_MAX_MISSED_AT_START = 120  # a virtual machine may have to boot


class HelperLost(ContainmentError):
    def __init__(self) -> None:
        super().__init__(
            "The confined helper that reads the session's files has stopped.",
            "Try again. `containment doctor` checks this machine.",
        )


def whole_files(
    answer: Iterable[Frame], temporary_file: Callable[[], IO[bytes]]
) -> Iterator[tuple[Message, Content]]:
    """Yield the frames of an answer, with the chunks of each large file joined in a temporary file."""
    with ExitStack() as stack:
        file = None
        for message, content in answer:
            if isinstance(message, protocol.FileChunk):
                file = file or stack.enter_context(temporary_file())
                if file.tell() + file.write(content) > 2 * entries.MAX_FILE_SIZE:
                    raise ContainmentError("A file grew past the limit while it was read.", "Try again.")
            else:
                yield message, file or content
                file = None
                stack.close()


def clipped(names: Iterable[str]) -> list[str]:
    """Sort names from the helper, and cut each to a length that can be stored."""
    return sorted(name[: entries.MAX_PATH_LENGTH] for name in names)


def _umask() -> int:
    found = re.search(r"(?m)^Umask:\s*(\d+)", procfs.read("/proc/self/status"))
    return int(found[1], 8) if found else 0o022


class HelperClient:
    """Starts a helper, on a thread as that can be slow, and sends it requests. Use it one at a time."""

    def __init__(
        self, confine: Confine, folders: Mapping[protocol.Area, Path], history: Path, changed: threading.Event
    ):
        self._process: Future[Process] = Future()
        self._changed = changed
        self._answers: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._free_slots = threading.Semaphore(2)  # so that frames cannot pile up in memory
        self._unanswered = 1  # to `OpenAreas`
        self._missed = -_MAX_MISSED_AT_START  # heartbeats since the last frame
        self._is_queue_full = False  # the caller has not taken the earlier frames
        self._ended = threading.Event()
        self.is_usable = True
        self.is_remote = False  # it is on another machine, and has a copy of the history
        self.expects: object = None  # the trees that `send_expected` last sent
        self._reader = threading.Thread(
            target=self._run, args=(confine, folders, history), name="workspace helper", daemon=True
        )
        self._reader.start()

    def ask(self, request: HelperRequest[A], payload: bytes = b"") -> A:
        """Send a request, and return its answer."""
        return cast(A, list(self.stream(request, payload))[-1][0])

    def upload(self, content: Content) -> bytes:
        """Send a large file ahead of its request, in chunks. Returns what is left for the payload."""
        if isinstance(content, bytes):
            return content
        for number, chunk in enumerate(chunks(content)):
            self.ask(protocol.UploadChunk(is_first=not number), chunk)
        return b""

    def receive_files(
        self,
        git: Git,
        request: HelperRequest[A],
        payload: bytes = b"",
        expand: Callable[[Iterable[Frame]], Iterable[Frame]] = iter,
    ) -> tuple[dict[str, Entry | None], A, int]:
        """Store the files that a request yields. Returns the edits, the answer, and the bytes stored."""
        edits: dict[str, Entry | None] = {}
        written: list[tuple[str, str, int]] = []
        answers: list[Message] = []

        def contents() -> Iterator[Content]:
            for message, content in whole_files(expand(self.stream(request, payload)), git.temporary_file):
                if not isinstance(message, protocol.SentFile):
                    answers[:] = [message]
                elif not message.mode:
                    edits[message.path] = None
                elif entries.can_save(message.path, message.mode):
                    written.append((message.path, message.mode, size_of(content)))
                    yield content

        blobs = git.write(contents())
        edits |= {path: (mode, blob) for (path, mode, _), blob in zip(written, blobs, strict=True)}
        return edits, cast(A, answers[0]), sum(size for _, _, size in written)

    def stream(self, request: HelperRequest[A], payload: bytes = b"") -> Iterator[Frame]:
        """Send a request, and yield the items of the reply, then its answer."""
        process = self._process.result()
        while self._unanswered:
            self._next()
        self._unanswered += 1
        self._send(process, request, payload)
        expected = protocol.ReplyItem, *get_args(vars(type(request))["__orig_bases__"][0])
        while self._unanswered:
            message, payload = self._next()
            if isinstance(message, protocol.RequestFailed):
                cause = f"The session's files could not be read or written: {message.error}"
                raise ContainmentError.of(OSError(message.errno, cause[:600], message.path[:300]))
            if not isinstance(message, expected):
                self._mark_lost()
                raise HelperLost
            yield message, payload

    def _send(self, process: Process, message: Message, content: bytes = b"") -> None:
        assert process.stdin
        with suppress(ConnectionError):  # reported when the answer fails to come
            protocol.send(process.stdin, protocol.TO_HELPER, message, content)

    def _next(self) -> Frame:
        frame = self._answers.get()
        if frame is None:
            self._answers.put(None)
            raise HelperLost
        self._free_slots.release()
        self._unanswered -= isinstance(frame[0], protocol.HelperAnswer)
        return frame

    def _run(self, confine: Confine, folders: Mapping[protocol.Area, Path], history: Path) -> None:
        try:
            process = confine("workspace", readable=[history], writable=list(folders.values()))
            places = {name: str(path) for name, path in folders.items()}
            self._send(process, protocol.OpenAreas(places, _umask()))
        except Exception as error:
            self.is_usable = False
            self._process.set_exception(error)
        else:
            self._process.set_result(process)
            threading.Thread(target=self._end_if_silent, args=(process,), daemon=True).start()
            self._read(process.stdout)

    def _end_if_silent(self, process: Process) -> None:
        """Kill a helper whose heartbeats stop. It counts beats, not seconds, so a suspend does no harm."""
        while not self._ended.wait(protocol.HEARTBEAT_INTERVAL):
            self._missed += not self._is_queue_full
            if self._missed >= _MAX_MISSED_HEARTBEATS:
                self._mark_lost()
                process.kill()

    def _mark_lost(self) -> None:
        self.is_usable = False
        self._ended.set()
        self._answers.put(None)
        self._changed.set()

    def _read(self, stream: IO[bytes] | None) -> None:
        assert stream
        if isinstance(stream, io.RawIOBase):
            stream = cast(IO[bytes], io.BufferedReader(stream))
        with suppress(OSError, ValueError), stream:
            while self.is_usable and (frame := protocol.receive(stream, protocol.FROM_HELPER)):
                self._missed = 0
                if not isinstance(frame[0], protocol.HelperNotice):
                    self._is_queue_full = True
                    self._free_slots.acquire()
                    self._is_queue_full = False
                    self._answers.put(frame)
                elif frame[0].has_changed:
                    self._changed.set()
        self._mark_lost()

    def close(self) -> None:
        """Kill the helper. It keeps nothing important in memory, so it needs no tidy exit."""
        self.is_usable = False
        self._free_slots.release()
        if self._process.exception():
            return
        process = self._process.result()
        with suppress(OSError):
            if process.stdin:
                process.stdin.close()
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
