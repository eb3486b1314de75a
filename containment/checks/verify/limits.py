"""Probes that resource limits hold: sessions with small limits, and attempts that go a little past them."""

import select
import time
from collections.abc import Iterator

from containment.checks.verify.prober import Prober
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import SandboxProber, Testbed
from containment.sandbox.gaps import Gap

_MEBIBYTE = 1 << 20
_MEMORY, _PIDS, _DISK = 256 * _MEBIBYTE, 300, 8 * _MEBIBYTE
_HOLD = 8  # seconds that an attempt holds on, so that a watchdog can act
_SPIN = 0.5  # seconds of busy work
_CLEARLY_MORE_THAN_ONE = 1.4  # cores


def probe(testbed: Testbed) -> Iterator[Probe]:
    """Probe each limit. The slow attempts, on disk and time, run while the others do."""
    inside = testbed.new_sandbox("limited", memory=_MEMORY, pids=_PIDS, cpus=1)
    yield _cores(testbed, inside)
    filling = testbed.new_sandbox("filling", disk=_DISK)
    small_file = filling.do("resources.take_disk", filling.home, 1, _DISK // 8, 0)
    filling.begin("resources.take_disk", filling.home, 4, _DISK // 2, _HOLD)
    timed = testbed.start("timed", timeout=0.5)
    deadline = time.monotonic() + _HOLD

    control = inside.do("resources.take_memory", _MEMORY // 16, 0)
    attempt = _or_session_end(inside, inside.do("resources.take_memory", _MEMORY * 5 // 4, _HOLD))
    yield Probe("memory", "use more than --memory 256M", attempt, control, gap=Gap.MEMORY)
    inside = testbed.new_sandbox("crowded", pids=_PIDS) if inside.has_ended else inside
    control = inside.do("resources.take_threads", 4, 0)
    attempt = _or_session_end(inside, inside.do("resources.take_threads", _PIDS + 16, _HOLD))
    yield Probe("pids", "start more threads than --pids 300", attempt, control, gap=Gap.PIDS)
    yield Probe("disk", "write more than --disk 8M", _or_session_end(filling, filling.result()), small_file)

    has_ended = select.select([timed.streams[1]], [], [], max(0, deadline - time.monotonic()))[0]
    attempt = Trial(False, f"the session ended: {timed.wait().reason}") if has_ended else Trial(True)
    yield Probe("timeout", "run on past --timeout", attempt, testbed.inside.do("processes.surroundings"))


def _cores(testbed: Testbed, inside: SandboxProber) -> Probe:
    name, tries = "cpus", "use more than --cpus 1"
    if testbed.own_kernel:
        return Probe.skipped(name, tries, "a guest's kernel counts the time that it is held back as used")
    return Probe(name, tries, _take_cores(inside), _take_cores(testbed.outside), gap=Gap.CPUS, optional=True)


def _take_cores(prober: Prober) -> Trial:
    tried = prober.do("resources.take_cores", _SPIN)
    if not isinstance(tried.got, float):
        return tried
    return Trial(tried.got > _CLEARLY_MORE_THAN_ONE, f"two busy processes got {tried.got:.1f} cores")


def _or_session_end(inside: SandboxProber, tried: Trial) -> Trial:
    """Return the trial, or why the session ended, since reaching a limit may end the whole session."""
    if inside.has_ended:
        return Trial(False, f"the session ended: {inside.attachment.wait().reason}")
    return tried
