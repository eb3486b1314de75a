"""What the commands share: parsing, picking a session, asking, and printing text as text."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from containment.errors import ContainmentError
from containment.text import plain

if TYPE_CHECKING:
    from containment.session.handle import Session


class CliParser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        defaults: dict[str, Any] = {
            "allow_abbrev": False,
            "formatter_class": argparse.RawDescriptionHelpFormatter,
        }
        super().__init__(**defaults | options)

    def error(self, message: str) -> NoReturn:
        raise ContainmentError(f"{message[:1].upper()}{message[1:]}.", f"See: {self.prog} --help")


def add_name(parser: CliParser, *, optional: bool = True) -> None:
    parser.add_argument(
        "name", metavar="NAME", nargs="?" if optional else None, help="a session's name, or the start of it"
    )


def add_json(parser: CliParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def pick_session(
    name: str | None, fits: Callable[["Session"], bool] = lambda session: True, kind: str = "session"
) -> "Session":
    """The named session, or else the one that fits; those of the current repository come first."""
    from pathlib import Path

    from containment.session.handle import Session

    if name is not None:
        return Session.find(name)
    fitting = []
    for session in Session.all():
        try:
            fitting += [session] if fits(session) else []
        except ContainmentError:
            tell(f"Passing over session {session.name}, which is damaged. `containment ls` says more.")
    here = Path.cwd()
    fitting = [session for session in fitting if here.is_relative_to(session.record.repository)] or fitting
    if not fitting:
        raise ContainmentError(f"There is no {kind}.", "List all sessions with: containment ls")
    if len(fitting) == 1:
        return fitting[0]
    fitting.sort(key=lambda session: -session.record.updated)
    if not is_interactive():
        names = ", ".join(session.name for session in fitting[:20])
        raise ContainmentError(f"Several sessions fit: {names}.", "Name one.")
    labels = [f"{session.name}  {session.state}  {session.record.agent}" for session in fitting[:20]]
    return fitting[choose("Which session?", labels)]


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> str:
    print(plain(question, keep="\n"), end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def confirm(question: str) -> bool:
    """No is the default, and the only answer where there is no terminal."""
    return is_interactive() and ask(f"{question} [y/N]").lower() in ("y", "yes")


def choose(question: str, labels: Sequence[str]) -> int:
    for number, label in enumerate(labels, 1):
        print(f"{number:>3}  {plain(label)}", file=sys.stderr)
    answer = ask(f"{question} [1-{len(labels)}]")
    if answer not in map(str, range(1, len(labels) + 1)):
        raise ContainmentError("Nothing was chosen.", "Type one of the numbers.")
    return int(answer) - 1


def show(text: str) -> None:
    """A result, on stdout."""
    print(plain(text, keep="\n"))


def tell(text: str) -> None:
    """A remark, on stderr."""
    first, *rest = plain(text, keep="\n").split("\n")
    print(f"containment: {first}", *(f"  {line}" for line in rest), sep="\n", file=sys.stderr)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Nothing is cut or wrapped, since a cell may be the very thing that gets approved."""
    from rich.cells import cell_len

    cells = [[plain(str(cell)) for cell in row] for row in ([headings] if headings else []) + list(rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())
