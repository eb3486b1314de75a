"""`demo`: a scripted agent's session, from a request through the overview to the merge."""

import functools
import shlex
import signal
import subprocess
import sys
import time
from argparse import Namespace

from containment.checks.demo import NAME, Demo, check_permitted, prepare_demo
from containment.cli.common import CliParser, has_screen, show
from containment.host.team_policy import load_ceiling
from containment.session.handle import Session
from containment.session.record import State

_NEXT_STEPS = """The demo's project and sessions are deleted. Next, in a repository of your own:
  containment opencode     or claude, codex, gemini, aider, or any command
  containment verify       try to break out of a sandbox on this machine"""


def demo_arguments(parser: CliParser) -> None:
    parser.epilog = "It uses none of your settings or keys, and deletes all that it made."
    parser.add_argument("--backend", metavar="BACKEND", help="the kind of sandbox; `doctor` lists them")


def demo_command(arguments: Namespace) -> int:
    check_permitted(load_ceiling())
    options = ["--backend", arguments.backend] if arguments.backend else []
    play = _play_in_tui if has_screen() else _play_unattended
    with prepare_demo() as demo:
        status, merged = play(demo, options), demo.merged()
    if status == 0:
        outcome = f"The project gained what was reviewed, and nothing else:\n\n{merged}"
        show(f"\n{outcome if merged else 'Nothing was merged, so the project stayed as it was.'}")
        show(f"\n{_NEXT_STEPS}")
    return status


def _play_in_tui(demo: Demo, options: list[str]) -> int:
    with demo.running(*options, *demo.session) as tui:
        status = tui.wait()
    if Session(NAME).state is State.RUNNING:
        status = _come_back_by_the_overview(demo, options)
    return 0 if status == 128 + signal.SIGHUP else status  # the person quit before the script's end


def _come_back_by_the_overview(demo: Demo, options: list[str]) -> int:
    show("You have detached. The agent runs on, and would outlive this terminal too.")
    show("A second agent now joins it, on a copy of its own.")
    if status := _type(demo, "--detach", *options, *demo.second_session) or _type(demo, "ls"):
        return status
    show("\nPress Enter to see both in the overview. Leave that with q to go on.")
    sys.stdin.readline()
    if status := _type(demo, "attach"):
        return status
    command = {State.RUNNING: "attach", State.KEPT: "review"}.get(Session(NAME).state)
    return _type(demo, command, NAME) if command else 0


def _play_unattended(demo: Demo, options: list[str]) -> int:
    """Without a terminal, play the person's part too, by the commands that they would type."""
    type_ = functools.partial(_type, demo, stdin=subprocess.DEVNULL)
    show("There is no terminal, so the demo plays your part too. On one, it opens the TUI.")
    with demo.running("run", "--ask", *options, *demo.session, stdin=subprocess.DEVNULL) as run:
        while run.poll() is None:
            for request in Session(NAME).requests():
                if status := type_("approve", NAME, request["id"], "--for", "5m"):
                    return status
            time.sleep(0.05)
    return (
        run.returncode
        or type_("--detach", *options, *demo.second_session)
        or type_("ls")
        or type_("diff", NAME)
        or type_("merge", NAME, "--yes")
    )


def _type(demo: Demo, *words: str, stdin: int | None = None) -> int:
    """Run a command of containment's, and show it as if the person had typed it."""
    show(f"\n$ containment {shlex.join(words)}")
    with demo.running(*words, stdin=stdin) as command:
        return command.wait()
