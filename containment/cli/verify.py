"""`verify`: runs the break-out probes and prints their report."""

import collections
import dataclasses
from argparse import Namespace

from containment.checks.doctor import project_root
from containment.checks.verify import GROUPS, verify
from containment.checks.verify.results import ProbeVerdict, VerifyReport
from containment.cli.common import CliParser, progress_line, show, show_json, tell
from containment.cli.doctor import BAD, GOOD, NONE, WEAK, ReportRow, show_rows
from containment.cli.options import add_options, flags_of
from containment.errors import ContainmentError
from containment.host.config import load_policy
from containment.text import counted


def verify_arguments(parser: CliParser) -> None:
    parser.usage = "containment verify [--only GROUP] [--json] [OPTIONS]"
    parser.epilog = (
        "It tests a sandbox with your settings and these options. It attacks only its own decoys.\n"
        "Each line of its report is one attempt; what is not listed was not tried.\n"
        "The exit status is 1 if there is a breach, or a probe is broken."
    )
    summary = f"run only these probes: {', '.join(GROUPS)}"
    parser.add_argument("--only", action="append", choices=GROUPS, metavar="GROUP", help=summary)
    parser.add_json()
    add_options(parser)


def verify_command(arguments: Namespace) -> int:
    if arguments.name or arguments.from_ref:
        raise ContainmentError(
            "--name and --from do not apply: verify has its own project.", "Leave them out."
        )
    policy, notices = load_policy(project_root(), flags_of(arguments))
    tell(*notices)
    with progress_line() as progress:
        report = verify(policy, arguments.only or GROUPS, lambda doing: progress(f"Trying {doing}…"))
    if arguments.json:
        show_json({"holds": report.holds, **dataclasses.asdict(report)})
    else:
        _show_report(report)
    return 0 if report.holds else 1


def _show_report(report: VerifyReport) -> None:
    marks = {ProbeVerdict.BLOCKED: GOOD, ProbeVerdict.GAP: WEAK}
    marks |= dict.fromkeys((ProbeVerdict.BREACH, ProbeVerdict.BROKEN), BAD)
    words = {ProbeVerdict.GAP: "known gap", ProbeVerdict.BREACH: "BREACH", ProbeVerdict.BROKEN: "BROKEN"}
    rows = []
    for probe in report.probes:
        mark, style = marks.get(probe.verdict, NONE)
        verdict = f"{mark} {words.get(probe.verdict, probe.verdict):<9}", style
        remark = "" if probe.verdict is ProbeVerdict.BLOCKED else probe.how
        rows.append(ReportRow(probe.group, verdict, probe.name, probe.tries, remark))
    show_rows(rows)
    show(f"{report.backend}, level {report.level}: {', '.join(report.enforced)}")
    for phrase in report.lacking:
        show(f"Lacking: {phrase}")
    counts = collections.Counter(probe.verdict for probe in report.probes)
    totals = ", ".join(f"{counts[it]} {words.get(it, it)}" for it in ProbeVerdict if counts[it])
    show(f"{counted(len(report.probes), 'probe')}: {totals}.{' No breach.' * report.holds}")
