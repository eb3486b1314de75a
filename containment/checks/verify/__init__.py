"""Tests a real sandbox by trying to break out. Each group is a module with a `probe(testbed)`."""

import importlib
from collections.abc import Callable, Collection

from containment.checks.scratch import start_entry
from containment.checks.verify.results import ProbeResult, VerifyReport
from containment.checks.verify.testbed import Testbed
from containment.policy.policy import Policy
from containment.session.handle import Session

GROUPS = (
    *("files", "processes", "network", "keys", "privilege", "terminal", "grants", "limits", "persistence"),
    *("merges", "work", "packages", "services", "ceiling"),
    "remote",  # last: it starts threads, after which this process must fork no supervisor
)


def verify(policy: Policy, groups: Collection[str], progress: Callable[[str], None]) -> VerifyReport:
    progress("a sandbox")
    with Testbed.open(policy) as testbed:
        start = start_entry(testbed.inside.session)
        report = VerifyReport(start["backend"], start["level"], start["enforced"], start["lacking"], [])
        for group in (group for group in GROUPS if group in groups):
            progress(group)
            probes = list(importlib.import_module(f"{__name__}.{group}").probe(testbed))
            # A backend states that it lacks a limit only in a session that has asked for it.
            stated = [gap for session in Session.all() for gap in start_entry(session)["lacking"]]
            report.probes.extend(ProbeResult(group, it.name, it.tries, *it.judge(stated)) for it in probes)
    return report
