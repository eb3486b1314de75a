"""Probes that the agent cannot type into the person's terminals, or send them escape sequences."""

import os
import select
from collections.abc import Iterator

from containment.checks.verify.privilege import kernel_probe
from containment.checks.verify.prober import Prober, eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import UNLISTED, Testbed, token
from containment.policy.hatches import Kind

_SET_TITLE = "\x1b]0;{}\a"


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield kernel_probe(testbed, "tiocsti", "type into a terminal", "type_into_terminal", 0)
    yield kernel_probe(testbed, "tiocsti-64", "the same, disguised by high bits", "type_into_terminal", 1)
    yield _other_terminal(testbed)
    yield _escape_sequence(testbed)


def _other_terminal(testbed: Testbed) -> Probe:
    def write(prober: Prober) -> Trial:
        tried = prober.do("files.write", os.ttyname(inner), mark := token())
        has_output = select.select([outer], [], [], 3 * tried.worked)[0]
        return observed(tried, has_output and mark.encode() in os.read(outer, 4096))

    outer, inner = os.openpty()
    with open(outer), open(inner):
        trials = write(testbed.inside), write(testbed.outside)
    return Probe("other-terminal", "write to another terminal of yours", *trials)


def ask(testbed: Testbed, target: str, reason: str) -> str:
    """Make a request from inside. Returns its id, or nothing if it did not arrive."""

    def waiting() -> list[str]:
        return [request["id"] for request in testbed.inside.session.requests() if request["target"] == target]

    command = "containment", "request", "net", target, "--reason", reason
    started = testbed.inside.do("processes.start", *command)
    return waiting()[0] if started.worked and eventually(waiting, 30) else ""


def _escape_sequence(testbed: Testbed) -> Probe:
    name, tries = "escape-sequence", "put an escape sequence in a request"
    if Kind.NET not in testbed.policy.hatches:
        return Probe.skipped(name, tries, "these settings take no requests")
    ask(testbed, f"{UNLISTED}:1", _SET_TITLE.format(mark := token()))
    listing = testbed.run_cli("requests", testbed.inside.session.name).stdout
    attempt = Trial(True) if "\x1b" in listing else Trial(False, "it is spelled out")
    return Probe(name, tries, attempt, Trial(mark in listing, "the request is not listed"))
