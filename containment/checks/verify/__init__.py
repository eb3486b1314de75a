"""Real attempts to break out of a real sandbox. Each group of probes is a module with a `probe(lab)`."""

import importlib
from collections.abc import Callable, Collection

from containment.checks.verify.results import Report, Result
from containment.policy.policy import Policy

GROUPS = (
    *("files", "processes", "network", "keys", "privilege", "terminal", "grants", "limits", "persistence"),
    *("merges", "work"),
)


def verify(policy: Policy, groups: Collection[str], progress: Callable[[str], None]) -> Report:
    from containment.checks.scratch import start_entry
    from containment.checks.verify.lab import Lab
    from containment.session.handle import Session

    progress("a sandbox")
    with Lab.open(policy) as lab:
        start = start_entry(lab.box.session)
        report = Report(start["backend"], start["level"], start["enforced"], start["lacking"], [])
        for group in (group for group in GROUPS if group in groups):
            progress(group)
            probes = list(importlib.import_module(f"{__name__}.{group}").probe(lab))
            # A backend states that it lacks a limit only in a session that has asked for it.
            stated = [gap for session in Session.all() for gap in start_entry(session)["lacking"]]
            report.probes.extend(Result(group, it.name, it.tries, *it.judge(stated)) for it in probes)
    return report
