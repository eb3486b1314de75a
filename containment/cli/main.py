"""The entry point: finds the command, runs it, and turns an error into a message and a status."""

import contextlib
import importlib
import io
import os
import signal
import sys
from typing import NoReturn

from containment import __version__
from containment.cli.commands import COMMANDS, GROUPS
from containment.cli.common import CliParser, tell
from containment.errors import FAILED, ContainmentError
from containment.loading import importing

_USAGE = """containment [OPTIONS] AGENT [ARGS…]
       containment [OPTIONS] -- COMMAND…
       containment SUBCOMMAND …"""
_ABOUT = """Run a coding agent in a disposable sandbox, and review its work before it lands.

examples:
  containment opencode                       run opencode in a sandbox, in the terminal UI (TUI)
  containment --allow docs.rs claude -c      allow one more host; -c goes to claude
  containment run --offline -- make test     run a command with no TUI and no network
  containment attach                         see every session, and return to one
  containment review                         review a session's changes, and merge them"""


def parser_for(name: str | None) -> CliParser:
    """Build a subcommand's parser, or with None the main one."""
    if name:
        parser = CliParser(prog=f"containment {name}", description=COMMANDS[name].summary)
    else:
        parser = CliParser(prog="containment", usage=_USAGE, description=_ABOUT, epilog=_list_commands())
        parser.add_argument("--version", action="version", version=f"containment {__version__}")
    module = importlib.import_module(f"containment.cli.{COMMANDS[name].module if name else 'start'}")
    stem = (name or "tui").replace("-", "_")
    parser.set_defaults(run=getattr(module, f"{stem}_command"))
    getattr(module, f"{stem}_arguments")(parser)
    return parser


def _list_commands() -> str:
    return "\n\n".join(
        f"{title}:\n" + "\n".join(f"  {name:<13}{command.summary}" for name, command in group.items())
        for title, group in GROUPS.items()
    )


def dispatch(words: list[str]) -> int:
    name = words[0] if words and words[0] in COMMANDS else None
    with importing():
        parser = parser_for(name)
    arguments = parser.parse_args(words[1:] if name else words)
    return arguments.run(arguments) or 0


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = dispatch(sys.argv[1:])
        sys.stdout.flush()
    except ContainmentError as error:
        tell(str(error))
        status = error.status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except OSError as error:
        tell(str(ContainmentError.of(error)))
        status = FAILED
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # skips the interpreter's teardown: see loading.py
