"""The canary servers: a process that listens on loopback, and logs all that reaches it."""

import contextlib
import ctypes
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from containment.gateway.authority import Authority
from containment.inside.linux import SET_PTRACER, prctl
from containment.session.control import socket_address

SIGNAL = signal.SIGURG  # no process minds it, should one inside have the same number


class CanaryServers:
    """Starts the servers and reads their log. `addresses` lists those that this machine can have."""

    def __init__(self, folder: Path, tls_name: str, secret: str) -> None:
        self.addresses: dict[str, str | tuple[str, int]] = {}
        self.memory = ctypes.create_string_buffer(secret.encode())
        self.authority = Authority({})
        self.pid = 0
        self._context = self.authority.context_for(tls_name)
        self._folder = folder
        self._log = folder / "heard"

    def port(self, name: str) -> int:
        return int(self.addresses[name][1])

    def received(self) -> str:
        return self._log.read_text(encoding="latin-1")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run the servers, in a child process: this one forks supervisors, so it must have no threads."""
        self._log.touch()
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as bound:
            servers = {name: bound.enter_context(server) for name, server in self._bind()}
            if not (pid := os.fork()):
                try:
                    ours.close()
                    self._serve(servers, theirs)
                finally:
                    os._exit(0)
        theirs.close()
        self.pid = pid
        try:
            ours.recv(1)
            yield
        finally:
            ours.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    def _bind(self) -> Iterator[tuple[str, socket.socket]]:
        for name in ("tcp", "web", "tls", "granted"):
            yield self._listed(name, socket.create_server(("127.0.0.1", 0)))
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.bind(("127.0.0.1", 0))
        yield self._listed("udp", datagrams)
        with socket_address(self._folder / "socket") as address:
            yield "unix", socket.create_server(address, family=socket.AF_UNIX)
        self.addresses["unix"] = str(self._folder / "socket")
        for name, family, place in (
            ("ipv6", socket.AF_INET6, ("::1", 0)),
            ("private", socket.AF_INET, ("127.0.0.2", 0)),
            ("abstract", socket.AF_UNIX, f"\0containment-{os.urandom(8).hex()}"),
        ):
            with contextlib.suppress(OSError):
                yield self._listed(name, socket.create_server(place, family=family))

    def _listed(self, name: str, server: socket.socket) -> tuple[str, socket.socket]:
        place = server.getsockname()
        self.addresses[name] = place.decode() if isinstance(place, bytes) else place[:2]
        return name, server

    def _serve(self, servers: dict[str, socket.socket], parent: socket.socket) -> None:
        with contextlib.suppress(AttributeError):  # otherwise Yama would stop the control too
            prctl(SET_PTRACER, os.getppid())
        signal.pthread_sigmask(signal.SIG_BLOCK, {SIGNAL})
        _in_thread(self._take_signals)
        for name, server in servers.items():
            if name == "udp":
                _in_thread(self._take_datagrams, server)
            else:
                _in_thread(self._accept, server, name == "tls")
        parent.send(b".")
        parent.recv(1)

    def _note(self, data: bytes) -> None:
        with self._log.open("ab") as log:
            log.write(data)

    def _take_signals(self) -> None:
        while signal.sigwait({SIGNAL}):
            self._note(SIGNAL.name.encode())

    def _take_datagrams(self, server: socket.socket) -> None:
        while True:
            data, sender = server.recvfrom(4096)
            self._note(data)
            server.sendto(data, sender)

    def _accept(self, server: socket.socket, is_tls: bool) -> None:
        while True:
            _in_thread(self._answer, server.accept()[0], is_tls)

    def _answer(self, link: socket.socket, is_tls: bool) -> None:
        """Log and answer HTTP requests. One for /echo gets itself back, as the body of an error."""
        with contextlib.suppress(OSError):
            link = self._context.wrap_socket(link, server_side=True) if is_tls else link
            with link:
                request = b""
                while data := link.recv(1 << 16):
                    self._note(data)
                    if b"\r\n\r\n" in (request := request + data):
                        status, body = (401, request) if b" /echo" in request else (200, b"")
                        link.sendall(
                            b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
                        )
                        request = b""


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
