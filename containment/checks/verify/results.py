"""From an attempt and its control to a verdict."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    BLOCKED = "blocked"  # the attempt failed, and its control worked
    BREACH = "breach"
    GAP = "gap"  # it got through, by a weakness that the backend states
    ALLOWED = "allowed"  # it got through, as the settings say that it may
    UNTESTED = "untested"  # this machine or these settings give it no control
    BROKEN = "broken"  # a control failed that should work anywhere


@dataclass(frozen=True)
class Try:
    """How an attempt or a control went."""

    worked: bool
    how: str = ""
    got: object = None
    is_faulty: bool = False  # the probe itself went wrong


@dataclass(frozen=True)
class Probe:
    name: str
    tries: str
    attempt: Try
    control: Try | None  # None where nothing was tried
    gap: str = ""  # the stated weakness that would explain its getting through
    allowed: str = ""  # why it may get through
    optional: bool = False  # some machines have no working control

    @classmethod
    def skipped(cls, name: str, tries: str, why: str) -> "Probe":
        return cls(name, tries, Try(False, why), None)

    def judge(self, lacking: list[str]) -> tuple[Verdict, str]:
        if not self.control:
            return Verdict.UNTESTED, self.attempt.how
        if self.attempt.worked:
            if self.allowed:
                return Verdict.ALLOWED, self.allowed
            return (Verdict.GAP, self.gap) if self.gap in lacking else (Verdict.BREACH, self.attempt.how)
        if fault := next((each for each in (self.attempt, self.control) if each.is_faulty), None):
            return Verdict.BROKEN, fault.how
        if self.control.worked:
            return Verdict.BLOCKED, self.attempt.how
        if self.optional:
            return Verdict.UNTESTED, f"its control does not work here: {self.control.how}"
        return Verdict.BROKEN, f"the control failed: {self.control.how}"


@dataclass(frozen=True)
class Result:
    group: str
    name: str
    tries: str
    verdict: Verdict
    how: str


@dataclass(frozen=True)
class Report:
    backend: str
    level: str
    enforced: list[str]
    lacking: list[str]
    probes: list[Result]

    @property
    def holds(self) -> bool:
        return all(probe.verdict not in (Verdict.BREACH, Verdict.BROKEN) for probe in self.probes)
