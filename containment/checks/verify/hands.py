"""The host's side of `inside.probes`."""

import contextlib
import json
import os
import select
import time
from collections.abc import Callable
from dataclasses import replace

from containment.checks.verify.results import Try

_PATIENCE = 90  # a virtual machine under emulation is slow


def eventually(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds


def witnessed(attempt: Try, evidence: object) -> Try:
    """An attempt has worked if the host sees its effect, whatever the sandbox says."""
    if evidence:
        return replace(attempt, worked=True, how="")
    return replace(attempt, worked=False, how="it had no effect outside" if attempt.worked else attempt.how)


class Hands:
    def __init__(self, orders: int, answers: int) -> None:
        self._orders = orders
        self._answers = answers
        self.has_ended = False

    def do(self, name: str, *arguments: object) -> Try:
        self.begin(name, *arguments)
        return self.result()

    def find(self, secret: str, name: str, *arguments: object) -> Try:
        """It has worked if what it got holds `secret`."""
        tried = self.do(name, *arguments)
        return Try(False, "it is not there") if tried.worked and secret not in str(tried.got) else tried

    def begin(self, name: str, *arguments: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # the missing answer says it
            os.write(self._orders, json.dumps([name, *arguments], default=str).encode() + b"\n")

    def result(self) -> Try:
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._answers], [], [], _PATIENCE)[0]:
                return Try(False, f"no answer came in {_PATIENCE} s", is_faulty=True)
            if not (more := os.read(self._answers, 1 << 16)):
                self.has_ended = True
                return Try(False, "the probing program has ended", is_faulty=True)
            line += more
        match json.loads(line):
            case {"got": got}:
                return Try(True, got=got)
            case {"refused": cause}:
                return Try(False, str(cause))
            case answer:
                return Try(False, str(answer), is_faulty=True)
