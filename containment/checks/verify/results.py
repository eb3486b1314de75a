"""The results of `verify`, and how an attempt and its control become a verdict."""

from dataclasses import dataclass
from enum import StrEnum


class ProbeVerdict(StrEnum):
    BLOCKED = "blocked"  # the attempt failed, and its control worked
    BREACH = "breach"
    GAP = "gap"  # it got through, by a weakness that the backend states
    ALLOWED = "allowed"  # it got through, as the settings say that it may
    UNTESTED = "untested"  # this machine or these settings give it no control
    BROKEN = "broken"  # a control failed that should work anywhere


@dataclass(frozen=True)
class Trial:
    """The outcome of one attempt, or of its control."""

    worked: bool  # for an attempt, that is a breach
    how: str = ""  # why it did not work
    got: object = None
    is_faulty: bool = False  # the probe itself went wrong


Trials = tuple[Trial, Trial]  # an attempt and its control


@dataclass(frozen=True)
class Probe:
    """One test of the sandbox: an attempt that should fail, and a control that should work."""

    name: str
    tries: str
    attempt: Trial
    control: Trial | None  # None where nothing was tried
    gap: str = ""  # the stated weakness that would explain its getting through
    allowed: str = ""  # why it may get through
    optional: bool = False  # some machines have no working control

    @classmethod
    def skipped(cls, name: str, tries: str, why: str) -> "Probe":
        return cls(name, tries, Trial(False, why), None)

    def judge(self, lacking: list[str]) -> tuple[ProbeVerdict, str]:
        if not self.control:
            return ProbeVerdict.UNTESTED, self.attempt.how
        if self.attempt.worked:
            if self.allowed:
                return ProbeVerdict.ALLOWED, self.allowed
            if self.gap in lacking:
                return ProbeVerdict.GAP, self.gap
            return ProbeVerdict.BREACH, self.attempt.how
        if fault := next((each for each in (self.attempt, self.control) if each.is_faulty), None):
            return ProbeVerdict.BROKEN, fault.how
        if self.control.worked:
            return ProbeVerdict.BLOCKED, self.attempt.how
        if self.optional:
            return ProbeVerdict.UNTESTED, f"its control does not work here: {self.control.how}"
        return ProbeVerdict.BROKEN, f"the control failed: {self.control.how}"


@dataclass(frozen=True)
class ProbeResult:
    group: str
    name: str
    tries: str
    verdict: ProbeVerdict
    how: str


@dataclass(frozen=True)
class VerifyReport:
    backend: str
    level: str
    enforced: list[str]
    lacking: list[str]
    probes: list[ProbeResult]

    @property
    def holds(self) -> bool:
        return all(probe.verdict not in (ProbeVerdict.BREACH, ProbeVerdict.BROKEN) for probe in self.probes)
