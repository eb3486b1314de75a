"""The first process of a local sandbox. It starts commands for the supervisor, and ends when that does."""

import contextlib
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import termios
from collections.abc import Iterator, Mapping

from . import landlock, procfs
from .channel import Channel
from .init_messages import TO_INIT, CommandExited, Configure, InitReply, SendSignal, Spawn
from .linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, load_filter, prctl
from .messages import Message

TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Spawner:
    """Starts, signals and reaps commands, for init and for the relay."""

    def __init__(self) -> None:
        self.pids: dict[int, int] = {}  # by the id of the Spawn
        self._rlimits: Mapping[str, int] = {}
        self.wakeup, waker = os.pipe()  # readable once there is a child to reap
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def configure(self, request: Configure) -> InitReply:
        if request.seccomp:
            load_filter(request.seccomp)
        self._rlimits, rights = request.rlimits, dict(request.landlock)
        if rights and os.isatty(0):  # /dev/stdout leads to the terminal, which lies outside every rule
            rights["/proc/self/fd/0"] = landlock.EVERYTHING
        return InitReply(request.id, landlock=landlock.restrict(rights) if rights else 0)

    @contextlib.contextmanager
    def spawn(self, request: Spawn) -> Iterator[list[int]]:
        """Yields the host's ends of the command's new streams, and then closes them."""
        opened: list[int] = []
        try:
            outer, inner = _open_streams(request, opened)
            failure, report = os.pipe()
            opened.append(failure)
            try:
                if (pid := os.fork()) == 0:
                    self._execute(request, inner, report)
            finally:
                os.close(report)
            if code := os.read(failure, 16):
                raise OSError(int(code), "")
            self.pids[request.id] = pid
            yield outer
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _execute(self, request: Spawn, streams: list[int], report: int) -> None:
        """In the child. If the command cannot be run, the errno is written to `report`."""
        try:
            if request.streams == "own":
                os.setpgid(0, 0)
                if os.isatty(0):
                    os.tcsetpgrp(0, os.getpid())
            else:
                os.setsid()
                for number, descriptor in enumerate(streams):
                    os.dup2(descriptor, number)
                if request.streams == "terminal":
                    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in (*TERMINAL_SIGNALS, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            for name, value in self._rlimits.items():
                _lower_limit(getattr(resource, name), value)
            environment = dict(request.environment)
            try:
                os.chdir(request.directory)
            except OSError:  # the agent removed it in an earlier run
                environment["PWD"] = _enter_nearest(request.directory)
            os.execvpe(request.command[0], list(request.command), environment)
        except (OSError, ValueError) as error:
            os.write(report, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
        finally:
            os._exit(127)

    def send_signal(self, request: SendSignal) -> None:
        if pid := self.pids.get(request.command):
            _signal_group(pid, request.number)

    def reap(self) -> list[CommandExited]:
        exits, commands = [], {pid: command for command, pid in self.pids.items()}
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = child
                if pid in commands and os.WIFSTOPPED(status):  # Ctrl+Z, with no shell to type `fg` in
                    _signal_group(pid, signal.SIGCONT)
                elif command := commands.pop(pid, None):
                    del self.pids[command]
                    code = os.waitstatus_to_exitcode(status)
                    exits.append(CommandExited(command, code if code >= 0 else 128 - code))
        return exits


def serve(descriptor: int, spawner: Spawner) -> None:
    """Do what the supervisor asks on this socket, until it hangs up."""
    channel = Channel(socket.socket(fileno=descriptor), TO_INIT)
    while True:
        ready, _, _ = select.select([descriptor, spawner.wakeup], [], [])
        if spawner.wakeup in ready:
            os.read(spawner.wakeup, 4096)
            for exited in spawner.reap():
                channel.send(exited)
        if descriptor in ready:
            if not channel.fill():
                return
            while message := channel.buffered():
                _handle(message, channel, spawner)


def _handle(message: Message, channel: Channel, spawner: Spawner) -> None:
    match message:
        case Configure():
            channel.send(spawner.configure(message))
        case SendSignal():
            spawner.send_signal(message)
        case Spawn():
            try:
                with spawner.spawn(message) as streams:
                    channel.send(InitReply(message.id), streams)
            except OSError as error:
                channel.send(InitReply(message.id, error.errno or errno.EIO))


def _open_streams(request: Spawn, opened: list[int]) -> tuple[list[int], list[int]]:
    """The host's ends, and the command's stdin, stdout and stderr."""
    if request.streams == "own":
        return [], []
    if request.size:
        opened += os.openpty()
        termios.tcsetwinsize(opened[0], request.size[::-1])
        return opened[:1], opened[1:] * 3
    for _ in range(3):
        opened += os.pipe()
    return [opened[1], opened[2], opened[4]], [opened[0], opened[3], opened[5]]


def _enter_nearest(directory: str) -> str:
    while not (os.path.isdir(directory) and os.access(directory, os.X_OK)) and directory != "/":
        directory = os.path.dirname(directory)
    os.chdir(directory)
    return directory


def _lower_limit(kind: int, value: int) -> None:
    _, ceiling = resource.getrlimit(kind)
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(kind, (value, value))


def _signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except ProcessLookupError:  # it has moved to another group
        os.kill(leader, number)


def _end_descendants() -> None:
    """Outside a pid namespace nothing else would. Each generation becomes ours when its parents die."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in procfs.pids():
                if procfs.parent_of(pid) == os.getpid():
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
            os.wait()


def main(arguments: list[str]) -> int:
    prctl(SET_DUMPABLE, 0)  # keeps debuggers away from the supervisor's channel
    prctl(SET_CHILD_SUBREAPER, 1)
    for number in TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    descriptor = int(arguments[0])
    os.closerange(3, descriptor)
    os.closerange(descriptor + 1, 1 << 16)
    os.set_inheritable(descriptor, False)
    try:
        serve(descriptor, Spawner())
    finally:
        if os.getpid() != 1:
            _end_descendants()
    return 0
