"""The first process of a sandbox. It starts commands for the supervisor, and ends when the supervisor does.

    → {landlock: {path: rights}, rlimits: {name: value}}       ← {landlock: version}
    → {spawn: id, command, directory, environment, streams}    ← {id, errno}, with our ends of new streams
    → {signal: id, number}
                                                               ← {id, status}, when a command has ended

`streams` is "own" (this process's), "terminal" or "pipes".
"""

import fcntl
import os
import resource
import select
import signal
import socket
import termios

from . import landlock
from .channel import Channel, Message
from .linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, prctl

TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Init:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._commands: dict[int, int] = {}  # pid to id
        self._rlimits: dict[str, int] = {}

    def serve(self) -> None:
        orders = self._channel.stream.fileno()
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready, _, _ = select.select([orders, woken], [], [])
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            if orders in ready:
                if not self._channel.fill():
                    return
                while message := self._channel.buffered():
                    self._obey(message)

    def _obey(self, message: Message) -> None:
        if "spawn" in message:
            self._spawn(message)
        elif "signal" in message:
            for pid, command in self._commands.items():
                if command == message["signal"]:
                    _signal_group(pid, message["number"])
        else:
            self._rlimits = message["rlimits"]
            rights = message["landlock"]
            if rights and os.isatty(0):  # /dev/stdout leads to the terminal, which lies outside every rule
                rights["/proc/self/fd/0"] = landlock.EVERYTHING
            self._channel.send({"landlock": landlock.restrict(rights) if rights else 0})

    def _spawn(self, order: Message) -> None:
        opened: list[int] = []
        try:
            outer, inner = _open_streams(order, opened)
            failure, report = os.pipe()
            opened.append(failure)
            try:
                if (pid := os.fork()) == 0:
                    self._become(order, inner, report)
            finally:
                os.close(report)
            if code := os.read(failure, 16):
                raise OSError(int(code), "")
            self._commands[pid] = order["spawn"]
            self._channel.send({"id": order["spawn"], "errno": 0}, outer)
        except OSError as error:
            self._channel.send({"id": order["spawn"], "errno": error.errno})
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def _become(self, order: Message, streams: list[int], report: int) -> None:
        try:
            if order["streams"] == "own":
                os.setpgid(0, 0)
                if os.isatty(0):
                    os.tcsetpgrp(0, os.getpid())
            else:
                os.setsid()
                for number, descriptor in enumerate(streams):
                    os.dup2(descriptor, number)
                if order["streams"] == "terminal":
                    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in (*TERMINAL_SIGNALS, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            for name, value in self._rlimits.items():
                _lower_limit(getattr(resource, name), value)
            environment = order["environment"]
            try:
                os.chdir(order["directory"])
            except OSError:  # the agent removed it in an earlier run
                environment["PWD"] = _enter_nearest(order["directory"])
            os.execvpe(order["command"][0], order["command"], environment)
        except (OSError, ValueError) as error:
            os.write(report, b"%d" % (getattr(error, "errno", None) or 22))
        finally:
            os._exit(127)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid not in self._commands:
                continue
            if os.WIFSTOPPED(status):  # Ctrl+Z, with no shell to type `fg` in
                _signal_group(pid, signal.SIGCONT)
            else:
                code = os.waitstatus_to_exitcode(status)
                self._channel.send(
                    {"id": self._commands.pop(pid), "status": code if code >= 0 else 128 - code}
                )


def _open_streams(order: Message, opened: list[int]) -> tuple[list[int], list[int]]:
    """The host's ends, and the command's stdin, stdout and stderr."""
    if order["streams"] == "terminal":
        opened += os.openpty()
        termios.tcsetwinsize(opened[0], (order["rows"], order["columns"]))
        return opened[:1], opened[1:] * 3
    if order["streams"] == "pipes":
        for _ in range(3):
            opened += os.pipe()
        return [opened[1], opened[2], opened[4]], [opened[0], opened[3], opened[5]]
    return [], []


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
    """Outside a namespace nothing else would. Each generation becomes ours when its parents die."""
    while True:
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(name), signal.SIGKILL)
            except (OSError, IndexError):
                continue
        try:
            os.wait()
        except ChildProcessError:
            return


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
        Init(Channel(socket.socket(fileno=descriptor))).serve()
    finally:
        if os.getpid() != 1:
            _end_descendants()
    return 0
