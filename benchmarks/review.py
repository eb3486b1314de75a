"""How soon a huge diff is on the screen, from the command's start, and how soon its end is."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.workspace import LINES, report, timed
from tests.support.person import Person
from tests.support.terminal import Terminal

ROUNDS = 5
SHAPES = {"1 file": (1, 1), "1 file of many hunks": (1, 10), "1,000 files": (1000, 1)}  # files, and step


def source(lines: int, step: int, word: str) -> str:
    return "".join(
        f"value_{line} = compute({word if line % step == 0 else 'same'}, {line})\n" for line in range(lines)
    )


def make_session(person: Person, files: int, step: int, lines: int) -> None:
    """Every `step`th line is rewritten, which makes a patch of about `lines` lines."""
    each = lines // 2 // files if step == 1 else lines * step // 9
    person.commit({f"src/module{number:04}.py": source(each, step, "old") for number in range(files)})
    person.sh("sed -i s/old/new/ src/*.py", "--offline")


def look(person: Person) -> tuple[float, float]:
    started = time.perf_counter()
    with Terminal(person, "review", size=(200, 50), env={"COLORTERM": "truecolor"}) as terminal:
        terminal.wait_for("value_0 = compute(old")
        opened = time.perf_counter() - started
        terminal.type("G\rG")
        return opened, timed(terminal.wait_for, "100%")


def measure(files: int, step: int, lines: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        person = Person(Path(folder))
        make_session(person, files, step, lines)
        opened, ended = zip(*(look(person) for _ in range(ROUNDS)), strict=True)
        return statistics.median(opened), statistics.median(ended)


def main() -> None:
    small, small_end = measure(1, 1, 200)
    for shape, (files, step) in SHAPES.items():
        opened, ended = measure(files, step, LINES)
        report(f"review opens, {LINES:,} lines in {shape}", opened, "200 lines", small, "1 s")
        report("  and shows its end", ended, "200 lines", small_end, "none")


if __name__ == "__main__":
    main()
