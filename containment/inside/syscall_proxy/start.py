"""Building the walls, from the outside in."""

import contextlib
import os
import select
import signal
import socket
import struct
import sys

from .. import init, landlock
from ..channel import Channel, Message
from ..linux import SET_CHILD_SUBREAPER, SET_DUMPABLE, checked, libc, pidfd_open, prctl
from . import filters, metadata, processes
from .calls import SeccompListener
from .network import NetworkCalls

_CAPABILITY_VERSION = 0x20080522
_TERMINALS = {"/dev/pts": landlock.READ_FILE | landlock.WRITE_FILE | landlock.DEVICE_IOCTL}
_SHARED_DOT_FOLDERS = (".bin", ".pnpm")  # the others are caches, which have to be writable


class _LandlockInit(init.Init):
    """It may open terminals by name, and its commands may not: the person's own are among them."""

    def __init__(self, channel: Channel, rights: dict[str, int], version: int) -> None:
        super().__init__(channel)
        self._rights = rights
        self._version = version

    def _become(self, order: Message, streams: list[int], report: int) -> None:
        try:
            terminal = {f"/proc/self/fd/{streams[0]}": landlock.EVERYTHING} if streams else {}
            rights = self._rights | (terminal if order["streams"] == "terminal" else {})
            landlock.restrict(rights, newest=self._version, scoped=False)
            super()._become(order, streams, report)
        finally:
            os._exit(127)


def start(orders: int, commands: int = -1) -> int:
    for number in (*init.TERMINAL_SIGNALS, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor in (orders, commands):
                os.set_inheritable(descriptor, False)
            elif descriptor > 2:
                os.close(descriptor)
    supervisor = Channel(socket.socket(fileno=orders))
    if not (order := supervisor.receive()):
        return 1
    try:
        try:
            child, listener = _build(order, supervisor, commands)
        except OSError as error:
            supervisor.send({"error": str(error)})
            return 1
        supervisor.send({"child": child})
        with contextlib.suppress(ConnectionError):
            _serve(order, supervisor, child, listener)
        return 0
    finally:
        processes.kill_descendants()


def _build(order: Message, supervisor: Channel, commands: int) -> tuple[int, SeccompListener]:
    checked(prctl(SET_CHILD_SUBREAPER, 1))
    checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    if os.isatty(0):
        order["rights"][os.ttyname(0)] = landlock.EVERYTHING
    own = order["rights"] | _TERMINALS | dict.fromkeys(order["granted"].values(), landlock.CONNECT_SOCKET)
    if order["links"]:  # even in a read-only worktree
        landlock.restrict(own | dict.fromkeys(order["links"], landlock.EVERYTHING), newest=order["version"])
        for folder, source in order["links"].items():
            _fill_with_links(folder, source)
    if not landlock.restrict(own, newest=order["version"]):
        raise OSError("there is no Landlock")
    ours, theirs = (Channel(end) for end in socket.socketpair())
    if (child := os.fork()) == 0:
        try:
            supervisor.close()
            ours.close()
            _run_child(order, theirs, commands)
        finally:
            os._exit(1)
    theirs.close()
    if order["program"]:  # its streams have to end when it does
        for stream in (0, 1):
            os.dup2(2, stream)
    else:
        os.close(commands)
    if (answer := ours.receive()) != {}:
        raise OSError(answer["error"] if answer else "the first process died")
    listener = SeccompListener(*ours.take_descriptors(1))
    os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))  # Yama can forbid this even to a parent
    checked(prctl(SET_DUMPABLE, 0))
    ours.send({})
    ours.close()
    return child, listener


def _fill_with_links(folder: str, source: str) -> None:
    """The nearest thing to an overlay: what is there can be read, and replaced whole."""
    with contextlib.suppress(OSError):
        for name in () if os.listdir(folder) else os.listdir(source):
            if name in _SHARED_DOT_FOLDERS or not name.startswith("."):
                os.symlink(f"{source}/{name}", f"{folder}/{name}")


def _run_child(order: Message, proxy: Channel, commands: int) -> None:
    rights, version = order["rights"], order["version"]
    try:
        prctl(SET_CHILD_SUBREAPER, 1)
        landlock.restrict(rights | ({} if order["program"] else _TERMINALS), newest=version, tcp=False)
        filters.install(bytes.fromhex(order["filter"]))
        listener = filters.install_notifier(version)
    except OSError as error:
        proxy.send({"error": str(error)})
        return
    proxy.send({}, [listener])
    os.close(listener)
    if proxy.receive() is None:
        return
    proxy.close()
    if order["program"]:
        status = __import__(f"inside.{order['program']}", fromlist=["main"]).main([])
        sys.stdout.flush()
        os._exit(status)
    checked(prctl(SET_DUMPABLE, 0, 0, 0, filters.FORCE_PRCTL))
    try:
        _LandlockInit(Channel(socket.socket(fileno=commands)), rights, version).serve()
    finally:
        processes.kill_descendants()


def _serve(order: Message, supervisor: Channel, child: int, listener: SeccompListener) -> None:
    files = metadata.MetadataCalls(order["writable"])
    network = NetworkCalls(
        supervisor, order["addresses"], order["writable"], order["granted"], order["version"]
    )
    handlers = files.handlers() | network.handlers() | processes.ProcessCalls(child).handlers()
    by_number = {filters.number(name): handler for name, handler in handlers.items()}
    orders, ended, events = supervisor.stream.fileno(), pidfd_open(child), select.poll()
    for descriptor in (orders, ended, listener.descriptor):
        events.register(descriptor, select.POLLIN)
    while True:
        ready = dict(events.poll())
        if ended in ready or (orders in ready and not supervisor.fill()):
            return
        while message := supervisor.buffered():
            network.doors = {(address, port) for address, port in message["doors"]}
        if orders not in ready and ready.get(listener.descriptor, 0) & select.POLLIN:
            caller = listener.receive()
            if caller:
                caller.answer(by_number[caller.number])
