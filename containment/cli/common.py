"""What the commands share: the argument parser, prompts, and the printing of `output`."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from containment.cli.output import show as show
from containment.cli.output import show_json as show_json
from containment.cli.output import show_table as show_table
from containment.cli.output import table_lines as table_lines
from containment.cli.output import tell as tell
from containment.errors import ContainmentError
from containment.text import plain

NAME_HELP = "a session's name, or a unique prefix of it"


class CliParser(argparse.ArgumentParser):
    """An argument parser whose errors are ContainmentErrors."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise ContainmentError(f"{message[:1].upper()}{message[1:]}.", f"See: {self.prog} --help")

    def add_name(self, *, optional: bool = True) -> None:
        self.add_argument("name", metavar="NAME", nargs="?" if optional else None, help=NAME_HELP)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON")

    def add_flag(self, *names: str, help: str) -> None:
        self.add_argument(*names, action="store_true", help=help)


def checkout_root() -> Path:
    """Find the project whose settings apply: the nearest folder with a `.git`, or else the current one.

    HOME and its parents never count.
    """
    here = Path.cwd()
    tops = (folder for folder in (here, *here.parents) if not Path.home().resolve().is_relative_to(folder))
    return next((folder for folder in tops if (folder / ".git").exists()), here)


def has_screen() -> bool:
    """Whether a TUI can run: stdin and stdout are a terminal."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> str:
    print(plain(question, keep="\n"), end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def confirm(question: str) -> bool:
    """Ask a yes-or-no question. No is the default, and the only answer where there is no terminal."""
    return is_interactive() and ask(f"{question} [y/N]").lower() in ("y", "yes")


def choose(question: str, labels: Sequence[str]) -> int:
    for number, label in enumerate(labels, 1):
        print(f"{number:>3}  {plain(label)}", file=sys.stderr)
    answer = ask(f"{question} [1-{len(labels)}]")
    if answer not in map(str, range(1, len(labels) + 1)):
        raise ContainmentError("Nothing was chosen.", "Type one of the numbers.")
    return int(answer) - 1


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that overwrites one line of a terminal's stderr. The line is erased at the end."""
    shown = False

    def update(text: str) -> None:
        nonlocal shown
        if text and sys.stderr.isatty():
            shown = True
            print(f"\r\x1b[K{plain(text, limit=76)}", end="", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
