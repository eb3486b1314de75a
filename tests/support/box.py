"""A running session with a shell in it, for tests that act from both sides of the walls."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from tests.support.person import eventually

FETCH = "curl -sS --max-time 60"


@dataclass
class Said:
    status: int
    text: str


class Box:
    def __init__(self, person, *flags, name="box"):
        self.person = person
        self.name = name
        self.process = person.start("run", "--name", name, *flags, "--", "sh")
        self.ok("true")

    def send(self, script):
        """Start a script. `receive` waits for its end."""
        self.process.stdin.write(f"sh -c {shlex.quote(script)} </dev/null 2>&1; printf '\\n@@ %s\\n' $?\n")
        self.process.stdin.flush()

    def receive(self):
        lines = []
        while not (line := self.process.stdout.readline()).startswith("@@ "):
            assert line, f"the session ended: {''.join(lines)}{self.process.stderr.read()}"
            lines.append(line)
        return Said(int(line[3:]), "".join(lines).strip())

    def sh(self, script):
        self.send(script)
        return self.receive()

    def ok(self, script):
        said = self.sh(script)
        assert said.status == 0, f"{script}: {said}"
        return said.text

    def fails(self, script):
        said = self.sh(script)
        assert said.status != 0, f"{script} worked: {said.text}"
        return said.text

    def python(self, code):
        return self.sh(f"/usr/bin/python3 -c {shlex.quote(code)}")

    def host(self, command, *arguments, **options):
        """`containment COMMAND NAME …`, from another terminal."""
        return self.person.containment(command, self.name, *arguments, **options)

    def grant(self, *words, time="5m"):
        self.host("grant", *words, "--for", time)
        return self.person.json("grants", self.name)[-1]

    def request(self):
        """The one request that is waiting, once there is one."""
        (request,) = eventually(lambda: self.person.json("requests", self.name))
        return request

    def wait_for_end_of(self, grant):
        def ends():
            return [end for end in self.person.log(self.name, "grant-end") if end["id"] == grant["id"]]

        return eventually(ends)[0]

    def supervisor(self):
        (child,) = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        return int(child)

    def finish(self):
        """End the shell. Returns what `run` said on stderr."""
        self.process.stdin.close()
        remarks = self.process.stderr.read()
        self.process.wait()
        return remarks


def processes_with(word):
    """The host's live processes that have `word` as one of their arguments."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if word.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                found.append(int(pid))
        except OSError:
            continue
    return found


def odd_number():
    """A long time to sleep, by which a process can be known."""
    return f"900.{int.from_bytes(os.urandom(5))}"
