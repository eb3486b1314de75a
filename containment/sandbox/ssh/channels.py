"""Opens connections to the engine's API through the person's `ssh`, with one login for them all."""

import contextlib
import functools
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from containment.directories import cache_directory
from containment.sandbox.ssh.destination import SshDestination, SshFailure

_LOGIN_TIMEOUT, _MASTER_TIMEOUT = 15, 5
_TRUSTED_SECONDS, _IDLE_SECONDS = 1, 5  # until an idle channel needs a new ping, and until it is closed
_MAX_HEAD, _MAX_STDERR = 1 << 16, 4000
_BUFFER = 512 << 10
_PING = b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"
_HEAD = re.compile(rb"HTTP/1\.[01] \d{3}.*?\r\n\r\n", re.DOTALL)
# These win over the person's config. The other machine gets no way back, and the stream stays as it is.
_OPTIONS = (
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "GSSAPIDelegateCredentials=no",
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "BatchMode=yes",
    "LogLevel=INFO",
    "ConnectTimeout=8",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)
_PERSONS_MASTER = ("ControlMaster=no",)  # which still uses one that is there
_NO_MASTER = ("ControlPath=none",)


class _NoAnswer(SshFailure):
    """The channel stayed silent."""


def _folder() -> Path:
    """Where ssh runs, so that the path of a master's socket can be relative, and short enough."""
    (folder := cache_directory() / "ssh").mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _ssh(destination: SshDestination, options: Sequence[str]) -> list[str]:
    return ["ssh", *(f"-o{option}" for option in (*_OPTIONS, *options)), *destination.arguments]


class SshChannel:
    """One connection to the engine. It is being opened until `greet` returns."""

    def __init__(self, destination: SshDestination, master: Sequence[str]) -> None:
        self._destination, self._stderr = destination, b""
        self.socket, theirs = socket.socketpair()
        with theirs:
            for end in (self.socket, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
            self.ping()
            try:
                self._process = subprocess.Popen(
                    [*_ssh(destination, master), destination.command],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    cwd=_folder(),
                    start_new_session=True,  # no terminal to prompt on, and none of its signals
                )
            except OSError as error:
                self.socket.close()
                raise SshFailure(f"ssh cannot be run: {error}.", "Install OpenSSH's client.") from None
        self._reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader.start()

    def _read_stderr(self) -> None:
        with self._process as process:
            while process.stderr and (said := process.stderr.read(_MAX_STDERR)):
                self._stderr = (self._stderr + said)[-_MAX_STDERR:]

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    def ping(self) -> None:
        self.is_greeted = False
        with contextlib.suppress(OSError):  # `greet` says why
            self.socket.sendall(_PING)

    def greet(self, timeout: float) -> "SshChannel":
        """Wait for the answer to the ping, which shows that the whole way works."""
        try:
            if not self.is_greeted:
                self.read_head(timeout)
        except OSError as error:
            raise self.failure(error) from None
        self.is_greeted = True
        return self

    def is_usable(self) -> bool:
        """Whether an idle channel still stands. One that has been greeted has nothing to say."""
        self.socket.setblocking(False)
        try:
            return bool(self.socket.recv(1, socket.MSG_PEEK)) and not self.is_greeted
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def read_head(self, timeout: float) -> bytes:
        """Read up to the end of an HTTP answer's head, and no further. A shell may print before it."""
        seen, deadline = b"", time.monotonic() + timeout
        while len(seen) < _MAX_HEAD:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (waiting := self.socket.recv(_MAX_HEAD, socket.MSG_PEEK)):
                break
            if head := _HEAD.search(seen + waiting):
                self.socket.recv(head.end() - len(seen))
                return head[0]
            seen += self.socket.recv(len(waiting))
        raise ConnectionError

    def failure(self, error: Exception) -> SshFailure:
        """Close it, and say what went wrong."""
        if isinstance(error, TimeoutError):
            if not self.is_greeted and self._process.poll() is None:
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGTERM)  # with a jump host's ssh
            self.close()
            return _NoAnswer(*self._destination.failure(f"{self.stderr} no answer in time").args)
        self._reader.join(1)
        self.close()
        return self._destination.failure(self.stderr)

    def end(self) -> None:
        """Make it end for whoever reads it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            self._process.terminate()

    def close(self) -> None:
        self.end()
        self.socket.close()


class SshChannels:
    """Hands out channels to one destination. One that is given back is kept for a few seconds."""

    def __init__(self, destination: SshDestination) -> None:
        self.destination = destination
        self._master: Sequence[str] = ()  # the options that lead to it, while it is thought to work
        self._logging_in = threading.Lock()
        self._idle: dict[SshChannel, float] = {}  # since when

    def take(self) -> SshChannel:
        master = self._master
        try:
            if channel := self._take_idle():
                return channel
            if master:
                return SshChannel(self.destination, master).greet(_MASTER_TIMEOUT)
        except _NoAnswer:  # as after a change of network, which a master takes long to notice
            pass
        return self._log_in(master)

    def give_back(self, channel: SshChannel) -> None:
        def expire() -> None:
            if self._idle.get(channel) == since and self._idle.pop(channel, 0):
                channel.close()

        since = self._idle[channel] = time.time()  # this clock goes on during a suspend
        timer = threading.Timer(_IDLE_SECONDS, expire)
        timer.daemon = True
        timer.start()

    def open_ahead(self) -> None:
        """Begin to open a channel that will soon be taken."""
        if master := self._master:
            self.give_back(SshChannel(self.destination, master))

    def _take_idle(self) -> SshChannel | None:
        for channel in sorted(self._idle.copy(), key=lambda each: not each.is_greeted):
            if since := self._idle.pop(channel, None):  # unless another thread has just taken it
                if (idle := time.time() - since) < _IDLE_SECONDS and channel.is_usable():
                    if channel.is_greeted and idle > _TRUSTED_SECONDS:
                        channel.ping()
                    return channel.greet(_MASTER_TIMEOUT)
                channel.close()
        return None

    def _log_in(self, silent: Sequence[str]) -> SshChannel:
        """Open a channel by a master other than the `silent` one: the person's, or a new one."""
        with self._logging_in:
            masters = [self._master] if self._master not in ((), silent) else []  # another thread's
            self._master = ()
            if not masters and silent != _PERSONS_MASTER and self._person_has_master():
                masters = [_PERSONS_MASTER]
            for master in masters:
                with contextlib.suppress(_NoAnswer):
                    return self._open_by(master, _MASTER_TIMEOUT)
            own = ("ControlMaster=auto", f"ControlPath=./{os.urandom(8).hex()}", "ControlPersist=3")
            try:
                return self._open_by(own, _LOGIN_TIMEOUT)
            except SshFailure as error:
                if "closed by UNKNOWN port" not in error.cause:
                    raise
            # A proxy or a jump host has failed, and ControlPersist hides what it says.
            return self._open_by(_NO_MASTER, _LOGIN_TIMEOUT, keep=False)

    def _open_by(self, master: Sequence[str], timeout: float, *, keep: bool = True) -> SshChannel:
        channel = SshChannel(self.destination, master).greet(timeout)
        self._master = master if keep else ()
        return channel

    def _person_has_master(self) -> bool:
        ssh, *arguments = _ssh(self.destination, _PERSONS_MASTER)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            return not subprocess.run(
                [ssh, "-Ocheck", *arguments],
                input=b"",
                capture_output=True,
                cwd=_folder(),
                timeout=_MASTER_TIMEOUT,
            ).returncode
        return False


def channels_to(address: str) -> SshChannels:
    """This process's channels to an ssh:// address. A forked child gets its own."""
    return _channels_of(os.getpid(), SshDestination.of(address))


@functools.cache
def _channels_of(pid: int, destination: SshDestination) -> SshChannels:
    return SshChannels(destination)
