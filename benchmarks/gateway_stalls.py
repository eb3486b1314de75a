"""The memory that 1,000 stalled downloads hold, and the speed of one download, alone and beside them.

It runs in a network namespace of its own. The kernel counts TCP memory for the whole machine, so run it on a
quiet one. The figure has both sides of the gateway, the clients' sockets and what the server has queued.
"""

import contextlib
import fcntl
import os
import re
import resource
import socket
import statistics
import struct
import tempfile
import termios
import time
from pathlib import Path

from benchmarks.gateway import download, serve
from tests.support import network
from tests.support.person import Person
from tests.support.servers import Authority, HttpServer, Reply, Request

DOWNLOADS = 1000
TARGET_MB = 300
ROUNDS = 5

CLIENT = """
import http.client, os, resource, ssl, subprocess, sys
from urllib.parse import urlsplit

scheme, port, count, first, download = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
proxy, context, held = urlsplit(os.environ["https_proxy"]), ssl.create_default_context(), []

def time_downloads():
    print(*(subprocess.getoutput(download) for _ in range(%d)), flush=True)
    input()

time_downloads()
for _ in range(int(count)):
    if scheme == "https":
        link = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
        link.set_tunnel("localhost", int(port))
        link.request("GET", "/endless")
    else:
        link = http.client.HTTPConnection(proxy.hostname, proxy.port)
        link.request("GET", f"http://localhost:{port}/endless")
    held.append((link, response := link.getresponse()))
    response.read(int(first))
print("stalled", flush=True)
input()
time_downloads()
"""


class Server(HttpServer):
    sent = 0

    def __init__(self, tls: Authority | None) -> None:
        super().__init__(self._answer, tls=tls)

    def _answer(self, request: Request) -> Reply | None:
        if request.path != "/endless":
            return serve(request)
        # A real server's queue is on another machine, so this one keeps little.
        request.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1)
        request.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 2**26)
        for _ in range(2**12):
            request.connection.sendall(bytes(2**14))
            self.sent += 1
        return None

    def wait_until_stalled(self) -> None:
        before = -1
        while before != (before := self.sent):
            time.sleep(1)


def memory(pid: int) -> dict[str, float]:
    """In MB: the machine's TCP buffers, and the pipes and pages of the process that runs the gateway."""
    pages = re.findall(r"TCP:.* mem (\d+)", Path("/proc/net/sockstat").read_text())[0]
    resident = Path(f"/proc/{pid}/statm").read_text().split()[1]
    pipes = {os.readlink(it): it for it in Path(f"/proc/{pid}/fd").iterdir() if it.is_fifo()}
    piped = 0
    for path in pipes.values():
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
            piped += struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
    page = resource.getpagesize() / 1e6
    return {"TCP": int(pages) * page, "pipes": piped / 1e6, "process": int(resident) * page}


def supervisor(pid: int) -> int:
    """The process, at or below `pid`, that has the most sockets."""
    family = [pid]
    for each in family:
        with contextlib.suppress(OSError):
            family += map(int, Path(f"/proc/{each}/task/{each}/children").read_text().split())
    return max(family, key=lambda each: sum(it.is_socket() for it in Path(f"/proc/{each}/fd").iterdir()))


def measure(title: str, person: Person, server: Server, first: int = 0) -> None:
    """Each client reads `first` bytes before it stops."""
    words = server.url.partition(":")[0], server.port, DOWNLOADS, first, download(server)
    run = person.start(
        "run", f"--allow=localhost:{server.port}", "--", "python3", "-c", CLIENT % ROUNDS, *words
    )

    def go_on() -> str:
        print(file=run.stdin, flush=True)
        return str(run.stdout.readline())

    alone = statistics.median(map(float, run.stdout.readline().split()))
    before = memory(pid := supervisor(run.pid))
    assert go_on() == "stalled\n", run.stderr.read()
    server.wait_until_stalled()
    held = {name: size - before[name] for name, size in memory(pid).items()}
    beside = statistics.median(map(float, go_on().split()))
    run.communicate("\n")
    parts = ", ".join(f"{name} {size:,.0f}" for name, size in held.items())
    print(
        f"{title:28} {sum(held.values()):5,.0f} MB (target under {TARGET_MB}; {parts}). "
        f"One download: {alone:,.0f} MB/s alone, {beside:,.0f} beside them",
        flush=True,
    )


def main() -> None:
    network.isolate()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        authority, person = Authority(folder), Person(Path(folder))
        plain, tunnelled, ended = (Server(tls) for tls in (None, authority, authority))
        person.environment |= authority.environment | {"BENCH_KEY": "a-made-up-key"}
        settings = f'[credentials.bench]\nenv = "BENCH_KEY"\nhosts = ["localhost:{ended.port}"]\n'
        person.write({"config.toml": settings}, person.config)
        try:
            measure("plain HTTP", person, plain)
            measure("HTTPS tunnel", person, tunnelled)
            measure("TLS ended", person, ended)
            measure("plain HTTP, after 1 MB each", person, plain, 10**6)
        finally:
            person.leave()


if __name__ == "__main__":
    main()
