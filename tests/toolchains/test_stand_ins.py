"""A command cannot tell that a stand-in lies between it and the package manager."""

import os
import signal
import subprocess

import pytest

from containment.host import system
from containment.host.toolchains import scripts_off
from tests.support.person import PROJECT

# Says which signals it gets, until its input ends.
LISTENER = """#!/usr/bin/python3
import os, signal, sys
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
    if signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, lambda number, _: os.write(1, f"got {number}\\n".encode()))
print("ready", "terminal" * os.isatty(2), os.environ.get("npm_config_@corp:registry"), flush=True)
sys.stdin.read()
print("the end", file=sys.stderr)
sys.exit(3)
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Has the stand-ins on PATH, and LISTENER behind each."""
    monkeypatch.setattr(system, "INSIDE_PROGRAMS", PROJECT / "containment/inside")
    monkeypatch.setattr(scripts_off, "_SKIPPED", tmp_path / "skipped")
    monkeypatch.chdir(tmp_path)
    for name in ("npm", "uv"):
        for folder, text in (("first", scripts_off._stand_in(name, "never")), ("real", LISTENER.encode())):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / name).write_bytes(text)
            (tmp_path / folder / name).chmod(0o755)
    path = f"{tmp_path}/first:{tmp_path}/real:/usr/bin:/bin"
    return scripts_off._SWITCHES | {"PATH": path, "HOME": str(tmp_path), "npm_config_@corp:registry": "kept"}


def start(environment, *command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command, env=environment, text=True, **pipes)
    assert process.stdout.readline().split() == ["ready", "kept"]
    return process


@pytest.mark.parametrize("command", ["npm install", "npm test", "uv sync", "uv run x"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_it_dies_of_a_signal_with_the_manager(environment, command, number):
    process = start(environment, *command.split())
    with process:
        process.send_signal(number)
        assert process.wait() == -number
        assert process.stdout.read() == ""  # which ends with the manager, whose input is still open


@pytest.mark.parametrize("command", ["npm install", "uv sync"])
def test_the_status_and_streams_are_the_managers_and_an_ignored_signal_stays_ignored(environment, command):
    process = start(environment, "nohup", *command.split())
    process.send_signal(signal.SIGHUP)
    assert process.communicate() == ("", "the end\n") and process.returncode == 3


def test_in_a_terminal_the_manager_has_one_and_gets_ctrl_c_once(environment):
    main, terminal = os.openpty()
    process = subprocess.Popen(["uv", "sync"], env=environment, preexec_fn=lambda: os.login_tty(terminal))
    os.close(terminal)
    seen = b""
    with open(main, "rb"):  # closing it ends the process, should the test fail
        for keys, text in ((b"", b"terminal"), (b"\x03", b"got 2"), (None, b"got 1"), (b"\x04", b"the end")):
            # SIGINT is dealt with by the time that SIGHUP has been passed on.
            process.send_signal(signal.SIGHUP) if keys is None else os.write(main, keys)
            while text not in seen:
                seen += os.read(main, 1000)
        assert process.wait() == 3
    assert seen.count(b"got 2") == 1


def test_it_starts_with_an_interpreter_whose_path_has_a_space(environment, tmp_path, monkeypatch):
    (python := tmp_path / "my python").symlink_to(system.python())
    monkeypatch.setattr(system, "python", lambda: python)
    (tmp_path / "first/npm").write_bytes(scripts_off._stand_in("npm", "never"))
    assert subprocess.run(["npm", "test"], env=environment, input=b"", capture_output=True).returncode == 3


def test_pip_still_shows_why_a_build_failed(person):
    project = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": project, "own.py": "raise SystemExit('the' + ' cause')"}
    person.commit(files | {".containment.toml": "install_scripts = false"})
    assert "the cause" in person.sh("pip install --user --no-index .", status=1).stderr
