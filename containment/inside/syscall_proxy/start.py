"""Starts the syscall proxy, restricts it and its child in turn, and then answers the child's calls."""

import contextlib
import importlib
import os
import select
import signal
import socket
import sys

from .. import init, landlock, linux
from ..channel import Channel
from ..init_messages import Spawn
from ..linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, checked, prctl
from . import filters, metadata, processes
from .calls import SeccompListener
from .network import NetworkCalls
from .protocol import FROM_PROXY, TO_PROXY, ProxyFailed, ProxySettings, ProxyStarted, SetDoors

_TERMINALS = {"/dev/pts": landlock.READ_FILE | landlock.WRITE_FILE | landlock.DEVICE_IOCTL}
_SHARED_DOT_FOLDERS = (".bin", ".pnpm")  # the others are caches, which have to be writable


class _LandlockSpawner(init.Spawner):
    """Adds a Landlock layer to each command, since init may open any terminal: the person's own too."""

    def __init__(self, rights: dict[str, int], version: int) -> None:
        super().__init__()
        self._rights = rights
        self._version = version

    def _execute(self, request: Spawn, streams: list[int], report: int) -> None:
        try:
            terminal = {f"/proc/self/fd/{streams[0]}": landlock.EVERYTHING} if streams else {}
            rights = self._rights | (terminal if request.streams == "terminal" else {})
            landlock.restrict(rights, newest=self._version, scoped=False)
            super()._execute(request, streams, report)
        finally:
            os._exit(127)


def main(arguments: list[str]) -> int:
    control, commands, *_ = *map(int, arguments), -1  # the supervisor's sockets, to us and to init
    for number in (*init.TERMINAL_SIGNALS, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor in (control, commands):
                os.set_inheritable(descriptor, False)
            elif descriptor > 2:
                os.close(descriptor)
    supervisor = Channel(socket.socket(fileno=control), TO_PROXY)
    if not isinstance(settings := supervisor.receive(), ProxySettings):
        return 1
    try:
        try:
            child, listener = _build(settings, supervisor, commands)
        except OSError as error:
            supervisor.send(ProxyFailed(str(error)))
            return 1
        supervisor.send(ProxyStarted(child))
        with contextlib.suppress(ConnectionError):
            _serve(settings, supervisor, child, listener)
        return 0
    finally:
        processes.kill_descendants()


def _build(settings: ProxySettings, supervisor: Channel, commands: int) -> tuple[int, SeccompListener]:
    checked(prctl(SET_CHILD_SUBREAPER, 1))
    linux.drop_capabilities()
    if os.isatty(0):
        settings.rights[os.ttyname(0)] = landlock.EVERYTHING
    own = settings.rights | _TERMINALS | dict.fromkeys(settings.granted.values(), landlock.CONNECT_SOCKET)
    if settings.links:  # even in a read-only worktree
        landlock.restrict(own | dict.fromkeys(settings.links, landlock.EVERYTHING), newest=settings.version)
        for folder, source in settings.links.items():
            _fill_with_links(folder, source)
    if not landlock.restrict(own, newest=settings.version):
        raise OSError("there is no Landlock")
    ours, theirs = (Channel(end, FROM_PROXY) for end in socket.socketpair())
    if (child := os.fork()) == 0:
        try:
            supervisor.close()
            ours.close()
            _run_child(settings, theirs, commands)
        finally:
            os._exit(1)
    theirs.close()
    if settings.program:  # its streams have to end when it does
        for stream in (0, 1):
            os.dup2(2, stream)
    else:
        os.close(commands)
    if not isinstance(answer := ours.receive(), ProxyStarted):
        raise OSError(answer.cause if isinstance(answer, ProxyFailed) else "the first process died")
    listener = SeccompListener(*ours.take_descriptors(1))
    os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))  # Yama can forbid this even to a parent
    checked(prctl(SET_DUMPABLE, 0))
    ours.send(answer)  # the child waits for this
    ours.close()
    return child, listener


def _fill_with_links(folder: str, source: str) -> None:
    """Imitate an overlay with symlinks: each entry of `source` can be read, and replaced whole."""
    with contextlib.suppress(OSError):
        for name in () if os.listdir(folder) else os.listdir(source):
            if name in _SHARED_DOT_FOLDERS or not name.startswith("."):
                os.symlink(f"{source}/{name}", f"{folder}/{name}")


def _run_child(settings: ProxySettings, proxy: Channel, commands: int) -> None:
    rights, version = settings.rights, settings.version
    try:
        prctl(SET_CHILD_SUBREAPER, 1)
        landlock.restrict(rights | ({} if settings.program else _TERMINALS), newest=version, tcp=False)
        linux.load_filter(settings.filter)
        listener = filters.install_notifier(filters.landlock_rules(version))
    except OSError as error:
        proxy.send(ProxyFailed(str(error)))
        return
    proxy.send(ProxyStarted(os.getpid()), [listener])
    os.close(listener)
    if proxy.receive() is None:
        return
    proxy.close()
    if settings.program:
        status = importlib.import_module(f"inside.{settings.program}").main([])
        sys.stdout.flush()
        os._exit(status)
    checked(prctl(SET_DUMPABLE, 0, 0, 0, filters.FORCE_PRCTL))
    try:
        init.serve(commands, _LandlockSpawner(rights, version))
    finally:
        processes.kill_descendants()


def _serve(settings: ProxySettings, supervisor: Channel, child: int, listener: SeccompListener) -> None:
    files = metadata.MetadataCalls(settings.writable)
    network = NetworkCalls(supervisor, settings)
    handlers = files.handlers() | network.handlers() | processes.ProcessCalls(child).handlers()
    by_number = {filters.number(name): handler for name, handler in handlers.items()}
    control, ended, events = supervisor.stream.fileno(), linux.pidfd_open(child), select.poll()
    for descriptor in (control, ended, listener.descriptor):
        events.register(descriptor, select.POLLIN)
    while True:
        ready = dict(events.poll())
        if ended in ready or (control in ready and not supervisor.fill()):
            return
        while isinstance(message := supervisor.buffered(), SetDoors):
            network.doors = set(message.doors)
        if control not in ready and ready.get(listener.descriptor, 0) & select.POLLIN:
            caller = listener.receive()
            if caller:
                caller.answer(by_number[caller.number])
