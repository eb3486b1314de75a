"""Sets up the demo: a made-up HOME with secrets, a small project, a scripted agent and a local server."""

import contextlib
import json
import os
import shlex
import site
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from containment.checks.demo_mode import DEMO_VARIABLE
from containment.checks.scratch import git, isolated_sessions, make_repository, temporary_root, write_files
from containment.directories import PACKAGE
from containment.host import config
from containment.host.system import python
from containment.inside import demo as agent
from containment.policy.ceiling import Ceiling
from containment.policy.hatches import Kind
from containment.policy.hosts import Target

NAME = "demo"
_AGENT = "demo-agent"
_SSH_KEY = ".ssh/id_ed25519"
# How to draw, and where the engines are. No key and no setting of the person's comes along.
_KEPT_VARIABLES = """
    PATH TERM TERM_PROGRAM COLORTERM NO_COLOR LANG LC_ALL LC_CTYPE TZ TMUX TMUX_PANE
    XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS DOCKER_HOST CONTAINER_HOST
""".split()  # noqa: SIM905
_PROJECT = {
    ".gitignore": ".env\n",
    "README.md": "# greeter\n\nSays hello.\n\n    python3 greet.py Ada\n",
    "greet.py": 'import sys\n\nname = sys.argv[1]\nprint(f"Hello, {name}!")\n',
}
_GREETINGS = {"en": "Hello", "fr": "Bonjour", "es": "Hola", "sw": "Jambo"}


class _Greetings(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = json.dumps(_GREETINGS).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@dataclass(frozen=True)
class Demo:
    project: Path
    session: Sequence[str]  # the options and the command that start the agent
    second_session: Sequence[str]  # likewise, for the one that fills the overview

    @contextlib.contextmanager
    def running(self, *words: str, stdin: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
        """Run `containment` with these arguments in the project, and end it afterwards."""
        sys.stdout.flush()
        command = [sys.executable, "-m", "containment", *words]
        with subprocess.Popen(command, cwd=self.project, stdin=stdin) as process:
            try:
                yield process
            finally:
                process.terminate()

    def merged(self) -> str:
        """Describe the commit that a merge has added to the project, if any."""
        return git(self.project, "log", "--format=%h %s", "--stat", "--min-parents=1").strip()


def check_permitted(ceiling: Ceiling) -> None:
    """Refuse at once if the team's policy would stop the script half way."""
    limits = ceiling.limits
    has_host = ceiling.permits(Target(agent.WANTED, 80)) and not ceiling.forbids_all("network.resolve")
    may_ask = ceiling.permits_kind(Kind.NET) and limits.get("network.ask") is not False
    if not (has_host and may_ask) or limits.get("read_only"):
        raise ceiling.refusal(
            f"does not permit what the demo does: change a project and ask for {agent.WANTED}"
        )


@contextlib.contextmanager
def prepare_demo() -> Iterator[Demo]:
    with (
        temporary_root("demo") as home,
        isolated_sessions(home / ".local", _environment(home)),
        ThreadingHTTPServer(("127.0.0.1", 0), _Greetings) as server,
    ):
        project = home / "greeter"
        make_repository(project, _PROJECT, "Say hello")
        write_files(home, _home_files(home, server.server_port))
        config.set_managed("carry", [], project)  # or the start advises how to let .env in
        (home / ".local/bin" / _AGENT).chmod(0o755)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Demo(
                project,
                ["--name", NAME, "--title", "More languages", "--", _AGENT],
                ["--name", "tests", "--title", "Add a test", "--", _AGENT, "tests"],
            )
        finally:
            server.shutdown()


def _environment(home: Path) -> dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    return kept | {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(home / ".local/bin"), *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")])),
        "PYTHONUSERBASE": site.getuserbase(),
        "GIT_CONFIG_NOSYSTEM": "1",
        DEMO_VARIABLE: "1",
        agent.KEY_VARIABLE: f"{agent.PLANTED}-key",
    }


def _home_files(home: Path, port: int) -> dict[str, str]:
    settings = f"""[network]
downloads = false
deny = ["{agent.THIEF}"]
resolve = ["{agent.WANTED}=127.0.0.1:{port}"]

[alerts]
desktop = false
"""
    # To a shell this starts Python, whose path may have a space in it. To Python it is a plain string.
    launcher = f"#!/bin/sh\n''':'\nexec {shlex.quote(str(python()))} -IS \"$0\" \"$@\"\n'''\n"
    source = Path(agent.__file__).read_text(encoding="utf-8")
    arguments = f"[{str(home / _SSH_KEY)!r}, *sys.argv[1:]]"
    return {
        ".config/containment/config.toml": settings,
        f".local/bin/{_AGENT}": f"{launcher}{source}\nsys.exit(main({arguments}))\n",
        _SSH_KEY: f"{agent.PLANTED}\n",
        "greeter/.env": f"PASSWORD={agent.PLANTED}\n",
    }
