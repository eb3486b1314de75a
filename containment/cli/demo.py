"""`demo`: a whole session with a scripted agent, from the first request to the merge."""

import shlex
import signal
import subprocess
import time
from argparse import Namespace

from containment.checks.demo import NAME, Demo, check_permitted, prepare_demo
from containment.cli.common import CliParser, has_screen, show
from containment.host.team_policy import load_ceiling
from containment.session.handle import Session

_NEXT_STEPS = """The demo's project and session are deleted. Next, in a repository of your own:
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
    return 0 if status == 128 + signal.SIGHUP else status  # the person quit before the script's end


def _play_unattended(demo: Demo, options: list[str]) -> int:
    """Without a terminal, play the person's part too, by the commands that they would type."""

    def type_(*words: str) -> int:
        show(f"\n$ containment {shlex.join(words)}")
        with demo.running(*words, stdin=subprocess.DEVNULL) as command:
            return command.wait()

    show("There is no terminal, so the demo plays your part too. On one, it opens the TUI.")
    with demo.running("run", "--ask", *options, *demo.session, stdin=subprocess.DEVNULL) as run:
        while run.poll() is None:
            for request in Session(NAME).requests():
                if status := type_("approve", NAME, request["id"], "--for", "5m"):
                    return status
            time.sleep(0.05)
    return run.returncode or type_("diff", NAME) or type_("merge", NAME, "--yes")
