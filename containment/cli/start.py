"""The commands that start something in a sandbox: the TUI, `run`, `resume` and `exec`."""

import dataclasses
import difflib
import os
import shutil
import sys
from argparse import REMAINDER, SUPPRESS, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from containment.cli import front_ends, offers
from containment.cli.commands import COMMANDS
from containment.cli.common import NAME_HELP, CliParser, checkout_root, confirm, has_screen, is_interactive
from containment.cli.install import offer_install
from containment.cli.options import add_options, flags_of, offer_trust, storable
from containment.cli.picking import is_live, pick_session
from containment.cli.signals import terminal_size
from containment.errors import NOT_FOUND, ContainmentError
from containment.host.agents import installed, wants_resume
from containment.host.agents.catalog import is_installed_here
from containment.host.config import load_policy, load_stack
from containment.host.system import shell
from containment.policy.backends import FALLBACK
from containment.policy.levels import LEVELS
from containment.sandbox.choice import expected_policy
from containment.session.handle import Session
from containment.session.launch import launch
from containment.session.listing import statuses
from containment.session.record import Folder, State
from containment.session.start_request import StartMode, StartRequest
from containment.workspace.checkout import Checkout, NotARepository
from containment.workspace.store import Store


def _add_command(parser: CliParser, metavar: str) -> None:
    parser.add_argument("command", metavar=metavar, nargs=REMAINDER, help=SUPPRESS)


def _command_of(arguments: Namespace) -> list[str]:
    words: list[str] = arguments.command
    return words[1:] if words[:1] == ["--"] else words


def _add_detach(parser: CliParser) -> None:
    parser.add_flag("--detach", help="start it in the background, and print its name; needs no terminal")
    # For a TUI that attaches next: the agent's first queries then get the colours of the person's terminal.
    parser.add_flag("--await-view", help=SUPPRESS)


def tui_arguments(parser: CliParser) -> None:
    _add_detach(parser)
    add_options(parser)
    _add_command(parser, "AGENT")


def tui_command(arguments: Namespace) -> int:
    command = _command_of(arguments)
    if arguments.detach and not command:
        raise ContainmentError("There is no agent to start.", "Write: containment --detach [OPTIONS] AGENT")
    if not has_screen() and not arguments.detach:
        if command and _is_missing(name := command[0], arguments):  # the likelier mistake, so it comes first
            _suggest_subcommand(name)
            cause = f"There is no {name!r} on your PATH."
            raise ContainmentError(cause, "Install it, or check the name.", NOT_FOUND)
        raise ContainmentError(
            "The TUI needs a terminal.",
            "Without one, use: containment run -- COMMAND…\n"
            "Or start the agent in the background: containment --detach AGENT",
        )
    if not command:
        return _launcher()
    name = command[0]
    if _is_missing(name, arguments) and not offer_install(name, lambda: _fallback_for_install(arguments)):
        _suggest_subcommand(name)
    request = _new_request(arguments, command)
    if arguments.detach:
        return front_ends.run_detached(request, awaits_view=arguments.await_view)
    return front_ends.run_in_tui(request)


def _is_missing(name: str, arguments: Namespace) -> bool:
    """Whether the program would come from this machine, which lacks it."""
    if "/" in name or shutil.which(name) or is_installed_here(name):
        return False
    policy = expected_policy(load_policy(checkout_root(), flags_of(arguments))[0])
    return not (policy.image or policy.capabilities.remote) or bool(_near_subcommands(name))


def _near_subcommands(name: str) -> list[str]:
    return difflib.get_close_matches(name, COMMANDS, 1, 0.75)


def _suggest_subcommand(name: str) -> None:
    """Raise if `name` looks like a mistyped subcommand."""
    if near := _near_subcommands(name):
        fix = f"Did you mean: containment {near[0]}"
        raise ContainmentError(f"There is no command {name!r}.", fix, NOT_FOUND)


def _fallback_for_install(arguments: Namespace) -> str | None:
    """Offer the fallback backend. The answer is kept in `arguments`, so it counts for the session too."""
    policy = load_policy(Path.cwd(), flags_of(arguments))[0]
    arguments.backend = front_ends.offer_fallback(policy) or arguments.backend
    return FALLBACK if arguments.backend == FALLBACK else None


def _launcher() -> int:
    """Show the menu of agents and sessions, and run the command that the person chooses."""
    from containment.tui.launcher import run_launcher  # late: Textual would add 120 ms to `run`

    root = str(Checkout.find(Path.cwd(), allow_plain=True).root)
    sessions = [each for each in statuses() if each["repository"] == root and each["state"] != State.DAMAGED]
    words = run_launcher(installed(), sessions)
    if words:  # start afresh, since a supervisor must be forked before there are threads
        options = [] if words[0] in COMMANDS else sys.argv[1:]
        os.execv(sys.executable, [*sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1], *options, *words])
    return 0


def run_arguments(parser: CliParser) -> None:
    parser.usage = "containment run [OPTIONS] -- COMMAND…"
    parser.epilog = "example:\n  containment run --allow example.com -- curl -I https://example.com"
    add_options(parser)
    _add_command(parser, "COMMAND")


def run_command(arguments: Namespace) -> int:
    if not (command := _command_of(arguments)):
        raise ContainmentError("There is no command to run.", "Write: containment run [OPTIONS] -- COMMAND…")
    return front_ends.run_on_streams(_new_request(arguments, command))


def _new_request(arguments: Namespace, command: Sequence[str]) -> StartRequest:
    if arguments.name is not None:
        Folder(arguments.name)  # refuses a bad name before anything is asked
    checkout = _checkout_here()
    flags = flags_of(arguments)
    if is_interactive():
        offer_trust(checkout.root)
        offers.offer_carry(checkout)
        offers.offer_devcontainer(checkout.root, flags, command[0])
    if not arguments.name and not arguments.from_ref and (last := _session_to_continue(command, checkout)):
        return _restart_request(last, StartMode.OTHER_COMMAND, command, flags)
    request = _request(StartMode.NEW, arguments.name, command, flags, checkout)
    return dataclasses.replace(request, from_ref=arguments.from_ref)


def _request(
    mode: StartMode, name: str | None, command: Sequence[str], flags: Mapping[str, Any], checkout: Checkout
) -> StartRequest:
    """Load the policy and build the request. A settings file's notice is shown once, an option's always."""
    policy, notices = load_policy(checkout.root, flags)
    of_files = load_stack(checkout.root, {})[1] if notices and flags else notices
    return StartRequest(
        mode,
        name,
        command,
        policy,
        _inherited_flags(flags),
        checkout,
        notices=[notice for notice in notices if notice not in of_files],
        standing_notices=[notice for notice in notices if notice in of_files],
        at_terminal=sys.stderr.isatty(),
        flag_grants=flags.get("grant") or (),
    )


def _inherited_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags to save for a resume. `--grant` is left out, since it is for one run."""
    return {name: value for name, value in storable(flags).items() if name != "grant"}


def _checkout_here() -> Checkout:
    try:
        return Checkout.find(Path.cwd())
    except NotARepository as error:
        if not confirm(f"{error.cause}\nWork on a copy of this folder, and review the changes as usual?"):
            raise
    return Checkout.find(Path.cwd(), allow_plain=True)


def _session_to_continue(command: Sequence[str], checkout: Checkout) -> Session | None:
    """Find the session that `claude -c` or the like continues: that agent's last in this repository."""
    if not wants_resume(command):
        return None
    records = (session.record for session in Session.all())
    here = (record for record in records if record.repository == str(checkout.root))
    fitting = [record for record in here if Path(record.command[0]).name == Path(command[0]).name]
    return Session(max(fitting, key=lambda record: record.updated).name) if fitting else None


def _restart_request(
    session: Session, mode: StartMode, command: Sequence[str], new_flags: Mapping[str, Any]
) -> StartRequest:
    """Build the request that starts a stopped session again."""
    if session.state is State.RUNNING:
        raise ContainmentError(
            f"Session {session.name} is running.",
            f"Return to it: containment attach {session.name}\n"
            f"Or open a shell in it (containment exec {session.name}), or stop it first.",
        )
    return request_with_saved_flags(session, mode, command, new_flags)


def request_with_saved_flags(
    session: Session, mode: StartMode, command: Sequence[str], new_flags: Mapping[str, Any]
) -> StartRequest:
    """Build a request from today's settings, a session's saved flags and any new ones."""
    record = session.record
    checkout = Store(session.folder.workspace).project()
    checkout.directory = checkout.root / os.path.relpath(record.directory, record.repository)
    flags = dict(record.options)
    for name, value in new_flags.items():
        flags[name] = [*flags.get(name, ()), *value] if isinstance(value, list) else value
    request = _request(mode, session.name, command, flags, checkout)
    if "level" not in flags and list(LEVELS).index(record.level) > list(LEVELS).index(request.policy.level):
        flags["level"] = record.level  # the file that asked for it is gone, and nobody asked for less
        request = _request(mode, session.name, command, flags, checkout)
    stays_at = None if "backend" in new_flags else (record.backend, record.destination)
    return dataclasses.replace(request, stays_at=stays_at)


def resume_arguments(parser: CliParser) -> None:
    parser.usage = "containment resume [NAME] [OPTIONS]"
    parser.add_argument("session", metavar="NAME", nargs="?", help=NAME_HELP)
    _add_detach(parser)
    add_options(parser)


def resume_command(arguments: Namespace) -> int:
    if arguments.name or arguments.from_ref:
        raise ContainmentError("--name and --from are for a new session.", "Write: containment resume NAME")
    session = pick_session(arguments.session, lambda each: each.state is State.KEPT, "kept session")
    request = _restart_request(session, StartMode.RESUME, session.record.command, flags_of(arguments))
    if arguments.detach:
        return front_ends.run_detached(request, awaits_view=arguments.await_view)
    use_tui = session.record.had_tui and has_screen()
    return front_ends.run_in_tui(request) if use_tui else front_ends.run_on_streams(request)


def exec_arguments(parser: CliParser) -> None:
    parser.usage = "containment exec [NAME] [-- COMMAND…]"
    _add_command(parser, "COMMAND")


def exec_command(arguments: Namespace) -> int:
    words: list[str] = arguments.command
    name = words.pop(0) if words and words[0] != "--" else None
    session = pick_session(name, is_live, "running or kept session")
    command = _command_of(arguments) or [shell()]
    size = terminal_size()
    if session.state is State.RUNNING:
        attachment = session.exec(command, size)
    else:
        request = _restart_request(session, StartMode.OTHER_COMMAND, command, {})
        attachment = launch(dataclasses.replace(request, size=size))
    return front_ends.run_exec(attachment)
