"""Record the real programs for the fidelity tests: `python -m scripts.record [PROGRAM…]`."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.support import network
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, PROJECT, Person
from tests.support.terminal import Terminal
from tests.tui.test_fidelity import WINDOW

SOURCE = "".join(
    f'def greet_{n}(name):\n\treturn f"héllo, 世界 e\u0301 {{name}}"  # {n}\n\n' for n in range(40)
)
ANSWER = (
    "## Done\n\nThe file has **120 lines** (世界).\n\n```python\ndef greet(name):\n    return name\n```\n"
)
AGENT_KEYS = {
    "opencode": "ANTHROPIC_API_KEY",
    "claude": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
READY = {"opencode": "Ask anything", "claude": "Claude Code", "codex": "Codex", "gemini": "Type your message"}
DONE = {"codex": "Worked for"}
EDITORS = {
    "vim": (
        ["vim", "-u", "DEFAULTS", "-c", "set number cursorline", "greet.py"],
        ["\x04", "/name\r", ":vsplit\r", "Vjj", "d", "Onew 世界\x1b", "G", "\x15", ":only\r"],
    ),
    "less": (["less", "-N", "greet.py"], [" ", "/name\r", "n", "k", "k", "G", "b", "g"]),
}


@contextlib.contextmanager
def person_with_agents():
    """Somebody who has the real agents on their PATH, and the model server that those reach."""
    network.isolate()
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        Model(Path(folder)) as model,
    ):
        person = Person(Path(folder))
        person.environment |= model.environment
        person.environment |= {"PATH": f"{AGENTS}:{person.environment['PATH']}", "COLORTERM": "truecolor"}
        yield person, model


def record(program):
    with person_with_agents() as (person, model):
        person.commit({"greet.py": SOURCE})
        model.script(Shell("wc -l greet.py"), ANSWER)
        command, keys = EDITORS.get(program, ([program], ["How long ", "is greet.py?", "\r"]))
        key = {AGENT_KEYS[program]: "made-up-key"} if program in AGENT_KEYS else {}
        with Terminal(person, "--name", "take", *model.flags, *command, size=WINDOW, env=key) as terminal:
            terminal.wait_for(READY.get(program, "greet_0"))
            time.sleep(5)
            for typed in keys:
                terminal.type(typed)
                time.sleep(1 if key else 0.3)
            terminal.wait_for(DONE.get(program, "120 lines") if key else "greet")
            time.sleep(1)
            cast = (person.state / "sessions/take/terminal.cast").read_bytes()
        person.containment("stop", "take", status=None)
    (PROJECT / f"tests/tui/recordings/{program}.cast").write_bytes(cast)


if __name__ == "__main__":
    for name in sys.argv[1:] or [*AGENT_KEYS, *EDITORS]:
        record(name)
