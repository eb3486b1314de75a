"""`doctor`: prints what this machine has and lacks. `verify` uses the same layout."""

import dataclasses
import itertools
from argparse import Namespace

from rich.console import Console
from rich.text import Text

from containment.checks.doctor import Health, run_checks
from containment.cli.common import CliParser, show, show_json
from containment.errors import FAILED
from containment.text import plain

GOOD, WEAK, NONE, BAD = ("✓", "green"), ("!", "yellow"), ("–", "dim"), ("✗", "bold red")  # marks


def doctor_arguments(parser: CliParser) -> None:
    parser.epilog = f"The exit status is {FAILED} if no session could start."
    parser.add_json()


def doctor_command(arguments: Namespace) -> int:
    findings = run_checks()
    failed = [finding.name for finding in findings if finding.health is Health.FAILED]
    if arguments.json:
        show_json({"ready": not failed, "checks": list(map(dataclasses.asdict, findings))})
    else:
        marks = {Health.OK: GOOD, Health.WARNING: WEAK, Health.ABSENT: NONE, Health.FAILED: BAD}
        show_rows([ReportRow(it.group, marks[it.health], it.name, it.detail, it.fix) for it in findings])
        show(f"No session can start. Fix: {', '.join(failed)}." if failed else "Ready. Try: containment demo")
    return FAILED if failed else 0


@dataclasses.dataclass(frozen=True)
class ReportRow:
    group: str
    mark: tuple[str, str]  # text and style
    name: str
    text: str
    remark: str = ""


def show_rows(rows: list[ReportRow]) -> None:
    """Print a report by group. Lines are never wrapped, so that a command in a fix can be copied."""
    console = Console(soft_wrap=True)
    width = max(len(plain(row.name)) for row in rows)
    for group, members in itertools.groupby(rows, lambda row: row.group):
        console.print(Text(group, "bold"))
        for row in members:
            start = Text.assemble("  ", row.mark, f" {plain(row.name):<{width}}  ")
            console.print(start + plain(row.text))
            for line in plain(row.remark, keep="\n").splitlines():
                console.print(Text(" " * len(start) + line, "dim"))
        console.print()
