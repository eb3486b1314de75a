"""Sessions that outlive their terminal."""

import os

import pytest

from tests.support.person import PROJECT, eventually, listener_of


class Probe:
    """A detached session whose agent prints what `say` gives it, and keeps what it is sent in `heard`."""

    def __init__(self, person, name="probe", flags=()):
        self.person, self.name, self.folder = person, name, person.state / "sessions" / name
        shared = person.root / name
        person.write({"probe.py": (PROJECT / "tests/tui/probe.py").read_text(), "heard": ""}, shared)
        self._words, self._heard = shared / "words", shared / "heard"
        os.mkfifo(self._words)
        command = "python3", "-IS", shared / "probe.py", self._words, self._heard
        person.detach(name, "--mount", f"{shared}:rw", *flags, "--", *command)
        self.wait_for("ready")

    def say(self, words):
        self._words.write_bytes(words if isinstance(words, bytes) else words.encode())

    def wait_for(self, text):
        eventually(lambda: text in self.person.peek(self.name))

    @property
    def heard(self):
        return self._heard.read_bytes()

    @property
    def host(self):
        return listener_of(self.folder / "terminal.sock")

    @property
    def supervisor(self):
        return listener_of(self.folder / "control.sock")


@pytest.fixture
def start_probe(person):
    return lambda *arguments, **options: Probe(person, *arguments, **options)


@pytest.fixture
def probe(start_probe):
    return start_probe()
