"""Ten times the work: does the cost grow any faster? And memory over a million events."""

import os
import tempfile
from pathlib import Path

from benchmarks.start import timed
from containment.events import Event
from containment.session.handle import Session
from containment.session.journal import Journal
from tests.support import network
from tests.support.box import Box
from tests.support.person import Person
from tests.support.servers import HttpServer
from tests.support.terminal import Terminal

CONNECT = """
import socket
for _ in range({}):
    with socket.create_connection(("127.0.0.1", 3128)) as s:
        s.sendall(b"GET http://a.test/ HTTP/1.1\\r\\nHost: a.test\\r\\nConnection: close\\r\\n\\r\\n")
        while s.recv(999): pass
"""


def grows(what, usual, cost):
    small, large = cost(usual), cost(usual * 10)
    print(f"{what}: {small:.2f} s at {usual:,}; {large:.2f} s at 10× that; {large / small:.1f}×; target 10×")


def resident(pid):
    """In MB. What the two processes share since the fork counts once."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1000


def add_events(name, count):
    journal = Journal(Session(name).folder.journal)
    for number in range(count):
        place = {"id": number, "host": f"host{number % 500}.test", "port": 443}
        journal.emit(Event.CONNECTION, **place, verdict="allow", reason="rule", rule="allow")
    journal.close()


def files(person, count):
    person.commit({f"d{number // 50}/f{number}": f"{number}\n" for number in range(count)})
    person.sh("true")
    return timed(lambda: person.sh("touch new"))


def sessions(person, count):
    while len(Session.all()) < count:
        person.sh("touch new")
    return timed(lambda: person.containment("ls"))


def journal_length(person, count):
    person.sh("touch new", "--name", f"journal{count}")
    add_events(f"journal{count}", count)
    return timed(lambda: person.containment("log", f"journal{count}", "--verify"))


def memory(person, server):
    """The TUI reads a million old events, while the supervisor serves new connections."""
    for count in (100_000, 1_000_000):
        name = f"events{count}"
        with Terminal(
            person, "--name", name, *server.allow("a.test"), "sh", "-c", "touch f; echo UP; exec sh"
        ) as tui:
            tui.wait_for("UP")
            person.containment("stop", name)
        add_events(name, count)
        with Terminal(person, "resume", name) as tui:
            tui.wait_for("UP")
            person.containment("exec", name, "--", "python3", "-c", CONNECT.format(count // 100))
            tui.wait_for("a.test", timeout=300)
            children = Path(f"/proc/{tui.process.pid}/task/{tui.process.pid}/children").read_text().split()
            supervisor = children[0]
            sizes = resident(tui.process.pid), resident(supervisor)
            print(
                f"{count:,} events: {sizes[0]:.0f} MB front end, {sizes[1]:.0f} MB supervisor; target 150 MB"
            )
            person.containment("stop", name)


def main():
    network.isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, HttpServer() as server:
        person = Person(Path(folder))
        os.environ["HOME"] = str(person.home)
        grows("ls, by kept sessions", 10, lambda count: sessions(person, count))
        grows("log --verify, by events", 50_000, lambda count: journal_length(person, count))
        box = Box(person, *server.allow("a.test"))
        grows(
            "connections, one after another",
            500,
            lambda count: timed(lambda: box.python(CONNECT.format(count))),
        )
        box.finish()
        memory(person, server)
        grows("a run that makes one file, by files in the project", 1000, lambda count: files(person, count))


if __name__ == "__main__":
    main()
