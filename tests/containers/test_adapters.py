"""The adapters that use a library's private names. These fail when the library moves them."""

import asyncio
import os
import socket
import threading

import docker
import pytest

from containment.policy.plan import Plan
from containment.sandbox.base import TerminalSize, Unavailable
from containment.sandbox.bwrap.sandbox import BubblewrapSandbox
from containment.sandbox.bwrap.start import start_bubblewrap
from containment.sandbox.containers.attached import take_socket
from containment.sandbox.pexpect_adapter import TerminalProcess, read_until


def test_a_process_on_a_terminal_inherits_just_the_given_descriptors():
    given, withheld = os.pipe()
    script = f"stty size; for n in {given} {withheld}; do test -e /dev/fd/$n; echo $?; done"
    process = TerminalProcess(["/bin/sh", "-c", script], [given], TerminalSize(columns=90, rows=30))
    assert read_until(process.child_fd, 30) == (False, "30 90\r\n0\r\n1\r\n")
    assert process.wait() == 0
    os.close(given)
    os.close(withheld)


@pytest.mark.parametrize(
    ("sent", "ends", "result"),
    [
        (b"noise READY", False, (True, "noise ")),
        (b"no such library \xff", True, (False, "no such library \ufffd")),
        (b"REA", False, (False, "REA")),
    ],
)
def test_what_comes_in_place_of_a_ready_line_is_reported(sent, ends, result):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(sent)
        if ends:
            theirs.close()
        assert read_until(ours.fileno(), 0.2, "READY") == result


def test_the_socket_taken_from_the_docker_sdk_is_the_only_one_left(tmp_path):
    peers = []

    def upgrade():
        peers.append(server.accept()[0])
        with peers[0].makefile("rb") as request:
            while request.readline().strip():
                pass
        peers[0].sendall(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        threading.Thread(target=upgrade, daemon=True).start()
        with docker.APIClient(f"unix://{tmp_path}/s", version="1.40") as client:
            attached = client.attach_socket("box", {"stream": 1})
            with take_socket(attached) as stream:
                stream.sendall(b"input")
            with peers[0] as peer:
                peer.settimeout(10)
                assert (peer.recv(16), peer.recv(16)) == (b"input", b"")


@pytest.mark.parametrize("size", [None, TerminalSize(80, 24)], ids=["pipes", "terminal"])
def test_all_that_bubblewrap_prints_in_place_of_starting_is_the_cause(as_person, tmp_path, size):
    (program := tmp_path / "bwrap").write_text(
        "#!/bin/sh\nprintf 'bwrap: cannot ' >&2; echo 'mount proc' >&2\n"
    )
    program.chmod(0o755)
    plan = Plan("box", ("true",), tmp_path, {})
    with pytest.raises(Unavailable, match="bwrap: cannot mount proc"):
        asyncio.run(BubblewrapSandbox.create(start_bubblewrap(str(program), (), plan, size), plan))
