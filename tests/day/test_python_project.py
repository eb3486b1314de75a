"""A day on a Python project: three sessions of the real opencode, two upgrades, a conflict, four merges."""

import contextlib
import sys

import pytest

from containment import __version__
from tests.support.installation import Installation
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, eventually
from tests.support.terminal import YES, Terminal
from tests.test_released import unpack_release

SOURCE = "src/greeting.py"
TESTS = ".venv/bin/python -Bm unittest tests/*.py"
TEST = """import unittest, greeting
class Test(unittest.TestCase):
    def test_name(self):
        self.assertIn("{0}", greeting.greet("{0}"))
"""
TASKS = {
    "warm": f"sed -i s/Hello/Welcome/ {SOURCE}",
    "loud": f"""sed -i 's/[.]"/!"/' {SOURCE}; git commit -qam 'End with an exclamation mark'""",
    "tested": "sed s/Ada/Grace/g tests/test_ada.py > tests/test_grace.py",
}
RESOLVE = f"sed -i '/^[<=>]/d; /Welcome/d; s/Hello/Welcome/' {SOURCE}"


def make_project(person):
    """Its virtual environment has one dependency, and an editable install of the project."""
    code = 'from names import tidy\n\n\ndef greet(name):\n    return f"Hello, {tidy(name)}."\n'
    person.commit({".gitignore": ".venv/\n", SOURCE: code, "tests/test_ada.py": TEST.format("Ada")})
    person.call(sys.executable, "-m", "venv", "--without-pip", ".venv")
    (site,) = person.repository.glob(".venv/lib/*/site-packages")
    person.write({"names.py": "tidy = str.strip\n", "greeting.pth": f"{person.repository}/src\n"}, site)


def review(terminal, name):
    """From the overview."""
    terminal.wait_for("d review", f"{name} · project")
    if not any(line.startswith("▌") and f"{name} · " in line for line in terminal.lines):
        terminal.click(f"{name} · project")
    terminal.wait_for(f"─ {name} ─")
    terminal.type("d")
    terminal.wait_for(f"Review {name}", "m merge")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(600)
def test_three_sessions_outlive_the_terminal_and_an_upgrade_and_all_land(person):
    make_project(person)
    installed = Installation(person)
    person.sh("echo kept >> README.md", "--name", "old", env=unpack_release(person.root / "release"))
    person.environment |= {
        "ANTHROPIC_API_KEY": "made-up-key",
        "PATH": f"{AGENTS}:{person.environment['PATH']}",
    }

    with installed.in_use(), contextlib.ExitStack() as opened:

        def attach():
            return opened.enter_context(Terminal(person, "attach", program=installed.command))

        models = {}
        for name, task in TASKS.items():
            (person.root / name).mkdir()
            models[name] = model = opened.enter_context(Model(person.root / name))
            model.script(Shell(f"{task}; {TESTS}"), "That is done.")
            person.detach(
                name, *model.flags, "opencode", "--prompt", f"Make it {name}", env=model.environment
            )
        terminal = attach()
        terminal.wait_for("Running 3", "Kept 1")
        terminal.hang_up()

        version = installed.package / "__init__.py"
        version.write_text(version.read_text().replace(__version__, "99.0"))
        assert "99.0" in person.containment("--version").stdout

        for name, model in models.items():
            assert "\nOK" in eventually(lambda model=model: model.results, 300)[0]
            eventually(lambda name=name: "That is done." in person.peek(name))
        terminal = attach()
        terminal.wait_for("3 idle", *(f"Make it {name}" for name in TASKS), f"loud also changed {SOURCE}")
        assert "tested also changed" not in terminal.screen

        review(terminal, "warm")
        terminal.type(f"t{TESTS}\r")
        terminal.wait_for("✓ check passed")
        terminal.type("m" + YES)
        terminal.wait_for("Merged 1 file")

        review(terminal, "loud")
        terminal.type("m" + YES)
        terminal.wait_for("1 conflict", "Your checkout is untouched.")
        terminal.type("s")
        terminal.wait_for("Came in: 1 file", "Ctrl+Y ask the agent to resolve it")
        models["loud"].script(Shell(f"{RESOLVE}; {TESTS}"), "Both are kept.")
        terminal.type(YES)
        terminal.wait_for("Both are kept.")
        assert f"we both changed {SOURCE}" in models["loud"].heard
        terminal.command("d")
        terminal.wait_for("Review loud", "m merge")
        terminal.type("t")
        terminal.wait_for("Which command runs", TESTS)  # as it was typed for the first session
        terminal.type("\r")
        terminal.wait_for("✓ check passed")
        terminal.type("m" + YES)
        terminal.wait_for("Merged 1 file")
        terminal.wait_for_absence("Review loud")
        terminal.command("D")
        assert terminal.wait_for_exit() == 0

        for name in ("tested", "old"):
            person.containment("merge", name)
        person.containment("stop", "--all")
        assert person.states() == dict.fromkeys([*TASKS, "old"], "merged")

    assert '"Welcome, {tidy(name)}!"' in (person.repository / SOURCE).read_text()
    assert "End with an exclamation mark" in person.git("log", "--format=%s")
    assert person.git("show", "HEAD:README.md") == "hello\nkept"
    assert "Ran 2 tests" in person.call("sh", "-c", TESTS, env={"PYTHONPATH": ""}).stderr
    assert person.git("status", "--porcelain") == ""
