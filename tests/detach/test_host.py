"""The terminal host of a real session, as its viewers see it on the socket."""

import asyncio
import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from containment.inside.channel import Channel
from containment.inside.messages import BadMessage
from containment.session import control
from containment.session.messages import ApproveRequest, CommandEnded, ResizeCommand
from containment.session.terminal_host import messages, viewers
from containment.session.terminal_host.message_stream import MessageStream
from containment.terminal import snapshots
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits
from containment.terminal.recording import read_events
from tests.support.person import eventually

LIGHT = Traits(foreground=(0, 0, 0), background=(255, 255, 255))


class Viewer:
    """Reads only when it is told to."""

    def __init__(self, probe, snapshot_format):
        self.channel = Channel(control.connect(probe.folder / "terminal.sock").stream, messages.FROM_HOST)
        self.channel.stream.settimeout(60)
        self.send, self.emulator = self.channel.send, Emulator(1, 1)
        self.screens, self.output, self.ending = [], 0, None
        self.send(messages.OpenView(snapshot_format))
        self.read_until(lambda: self.screens)

    def read_until(self, condition):
        while not condition():
            match message := self.channel.receive():
                case messages.WholeScreen():
                    self.screens.append(message)
                    self.emulator.restore(snapshots.ScreenState(**vars(message)))
                case messages.Output():
                    self.output += len(message.data)
                    self.emulator.feed(message.data)
                case messages.InputWritten():
                    pass
                case ResizeCommand():
                    self.emulator.resize(message.columns, message.rows)
                case _:
                    assert not self.ending and message
                    self.ending = message

    def wait_for(self, text):
        self.read_until(lambda: text in self.emulator.text())

    def wait_for_size(self, size):
        self.read_until(lambda: self.emulator.size == size)


@pytest.fixture
def view():
    with contextlib.ExitStack() as opened:

        def view(probe, snapshot_format=snapshots.FORMAT):
            viewer = Viewer(probe, snapshot_format)
            opened.callback(viewer.channel.close)
            return viewer

        yield view


def test_a_query_is_answered_once_whether_nobody_or_several_look(probe, view):
    probe.say("\x1b[?2031h\x1b]11;?\x07\x1b[6n")
    eventually(lambda: probe.heard == b"\x1b]11;rgb:0000/0000/0000\x07\x1b[2;1R")

    first, second = view(probe), view(probe)
    first.send(messages.SetTraits.of(LIGHT))
    first.send(messages.ShowView((80, 24), True))
    eventually(lambda: probe.heard.endswith(b"\x1b[?997;2n"))
    probe.say("\x1b]11;?\x07asked")
    second.wait_for("asked")
    second.send(messages.SendInput(b"!", False))
    eventually(lambda: probe.heard.endswith(b"\x1b[?997;2n\x1b]11;rgb:ffff/ffff/ffff\x07!"))


def test_the_last_viewer_that_typed_appeared_or_resized_sets_the_size(person, probe, view):
    wide, narrow = view(probe), view(probe)
    wide.send(messages.ShowView((200, 50), True))
    narrow.wait_for_size((200, 50))
    narrow.send(messages.ShowView((60, 20), True))
    wide.wait_for_size((60, 20))

    wide.send(messages.SendInput(b"\x1b[I", False))
    eventually(lambda: probe.heard == b"\x1b[I")
    assert view(probe).emulator.size == (60, 20)
    wide.send(messages.SendInput(b"x", True))
    wide.wait_for_size((200, 50))
    wide.channel.close()
    eventually(lambda: view(probe).emulator.size == (60, 20))

    person.containment("stop", "probe")
    narrow.read_until(lambda: narrow.ending)
    sizes = [event.size for event in read_events(probe.folder / "terminal.cast") if event.size]
    assert sizes == [(120, 40), (200, 50), (60, 20), (200, 50), (60, 20)]
    assert isinstance(narrow.ending, CommandEnded) and narrow.ending.reason == "stopped"


@pytest.mark.parametrize("snapshot_format", [snapshots.FORMAT, "another version's"])
def test_a_viewer_that_reads_nothing_holds_nobody_up_and_then_catches_up(probe, view, snapshot_format):
    stuck = view(probe, snapshot_format)
    stuck.send(messages.ShowView((120, 40), True))
    flood = b"".join(b"%d \x1b[32mthe quick brown fox\x1b[m\r\n" % number for number in range(300_000))
    probe.say(flood + b"finished")
    probe.wait_for("finished")

    stuck.wait_for("finished")
    assert stuck.output < len(flood) / 4 and stuck.screens[-1].is_exact == (
        snapshot_format == snapshots.FORMAT
    )
    probe.say(" and on")
    stuck.wait_for("finished and on")
    assert stuck.emulator.contents() == view(probe).emulator.contents()
    assert stuck.emulator.position[0] > 5000


def test_a_hidden_viewer_catches_up_with_costly_output_when_it_is_shown(probe, view):
    hidden = view(probe)
    flood = "世\x1b[65535b".encode() * 3000
    probe.say(flood + b"\r\nfinished")
    probe.wait_for("finished")
    hidden.send(messages.ShowView((120, 40), True))
    hidden.wait_for("finished")
    assert hidden.output < len(flood)
    probe.say(" and on")
    hidden.wait_for("finished and on")


def test_what_a_viewer_is_sent_follows_the_cost_of_the_output():
    async def sent_for(size, *costs):
        ours, theirs = socket.socketpair()
        stream = MessageStream(Channel(ours, messages.TO_HOST), print, print)
        viewer = viewers.Viewer(stream, Emulator(9, 2))
        viewer.snapshots = snapshots.FORMAT
        viewer.send_screen()
        viewer.show(size, True)
        for cost in costs:
            viewer.follow(messages.output_line(b"x"), cost)
        viewer.show((9, 2), True)
        stream.close()
        with contextlib.closing(Channel(theirs, messages.FROM_HOST)) as channel:
            return [message.method for message in iter(channel.receive, None)][1:]

    assert asyncio.run(sent_for((9, 2), 0, 1, 1, 0)) == ["output", "screen", "screen", "output"]
    assert asyncio.run(sent_for(None, 0, 1, 1, 0)) == ["output", "screen"]


def test_a_viewer_that_comes_in_the_middle_of_an_endless_sequence_never_shows_it(probe, view):
    probe.say(b"before\x1b]52;c;" + b"A" * 400_000)  # more than the pipe and the PTY hold
    viewer = view(probe)
    probe.say(b"A" * 1000 + b"\x07 after")
    viewer.wait_for("after")
    assert viewer.emulator.text().strip() == "ready\nbefore after" and not viewer.screens[0].is_exact


def test_attached_follows_the_viewers_and_not_peek(person, probe, view):
    assert person.json("status", "probe")["attached"] is False
    viewer = view(probe)
    eventually(lambda: person.json("status", "probe")["attached"] is True)
    viewer.channel.close()
    eventually(lambda: person.json("ls")[0]["attached"] is False)
    assert [entry["attached"] for entry in person.log("probe", "attach")] == [True, False]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "line",
    [
        b"\xff\n",
        b'{"v":2,"method":"peek","params":{}}\n',
        b'{"v":1,"method":"show","params":{"size":[0,70000],"focused":true}}\n',
        messages.TO_HOST.encode(ApproveRequest("send", "r1", None, False, True)),
    ],
)
def test_a_viewer_that_sends_what_it_may_not_is_dropped_alone(probe, view, line):
    good, bad = view(probe), view(probe)
    bad.channel.stream.sendall(line)
    with contextlib.suppress(BadMessage):
        assert bad.channel.receive() is None
    probe.say("goes on")
    good.wait_for("goes on")
    assert not (probe.folder / "faults.log").exists()


def holds(pid, secret):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.M):
            with contextlib.suppress(OSError):
                if secret in os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16)):
                    return True
    return False


@pytest.mark.heavy  # only root may read the memory of a process that is not its child
def test_the_host_holds_no_key(person, start_probe):
    person.environment["ANTHROPIC_API_KEY"] = "made-up-key-of-the-person"
    probe = start_probe()
    assert holds(probe.supervisor, b"made-up-key-of-the-person")
    assert not holds(probe.host, b"made-up-key-of-the-person")


@pytest.mark.slow
def test_a_suspended_host_is_named_and_types_nothing_later(person, probe):
    host = probe.host
    os.kill(host, signal.SIGSTOP)
    try:
        said = person.containment("send", "probe", "lost", status=125).stderr
    finally:
        os.kill(host, signal.SIGCONT)
    assert "its terminal host is suspended" in said and f"kill -CONT {host}" in said
    person.containment("send", "probe", "heard")
    eventually(lambda: probe.heard == b"heard\r")


@pytest.mark.slow
def test_a_send_whose_caller_has_gone_types_nothing_later(person, probe):
    with contextlib.closing(control.connect(probe.folder / "terminal.sock")) as first:
        first.stream.sendall(messages.TO_HOST.encode(messages.SubmitText(b"first")))
        with contextlib.closing(control.connect(probe.folder / "terminal.sock")) as interrupted:
            eventually(lambda: probe.heard.startswith(b"first"))
            interrupted.stream.sendall(messages.TO_HOST.encode(messages.SubmitText(b"lost")))
        person.containment("send", "probe", "last")
    eventually(lambda: probe.heard.endswith(b"last\r"))
    assert probe.heard.startswith(b"first\r") and b"lost\r" not in probe.heard


def test_a_host_that_dies_as_it_starts_fails_the_start(person):
    broken = "import select, sys; select.select([0], [], []); sys.exit(1)"
    person.write({"broken/pyghostty/__init__.py": broken}, under=person.root)
    path = f"{person.root}/broken:{person.environment['PYTHONPATH']}"
    said = person.containment("--detach", "sh", env={"PYTHONPATH": path}, status=125)
    assert "terminal host" in said.stderr and not said.stdout
    eventually(lambda: "running" not in person.states().values())
