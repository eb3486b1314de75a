"""The first process of a sandbox that the host can reach by one byte stream alone, the wire.

It is `init`, with its streams and the sandbox's sockets carried by `mux`, and it ends when the wire does.
The wire is stdin and stdout. If those are a terminal they are the command's, and `lender` brings the wire.
A message with `do` names a method below. One with an `id` is answered {id, errno, …}. Unasked, it says:

    {exited: id, status}                                  after the wire has delivered the command's output
    {arrived: stream, listener, address, peer_port}
    {query: hex, sender}                                  a DNS packet
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import itertools
import os
import resource
import signal
import socket
import struct
import termios

from . import stdio_passer, terminal_signals, usage
from .channel import Channel, Message
from .init import TERMINAL_SIGNALS, Init
from .linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, SET_NO_NEW_PRIVS, SET_SECCOMP, prctl
from .loop import EpollLoop
from .mux import INWARD, OUTWARD, Mux, MuxStream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

VERSION = 1
LONGEST_ORDER = 16 << 20
_FILTER = 2
_ENOUGH_DESCRIPTORS = 16384


class _Reports(Channel):
    """Takes the place of init's channel."""

    def __init__(self, report: "Callable[[Message, Sequence[int]], None]") -> None:
        self._report = report

    def send(self, message: Message, descriptors: "Sequence[int]" = ()) -> None:
        self._report(message, descriptors)


class RelayInit(Init):
    def __init__(self, source: int, sink: int, is_in_gvisor: bool = False) -> None:
        super().__init__(_Reports(self._on_report))
        self._is_in_gvisor = is_in_gvisor
        self._loop = EpollLoop()
        self._mux = Mux(self._loop, (source, sink), self, LONGEST_ORDER, (OUTWARD, INWARD))
        self._numbers = itertools.count(2, 2)  # the host's are odd
        self._listeners: dict[int, socket.socket] = {}
        self._outputs: dict[int, list[MuxStream]] = {}
        self._order: Message = {}
        self._leaders: dict[int, int] = {}  # of the terminals whose signals are ours to send
        self._is_frozen = False

    def serve(self) -> None:
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._loop.add_reader(woken, functools.partial(self._on_child, woken))
        self._mux.send({"relay": VERSION})
        while self._mux.is_open:
            self._loop.run_once()

    def received(self, message: Message) -> None:
        self._order = message
        try:
            getattr(self, f"do_{message['do']}")(message)
        except OSError as error:
            self._answer(message, error.errno or errno.EIO)

    def lost(self, error: OSError | None) -> None:
        if error:
            os.write(2, f"relay: {error}\n".encode())

    def _answer(self, order: Message, code: int = 0, **fields: object) -> None:
        if "id" in order:
            self._mux.send({"id": order["id"], "errno": code, **fields})

    def do_configure(self, order: Message) -> None:
        if order["seccomp"]:
            _load_filter(bytes.fromhex(order["seccomp"]))
        self._obey(order)

    def do_spawn(self, order: Message) -> None:
        self._obey(order | {"spawn": order["id"]})

    def do_signal(self, order: Message) -> None:
        self._obey(order)

    def do_resize(self, order: Message) -> None:
        size = struct.pack("4H", order["rows"], order["columns"], 0, 0)
        if not order["stream"]:
            fcntl.ioctl(0, termios.TIOCSWINSZ, size)
        elif terminal := self._mux.streams.get(order["stream"]):
            fcntl.ioctl(terminal.descriptor, termios.TIOCSWINSZ, size)
            if leader := self._leaders.get(order["stream"]):
                terminal_signals.signal_foreground(terminal.descriptor, leader, signal.SIGWINCH)

    def _on_child(self, woken: int) -> None:
        os.read(woken, 4096)
        if not self._is_frozen:  # init would wake the commands that it finds stopped
            self._reap()

    def _on_report(self, report: Message, descriptors: "Sequence[int]") -> None:
        if "status" in report:
            self._report_exit(report["id"], report["status"])
            return
        if descriptors:
            is_terminal = len(descriptors) == 1
            streams = [
                self._mux.join(number, os.dup(descriptor), reads=is_terminal or index > 0, writes=index == 0)
                for index, (number, descriptor) in enumerate(
                    zip(self._order["numbers"], descriptors, strict=True)
                )
            ]
            self._outputs[report["id"]] = streams[-2:]
            if is_terminal and self._is_in_gvisor:
                self._stand_in_for_kernel(report["id"], streams[0])
        self._mux.send({"id": self._order["id"], "errno": 0} | report)

    def _stand_in_for_kernel(self, command: int, terminal: MuxStream) -> None:
        leader = self._leaders[command] = next(pid for pid, each in self._commands.items() if each == command)
        if not terminal_signals.kernel_sends_signals():
            terminal.write_filter = functools.partial(
                terminal_signals.send_typed_signals, terminal.descriptor, leader
            )

    def _report_exit(self, command: int, status: int) -> None:
        """Last, so that the host cannot take the sandbox down with output still on its way."""
        if outputs := self._outputs.get(command):
            outputs.pop().when_delivered(functools.partial(self._report_exit, command, status))
            self._mux.flush()
        else:
            self._outputs.pop(command, None)
            self._leaders.pop(command, None)
            self._mux.send({"exited": command, "status": status})

    def do_listen(self, order: Message) -> None:
        server = socket.create_server(
            (order["address"], order["port"]), family=_family(order["address"]), backlog=1024
        )
        server.setblocking(False)
        self._listeners[order["listener"]] = server
        self._loop.add_reader(server.fileno(), functools.partial(self._on_arrival, order["listener"], server))
        self._answer(order)

    def do_unlisten(self, order: Message) -> None:
        if server := self._listeners.pop(order["listener"], None):
            self._loop.remove_reader(server.fileno())
            server.close()

    def _on_arrival(self, listener: int, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            stream, peer = server.accept()
            with stream:
                if not self._mux.is_full:
                    address = stream.getsockname()[0]
                    self._join(number := next(self._numbers), stream)
                    where = {"address": address, "peer_port": peer[1]}
                    self._mux.send({"arrived": number, "listener": listener, **where})

    def _join(self, number: int, stream: socket.socket) -> None:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._mux.join(number, stream.detach())

    def do_dial(self, order: Message) -> None:
        stream = socket.socket(_family(order["address"]))
        stream.setblocking(False)

        def finish(code: int = 0) -> None:
            self._loop.remove_writer(stream.fileno())
            with stream:
                code = code or stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if not code:
                    self._join(order["id"], stream)
                self._answer(order, code)

        if (code := stream.connect_ex((order["address"], order["port"]))) == errno.EINPROGRESS:
            self._loop.add_writer(stream.fileno(), finish)
        else:
            finish(code)

    def do_serve_dns(self, order: Message) -> None:
        self._resolver = socket.socket(type=socket.SOCK_DGRAM)
        self._resolver.setblocking(False)
        self._resolver.bind(("127.0.0.1", 53))
        self._watch_queries()
        self._answer(order)

    def _watch_queries(self) -> None:
        self._loop.add_reader(self._resolver.fileno(), self._on_query)

    def _on_query(self) -> None:
        if self._mux.is_busy:  # like a stream, so that a flood takes turns with the terminal
            self._loop.remove_reader(self._resolver.fileno())
            self._mux.parked[self._watch_queries] = None
            return
        with contextlib.suppress(OSError):
            packet, (address, port) = self._resolver.recvfrom(4096)
            self._mux.send({"query": packet.hex(), "sender": f"{address}:{port}"})

    def do_reply(self, order: Message) -> None:
        address, port = order["sender"].split(":")
        self._resolver.sendto(bytes.fromhex(order["packet"]), (address, int(port)))

    def do_measure(self, order: Message) -> None:
        if self._is_frozen:  # a timer of its own can send a process SIGCONT
            _signal_all(signal.SIGSTOP, youngest_first=False)
        self._answer(order, 0, **usage.measure())

    def do_freeze(self, order: Message) -> None:
        self._is_frozen = True
        _signal_all(signal.SIGSTOP, youngest_first=False)
        self._answer(order)

    def do_thaw(self, order: Message) -> None:
        _signal_all(signal.SIGCONT, youngest_first=True)
        self._is_frozen = False
        self._reap()
        self._answer(order)


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _descendants() -> list[int]:
    """Parents first."""
    children: dict[int, list[int]] = {}
    for pid, fields in usage.processes().items():
        children.setdefault(int(fields[1]), []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]


def _signal_all(number: int, *, youngest_first: bool) -> None:
    """In an order in which no shell sees its job stopped; then, as pid 1, whatever was born meanwhile."""
    pids = _descendants()[:: -1 if youngest_first else 1]
    for pid in pids + [-1] * (os.getpid() == 1):
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _load_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    if prctl(SET_NO_NEW_PRIVS, 1) or prctl(SET_SECCOMP, _FILTER, description):
        raise OSError(ctypes.get_errno(), "")


def _take_wire() -> list[int]:
    if os.isatty(0):
        for number in TERMINAL_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        return stdio_passer.receive_wire()
    ends = [os.dup(0), os.dup(1)]
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    return ends


def main(arguments: list[str]) -> int:
    prctl(SET_DUMPABLE, 0)  # keeps debuggers, and /proc/1/fd, away from the wire
    prctl(SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pid 1 gets only the signals that it handles
    source, sink = _take_wire()
    for end in (source, sink):
        with contextlib.suppress(OSError):  # a larger pipe, if it is one, wakes both sides less often
            fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, OUTWARD.each)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_DESCRIPTORS)), hard))
    try:
        RelayInit(source, sink, "--gvisor" in arguments).serve()
    finally:
        if os.getpid() != 1:
            _signal_all(signal.SIGKILL, youngest_first=False)
    return 0
