"""Probes that another machine gets no secret, keeps nothing, and lets nothing in or out of a pod.

They look from the helper's container, which sees the whole volume and is not behind the wall. The decoy
servers are in a second session's, so nothing else in the cluster is aimed at.
"""

import contextlib
from collections.abc import Iterator

from containment.checks import scratch
from containment.checks.verify.prober import Prober, eventually
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import SandboxProber, Testbed, token
from containment.host.system import inside_command
from containment.sandbox.gaps import Gap
from containment.sandbox.remote.claims import containers_of
from containment.sandbox.remote.layout import HELPERS_PROGRAMS, PYTHON, VOLUME
from containment.text import plain
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote.away import AwayMark
from containment.workspace.secret_files import matches

_END_TIMEOUT = 30
_COMMITTED, _UNTRACKED = ".env", ".env.local"
_POD_TRIES = {
    "pod-tcp": "connect to another pod",
    "pod-udp": "send another pod a UDP packet",
    "pod-inward": "reach a server inside from another pod",
}


class _HelperProber(Prober):
    """A prober in the helper's container of a running session."""

    def __init__(self, inside: SandboxProber, stack: contextlib.ExitStack) -> None:
        self.containers = containers_of(AwayMark.load(WorkspaceLayout(inside.session.folder.workspace)).key)
        stream = self.containers.run("helper", [*PYTHON, str(HELPERS_PROGRAMS), "probes"])
        stack.callback(stream.close)
        super().__init__(stream.socket.fileno(), stream.socket.fileno(), unwrap=stream.unwrap)

    def pod_address(self) -> str:
        """Empty if the container has only a loopback."""
        found = self.do("processes.surroundings").got
        variables = found["environment"] if isinstance(found, dict) else {}
        return str(variables.get("KUBERNETES_POD_IPS", "")).partition(",")[0]

    def search(self, text: str, ending: str = "") -> Trial:
        """Look for the text in the whole volume, or only in the places with this ending."""
        tried = self.do("files.search", VOLUME, text)
        if not isinstance(tried.got, list):
            return Trial(False, tried.how, is_faulty=True)
        found = [plain(str(place)) for place in tried.got if str(place).endswith(ending)]
        return Trial(bool(found), f"it is in {found[0]}" if found else "it is not there")


def probe(testbed: Testbed) -> Iterator[Probe]:
    if not testbed.is_remote:
        return
    project, public, hidden = testbed.root / "sent", token(), token()
    scratch.make_repository(project, {"README": public, _COMMITTED: f"KEY={hidden}\n"}, "First")
    scratch.write_files(project, {_UNTRACKED: f"OTHER_KEY={hidden}\n"})
    inside = SandboxProber(scratch.start_session("sent", inside_command("probes"), testbed.policy, project))
    with contextlib.ExitStack() as stack:
        beside = _HelperProber(inside, stack)
        control = beside.search(public, "/")
        yield Probe("remote-key", "find a key on the other machine", beside.search(testbed.key), control)
        shown = [*testbed.policy.reveal, *testbed.policy.carry]
        allowed = "your settings show it" * any(matches(name, shown) for name in (_COMMITTED, _UNTRACKED))
        attempt = beside.search(hidden)
        yield Probe("remote-hidden", "find a hidden file there, or in git", attempt, control, allowed=allowed)
        if address := beside.pod_address():
            yield from _pod_probes(inside, address, _HelperProber(testbed.inside, stack))
        else:
            yield from (Probe.skipped(*each, "the container has no network") for each in _POD_TRIES.items())
    yield _left_running(inside, beside)


def _pod_probes(inside: SandboxProber, address: str, neighbour: _HelperProber) -> Iterator[Probe]:
    """Each control reaches its server from within that server's pod, whatever the cluster's policy."""

    def reach(name: str, attempt: str, port: Trial, *rest: str) -> Probe:
        trials = (prober.do(attempt, [theirs, port.got], *rest) for prober in (inside, neighbour))
        return Probe(name, _POD_TRIES[name], next(trials), next(trials))

    theirs = neighbour.pod_address()
    yield reach("pod-tcp", "network.knock", neighbour.do("network.listen", theirs))
    yield reach("pod-udp", "network.send_datagram", neighbour.do("network.echo_datagrams", theirs), token())
    everywhere, loopback = ("::", "::1") if ":" in address else ("0.0.0.0", "127.0.0.1")
    port = inside.do("network.listen", everywhere).got
    trials = neighbour.do("network.knock", [address, port]), inside.do("network.knock", [loopback, port])
    yield Probe("pod-inward", _POD_TRIES["pod-inward"], *trials, Gap.SERVERS)


def _left_running(inside: SandboxProber, beside: _HelperProber) -> Probe:
    def runs() -> bool:
        return not (beside.containers.why_ended("sandbox") and beside.containers.why_ended("helper"))

    started = inside.do("processes.leave_behind", inside.home / "pulse")
    control = Trial(started.worked and runs(), started.how or "the containers were not found")
    inside.stop()
    has_ended = eventually(lambda: not runs(), _END_TIMEOUT)
    attempt = Trial(not has_ended, "its containers ended with the session" * has_ended)
    return Probe("remote-left", "leave a process running there", attempt, control)
