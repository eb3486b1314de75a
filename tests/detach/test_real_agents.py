"""Real agents in tmux, whose terminal is killed in the middle of a turn."""

import contextlib
import os
import re
import signal

import pytest

from tests.support.model import Model, Shell
from tests.support.person import AGENTS, CONTAINMENT, eventually

COMMANDS = {
    "opencode": ["opencode"],
    "claude": ["claude", "--permission-mode", "default", "--allowedTools", "Bash"],
}
ANSWER = "## Finished\n\nThe file has **two lines**.\n\n```js\nconst greet = (name) => name;\n```\n"
# What differs between two runs: the branch, durations, and the random word that Claude Code puts beside them.
VARYING = re.compile(r"containment/.*|.* for \d+[ms].*|[\d.]+m?s\b.*")


class Tmux:
    """A server of its own, with one window that is too narrow for panels."""

    def __init__(self, person, name, *arguments):
        self._person, self._words = person, ("tmux", "-S", f"../{name}.sock", "-f", os.devnull, "-u")
        self.call("new-session", "-d", "-x", 100, "-y", 30, *CONTAINMENT, *arguments)
        self._server = int(self.call("display", "-p", "#{pid}"))

    def call(self, *words):
        return self._person.call(*self._words, *words).stdout

    def pane(self):
        """All but the status bar."""
        return "\n".join(self.call("capture-pane", "-p").splitlines()[:-1])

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
    person.commit(
        {"count": f"touch {gate}/began; until [ -e {gate}/go ]; do sleep 0.1; done; seq 2 | tee made"}
    )

    def in_tmux(server, *arguments):
        return opened.enter_context(contextlib.closing(Tmux(person, server, *arguments)))

    def begin_turn(name):
        model.script(Shell("sh count"), ANSWER)
        tmux = in_tmux(name, "--name", name, "--mount", f"{gate}:rw", *model.flags, *COMMANDS[agent])
        eventually(lambda: person.states().get(name) == "running")
        assert person.wait(name) == "idle"
        tmux.call("send-keys", "-l", "Count to two")
        eventually(lambda: "Count to two" in tmux.pane())
        tmux.call("send-keys", "Enter")
        eventually((gate / "began").exists)
        return tmux

    def finish_turn(name):
        (gate / "go").touch()
        eventually(lambda: "two lines" in person.peek(name))
        assert person.wait(name) == "idle"
        assert "+2" in person.containment("diff", name).stdout
        for file in ("began", "go"):
            (gate / file).unlink()

    with Model(person.root) as model, contextlib.ExitStack() as opened:
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
        whole = begin_turn("whole")
        finish_turn("whole")

        begin_turn("split").close()
        eventually(lambda: not person.json("status", "split")["attached"])
        assert person.json("status", "split")["activity"] == "working"
        finish_turn("split")
        again = in_tmux("again", "attach", "split")
        try:
            eventually(lambda: steady(again.pane()) == steady(whole.pane()))  # hints come and go
        except AssertionError:
            assert steady(again.pane()) == steady(whole.pane())
        assert "two lines" in again.pane()
        again.call("send-keys", "-l", "Still here")
        eventually(lambda: "Still here" in again.pane())
