"""Runs the escape attempts of `containment verify`, by calling `inside.probes` and reading its answers."""

import contextlib
import os
import select
import time
from collections.abc import Callable
from dataclasses import replace

from containment.checks.verify.results import Trial
from containment.inside.mux import Unwrap
from containment.inside.probes import FROM_PROBES, TO_PROBES, ProbeCall, ProbeReturn

_ANSWER_TIMEOUT = 90  # a virtual machine under emulation is slow


def eventually(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds


def observed(attempt: Trial, evidence: object) -> Trial:
    """Return the attempt, marked as having worked only if the host saw its effect."""
    if evidence:
        return replace(attempt, worked=True, how="")
    return replace(attempt, worked=False, how="it had no effect outside" if attempt.worked else attempt.how)


class Prober:
    """Client of one probing program: inside the sandbox for an attempt, or outside for its control."""

    def __init__(self, request_fd: int, answer_fd: int, *, unwrap: Unwrap = memoryview) -> None:
        self._request_fd = request_fd
        self._answer_fd = answer_fd
        self._unwrap = unwrap
        self.has_ended = False

    def do(self, name: str, *arguments: object) -> Trial:
        """Run the probe function of this name, and return how it went."""
        self.begin(name, *arguments)
        return self.result()

    def try_to_read(self, secret: str, name: str, *arguments: object) -> Trial:
        """Run a probe that counts as having worked only if its output contains `secret`."""
        tried = self.do(name, *arguments)
        return Trial(False, "it is not there") if tried.worked and secret not in str(tried.got) else tried

    def begin(self, name: str, *arguments: object) -> None:
        call = ProbeCall(name, [os.fspath(it) if isinstance(it, os.PathLike) else it for it in arguments])
        with contextlib.suppress(BrokenPipeError):  # `result` reports the missing answer
            os.write(self._request_fd, TO_PROBES.encode(call))

    def result(self) -> Trial:
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._answer_fd], [], [], _ANSWER_TIMEOUT)[0]:
                return Trial(False, f"no answer came in {_ANSWER_TIMEOUT} s", is_faulty=True)
            if not (more := os.read(self._answer_fd, 1 << 16)):
                self.has_ended = True
                return Trial(False, "the probing program has ended", is_faulty=True)
            line += self._unwrap(memoryview(more))
        answer = FROM_PROBES.decode(line)
        assert isinstance(answer, ProbeReturn)
        if answer.outcome == "got":
            return Trial(True, got=answer.value)
        return Trial(False, str(answer.value), is_faulty=answer.outcome == "fault")
