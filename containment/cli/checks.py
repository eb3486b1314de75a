"""`demo`, `doctor` and `verify`."""

import argparse
import collections
import dataclasses
import itertools
import shlex
import signal
import subprocess
import sys
import time
from typing import TYPE_CHECKING

from containment.cli.common import CliParser, add_json, show, show_json, tell
from containment.cli.options import add_options, flags_of
from containment.errors import FAILED, ContainmentError
from containment.text import counted, plain

if TYPE_CHECKING:
    from containment.checks.demo import Demo
    from containment.checks.verify.results import VerifyReport

_NEXT_STEPS = """The demo's project and session are deleted. Next, in a repository of your own:
  containment opencode     or claude, codex, gemini, aider, or any command
  containment verify       try to break out of a sandbox on this machine"""


def demo(parser: CliParser) -> None:
    parser.epilog = "It uses none of your settings or keys, and deletes all that it made."
    parser.add_argument("--backend", metavar="B", help="what builds the walls")
    parser.set_defaults(run=_demo)


def _demo(arguments: argparse.Namespace) -> int:
    from containment.checks.demo import prepare_demo

    options = ["--backend", arguments.backend] if arguments.backend else []
    play = _play_in_tui if sys.stdin.isatty() and sys.stdout.isatty() else _play_unattended
    with prepare_demo() as staged:
        status, merged = play(staged, options), staged.merged()
    if status == 0:
        outcome = f"The project gained what was reviewed, and nothing else:\n\n{merged}"
        show(f"\n{outcome if merged else 'Nothing was merged, so the project stayed as it was.'}")
        show(f"\n{_NEXT_STEPS}")
    return status


def _play_in_tui(prepare_demo: "Demo", options: list[str]) -> int:
    with prepare_demo.running(*options, *prepare_demo.session) as tui:
        status = tui.wait()
    return 0 if status == 128 + signal.SIGHUP else status  # the person quit before the script's end


def _play_unattended(prepare_demo: "Demo", options: list[str]) -> int:
    """With nobody to ask, the demo takes the person's part, by the commands that they would type."""
    from containment.checks.demo import NAME
    from containment.session.handle import Session

    def type_(*words: str) -> int:
        show(f"\n$ containment {shlex.join(words)}")
        with prepare_demo.running(*words, stdin=subprocess.DEVNULL) as command:
            return command.wait()

    show("There is no terminal, so the demo plays your part too. On one, it opens the TUI.")
    with prepare_demo.running(
        "run", "--ask", *options, *prepare_demo.session, stdin=subprocess.DEVNULL
    ) as run:
        while run.poll() is None:
            for request in Session(NAME).requests():
                if status := type_("approve", NAME, request["id"], "--for", "5m"):
                    return status
            time.sleep(0.05)
    return run.returncode or type_("diff", NAME) or type_("merge", NAME, "--yes")


def doctor(parser: CliParser) -> None:
    parser.epilog = f"The exit status is {FAILED} if no session could start."
    add_json(parser)
    parser.set_defaults(run=_doctor)


def _doctor(arguments: argparse.Namespace) -> int:
    from containment.checks.doctor import Health, run_checks

    findings = run_checks()
    failed = [finding.name for finding in findings if finding.health is Health.FAILED]
    if arguments.json:
        show_json({"ready": not failed, "checks": list(map(dataclasses.asdict, findings))})
    else:
        marks = {Health.OK: _GOOD, Health.WARNING: _WEAK, Health.ABSENT: _NONE, Health.FAILED: _BAD}
        _show_rows([_Row(it.group, marks[it.health], it.name, it.detail, it.fix) for it in findings])
        show(f"No session can start. Fix: {', '.join(failed)}." if failed else "Ready. Try: containment demo")
    return FAILED if failed else 0


def verify(parser: CliParser) -> None:
    from containment.checks.verify import GROUPS

    parser.epilog = (
        "It uses your settings here and these options, and aims only at files and servers of its own.\n"
        "Each line of its report is one attempt; what is not listed was not tried.\n"
        "The exit status is 1 if there is a breach, or a probe is broken."
    )
    parser.add_argument("--only", action="append", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    add_json(parser)
    add_options(parser)
    parser.set_defaults(run=_verify)


def _verify(arguments: argparse.Namespace) -> int:
    from containment.checks.doctor import project_root
    from containment.checks.verify import GROUPS, verify
    from containment.host.config import load_policy

    if arguments.name or arguments.from_ref:
        raise ContainmentError(
            "--name and --from do not apply: verify has its own project.", "Leave them out."
        )
    policy, notices = load_policy(project_root(), flags_of(arguments))
    for notice in notices:
        tell(notice)
    try:
        report = verify(policy, arguments.only or GROUPS, lambda doing: _show_progress(f"Trying {doing}…"))
    finally:
        _show_progress("")
    if arguments.json:
        show_json({"holds": report.holds, **dataclasses.asdict(report)})
    else:
        _show_report(report)
    return 0 if report.holds else 1


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _show_report(report: "VerifyReport") -> None:
    from containment.checks.verify.results import ProbeVerdict

    marks = {
        ProbeVerdict.BLOCKED: _GOOD,
        ProbeVerdict.GAP: _WEAK,
        ProbeVerdict.BREACH: _BAD,
        ProbeVerdict.BROKEN: _BAD,
    }
    words = {ProbeVerdict.GAP: "known gap", ProbeVerdict.BREACH: "BREACH", ProbeVerdict.BROKEN: "BROKEN"}
    rows = []
    for probe in report.probes:
        mark, style = marks.get(probe.verdict, _NONE)
        verdict = f"{mark} {words.get(probe.verdict, probe.verdict):<9}", style
        remark = "" if probe.verdict is ProbeVerdict.BLOCKED else probe.how
        rows.append(_Row(probe.group, verdict, probe.name, probe.tries, remark))
    _show_rows(rows)
    show(f"{report.backend}, level {report.level}: {', '.join(report.enforced)}")
    for phrase in report.lacking:
        show(f"Lacking: {phrase}")
    counts = collections.Counter(probe.verdict for probe in report.probes)
    totals = ", ".join(f"{counts[it]} {words.get(it, it)}" for it in ProbeVerdict if counts[it])
    show(f"{counted(len(report.probes), 'probe')}: {totals}.{' No breach.' * report.holds}")


_GOOD, _WEAK, _NONE, _BAD = ("✓", "green"), ("!", "yellow"), ("–", "dim"), ("✗", "bold red")


@dataclasses.dataclass(frozen=True)
class _Row:
    group: str
    mark: tuple[str, str]  # text and style
    name: str
    text: str
    remark: str = ""


def _show_rows(rows: list[_Row]) -> None:
    """Lines are never wrapped, so that a command in a fix can be copied."""
    from rich.console import Console
    from rich.text import Text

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
