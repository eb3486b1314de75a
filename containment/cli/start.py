"""The commands that start something in a sandbox: the TUI, `run`, `resume` and `exec`."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from containment.cli import front_ends
from containment.cli.commands import COMMANDS
from containment.cli.common import CliParser, confirm, is_interactive, pick_session
from containment.cli.options import add_options, flags_of, offer_trust, storable
from containment.cli.signals import terminal_size
from containment.errors import ContainmentError
from containment.host.config import load_policy, load_stack
from containment.policy.backends import FALLBACK
from containment.policy.levels import LEVELS
from containment.session.handle import Session
from containment.session.launch import launch
from containment.session.record import Folder, State
from containment.session.start_request import StartMode, StartRequest
from containment.workspace.checkout import Checkout, NotARepository
from containment.workspace.store import Store


def _add_command(parser: CliParser, metavar: str) -> None:
    parser.add_argument("command", metavar=metavar, nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _command_of(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.command
    return words[1:] if words[:1] == ["--"] else words


def tui(parser: CliParser) -> None:
    add_options(parser)
    _add_command(parser, "AGENT")
    parser.set_defaults(run=_tui)


def _tui(arguments: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        _check_is_agent(_command_of(arguments))
        raise ContainmentError("The TUI needs a terminal.", "Without one, use: containment run -- COMMAND…")
    if not (command := _command_of(arguments)):
        return _launcher()
    _offer_agent(command[0], arguments)
    request = _new_order(arguments, command)
    return front_ends.run_in_tui(request)


def _check_is_agent(command: Sequence[str]) -> None:
    """A mistyped subcommand is the likelier mistake, so it is named first."""
    if command:
        from containment.cli.unknown_command import check_command

        check_command(command[0])


def _offer_agent(name: str, arguments: argparse.Namespace) -> None:
    from containment.cli.unknown_command import is_missing, suggest_subcommand

    def fallback() -> str | None:
        """One answer counts for the install and for the session."""
        policy = load_policy(Path.cwd(), flags_of(arguments))[0]
        arguments.backend = front_ends.offer_fallback(policy) or arguments.backend
        return FALLBACK if arguments.backend == FALLBACK else None

    if is_missing(name):
        from containment.cli.install import offer_install

        if not offer_install(name, fallback):
            suggest_subcommand(name)


def _launcher() -> int:
    from containment.host.agents import installed
    from containment.session.listing import statuses
    from containment.tui.launcher import run_launcher

    root = str(Checkout.find(Path.cwd(), allow_plain=True).root)
    sessions = [each for each in statuses() if each["repository"] == root and each["state"] != State.DAMAGED]
    words = run_launcher(installed(), sorted(sessions, key=lambda status: -status["updated"]))
    if words:  # anew, since a supervisor must be forked before there are threads
        options = [] if words[0] in COMMANDS else sys.argv[1:]
        os.execv(sys.executable, [*sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1], *options, *words])
    return 0


def run(parser: CliParser) -> None:
    parser.usage = "containment run [OPTIONS] -- COMMAND…"
    parser.epilog = "example:\n  containment run --allow example.com -- curl -I https://example.com"
    add_options(parser)
    _add_command(parser, "COMMAND")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    if not (command := _command_of(arguments)):
        raise ContainmentError("There is no command to run.", "Write: containment run [OPTIONS] -- COMMAND…")
    return front_ends.run_on_streams(_new_order(arguments, command))


def _new_order(arguments: argparse.Namespace, command: Sequence[str]) -> StartRequest:
    if arguments.name is not None:
        Folder(arguments.name)
    checkout = _checkout_here()
    flags = flags_of(arguments)
    if is_interactive():
        from containment.cli.image import offer_devcontainer
        from containment.cli.tools import offer_carry

        offer_trust(checkout.root)
        offer_carry(checkout)
        offer_devcontainer(checkout.root, flags, command[0])
    if not arguments.name and not arguments.from_ref and (last := _session_to_continue(command, checkout)):
        return _order_for(last, StartMode.OTHER_COMMAND, command, flags)
    request = _request(StartMode.NEW, arguments.name, command, flags, checkout)
    return dataclasses.replace(request, from_ref=arguments.from_ref)


def _request(
    mode: StartMode, name: str | None, command: Sequence[str], flags: Mapping[str, Any], checkout: Checkout
) -> StartRequest:
    """A notice about the settings files is said once. The answer to an option is said each time."""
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
    )


def _inherited_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """What a resume inherits. No grant outlives a stop."""
    return {name: value for name, value in storable(flags).items() if name != "grant"}


def _checkout_here() -> Checkout:
    try:
        return Checkout.find(Path.cwd())
    except NotARepository as error:
        if not confirm(f"{error.cause}\nWork on a copy of this folder, and review the changes as usual?"):
            raise
    return Checkout.find(Path.cwd(), allow_plain=True)


def _session_to_continue(command: Sequence[str], checkout: Checkout) -> Session | None:
    """`claude -c` and its like go on with that agent's last session in this repository."""
    from containment.host.agents import wants_resume

    if not wants_resume(command):
        return None
    records = [session.record for session in Session.all()]
    agent = Path(command[0]).name
    fitting = [
        each
        for each in records
        if each.repository == str(checkout.root) and Path(each.command[0]).name == agent
    ]
    return Session(max(fitting, key=lambda record: record.updated).name) if fitting else None


def _order_for(
    session: Session, mode: StartMode, command: Sequence[str], new_flags: Mapping[str, Any]
) -> StartRequest:
    if session.state is State.RUNNING:
        raise ContainmentError(
            f"Session {session.name} is running.",
            f"Open a shell in it (containment exec {session.name}), or stop it first.",
        )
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
    return request


def resume(parser: CliParser) -> None:
    parser.add_argument("session", metavar="NAME", nargs="?", help="a session's name, or the start of it")
    add_options(parser)
    parser.set_defaults(run=_resume)


def _resume(arguments: argparse.Namespace) -> int:
    if arguments.name or arguments.from_ref:
        raise ContainmentError("--name and --from are for a new session.", "Write: containment resume NAME")
    session = pick_session(arguments.session, lambda each: each.state is State.KEPT, "kept session")
    request = _order_for(session, StartMode.RESUME, session.record.command, flags_of(arguments))
    use_tui = session.record.had_tui and sys.stdin.isatty() and sys.stdout.isatty()
    return front_ends.run_in_tui(request) if use_tui else front_ends.run_on_streams(request)


def exec_(parser: CliParser) -> None:
    parser.usage = "containment exec [NAME] [-- COMMAND…]"
    _add_command(parser, "COMMAND")
    parser.set_defaults(run=_exec)


def _exec(arguments: argparse.Namespace) -> int:
    from containment.host.system import shell

    words: list[str] = arguments.command
    name = words.pop(0) if words and words[0] != "--" else None
    session = pick_session(
        name, lambda each: each.state in (State.RUNNING, State.KEPT), "running or kept session"
    )
    command = _command_of(arguments) or [shell()]
    size = terminal_size()
    if session.state is State.RUNNING:
        attachment = session.exec(command, size)
    else:
        request = _order_for(session, StartMode.OTHER_COMMAND, command, {})
        attachment = launch(dataclasses.replace(request, size=size))
    return front_ends.run_exec(attachment)
