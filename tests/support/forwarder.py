"""The link to another machine: a TCP forwarder that counts what passes, and fails on request."""

import contextlib
import ctypes
import queue
import socket
import struct
import threading
import time
from concurrent.futures import Future

from tests.support.network import CLONE_NEWNET


class _Connection:
    def __init__(self, near):
        self.near, self.far = near, socket.socket()
        self.is_lost = False

    def reset(self):
        for end in (self.near, self.far):
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                # Connecting to no address aborts it at once, and wakes the threads that wait on it.
                ctypes.CDLL(None).connect(end.fileno(), bytes(16), 16)
                end.shutdown(socket.SHUT_RDWR)


def _reading(source):
    buffer = memoryview(bytearray(1 << 18))
    while count := source.recv_into(buffer):
        yield buffer[:count]


def _delayed(pieces, seconds):
    """Each piece that much later, without holding up the next."""
    waiting = queue.Queue(1000)

    def read():
        with contextlib.suppress(OSError):
            for piece in pieces:
                waiting.put((time.monotonic() + seconds, bytes(piece)))
        waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    for due, piece in iter(waiting.get, None):
        time.sleep(max(0, due - time.monotonic()))
        yield piece


class Forwarder:
    """Listens on `port` of this loopback, and leads to `far_port` of the loopback in the namespace `network`.

    `network` is a path such as /proc/PID/ns/net. Only making the forwarder needs root.
    """

    def __init__(self, far_port, network=None):
        self.sent = self.received = 0  # bytes to and from the other machine
        self.connections = 0  # ever made
        self.latency = 0  # seconds that it adds to a round trip of each new connection
        self._far_port, self._open = far_port, set()
        self._is_cut, self._flowing, self._lock = False, threading.Event(), threading.Lock()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        entered = Future()
        threading.Thread(target=self._accept, args=(network, entered), daemon=True).start()
        entered.result()

    @property
    def moved(self):
        """Bytes in both directions."""
        return self.sent + self.received

    @property
    def open_connections(self):
        return len(self._open)

    def cut(self):
        """Reset every connection, and each new one until `mend`."""
        with self._lock:
            self._is_cut = True
            for connection in self._open:
                connection.reset()
        self._flowing.set()

    def stall(self):
        """Let nothing pass and tell nobody. After `mend`, the same connections go on with nothing lost."""
        self._flowing.clear()

    def swallow(self):
        """Like `stall`, but open connections stay silent for ever, as after a change of network."""
        with self._lock:
            self._flowing.clear()
            for connection in self._open:
                connection.is_lost = True

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def close(self):
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, network, entered):
        try:
            if network:  # for this thread alone, and those that it starts
                with open(network) as namespace:
                    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                        raise OSError(ctypes.get_errno(), f"cannot enter {network}")
        except OSError as error:
            self._listener.close()
            return entered.set_exception(error)
        entered.set_result(None)
        with self._listener, contextlib.suppress(OSError):
            while True:
                connection = _Connection(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        near, far = connection.near, connection.far
        with self._lock:
            self.connections += 1
            self._open.add(connection)
        try:
            self._flowing.wait()
            if self._is_cut:
                raise ConnectionResetError
            time.sleep(self.latency)  # for TCP's handshake
            far.connect(("127.0.0.1", self._far_port))
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._copy, args=(connection, far, near), daemon=True)
            back.start()
            self._copy(connection, near, far)
            back.join()
        except OSError:
            connection.reset()
        with self._lock, near, far:
            self._open.remove(connection)

    def _copy(self, connection, source, target):
        try:
            for data in _delayed(_reading(source), self.latency / 2) if self.latency else _reading(source):
                self._flowing.wait()
                if connection.is_lost:
                    continue
                with self._lock:
                    if source is connection.near:
                        self.sent += len(data)
                    else:
                        self.received += len(data)
                target.sendall(data)
            self._flowing.wait()
            if not connection.is_lost:
                target.shutdown(socket.SHUT_WR)
        except OSError:
            self._flowing.wait()
            if not connection.is_lost:
                connection.reset()
