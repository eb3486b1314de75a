"""Finds and runs the real package manager behind a stand-in."""

import contextlib
import os
import signal
import sys
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

_DEPTH_VARIABLE = "CONTAINMENT_STAND_IN"
_MAX_DEPTH = 8


class StandIn(NamedTuple):
    """What the host tells every stand-in."""

    port: int  # for requests
    may_ask: bool  # whether the session's settings allow this kind of request
    may_be_allowed: bool  # if not, whether the person's own settings could allow it
    folder: str  # where the skipped scripts are remembered


def say(text: str) -> None:
    """Print a line for the agent. A package chooses parts of it, so control characters are replaced."""
    line = "".join(character if character.isprintable() else "?" for character in text[:600])
    with contextlib.suppress(OSError):  # the host stops listening when the grant ends
        os.write(2, f"containment: {line}\n".encode())


def subcommand(words: Sequence[str], known: str) -> str:
    """The first of the words that is among the `known` ones, since options with values may come before it."""
    return next((word for word in words if word in known.split()), "")


def real_program(name: str, stand_in: str, words: Sequence[str]) -> str:
    """The next program of that name on PATH.

    A version manager's shim may hand the same command back to PATH. It then gets the program after that shim.
    """
    places = dict.fromkeys(os.path.join(folder, name) for folder in os.get_exec_path())
    programs = [it for it in places if os.path.isfile(it) and os.access(it, os.X_OK)]
    programs = [it for it in programs if not os.path.samefile(it, stand_in)]
    command = str(zlib.crc32(os.fsencode(" ".join([name, *words, str(os.stat(".").st_ino)]))))
    earlier, _, count = os.environ.get(_DEPTH_VARIABLE, "").partition(":")
    depth = int(count) + 1 if earlier == command and count.isdecimal() else 0
    if not programs or depth > _MAX_DEPTH:
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    os.environ[_DEPTH_VARIABLE] = f"{command}:{depth}"
    return programs[depth % len(programs)]


def become(command: Sequence[str], variables: Mapping[str, str] | None = None) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(command[0], list(command), os.environ | dict(variables or {}))
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(126)
