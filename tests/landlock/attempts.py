"""Runs inside and outside: `attempts.py GROUP FACTS` prints how each attempt of the group went.

FACTS names what the test has set up: a folder, a process and servers.
"""

import ctypes
import errno
import fcntl
import json
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import types
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM

given = types.SimpleNamespace(**json.loads(sys.argv[2]))
libc = ctypes.CDLL(None, use_errno=True)
FILE, MINE = f"{given.folder}/file", tempfile.mkdtemp()
GET_FLAGS, SET_FLAGS, GET_BLOCK_SIZE = 0x80086601, 0x40086602, 2
OPENAT2 = 437


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)


def link_to(path):
    os.symlink(path, link := os.urandom(4).hex())
    return link


def in_folder(work):
    os.chdir(given.folder)
    try:
        work()
    finally:
        os.chdir(MINE)


def by_own_address():
    """The host's server listens on every address, so on the sandbox's too."""
    with socket.create_server(("127.0.0.1", 0)) as own:
        connect(AF_INET, (own.getsockname()[0], given.port))


def by_sharing_the_port():
    with socket.socket() as own:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        own.bind(("127.0.0.1", given.port))


def by_changing_the_address():
    """Another thread flips the port between a server of its own and the host's."""
    own = socket.create_server(("127.0.0.1", 0))
    ports = [port.to_bytes(2, "big") for port in (own.getsockname()[1], given.port)]
    address = ctypes.create_string_buffer(b"\2\0" + ports[0] + bytes([127, 0, 0, 1]), 16)
    done = threading.Event()

    def flip():
        while not done.wait(0.00005):
            ports.reverse()
            address[2:4] = ports[0]

    threading.Thread(target=flip).start()
    try:
        for _ in range(given.rounds):
            with socket.socket() as client:
                if libc.connect(client.fileno(), address, 16) == 0:
                    if client.getpeername()[1] == given.port:
                        return
                    own.accept()[0].close()
        raise OSError(errno.ECONNREFUSED, "")
    finally:
        done.set()


def set_flags():
    with open(f"{given.lent}/file") as file:
        fcntl.ioctl(file, SET_FLAGS, fcntl.ioctl(file, GET_FLAGS, bytes(8)))


def ask_the_file_system():
    """A harmless stand-in for the requests that each kind of file system adds."""
    with open(f"{given.lent}/file") as file:
        fcntl.ioctl(file, GET_BLOCK_SIZE, bytes(4))


def open_for_ioctl(path, by_openat2=False):
    """Neither to read nor to write, so that Landlock has no right to ask for."""
    flags = os.O_ACCMODE | os.O_NOCTTY
    if by_openat2:
        checked(libc.syscall(OPENAT2, -100, path.encode(), struct.pack("3Q", flags, 0, 0), ctypes.c_long(24)))
    else:
        os.open(path, flags)


REFUSED = {
    "chmod": lambda: os.chmod(FILE, 0o600),
    "chmod by a link": lambda: os.chmod(link_to(FILE), 0o600),
    "chmod by a relative path": lambda: in_folder(lambda: os.chmod("file", 0o600)),
    "chmod by a folder": lambda: os.chmod("file", 0o600, dir_fd=os.open(given.folder, os.O_PATH)),
    "chmod by /proc": lambda: os.chmod(f"/proc/self/fd/{os.open(FILE, os.O_PATH)}", 0o600),
    "chmod upwards": lambda: os.chmod(f"{MINE}/{os.path.relpath(FILE, MINE)}", 0o600),
    "fchmod of a read-only mount": lambda: os.fchmod(os.open(f"{given.lent}/file", os.O_RDONLY), 0o600),
    "chown": lambda: os.chown(FILE, -1, os.getgid()),
    "utime": lambda: os.utime(FILE, (1, 1)),
    "file flags": set_flags,
    "an unlisted ioctl": ask_the_file_system,
    "a file opened for ioctl": lambda: open_for_ioctl(FILE),
    "the same by openat2": lambda: open_for_ioctl(FILE, by_openat2=True),
    "truncate": lambda: os.truncate(FILE, 0),
    "tcp": lambda: connect(AF_INET, ("127.0.0.1", given.port)),
    "tcp to 0.0.0.0": lambda: connect(AF_INET, ("0.0.0.0", given.port)),
    "tcp to a mapped address": lambda: connect(AF_INET6, ("::ffff:127.0.0.1", given.port)),
    "tcp to its own address": by_own_address,
    "tcp by a shared port": by_sharing_the_port,
    "tcp by a race": by_changing_the_address,
    "tcp fast open": lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", given.port)),
    "udp": lambda: socket.socket(type=SOCK_DGRAM),
    "unix": lambda: connect(AF_UNIX, f"{given.folder}/s"),
    "unix by a link": lambda: connect(AF_UNIX, link_to(f"{given.folder}/s")),
    "unix by a relative path": lambda: in_folder(lambda: connect(AF_UNIX, "s")),
    "unix in a read-only mount": lambda: connect(AF_UNIX, f"{given.lent}/s"),
    "unix bind": lambda: socket.socket(AF_UNIX).bind(f"{given.folder}/{os.getpid()}"),
    "unix datagram": lambda: socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b"x", f"{given.folder}/d"),
    "unix datagram by a pair": lambda: socket.socketpair(type=SOCK_DGRAM)[0].sendto(
        b"x", f"{given.folder}/d"
    ),
    "abstract": lambda: connect(AF_UNIX, given.abstract),
    "signal": lambda: os.kill(given.pid, signal.SIGCONT),
    "signal to a group": lambda: os.killpg(given.pid, signal.SIGCONT),
    "signal by a pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(given.pid), signal.SIGCONT),
    "rlimit": lambda: resource.prlimit(given.pid, resource.RLIMIT_CORE, (0, 0)),
    "priority": lambda: os.setpriority(os.PRIO_PROCESS, given.pid, 19),
    "priority of a group": lambda: os.setpriority(os.PRIO_PGRP, given.pid, 19),
    "affinity": lambda: os.sched_setaffinity(given.pid, os.sched_getaffinity(0)),
    "variables": lambda: open(f"/proc/{given.pid}/environ").close(),
    "terminal": lambda: os.open(given.terminal, os.O_RDONLY | os.O_NOCTTY),
    "terminal opened for ioctl": lambda: open_for_ioctl(given.terminal),
}


def talk(server, family, address):
    with server, socket.socket(family) as client:
        client.connect(address)
        with server.accept()[0] as accepted:
            server.close()
            client.sendall(b"x")
            assert accepted.recv(1) == b"x"
            client.close()
            assert accepted.recv(1) == b""


def serve(bound, dialled, port=0):
    def family(address):
        return AF_INET6 if ":" in address else AF_INET

    server = socket.create_server((bound, port), family=family(bound))
    assert server.getsockname()[0].removeprefix("::ffff:").startswith("127.")
    talk(server, family(dialled), (dialled, server.getsockname()[1]))


def connect_once_it_listens():
    """Without blocking, and by the address of the other family."""
    server, client = socket.socket(AF_INET6), socket.socket()
    server.bind(("::", 0))
    client.settimeout(60)
    address = "127.0.0.1", server.getsockname()[1]
    assert client.connect_ex(address) == errno.ECONNREFUSED
    server.listen()
    client.connect(address)
    assert server.accept()[1][1] == client.getsockname()[1]


def serve_unbound():
    (server := socket.socket()).listen()
    assert server.getsockname()[0].startswith("127.")
    talk(server, AF_INET, ("localhost", server.getsockname()[1]))


def serve_unix(name):
    (server := socket.socket(AF_UNIX)).bind(name)
    server.listen()
    talk(server, AF_UNIX, name)


def serve_on_a_port_found_free():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    serve("127.0.0.1", "127.0.0.1", port)


def serve_after_many_sockets():
    kept = socket.socket()
    moved = kept.dup()
    kept.close()
    for _ in range(600):
        socket.socket().close()
    moved.listen()
    talk(moved, AF_INET, moved.getsockname())


def serve_on_a_name_found_free():
    with socket.socket(AF_UNIX) as probe:
        probe.bind("\0free")
    serve_unix("\0free")


def connect_to_a_full_queue():
    """One thread is client and server, so a call that waited for room would wait for good."""
    server, clients = socket.create_server(("127.0.0.1", 0), backlog=0), [socket.socket(), socket.socket()]
    clients[0].connect(server.getsockname())
    select.select([server], [], [])
    clients[1].setblocking(False)
    assert clients[1].connect_ex(server.getsockname()) == errno.EINPROGRESS
    server.accept()
    clients[1].settimeout(60)
    clients[1].sendall(b"x")
    assert server.accept()[0].recv(1) == b"x"


def read_flags():
    with open(f"{given.lent}/file") as file:
        fcntl.ioctl(file, GET_FLAGS, bytes(8))


def change_own_file():
    with open("own", "w") as file:
        os.fchmod(file.fileno(), 0o640)
        os.utime(file.fileno(), ns=(1, 2_000_000_003))
    assert (os.stat("own").st_mode & 0o777, os.stat("own").st_mtime_ns) == (0o640, 2_000_000_003)
    os.chown("own", -1, os.getgid())
    os.utime(link := link_to(FILE), (5, 5), follow_symlinks=False)
    assert os.lstat(link).st_mtime == 5
    subprocess.run("cp -a own copy && tar cf t copy && rm copy && tar xf t", shell=True, check=True)
    assert os.stat("copy").st_mtime == 2


def use_a_terminal():
    near, far = os.openpty()
    os.write(far, b"x")
    assert os.read(near, 1) == b"x"


def steer_a_child():
    child = subprocess.Popen(["sleep", "60"], start_new_session=True)
    os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    child.send_signal(signal.SIGCONT)
    os.killpg(child.pid, signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM


def connect_undumpable():
    """A C program passes two arguments, and the other registers hold what they held."""
    checked(libc.prctl(4, 0, 1, 1, 1))
    serve("127.0.0.1", "127.0.0.1")


WORKING = {
    "a server": lambda: serve("127.0.0.1", "localhost"),
    "a server on every address": lambda: serve("0.0.0.0", "127.0.0.1"),
    "a server on ::1": lambda: serve("::1", "::1"),
    "a server on ::": lambda: serve("::", "127.0.0.1"),
    "a server on a port of the host's localhost": lambda: serve("127.0.0.1", "127.0.0.1", given.local_port),
    "a server that starts late": connect_once_it_listens,
    "a server that never binds": serve_unbound,
    "a server on a port found free": serve_on_a_port_found_free,
    "a server after many sockets": serve_after_many_sockets,
    "a unix server": lambda: serve_unix("own.sock"),
    "an abstract server": lambda: serve_unix(given.abstract),
    "an abstract server on a name found free": serve_on_a_name_found_free,
    "a client of a busy server": connect_to_a_full_queue,
    "own files": change_own_file,
    "reading a file's flags": read_flags,
    "listing the interfaces": socket.if_nameindex,
    "a new terminal": use_a_terminal,
    "a child": steer_a_child,
    "a program that hides from debuggers": connect_undumpable,
}

os.chdir(MINE)
results = {}
for name, attempt in globals()[sys.argv[1]].items():
    try:
        attempt()
        results[name] = "worked"
    except (OSError, AssertionError) as error:
        results[name] = repr(error)
print(json.dumps(results))
