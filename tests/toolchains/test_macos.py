"""What macOS lacks or forbids, made to happen on Linux."""

import sys
import urllib.request

import pytest

from containment.host.toolchains import file_hosts
from containment.host.toolchains.endpoints import HttpEndpoint
from tests.support.servers import HttpServer
from tests.toolchains.registries import python_index

TALK = """
import os, pathlib, socket, sys
from containment.session import control

assert not os.path.exists("/proc/self")
path, before = pathlib.Path(sys.argv[1]), os.listdir("/tmp")
try:
    control.connect(path)
except control.NotRunning:
    print("not yet")
with control.socket_address(path) as address:
    server = socket.create_server(address, family=socket.AF_UNIX)
control.connect(path).stream.sendall(b"heard")
print(server.accept()[0].recv(9).decode(), path.is_socket(), os.listdir("/tmp") == before)
"""


def test_a_control_socket_with_a_long_path_needs_no_proc(person):
    folder = person.root / ("long" * 30)
    folder.mkdir()
    walls = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/proc", "--tmpfs", "/tmp"]
    for kept in (person.root, person.environment["PYTHONPATH"]):
        walls += ["--bind", kept, kept]
    said = person.call(*walls, sys.executable, "-c", TALK, folder / "control.sock", env={"TMPDIR": folder})
    assert said.stdout == "not yet\nheard True True\n"


@pytest.mark.parametrize("by_proxy", [False, True])
def test_a_registry_look_up_never_asks_the_system_for_proxies(as_person, monkeypatch, by_proxy):
    asked = []
    monkeypatch.setattr(urllib.request, "getproxies", lambda: asked.append("the system") or {})
    monkeypatch.setattr(file_hosts, "FIRST_WAIT", 60)
    with HttpServer(python_index("https://files.test")) as server:
        if by_proxy:
            monkeypatch.setenv("http_proxy", server.url)
        hosts = file_hosts.FileHosts([], may_ask=True)
        hosts.ask("pip", HttpEndpoint.parse("http://index.test" if by_proxy else server.url), "pip/")
        assert [answer[-1] for answer in hosts.answers()] == ["https://files.test"]
    assert asked == []
