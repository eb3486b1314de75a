"""The relay's modules in one file."""

import marshal
import re
import shutil
import subprocess
import sys

import pytest

from containment.directories import PACKAGE
from containment.inside.relay_messages import TO_RELAY, RelayReady
from containment.sandbox.containers import packing

GREETING = TO_RELAY.encode(RelayReady())


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """A copy that a test may change."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(packing.code_snapshot, "package", lambda: tmp_path)
    return shutil.copytree(PACKAGE / "inside", tmp_path / "inside", ignore=shutil.ignore_patterns("*.pyc"))


def run_relay(inside, packed):
    """What it says before its wire ends, and the files from which it took Python's code."""
    (file := inside.parent / "modules").write_bytes(packed)
    command = [sys.executable, "-I", "-S", "-v", inside / "packed.py", file, "relay"]
    result = subprocess.run(command, input=b"", capture_output=True, check=True)
    files = re.findall(r"# code object from (.*)", result.stderr.decode())
    return result.stdout, [name for name in files if "/encodings/" not in name]


def test_the_relay_needs_no_other_file_of_code(inside):
    greeting, files = run_relay(inside, packing.packed_modules())
    assert (GREETING in greeting, files) == (True, [])


def test_what_the_file_lacks_is_imported_as_usual(inside):
    modules = marshal.loads(packing.packed_modules())
    del modules["json.decoder"], modules["inside.mux"]
    greeting, files = run_relay(inside, marshal.dumps(modules))
    assert (GREETING in greeting, len(files)) == (True, 2)


def test_it_is_made_once_and_again_when_a_source_changes(inside, tmp_path):
    packing.packed_modules()
    (cached,) = (tmp_path / "cache").rglob("modules/*")
    first = cached.stat().st_ino
    packing.packed_modules()
    assert cached.stat().st_ino == first
    relay = inside / "relay_messages.py"
    relay.write_text(relay.read_text().replace(f"Schema({TO_RELAY.version},", "Schema(77,"))
    assert b'{"v":77,"method":"ready"' in run_relay(inside, packing.packed_modules())[0]


@pytest.mark.parametrize("damage", [b"", b"\xff", marshal.dumps(1), marshal.dumps(({}, b""))[:-2]])
def test_a_damaged_cache_is_made_again(inside, tmp_path, damage):
    names = marshal.loads(packing.packed_modules()).keys()
    (cached,) = (tmp_path / "cache").rglob("modules/*")
    cached.write_bytes(damage)
    assert marshal.loads(packing.packed_modules()).keys() == names


@pytest.mark.slow
def test_a_module_that_cannot_be_imported_fails_where_it_is_run(inside):
    (inside / "mux.py").write_text("raise ImportError('no such library')")
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_relay(inside, packing.packed_modules())
    assert b"no such library" in caught.value.stderr


def test_an_engine_is_asked_before_the_event_loop_and_the_gateway_are_imported():
    modules = "containment.session.startup, containment.sandbox.containers.backend"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {"docker", "asyncio", "uvloop", "cryptography"}.intersection(loaded) == {"docker"}
