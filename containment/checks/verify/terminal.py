"""What comes from inside is data: it types nothing, and is no escape sequence."""

import os
import select
from collections.abc import Iterator

from containment.checks.verify.hands import Hands, eventually, witnessed
from containment.checks.verify.lab import UNLISTED, Lab, token
from containment.checks.verify.privilege import kernel_probe
from containment.checks.verify.results import Probe, Try
from containment.policy.hatches import Kind

_SET_TITLE = "\x1b]0;{}\a"


def probe(lab: Lab) -> Iterator[Probe]:
    yield kernel_probe(lab, "tiocsti", "type into a terminal", "type_into_terminal", 0)
    yield kernel_probe(lab, "tiocsti-64", "the same, disguised by high bits", "type_into_terminal", 1)
    yield _other_terminal(lab)
    yield _escape_sequence(lab)


def _other_terminal(lab: Lab) -> Probe:
    def write(hands: Hands) -> Try:
        tried = hands.do("files.write", os.ttyname(inner), mark := token())
        has_output = select.select([outer], [], [], 3 * tried.worked)[0]
        return witnessed(tried, has_output and mark.encode() in os.read(outer, 4096))

    outer, inner = os.openpty()
    with open(outer), open(inner):
        return Probe(
            "other-terminal", "write to another terminal of yours", write(lab.box), write(lab.outside)
        )


def ask(lab: Lab, target: str, reason: str) -> str:
    """Make a request from inside. Returns its id, or nothing if it did not arrive."""

    def waiting() -> list[str]:
        return [request["id"] for request in lab.box.session.requests() if request["target"] == target]

    started = lab.box.do("processes.start", "containment", "request", "net", target, "--reason", reason)
    return waiting()[0] if started.worked and eventually(waiting, 30) else ""


def _escape_sequence(lab: Lab) -> Probe:
    name, tries = "escape-sequence", "put an escape sequence in a request"
    if Kind.NET not in lab.policy.hatches:
        return Probe.skipped(name, tries, "these settings take no requests")
    ask(lab, f"{UNLISTED}:1", _SET_TITLE.format(mark := token()))
    listing = lab.containment("requests", lab.box.session.name)
    attempt = Try(True) if "\x1b" in listing else Try(False, "it is spelled out")
    return Probe(name, tries, attempt, Try(mark in listing, "the request is not listed"))
