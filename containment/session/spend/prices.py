"""Asks `price_program` for prices. That runs only while model calls are made.

Loading genai-prices takes 0.2 s and over 20 MB, which a supervisor would keep. It would also mix versions
after an upgrade.
"""

import json
import os
import select
import subprocess
import sys
from contextlib import suppress

from containment import code_snapshot
from containment.gateway.model_calls import CallUsage

_ANSWER_TIMEOUT = 30
_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")  # it needs no keys


class PriceProcess:
    """Every method blocks, and all are called from one thread."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self._process and self._process.poll() is None:
            return
        self.stop()
        with suppress(OSError):  # Python itself was uninstalled
            self._process = subprocess.Popen(
                [sys.executable, "-P", code_snapshot.package() / "session/spend/price_program.py"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
            )

    def price(self, usage: CallUsage, counts: dict[str, int]) -> float | None:
        """The dollars for these counts, or None if that is unknown."""
        question = {"host": usage.host, "model": usage.model, "counts": counts}
        # A server that takes no key is the person's own, or free, whatever its models are called.
        line = json.dumps(question | {"context": usage.price_context, "by_name": usage.has_key}).encode()
        for _ in range(2):  # it may have been killed
            self.start()
            with suppress(OSError, ValueError):
                return self._ask(line)
            self.stop()
        return None

    def _ask(self, line: bytes) -> float | None:
        if not (self._process and self._process.stdin and self._process.stdout):
            return None
        self._process.stdin.write(line + b"\n")
        answers = select.poll()
        answers.register(self._process.stdout, select.POLLIN)
        if not answers.poll(_ANSWER_TIMEOUT * 1000):
            raise TimeoutError
        usd = json.loads(self._process.stdout.readline())
        return None if usd is None else float(usd)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()
