"""A person at a shell: a throwaway HOME, a git repository in it, and the real command line."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from containment.session.control import socket_address

PROJECT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("CONTAINMENT_TEST_TOOLS", PROJECT / ".tools"))
AGENTS = TOOLS / "node_modules" / ".bin"
IMAGE = "localhost/workbench:latest"  # in TOOLS/image.tar, which a remote engine or cluster loads
GIT = shutil.which("git")
CONTAINMENT = (sys.executable, "-m", "containment")
_STARTS = ("run", "sh", "--name", "--detach", "--backend")  # first words of the usual ways to start a session


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"never became true: {condition}"
        time.sleep(min(0.02 + 2 * (now - began), 0.5))  # a costly look takes the processor from other tests


def listener_of(path):
    """The process that listens on a socket, or None."""
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_UNIX) as stream,
        socket_address(path) as address,
    ):
        stream.settimeout(5)
        stream.connect(address)
        return int.from_bytes(stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)
    return None


class Person:
    shared_code = None  # in tests, a `SharedCode`. Without one, the first start copies the code

    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.repository = self.home / "project"
        self.repository.mkdir(parents=True)
        self.state = self.home / ".local/state/containment"
        self.config = self.home / ".config/containment"
        self.environment = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "PYTHONPATH": str(PROJECT),
            # None of this machine's own package settings.
            "PIP_CONFIG_FILE": str(self.home / "pip.conf"),
            "npm_config_globalconfig": os.devnull,
            # Nor its engines.
            **dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), f"unix://{root}/no-engine"),
            # Nor its desktop, which an alert would reach.
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={root}/no-desktop",
        }
        self._started = []
        (self.home / ".gitconfig").write_text("[user]\nname = Test Person\nemail = person@example.test\n")
        (self.home / "pip.conf").write_text("[global]\nindex-url =\nextra-index-url =\n")
        self.git("init", "-q", "-b", "main")
        self.commit({"README.md": "hello\n"})

    def write(self, files, under=None):
        for name, content in files.items():
            path = (under or self.repository) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def configure(self, *lines):
        """Add to the person's config.toml."""
        self.config.mkdir(parents=True, exist_ok=True)
        with (self.config / "config.toml").open("a") as config:
            config.writelines(f"{line}\n" for line in lines)

    def commit(self, files, message="change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", message)

    def git(self, *arguments, cwd=None):
        return self.call("git", *arguments, cwd=cwd).stdout.strip()

    def call(self, *command, status=0, cwd=None, input="", env=None, timeout=120):
        """Run a host command and check its exit status; None accepts any."""
        result = subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.repository,
            env=self.environment | (env or {}),
            input=input,
            capture_output=True,
            text=isinstance(input, str),
            timeout=timeout,
        )
        assert status in (None, result.returncode), (
            f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        )
        return result

    def prepare_for(self, arguments):
        """Before containment runs with these."""
        if self.shared_code and arguments and arguments[0] in _STARTS and not self.state.exists():
            self.shared_code.link_into(self.state)

    def containment(self, *arguments, **options):
        self.prepare_for(arguments)
        return self.call(*CONTAINMENT, *arguments, **options)

    def sh(self, script, *flags, **options):
        """Run a shell script in a new session."""
        return self.containment("run", *flags, "--", "sh", "-c", script, **options)

    def json(self, *arguments):
        return json.loads(self.containment(*arguments, "--json").stdout)

    def states(self):
        return {session["name"]: session["state"] for session in self.json("ls")}

    def inside(self, name, script, **options):
        """Run a shell script in a session that exists."""
        return self.containment("exec", name, "--", "sh", "-ec", script, **options)

    def age(self, name, days):
        path = self.state / "sessions" / name / "session.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"updated": time.time() - days * 86400}))

    def git_that(self, *, before=":", after=":", on="update-ref"):
        """An environment whose git runs shell commands around one subcommand. $PPID is its caller."""
        hook = f'case "$*" in *{on}*) %s;; esac'
        self.write(
            {"bin/git": f'#!/bin/sh\n{hook % before}\n{GIT} "$@" || exit\n{hook % after}\n'}, self.root
        )
        (self.root / "bin/git").chmod(0o755)
        return {"PATH": f"{self.root}/bin:{self.environment['PATH']}"}

    def mounted_agent(self, name):
        """The end of a command line that runs an agent of one file in an image that lacks it."""
        (self.root / "agent").mkdir()
        copy = shutil.copy(AGENTS / name, self.root / "agent")
        return ["--mount", copy, "--", copy]

    def log(self, name, event=None):
        entries = map(json.loads, self.containment("log", name, "--json").stdout.splitlines())
        return [entry for entry in entries if event in (None, entry["event"])]

    def start(self, *arguments):
        """Start containment in the background, on pipes. It is ended with the test."""
        self.prepare_for(arguments)
        process = subprocess.Popen(
            [*CONTAINMENT, *map(str, arguments)],
            cwd=self.repository,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def detach(self, name, *arguments, **options):
        """Start a session in the background. It is ended with the test."""
        assert self.containment("--detach", "--name", name, *arguments, **options).stdout == f"{name}\n"

    def peek(self, name):
        return self.containment("peek", name).stdout

    def wait(self, name):
        return self.containment("wait", name, "--timeout", "100s").stdout.strip()

    def leave(self):
        moved = self.environment.get("XDG_STATE_HOME")
        for path in (Path(moved, "containment") if moved else self.state).glob("sessions/*/terminal.sock"):
            if (host := listener_of(path)) not in (None, os.getpid()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(host, signal.SIGKILL)  # which stops its session
        for process in self._started:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                stream.close()
