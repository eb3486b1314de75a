"""Prints results, notices and tables in a way that is safe for untrusted text."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence

from containment.text import plain


def show(text: str) -> None:
    """Print a result on stdout, with hidden characters spelled out."""
    print(plain(text, keep="\n"))


def tell(*notices: str) -> None:
    """Print each notice on stderr, with hidden characters spelled out."""
    for notice in notices:
        print("containment:", plain(notice, keep="\n").replace("\n", "\n  "), file=sys.stderr)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in table_lines(headings, rows):
        print(line)


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Align columns. Nothing is cut or wrapped, since a cell may be what gets approved."""
    cells = [[plain(str(cell)) for cell in row] for row in ([headings] if headings else []) + list(rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def width_of(text: str) -> int:
    """How many columns plain text takes on a terminal."""
    if text.removesuffix("…").isascii():
        return len(text)
    from rich.cells import cell_len  # late: it would add a fifth to `ls`

    return cell_len(text)
