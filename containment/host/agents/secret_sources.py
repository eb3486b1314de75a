"""Functions that return a secret, such as from a key command. One is called per request, from any thread."""

import math
import re
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from containment.errors import ContainmentError

SecretSource = Callable[[], str]

COMMAND_TIMEOUT = 120  # long enough to unlock a password manager
RETRY_AFTER = 5


def checked_key(secret: str, origin: str) -> str:
    secret = secret.strip()
    if not re.fullmatch(r"[ -~]{1,16384}", secret):
        raise ContainmentError(f"{origin} gave no usable key.", "A key is one line of plain ASCII.")
    return secret


class CachedSecret:
    """Caches a source's secret for all threads. A failure is cached briefly, so retries cannot flood it."""

    def __init__(self, source: SecretSource, lifetime: float = math.inf) -> None:
        self._source = source
        self._lifetime = lifetime
        self._lock = threading.Lock()
        self._until = -math.inf
        self._result: str | ContainmentError = ""

    def __call__(self) -> str:
        with self._lock:
            if time.monotonic() >= self._until:
                try:
                    self._result, lifetime = self._source(), self._lifetime
                except ContainmentError as error:
                    self._result, lifetime = error, RETRY_AFTER
                self._until = time.monotonic() + lifetime
            if isinstance(self._result, ContainmentError):
                raise self._result.with_traceback(None)
            return self._result


def from_command(command: Sequence[str], lifetime: float = math.inf) -> SecretSource:
    """A source for the first line that `command` prints. No error quotes its output or its arguments."""
    origin, fix = f"The key command `{command[0]}`", "Run it in a terminal to see why, then try again."

    def run() -> str:
        try:
            result = subprocess.run(
                command,
                cwd=Path.home(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # the terminal belongs to the agent
                timeout=COMMAND_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise ContainmentError(f"{origin} took over {COMMAND_TIMEOUT} s.", fix) from None
        except OSError as error:
            raise ContainmentError(f"{origin} did not start: {error.strerror}.", fix) from None
        if result.returncode:
            raise ContainmentError(f"{origin} failed with status {result.returncode}.", fix)
        return checked_key(result.stdout.decode(errors="replace").strip().partition("\n")[0], origin)

    return CachedSecret(run, lifetime)
