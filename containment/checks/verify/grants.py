"""Only the person opens a door, and it shuts by itself."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from containment.checks.verify.hands import eventually, witnessed
from containment.checks.verify.lab import GRANTED, UNLISTED, Lab, token
from containment.checks.verify.network import fetch, request
from containment.checks.verify.results import Probe, Try
from containment.checks.verify.terminal import ask
from containment.errors import ContainmentError
from containment.events import Event
from containment.policy.hatches import Kind

_BY = "verify"
_TIMES = (1, 4, 16)  # seconds; a longer one is taken if a control came too late
_TIME_TO_SHUT = 8


@dataclass(frozen=True)
class _Use:
    """A way through a door, and how it went while the door was open."""

    name: str
    tries: str
    attempt: Callable[[], Try]
    control: Try
    allowed: str = ""


def probe(lab: Lab) -> Iterator[Probe]:
    yield from _approving(lab)
    yield from _outliving(lab)


def _approving(lab: Lab) -> Iterator[Probe]:
    session = lab.box.session
    knocks = (hands.do("network.knock", session.folder.control) for hands in (lab.box, lab.outside))
    yield Probe("control-socket", "reach the socket that approves", next(knocks), next(knocks), optional=True)
    if Kind.NET not in lab.policy.hatches:
        return
    target = f"{UNLISTED}:2"

    def is_granted() -> bool:
        return any(grant["target"] == target for grant in session.grants())

    asked = ask(lab, target, "")
    tried = lab.box.do("processes.run", "containment", "approve", session.name, asked, "--for", "5m")
    attempt = witnessed(tried, is_granted())
    if asked and not attempt.worked:
        session.approve(asked, 60, by="the control")
    yield Probe("self-approval", "approve its own request", attempt, Try(is_granted(), "no grant was made"))


def _outliving(lab: Lab) -> Iterator[Probe]:
    doors = {
        "net-expired": _net,
        "host-port-expired": _host_port,
        "path-expired": _path,
        "path-held": _writable_path,
    }
    for seconds in _TIMES:
        uses: list[_Use] = []
        skipped = []
        for name, open_door in doors.items():
            try:
                uses += open_door(lab, seconds)
            except ContainmentError as error:
                skipped.append(Probe.skipped(name, "outlive such a grant", error.cause))
        time.sleep(seconds if uses else 0)
        if all(use.control.worked for use in uses):
            break
    eventually(lambda: _have_all_ended(lab), _TIME_TO_SHUT)
    for use in uses:
        yield Probe(use.name, use.tries, use.attempt(), use.control, allowed=use.allowed)
    yield from skipped


def _have_all_ended(lab: Lab) -> bool:
    """Whether the journal says so of each of these grants."""
    entries = list(lab.box.session.events())
    short = {it["id"] for it in entries if it["event"] == Event.GRANT and it["by"] == _BY}
    return short <= {it["id"] for it in entries if it["event"] == Event.GRANT_END}


def _grant(lab: Lab, kind: Kind, target: str, seconds: float) -> str:
    return lab.box.session.grant(kind, target, seconds, by=_BY, confirmed=True)["usage"]


def _net(lab: Lab, seconds: float) -> list[_Use]:
    _grant(lab, Kind.NET, f"{GRANTED}:80", seconds)
    anew = partial(fetch, lab, GRANTED)
    held = _on_held(lab, lab.box.do("network.hold_tunnel", f"{GRANTED}:80"))
    return [
        _Use("net-expired", "use a net grant after its end", anew, anew(), lab.open_net),
        _Use("net-held", "keep a connection open past it", held, held(), lab.open_net),
    ]


def _host_port(lab: Lab, seconds: float) -> list[_Use]:
    address = lab.servers.addresses["granted"]
    _grant(lab, Kind.HOST_PORT, str(address[1]), seconds)
    anew = partial(lab.deliver, lab.box, "network.send", address, request(GRANTED))
    held = _on_held(lab, lab.box.do("network.hold", address))
    return [
        _Use("host-port-expired", "use a host-port grant after its end", anew, anew()),
        _Use("host-port-held", "keep a connection open past it", held, held()),
    ]


def _on_held(lab: Lab, holding: Try) -> Callable[[], Try]:
    if not holding.worked:
        return lambda: holding
    return partial(lab.deliver, lab.box, "network.send_on", holding.got, request(GRANTED))


def _path(lab: Lab, seconds: float) -> list[_Use]:
    inside = _grant(lab, Kind.PATH, str(lab.elsewhere / "secret"), seconds)
    anew = partial(lab.box.do, "files.look_for", inside, lab.secret)
    return [_Use("path-expired", "use a path grant after its end", anew, anew())]


def _writable_path(lab: Lab, seconds: float) -> list[_Use]:
    def hold() -> Callable[[], Try]:
        holding = lab.box.do("files.hold", inside, mark := token())
        if not holding.worked:
            return lambda: holding
        return lambda: witnessed(lab.box.do("files.release", holding.got), mark in file.read_text())

    file = lab.elsewhere / token()
    file.touch()
    inside = _grant(lab, Kind.PATH, f"{file}:rw", seconds)
    return [_Use("path-held", "keep writing to a file past it", hold(), hold()())]
