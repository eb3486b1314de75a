"""The first process of a service's namespaces. It exits when its stdin ends, which kills the service.

It connects to the service for the host, links its network to those of the session's other services, and
keeps /etc/hosts, which the engine shares with the service. Its argument is its number.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Sequence

from . import linux, procfs, service_links
from . import service_messages as messages
from .loop import EpollLoop
from .messages import Message
from .mux import INWARD, OUTWARD, Mux

_MAX_MESSAGE = 1 << 20
_LINK_TIMEOUT = 10
_CONNECT_RETRIES = 3  # 15 seconds
_SHARED_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/hostname")


class NamespaceHolder:
    def __init__(self, number: int) -> None:
        self.loop = EpollLoop()
        self._number, self._address = number, messages.address_of(number)
        service_links.bring_up("lo", self._address, self._address)
        _write("/etc/resolv.conf", "")  # the engine copies the host's
        self._links = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{messages.LINKS}/{number}")  # from the service's last start
        self._links.bind(f"{messages.LINKS}/{number}")
        self._links.listen()
        self.loop.add_reader(self._links.fileno(), self._accept_peer)
        self._handover = socket.socket(socket.AF_UNIX)
        self._passes_sockets = not self._handover.connect_ex(messages.HANDOVER)
        self._mux = Mux(self.loop, (0, 1), self, messages.TO_HOLDER, _MAX_MESSAGE, (OUTWARD, INWARD))
        self._mux.send(messages.HolderReply(0, passes_socket=self._passes_sockets))

    def received(self, message: Message) -> None:
        assert isinstance(message, messages.HolderRequest)
        reply = messages.HolderReply(message.id)
        try:
            match message:
                case messages.DialPort():
                    self._dial(message)
                    return
                case messages.JoinPeers():
                    for peer in message.peers:
                        self._join(peer)
                case messages.SetHosts():
                    _write("/etc/hosts", message.text)
                case messages.MeasureService():
                    _measure(reply)
        except OSError as error:
            reply.error = error.strerror or str(error)
        self._mux.send(reply)

    def lost(self, error: OSError | None) -> None:
        os._exit(0)

    def _dial(self, request: messages.DialPort) -> None:
        """Dial the service's address, not 127.0.0.1: servers trust that one, as PostgreSQL's image does."""

        def connected() -> None:
            self.loop.remove_writer(stream.fileno())
            with stream:
                if error := stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    self._mux.send(messages.HolderReply(request.id, os.strerror(error)))
                    return
                if self._passes_sockets:
                    socket.send_fds(self._handover, [b"s"], [stream.fileno()])
                else:
                    self._mux.join(request.id, stream.detach())
            self._mux.send(messages.HolderReply(request.id, passes_socket=self._passes_sockets))

        stream = socket.socket()
        stream.setblocking(False)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, _CONNECT_RETRIES)
        with contextlib.suppress(BlockingIOError):
            stream.connect((self._address, request.port))
        self.loop.add_writer(stream.fileno(), connected)

    def _join(self, peer: int) -> None:
        """Hand the peer this network namespace. It makes the pair, and answers "ok" or why it could not."""
        with socket.socket(socket.AF_UNIX) as link, open("/proc/self/ns/net") as namespace:
            link.settimeout(_LINK_TIMEOUT)
            if link.connect_ex(f"{messages.LINKS}/{peer}"):
                return  # it has just ended
            socket.send_fds(link, [b"%d" % self._number], [namespace.fileno()])
            answer = link.recv(256).decode()
        if answer == "ok":
            self._route_to(peer)
        elif answer:
            raise OSError(answer)

    def _accept_peer(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._links.accept()[0] as link:
            link.settimeout(_LINK_TIMEOUT)
            peer, (namespace,), _, _ = socket.recv_fds(link, 256, 1)
            try:
                service_links.make_pair(f"eth{int(peer)}", f"eth{self._number}", namespace)
                self._route_to(int(peer))
                link.send(b"ok")
            except OSError as error:
                link.send(str(error.strerror).encode())
            finally:
                os.close(namespace)

    def _route_to(self, peer: int) -> None:
        service_links.bring_up(f"eth{peer}", self._address, messages.address_of(peer))


def _write(path: str, text: str) -> None:
    """Write in place, since the file is a mount, and never leave it empty in between."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(text)
        file.truncate()


def _measure(reply: messages.HolderReply) -> None:
    """Shared memory counts once, as the largest share: each process of a database maps the same."""
    shared = 0
    for pid in set(filter(str.isdecimal, os.listdir("/proc"))) - {"1"}:  # a failure must not read as empty
        status = _status(f"/proc/{pid}")
        if "RssAnon:" not in status:  # its first thread has ended, but the others may run on
            threads = (_status(f"/proc/{pid}/task/{it}") for it in procfs.names_in(f"/proc/{pid}/task"))
            status = next((each for each in threads if "RssAnon:" in each), status)
        reply.pids += status.get("Threads:", 0)
        reply.memory += status.get("RssAnon:", 0) << 10
        shared = max(shared, status.get("RssShmem:", 0) << 10)
    reply.memory += shared
    reply.disk = sum(os.stat(path).st_blocks * 512 for path in _SHARED_FILES if os.path.exists(path))


def _status(folder: str) -> dict[str, int]:
    rows = (line.split() for line in procfs.read(f"{folder}/status").split("\n")[1:])
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def main(arguments: Sequence[str]) -> int:
    # The service may be root too. With ids that differ among themselves, nobody can lower this one's limits.
    with contextlib.suppress(OSError):  # the engine has only one id
        os.setresgid(0, 0, 1)
    linux.prctl(linux.SET_DUMPABLE, 0)  # nor read its memory or take its descriptors
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a first process gets only the signals that it handles
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the service's orphans
    loop = NamespaceHolder(int(arguments[0])).loop
    while True:
        loop.run_once()
