"""The copy of its code that a session keeps. tests/conformance deletes the installation on each backend."""

import os
import sys

import pytest

from containment.code_snapshot import LATE_LIBRARIES
from tests.support.box import Box
from tests.support.installation import Installation
from tests.support.person import PROJECT, eventually
from tests.support.terminal import Terminal
from tests.test_package import LAYERS, imports_of

VERSION = "tail -1 /run/containment/inside/__init__.py"


@pytest.fixture
def person(person):
    person.shared_code = None
    return person


def copies(person):
    return set((person.state / "code").iterdir())


def wait_for_supervisors(person):
    """They outlive `run` for a moment."""
    for lock in person.state.glob("code/*/lock"):
        person.call("flock", lock, "true")


@pytest.mark.slow
def test_an_upgrade_reaches_only_later_sessions_and_unused_copies_go(person):
    installed = Installation(person)

    def upgrade(version):
        person.write({"inside/__init__.py": f"# {version}"}, under=installed.package)

    with installed.in_use():
        upgrade("one")
        old, twin = Box(person, name="old"), Box(person, name="twin")
        (first,) = copies(person)
        upgrade("two")
        late = installed.package / "gateway/client.py"
        late.write_text("raise SystemExit('of another version')")
        new = Box(person, name="new")
        assert (old.ok(VERSION), twin.ok(VERSION), new.ok(VERSION)) == ("# one", "# one", "# two")
        old.ok("touch made")
        old.host("rollback", "c1")
        old.fails("ls made")
        assert "containment request" in old.ok("curl -sS http://unlisted.test/")

        twin.ok("touch made")
        for box in (twin, new):
            box.finish()
        late.write_bytes((PROJECT / "containment/gateway/client.py").read_bytes())
        upgrade("three")
        assert person.containment("exec", "twin", "--", *VERSION.split()).stdout == "# three"
        assert first in copies(person) and old.ok(VERSION) == "# one"
        old.finish()
        wait_for_supervisors(person)
        person.sh("true")
        assert len(copies(person)) == 1 and first not in copies(person)


def test_the_copy_cannot_be_written_from_inside_or_granted(person):
    for backend in ("bwrap", "landlock"):
        box = Box(person, "--backend", backend, name=backend)
        (copy,) = copies(person)
        inside = "/run/containment/inside" if backend == "bwrap" else copy / "containment/inside"
        box.ok(f"cat {inside}/request.py")
        for attempt in (f"echo >> {inside}/request.py", f"touch {inside}/__pycache__/new", f"rm {copy}/lock"):
            box.fails(attempt)
        assert "own files" in box.host("grant", "path", f"{copy}:rw", "--yes", status=125).stderr


@pytest.mark.parametrize("emptied", ["containment/inside/init.py", "manifest"])
def test_a_damaged_copy_and_a_killed_draft_are_replaced(person, emptied):
    person.sh("true")
    (damaged,) = copies(person)
    wait_for_supervisors(person)
    os.truncate(damaged / emptied, 0)
    person.write({"code/draft-0/containment/half.py": ""}, under=person.state)
    assert person.sh("echo ran").stdout == "ran\n"
    assert len(copies(person)) == 1 and damaged not in copies(person)


def run_with_pin(person, body, before=(), **options):
    """Run a command whose front end does `body` in place of pinning the code."""
    script = f"""
import os, shutil, containment.code_snapshot as it, containment.cli.main as cli
real, front_end = it.pin, os.getpid()
def pin():
    if os.getpid() != front_end:
        return real()
    {body}
it.pin = pin
cli.main()
"""
    return person.call(*before, sys.executable, "-c", script, "run", "--", "echo", "ran", **options)


def test_the_supervisor_pins_anew_if_the_front_ends_copy_has_gone(person):
    assert run_with_pin(person, "shutil.rmtree(copy := real()); return copy").stdout == "ran\n"
    assert len(copies(person)) == 1


def test_no_session_starts_if_the_front_end_cannot_pin(person):
    lock = person.root / "lock"  # the supervisor inherits it, and so holds it until it has ended
    said = run_with_pin(person, "raise OSError(28, 'No space left')", before=("flock", lock), status=125)
    person.call("flock", lock, "true")
    assert "space" in said.stderr and not (person.state / "sessions").exists()


@pytest.mark.slow
def test_first_starts_at_the_same_time_all_work(person):
    runs = [person.start("run", "--", "sh", "-c", "containment request --help") for _ in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    eventually(lambda: person.sh("true") and len(copies(person)) == 1)


def test_every_library_of_a_supervisor_is_kept_or_loaded_at_its_start():
    used = {
        name.partition(".")[0]
        for layer in set(LAYERS[LAYERS.index("session") :]) - {"terminal"}
        for path in (PROJECT / "containment" / layer).rglob("*.py")
        for name in imports_of(path)
    }
    at_start = {"containment", "docker", "dotenv", "javaproperties", "platformdirs", "uvloop"}
    used -= {"genai_prices", "dnf", "rpm"}  # processes of their own load them
    assert used - sys.stdlib_module_names - at_start <= set(LATE_LIBRARIES)


def test_the_tui_reaches_the_review_after_the_package_is_deleted(person):
    installed = Installation(person)
    person.write({"config.toml": 'tui.theme = "nord"\n'}, under=person.config)
    script = "echo ready-$((6 * 7)); read _; echo 'made = 1' > made.py"
    with installed.in_use(), Terminal(person, "sh", "-c", script, program=installed.command) as terminal:
        terminal.wait_for("ready-42")
        installed.delete(installed.package)
        terminal.type("\r")
        terminal.wait_for("keep for later", "made = 1")
        assert "theme" not in terminal.screen
        terminal.type("q")
        assert terminal.wait_for_exit() == 0


def test_a_module_that_goes_just_after_it_was_found_comes_from_the_copy(person):
    installed = Installation(person)
    script = (
        "import importlib.util as util, os; from containment import code_snapshot; code_snapshot.pin()\n"
        "spec = util.find_spec('containment.units'); os.unlink(spec.origin)\n"
        "spec.loader.exec_module(units := util.module_from_spec(spec)); print(units.parse_duration('2m'))"
    )
    with installed.in_use():
        assert float(person.call(installed.command[0], "-c", script).stdout) == 120
