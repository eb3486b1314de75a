"""A session can be mirrored on every backend."""

from pathlib import Path

import pytest

from tests.support.person import eventually


@pytest.mark.slow_variants
def test_a_mirror_and_its_session_follow_each_other_stopped_and_running(person):
    person.sh("echo 1 > a; echo 'all:' > Makefile", "--name", "s", *person.flags)
    folder = Path(person.containment("mirror", "s").stdout.strip())
    assert (folder / "a").read_text() == "1\n" and not (folder / "Makefile").exists()
    (folder / "a").write_text("2\n")
    script = "cat a; echo 3 > b; until cat c 2> /dev/null; do sleep 0.1; done"
    running = person.start("exec", "s", "--", "sh", "-c", script)
    assert running.stdout.readline() == "2\n"
    eventually((folder / "b").exists)
    (folder / "c").write_text("4\n")
    assert running.stdout.readline() == "4\n"
    assert running.wait() == 0
