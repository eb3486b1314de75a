"""The relay as the first process of a container on another machine, where connections drop.

`remote_passer` brings each connection. Without one the commands are stopped, and after a time the relay ends.
It writes nothing to the container's own streams, which the other machine may log.
"""

import contextlib
import os
import signal
import socket
import time

from . import procfs
from .init_messages import InitReply
from .messages import Message
from .mux import INWARD, OUTWARD, Mux
from .relay import MAX_MESSAGE, RelayInit, enlarge_pipes, prepare_process
from .relay_messages import TO_RELAY, GoOn, RelayAction
from .remote_passer import ADDRESS, HELLO, WELCOME, WELCOME_MARK
from .resumable_mux import TICK, ResumableMux

ABANDONED = 124  # the exit status if nobody has reconnected in time
_FIRST_TIMEOUT, _KILL_TIMEOUT = 120, 4  # seconds


class RemoteRelay(RelayInit):
    """Keeps the commands stopped while the person has frozen them or the host is away."""

    _mux: ResumableMux

    def __init__(self, timeout: float) -> None:
        super().__init__(-1, -1, _is_gvisor())
        signal.siginterrupt(signal.SIGCHLD, False)  # behind the wall `socket` waits, and is not retried
        self.status = 0
        self._timeout = timeout
        self._give_up_at = time.monotonic() + max(timeout, _FIRST_TIMEOUT)
        self._next_tick = 0.0
        self._secret = b""  # from the first hello, which comes before any command runs
        self._attempt = 0
        self._connection: list[int] = []
        self._reasons_to_stop: set[str] = set()
        self._were_stopped: set[int] = set()
        self._has_ended = False
        self._passers = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._passers.setblocking(False)
        self._passers.bind(ADDRESS)
        self._loop.add_reader(self._passers.fileno(), self._on_hello)
        self._mux.on_cut = self._on_cut

    def _make_mux(self, descriptors: tuple[int, int]) -> Mux:
        return ResumableMux(self._loop, None, self, TO_RELAY, MAX_MESSAGE, (OUTWARD, INWARD))

    def _run_once(self) -> None:
        self._loop.run_once(TICK)
        if (now := time.monotonic()) < self._next_tick:
            return
        self._next_tick = now + TICK * 0.95
        self._mux.tick()
        if self._reasons_to_stop:  # a timer of its own can send a process SIGCONT
            self._stop_commands()
        if not self._mux.is_attached and now > self._give_up_at:
            self.status = ABANDONED
            self._mux.close()

    def _on_hello(self) -> None:
        """The agent can send here too, but lacks the secret. An attempt that was overtaken is too late."""
        try:
            hello, descriptors, _, _ = socket.recv_fds(self._passers, HELLO.size, 3)
        except OSError:
            return
        if len(hello) == HELLO.size and len(descriptors) == 3:
            secret, attempt, count = HELLO.unpack(hello)
            self._secret = self._secret or secret
            # XOR takes as long for a near miss as for a far one, and saves loading OpenSSL for `hmac`.
            if not int.from_bytes(secret) ^ int.from_bytes(self._secret) and attempt > self._attempt:
                self._connect(descriptors, attempt, count)
                return
        for descriptor in descriptors:
            os.close(descriptor)

    def _connect(self, descriptors: list[int], attempt: int, count: int) -> None:
        self._mux.cut()
        self._attempt, self._connection = attempt, descriptors
        source, sink, _ = descriptors
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        enlarge_pipes(source, sink)
        with contextlib.suppress(OSError):  # the next read finds that it has gone
            os.write(sink, WELCOME.pack(WELCOME_MARK, self._mux.received))
        self._mux.resume((source, sink), count)

    def _on_cut(self) -> None:
        while self._connection:
            os.close(self._connection.pop())
        if "cut" not in self._reasons_to_stop:  # a connection that never let them go on wins no time
            self._give_up_at = time.monotonic() + self._timeout
        self._stop_for("cut")
        if self._has_ended:
            self._mux.close()

    def _handle(self, message: Message) -> InitReply | None:
        match message:
            case GoOn() if message.attempt == self._attempt and self._mux.is_attached:
                self._go_on_after("cut")
            case RelayAction(name="freeze"):
                self._stop_for("freeze")
            case RelayAction(name="thaw"):
                self._go_on_after("freeze")
            case RelayAction(name="build_wall"):
                from .syscall_proxy import wall  # late: only a container with a network needs it

                wall.build()
            case RelayAction(name="end"):
                self._end_commands()
            case _:
                return super()._handle(message)
        return None

    def _stop_for(self, reason: str) -> None:
        if not self._reasons_to_stop:
            self._were_stopped = {pid for pid, each in procfs.all_stats().items() if each.state == "T"}
        self._reasons_to_stop.add(reason)
        self._stop_commands()

    def _go_on_after(self, reason: str) -> None:
        if self._reasons_to_stop == {reason}:
            self._reasons_to_stop.clear()  # first: reaping may find the connection cut again
            self._continue_commands()
        else:
            self._reasons_to_stop.discard(reason)

    def _stop_commands(self) -> None:
        super()._stop_commands()
        _signal([pid for pid in procfs.pids() if not procfs.parent_of(pid)], signal.SIGCONT)  # the passers

    def _continue_commands(self) -> None:
        """A job that was suspended in a shell stays so."""
        _signal([pid for pid in self._commands()[::-1] if pid not in self._were_stopped], signal.SIGCONT)
        self._is_frozen = False
        self._reap()

    def _end_commands(self) -> None:
        """Kill all but the passer, which has yet to carry the reply."""
        self._has_ended, deadline = True, time.monotonic() + _KILL_TIMEOUT
        self._stop_commands()
        while (left := self._commands()) and time.monotonic() < deadline:
            _signal(left, signal.SIGKILL)
            time.sleep(0.002)
            self._spawner.reap()

    def _commands(self) -> list[int]:
        return procfs.descendants(os.getpid())


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _is_gvisor() -> bool:
    """It gives the same made-up build time in every release."""
    return "Sun Jan 10 15:06:54 PST 2016" in os.uname().version


def main(arguments: list[str]) -> int:
    prepare_process()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)
    relay = RemoteRelay(float(arguments[0]))
    relay.serve()
    return relay.status
