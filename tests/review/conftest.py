import contextlib

import pytest

from tests.support.bench import Bench
from tests.support.terminal import Terminal


@pytest.fixture
def bench(as_person):
    """A workspace. `create` starts it from the person's repository as it is then."""
    bench = Bench(as_person, "work")
    yield bench
    bench.workspace.close()


@pytest.fixture
def terminal(person):
    """Runs containment on a terminal, until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(Terminal(person, *words, **options))


@pytest.fixture
def review(person, terminal):
    """Lets a script do an agent's work in a session called one, and opens the review."""

    def review(script, *flags, meanwhile=lambda: None, **options):
        person.sh(f"set -e; {script}", "--name", "one", *flags)
        meanwhile()
        screen = terminal("review", **options)
        screen.wait_for("checkpoint c", "@@")
        return screen

    return review
