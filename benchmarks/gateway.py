"""Downloads, small requests and streamed events: with no sandbox, through srt and through containment.

It needs curl, python3, and `srt` (npm's @anthropic-ai/sandbox-runtime, with socat and ripgrep) on the PATH.
"""

import contextlib
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.person import Person
from tests.support.servers import Authority, HttpServer, Reply, Request

DOWNLOAD_MB = 500
EVENTS = 300
ROUNDS = 7

CLIENT = Path(__file__).with_name("gateway_client.py")


def events() -> Iterator[bytes]:
    for _ in range(EVENTS):
        time.sleep(0.004)
        yield b'data: {"type": "content_block_delta", "time": %.6f}\n\n' % time.time()


def serve(request: Request) -> Reply | None:
    if request.path == "/v1/messages":
        return Reply.events(events())
    if request.path != "/large":
        return Reply(b"hello")
    request.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (DOWNLOAD_MB * 10**6))
    megabyte = b"x" * 10**6
    for _ in range(DOWNLOAD_MB):
        request.connection.sendall(megabyte)
    with contextlib.suppress(OSError):
        request.connection.recv(1)  # srt drops the last bytes if the server is the first to close
    return None


def download(server: HttpServer) -> str:
    """A script that prints MB a second. Without `--noproxy`, localhost would bypass every proxy."""
    url = server.url.replace("127.0.0.1", "localhost")
    return f"curl -sSf --noproxy '' -o /dev/null -w '%{{speed_download}}e-6' {url}/large"


def client(work: str, server: HttpServer) -> str:
    return f"python3 {CLIENT.name} {work} {server.port}"


class Sides:
    """Ways to run a script. The last server has a key, so both sandboxes end its TLS."""

    def __init__(self, folder: Path, authority: Authority, servers: list[HttpServer], srt: str) -> None:
        self._person = Person(folder)
        self._person.commit({CLIENT.name: CLIENT.read_text()})
        self._srt = srt
        self._keyed_port = str(servers[-1].port)
        self._hosts = [f"localhost:{server.port}" for server in servers]
        trust = dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(authority.path))
        self._person.environment |= trust | {"BENCH_KEY": "a-made-up-key"}
        self._person.environment["PATH"] += f":{Path(shutil.which('node') or '').parent}"
        settings = f'[credentials.bench]\nenv = "BENCH_KEY"\nhosts = ["{self._hosts[-1]}"]\n'
        self._person.write({"config.toml": settings}, self._person.config)

    def direct(self, script: str) -> str:
        return self._person.call("sh", "-c", script).stdout

    def containment(self, script: str) -> str:
        return self._person.sh(script, *(f"--allow={host}" for host in self._hosts)).stdout

    def srt(self, script: str) -> str:
        settings = {
            "network": {"allowedDomains": ["localhost", "127.0.0.1"], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
        }
        if self._keyed_port in script:
            settings["network"]["tlsTerminate"] = {}
            key = {"name": "BENCH_KEY", "mode": "mask", "injectHosts": ["localhost"]}
            settings["credentials"] = {"envVars": [key]}
        path = self._person.root / "srt.json"
        path.write_text(json.dumps(settings))
        return self._person.call(self._srt, "-s", path, "-c", script).stdout

    def measure(self, script: str) -> dict[str, float]:
        """Medians of rounds in which the sides take turns."""
        sides = (self.containment, self.srt, self.direct)
        rounds = [[float(side(script)) for side in sides] for _ in range(ROUNDS)]
        return {
            side.__name__: statistics.median(each[at] for each in rounds) for at, side in enumerate(sides)
        }


def show(title: str, figures: dict[str, float], beside: str, target: float) -> None:
    listed = "  ".join(f"{side} {figure:6,.0f}" for side, figure in figures.items())
    print(f"{title:48} {listed}  {figures['containment'] / figures[beside]:.2f}× {beside} (target {target}×)")


def main() -> None:
    if not (srt := shutil.which("srt")):
        sys.exit("srt is not on the PATH. Install it: npm install -g @anthropic-ai/sandbox-runtime")
    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(folder)
        servers = [HttpServer(serve, tls=tls) for tls in (None, authority, authority)]
        plain, tunnelled, ended = servers
        measure = Sides(Path(folder), authority, servers, srt).measure
        show("download, plain HTTP (MB/s)", measure(download(plain)), "srt", 8)
        show("download, HTTPS tunnel (MB/s)", measure(download(tunnelled)), "direct", 0.8)
        show("download, TLS ended (MB/s)", measure(download(ended)), "srt", 3)
        for name, server in (("HTTPS tunnel", tunnelled), ("TLS ended", ended)):
            for kind in ("kept-alive", "new"):
                show(f"small requests, {name}, {kind} (1/s)", measure(client(kind, server)), "srt", 2)
        delays = measure(client("events", ended))
        listed = "  ".join(f"{side} {figure:6.2f}" for side, figure in delays.items())
        added = delays["containment"] - delays["direct"]
        print(f"{'streamed event, p50 (ms)':48} {listed}  {added:.2f} ms added (target under 1)")


if __name__ == "__main__":
    main()
