"""Fetches the secrets of credentials on threads, so that the event loop never waits for one."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

from containment.errors import ContainmentError
from containment.gateway.limits import Clock
from containment.gateway.refusals import Refused
from containment.policy.credentials import Credential
from containment.policy.rules import Reason

_HEADER_SAFE = re.compile(r"[!-~]+(?: +[!-~]+)*")
_FRESH_SECONDS = 0.05  # a burst shares one fetch, which saves 60 µs of a 540 µs request


class SecretCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._threads = ThreadPoolExecutor(4, "secret")  # of its own: a password manager can take minutes
        self._latest: dict[Credential, tuple[str, float]] = {}

    async def of(self, credential: Credential) -> str:
        latest = self._latest.get(credential)
        if not latest or self._clock() >= latest[1]:
            latest = self._latest[credential] = await self._fetch(credential), self._clock() + _FRESH_SECONDS
        return latest[0]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _fetch(self, credential: Credential) -> str:
        """Get a secret. Only the journal says why that failed, since a command's error may quote a secret."""
        try:
            secret = (await asyncio.wrap_future(self._threads.submit(credential.secret))).strip()
            if _HEADER_SAFE.fullmatch(secret):
                return secret
            problem = "It is empty, or has characters that cannot go in a header."
        except ContainmentError as error:
            problem = f"{error.cause} {error.fix}".strip()
        except Exception as error:  # its message and traceback must not reach a log
            problem = f"Reading it failed with {type(error).__name__}."
        text = f"The host has no secret for the credential {credential.name}."
        raise Refused(Reason.NO_SECRET, f"{text} The person can see why.", error=f"{text} {problem}")
