"""The first process of a container or microVM, which the host reaches by one byte stream alone: the wire.

It does what `init` does, carries the commands' streams and the sandbox's sockets through `mux`, and ends when
the wire does. The wire is stdin and stdout. If those are a terminal, they are left to the command, and
`stdio_passer` brings the wire.
"""

import contextlib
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

from . import procfs, stdio_passer, terminal_signals, usage
from .init import TERMINAL_SIGNALS, Spawner
from .init_messages import CommandExited, Configure, InitReply, InitRequest, SendSignal, Spawn
from .linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, prctl
from .loop import EpollLoop
from .messages import Message
from .mux import INWARD, OUTWARD, Mux, MuxStream
from .relay_messages import (
    TO_RELAY,
    Accepted,
    Dial,
    DnsPacket,
    Listen,
    RelayAction,
    RelayReady,
    Resize,
    Unlisten,
)

MAX_MESSAGE = 16 << 20
_ENOUGH_DESCRIPTORS = 16384


class RelayInit:
    """The relay's end of the wire. Each request is a case of `_handle`."""

    _resolver: socket.socket  # made by "serve_dns"

    def __init__(self, source: int, sink: int, is_in_gvisor: bool = False) -> None:
        self._is_in_gvisor = is_in_gvisor
        self._spawner = Spawner()
        self._loop = EpollLoop()
        self._mux = self._make_mux((source, sink))
        self._numbers = itertools.count(2, 2)  # the host's are odd
        self._listeners: dict[int, socket.socket] = {}
        self._outputs: dict[int, list[MuxStream]] = {}
        self._leaders: dict[int, int] = {}  # of the terminals whose signals are ours to send
        self._is_frozen = False

    def _make_mux(self, descriptors: tuple[int, int]) -> Mux:
        return Mux(self._loop, descriptors, self, TO_RELAY, MAX_MESSAGE, (OUTWARD, INWARD))

    def serve(self) -> None:
        self._loop.add_reader(self._spawner.wakeup, self._on_child)
        self._mux.send(RelayReady())
        while self._mux.is_open:
            self._run_once()

    def _run_once(self) -> None:
        self._loop.run_once()

    def received(self, message: Message) -> None:
        reply = InitReply(message.id if isinstance(message, InitRequest) else 0)
        try:
            if isinstance(message, Dial):  # it replies later, once the connection is made
                self._dial(message)
                return
            reply = self._handle(message) or reply
        except OSError as error:
            reply.errno = error.errno or errno.EIO
        if reply.id:
            self._mux.send(reply)

    def lost(self, error: OSError | None) -> None:
        if error:
            os.write(2, f"relay: {error}\n".encode())

    def _handle(self, message: Message) -> InitReply | None:
        """Returns the reply, if it says more than that the request succeeded."""
        match message:
            case Configure():
                return self._spawner.configure(message)
            case Spawn():
                self._spawn(message)
            case SendSignal():
                self._spawner.send_signal(message)
            case Resize():
                self._resize(message.stream, *message.size)
            case Listen():
                self._listen(message.listener, message.address, message.port)
            case Unlisten() if server := self._listeners.pop(message.listener, None):
                self._loop.remove_reader(server.fileno())
                server.close()
            case DnsPacket():
                self._resolver.sendto(message.packet, message.client)
            case RelayAction(name="serve_dns"):
                self._resolver = socket.socket(type=socket.SOCK_DGRAM)
                self._resolver.setblocking(False)
                self._resolver.bind(("127.0.0.1", 53))
                self._watch_queries()
            case RelayAction(name="measure"):
                if self._is_frozen:  # a timer of its own can send a process SIGCONT
                    self._stop_commands()
                return InitReply(message.id, usage=usage.measure())
            case RelayAction(name="freeze"):
                self._stop_commands()
            case RelayAction(name="thaw"):
                self._continue_commands()
        return None

    def _stop_commands(self) -> None:
        self._is_frozen = True
        _signal_all(signal.SIGSTOP)

    def _continue_commands(self) -> None:
        _signal_all(signal.SIGCONT)
        self._is_frozen = False
        self._reap()

    def _spawn(self, request: Spawn) -> None:
        with self._spawner.spawn(request) as ends:
            is_terminal = request.streams == "terminal"
            streams = [
                self._mux.join(number, os.dup(end), reads=is_terminal or index > 0, writes=index == 0)
                for index, (number, end) in enumerate(zip(request.stream_ids, ends, strict=False))
            ]
        self._outputs[request.id] = streams[-2:]
        if is_terminal and self._is_in_gvisor:
            leader = self._leaders[request.id] = self._spawner.pids[request.id]
            if not terminal_signals.kernel_sends_signals():
                send = terminal_signals.send_typed_signals
                streams[0].write_filter = functools.partial(send, streams[0].descriptor, leader)

    def _resize(self, stream: int, columns: int, rows: int) -> None:
        size = struct.pack("4H", rows, columns, 0, 0)
        if not stream:
            fcntl.ioctl(0, termios.TIOCSWINSZ, size)
        elif terminal := self._mux.streams.get(stream):
            fcntl.ioctl(terminal.descriptor, termios.TIOCSWINSZ, size)
            if leader := self._leaders.get(stream):
                terminal_signals.signal_foreground(terminal.descriptor, leader, signal.SIGWINCH)

    def _on_child(self) -> None:
        os.read(self._spawner.wakeup, 4096)
        if not self._is_frozen:  # reaping would wake the commands that it finds stopped
            self._reap()

    def _reap(self) -> None:
        for exited in self._spawner.reap():
            self._report_exit(exited)

    def _report_exit(self, exited: CommandExited) -> None:
        """Only after the command's output is delivered, since the host may then take the sandbox down."""
        if outputs := self._outputs.get(exited.id):
            outputs.pop().when_delivered(functools.partial(self._report_exit, exited))
            self._mux.flush()
        else:
            self._outputs.pop(exited.id, None)
            self._leaders.pop(exited.id, None)
            self._mux.send(exited)

    def _listen(self, listener: int, address: str, port: int) -> None:
        server = socket.create_server((address, port), family=_family(address), backlog=1024)
        server.setblocking(False)
        self._listeners[listener] = server
        self._loop.add_reader(server.fileno(), functools.partial(self._accept, listener, server))

    def _accept(self, listener: int, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            stream, peer = server.accept()
            with stream:
                if not self._mux.is_full:
                    address = socket.inet_pton(stream.family, stream.getsockname()[0].partition("%")[0])
                    self._join(number := next(self._numbers), stream)
                    self._mux.send(Accepted(number, listener, address, peer[1]))

    def _join(self, number: int, stream: socket.socket) -> None:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._mux.join(number, stream.detach())

    def _dial(self, request: Dial) -> None:
        stream = socket.socket(_family(request.address))
        stream.setblocking(False)

        def finish(code: int = 0) -> None:
            self._loop.remove_writer(stream.fileno())
            with stream:
                code = code or stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if not code:
                    self._join(request.id, stream)
                self._mux.send(InitReply(request.id, code))

        if (code := stream.connect_ex((request.address, request.port))) == errno.EINPROGRESS:
            self._loop.add_writer(stream.fileno(), finish)
        else:
            finish(code)

    def _watch_queries(self) -> None:
        self._loop.add_reader(self._resolver.fileno(), self._on_query)

    def _on_query(self) -> None:
        if self._mux.is_busy:  # like a stream, so that a flood takes turns with the terminal
            self._loop.remove_reader(self._resolver.fileno())
            self._mux.parked[self._watch_queries] = None
            return
        with contextlib.suppress(OSError):
            self._mux.send(DnsPacket(*self._resolver.recvfrom(4096)))


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _signal_all(number: int) -> None:
    """In an order in which no shell sees its job stopped; then, as pid 1, whatever was born meanwhile."""
    pids = procfs.descendants(os.getpid())[:: -1 if number == signal.SIGCONT else 1]
    for pid in pids + [-1] * (os.getpid() == 1):
        with contextlib.suppress(OSError):
            os.kill(pid, number)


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


def prepare_process() -> None:
    prctl(SET_DUMPABLE, 0)  # keeps debuggers, and /proc/1/fd, away from the wire
    prctl(SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pid 1 gets only the signals that it handles
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_DESCRIPTORS)), hard))


def enlarge_pipes(*ends: int) -> None:
    for end in ends:
        with contextlib.suppress(OSError):  # a larger pipe, if it is one, wakes both sides less often
            fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, OUTWARD.each)


def main(arguments: list[str]) -> int:
    prepare_process()
    source, sink = _take_wire()
    enlarge_pipes(source, sink)
    try:
        RelayInit(source, sink, "--gvisor" in arguments).serve()
    finally:
        if os.getpid() != 1:
            _signal_all(signal.SIGKILL)
    return 0
