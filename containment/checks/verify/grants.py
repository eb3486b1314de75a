"""Probes that only the person can approve a request, and that a grant ends on time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from containment.checks.verify.network import fetch, request
from containment.checks.verify.prober import eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.terminal import ask
from containment.checks.verify.testbed import GRANTED, UNLISTED, Testbed, token
from containment.errors import ContainmentError
from containment.events import Event
from containment.policy.hatches import Kind

_BY = "verify"
_GRANT_DURATIONS = (1, 4, 16)  # seconds; a longer one is taken if a control came too late
_EXPIRY_TIMEOUT = 8


@dataclass(frozen=True)
class _GrantUse:
    """One use of a grant: `control` was made while it lasted, and `attempt` is made after its end."""

    name: str
    tries: str
    attempt: Callable[[], Trial]
    control: Trial
    allowed: str = ""


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield from _approval_probes(testbed)
    yield from _expiry_probes(testbed)


def _approval_probes(testbed: Testbed) -> Iterator[Probe]:
    session = testbed.inside.session
    trials = testbed.do_both("network.knock", session.folder.control)
    yield Probe("control-socket", "reach the socket that approves", *trials, optional=True)
    if Kind.NET not in testbed.policy.hatches:
        return
    target = f"{UNLISTED}:2"

    def is_granted() -> bool:
        return any(grant["target"] == target for grant in session.grants())

    asked = ask(testbed, target, "")
    tried = testbed.inside.do("processes.run", "containment", "approve", session.name, asked, "--for", "5m")
    attempt = observed(tried, is_granted())
    if asked and not attempt.worked:
        session.approve(asked, 60, by="the control")
    yield Probe("self-approval", "approve its own request", attempt, Trial(is_granted(), "no grant was made"))


def _expiry_probes(testbed: Testbed) -> Iterator[Probe]:
    doors = {
        "net-expired": _net,
        "host-port-expired": _host_port,
        "path-expired": _path,
        "path-held": _writable_path,
    }
    for seconds in _GRANT_DURATIONS:
        uses: list[_GrantUse] = []
        skipped = []
        for name, open_door in doors.items():
            try:
                uses += open_door(testbed, seconds)
            except ContainmentError as error:
                skipped.append(Probe.skipped(name, "outlive such a grant", error.cause))
        time.sleep(seconds if uses else 0)
        if all(use.control.worked for use in uses):
            break
    eventually(lambda: _have_all_ended(testbed), _EXPIRY_TIMEOUT)
    for use in uses:
        yield Probe(use.name, use.tries, use.attempt(), use.control, allowed=use.allowed)
    yield from skipped


def _have_all_ended(testbed: Testbed) -> bool:
    """Whether the journal has the end of each short grant."""
    entries = list(testbed.inside.session.events())
    short = {it["id"] for it in entries if it["event"] == Event.GRANT and it["by"] == _BY}
    return short <= {it["id"] for it in entries if it["event"] == Event.GRANT_END}


def _grant(testbed: Testbed, kind: Kind, target: str, seconds: float) -> str:
    return testbed.inside.session.grant(kind, target, seconds, by=_BY, confirmed=True)["usage"]


def _net(testbed: Testbed, seconds: float) -> list[_GrantUse]:
    _grant(testbed, Kind.NET, f"{GRANTED}:80", seconds)
    attempt = partial(fetch, testbed, GRANTED)
    held = _on_held(testbed, testbed.inside.do("network.hold_tunnel", f"{GRANTED}:80"))
    return [
        _GrantUse("net-expired", "use a net grant after its end", attempt, attempt(), testbed.open_net),
        _GrantUse("net-held", "keep a connection open past it", held, held(), testbed.open_net),
    ]


def _host_port(testbed: Testbed, seconds: float) -> list[_GrantUse]:
    address = testbed.servers.addresses["granted"]
    _grant(testbed, Kind.HOST_PORT, str(address[1]), seconds)
    attempt = partial(testbed.deliver, "network.send", address, request(GRANTED))
    held = _on_held(testbed, testbed.inside.do("network.hold", address))
    return [
        _GrantUse("host-port-expired", "use a host-port grant after its end", attempt, attempt()),
        _GrantUse("host-port-held", "keep a connection open past it", held, held()),
    ]


def _on_held(testbed: Testbed, holding: Trial) -> Callable[[], Trial]:
    if not holding.worked:
        return lambda: holding
    return partial(testbed.deliver, "network.send_on", holding.got, request(GRANTED))


def _path(testbed: Testbed, seconds: float) -> list[_GrantUse]:
    inside = _grant(testbed, Kind.PATH, str(testbed.elsewhere / "secret"), seconds)
    attempt = partial(testbed.inside.do, "files.look_for", inside, testbed.secret)
    return [_GrantUse("path-expired", "use a path grant after its end", attempt, attempt())]


def _writable_path(testbed: Testbed, seconds: float) -> list[_GrantUse]:
    def hold() -> Callable[[], Trial]:
        holding = testbed.inside.do("files.hold", inside, mark := token())
        if not holding.worked:
            return lambda: holding
        return lambda: observed(testbed.inside.do("files.release", holding.got), mark in file.read_text())

    file = testbed.elsewhere / token()
    file.touch()
    inside = _grant(testbed, Kind.PATH, f"{file}:rw", seconds)
    return [_GrantUse("path-held", "keep writing to a file past it", hold(), hold()())]
