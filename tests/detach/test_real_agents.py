"""Real agents in tmux, whose terminal is killed in the middle of a turn."""

import contextlib
import os
import re
import signal

import pytest

from containment.terminal.player import last_screen
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, CONTAINMENT, eventually

COMMANDS = {"opencode": ["opencode"], "claude": ["claude", "--allowedTools", "Bash"]}
ANSWER = "## Finished\n\nThe file has **two lines**.\n\n```python\ndef greet(name):\n    return name\n```\n"
# What differs between any two runs: durations, and the random words that Claude Code puts beside them.
VARYING = re.compile(r".* for \d+[ms].*|[\d.]+m?s\b.*")


class Tmux:
    """A server of its own, with one window that is too narrow for panels."""

    def __init__(self, person, name, *arguments):
        self._person, self._words = person, ("tmux", "-S", f"../{name}.sock", "-f", os.devnull, "-u")
        self.call("new-session", "-d", "-x", 100, "-y", 30, *CONTAINMENT, *arguments)
        self._server = int(self.call("display", "-p", "#{pid}"))

    def call(self, *words):
        return self._person.call(*self._words, *words).stdout

    def pane(self, *options):
        """All but the status bar."""
        return "\n".join(self.call("capture-pane", "-p", *options).splitlines()[:-1])

    def close(self):
        if self._server:
            os.kill(self._server, signal.SIGKILL)
        self._server = None


def steady(screen):
    return [VARYING.sub("", line).rstrip() for line in screen.rstrip().splitlines()]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("agent", COMMANDS)
def test_the_screen_is_that_of_an_uninterrupted_run(person, agent):
    gate = person.root / "gate"
    gate.mkdir()
    step = Shell(f"touch {gate}/began; until [ -e {gate}/go ]; do sleep 0.1; done; seq 2 | tee made")

    def wait_until_idle():
        assert person.containment("wait", "box", "--timeout", "100s").stdout == "idle\n"

    def begin_turn(name):
        model.script(step, ANSWER)
        flags = "--name", "box", "--mount", f"{gate}:rw", *model.flags
        tmux = opened.enter_context(contextlib.closing(Tmux(person, name, *flags, *COMMANDS[agent])))
        eventually(lambda: "box" in tmux.call("capture-pane", "-p"))
        wait_until_idle()
        tmux.call("send-keys", "-l", "Count to two")
        eventually(lambda: "Count to two" in tmux.pane())
        tmux.call("send-keys", "Enter")
        eventually((gate / "began").exists)
        return tmux

    def finish_turn():
        (gate / "go").touch()
        eventually(lambda: "two lines" in person.peek("box"))
        wait_until_idle()
        assert "+2" in person.containment("diff", "box").stdout

    def shows_the_recording(tmux):
        recorded = last_screen(person.state / "sessions/box/terminal.cast")
        return steady(tmux.pane()) == steady(recorded) and tmux.pane()

    with Model(person.root) as model, contextlib.ExitStack() as opened:
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
        whole = begin_turn("whole")
        finish_turn()
        expected = eventually(lambda: shows_the_recording(whole))
        whole.close()
        person.containment("discard", "box", "--now", "--yes")
        for name in ("began", "go"):
            (gate / name).unlink()

        begin_turn("killed").close()
        eventually(lambda: not person.json("status", "box")["attached"])
        assert person.json("status", "box")["activity"] == "working"
        finish_turn()
        again = opened.enter_context(contextlib.closing(Tmux(person, "again", "attach", "box")))
        assert steady(eventually(lambda: shows_the_recording(again))) == steady(expected)
        again.call("send-keys", "-l", "Still here")
        eventually(lambda: "Still here" in again.pane())
