"""The entry point: finds the command, runs it, and turns an error into a message and a status."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
from types import SimpleNamespace

from containment import __version__
from containment.cli.commands import COMMANDS, GROUPS
from containment.cli.output import tell
from containment.errors import FAILED, ContainmentError
from containment.loading import importing

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from containment.cli.common import CliParser

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
_VERSION = f"containment {__version__}"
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
    from containment.cli.common import CliParser  # late: see `usual_arguments`

    if name:
        parser = CliParser(prog=f"containment {name}", description=COMMANDS[name].summary)
    else:
        parser = CliParser(prog="containment", usage=_USAGE, description=_ABOUT, epilog=_list_commands())
        parser.add_argument("--version", action="version", version=_VERSION)
    parser.set_defaults(run=_function(name, "command"))
    _function(name, "arguments")(parser)
    return parser


def _function(name: str | None, role: str) -> Any:
    module = importlib.import_module(f"containment.cli.{COMMANDS[name].module if name else 'start'}")
    return getattr(module, f"{(name or 'tui').replace('-', '_')}_{role}")


def usual_arguments(words: list[str]) -> dict[str, object] | None:
    """What argparse makes of the usual forms of the quickest commands, to which it would add a third."""
    match words:
        case ["ls", *flags] if set(flags) <= {"--json", "--all"}:
            return {"json": "--json" in flags, "all": "--all" in flags}
        case ["status", name, *flags] if set(flags) <= {"--json"} and not name.startswith("-"):
            return {"name": name, "json": bool(flags), "left_out": False}
        case ["peek", name] if not name.startswith("-"):
            return {"name": name}
        case ["completions", "bash" | "zsh" | "fish" as shell, *typed] if typed[:1] in ([], ["--"]):
            return {"shell": shell, "words": typed[1:]}
    return None


def _list_commands() -> str:
    return "\n\n".join(
        f"{title}:\n" + "\n".join(f"  {name:<13}{command.summary}" for name, command in group.items())
        for title, group in GROUPS.items()
    )


def dispatch(words: list[str]) -> int:
    name = words[0] if words and words[0] in COMMANDS else None
    if words == ["--version"]:
        print(_VERSION)
        return 0
    if usual := usual_arguments(words):
        with importing():
            run = _function(name, "command")
        return run(SimpleNamespace(**usual)) or 0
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
        status = _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _BROKEN_PIPE
    except OSError as error:
        tell(str(ContainmentError.of(error)))
        status = FAILED
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # skips the interpreter's teardown: see loading.py
