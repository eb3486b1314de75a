"""The gateway's limits on sizes, rates and time."""

from collections.abc import Callable

CONNECTIONS = 2048
HEAD_BYTES = 64 * 1024  # a request's or response's line and headers, or a TLS hello
HEADERS = 256
REQUESTS_PER_SECOND = 2000
REQUEST_BURST = 10_000
READ_BODY_BYTES = 1024 * 1024  # a body that has to be read whole: a form, an MCP call, an error
LARGE_BODIES = 64  # request bodies, possibly over HEAD_BYTES, that are held in memory at once
MODEL_BODY_BYTES = 64 * 1024 * 1024  # of a model request that is checked, before and after inflating
MODEL_BODIES_BYTES = 128 * 1024 * 1024  # of all those that are held at once
MODEL_BODY_VALUES = 1_000_000  # parsed, each can take a hundred times its size
MODEL_BODY_CONTACTS = 1000
BUFFER_BYTES = 48 * 1024 * 1024  # shared by the connections that run fast; the others have small buffers
NAMES = 16_384  # fake DNS addresses that are remembered
HOLD_SECONDS = 60.0
HANDSHAKE_SECONDS = 60.0  # to finish a first request or a handshake
DIAL_SECONDS = 30.0

Clock = Callable[[], float]


class TokenBucket:
    """A rate limiter: it allows `burst` at once, and `rate` a second after that."""

    def __init__(self, burst: int, rate: float, clock: Clock) -> None:
        self._burst = burst
        self._rate = rate
        self._clock = clock
        self._left = float(burst)
        self._counted_at = clock()

    def take(self) -> bool:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._rate)
        self._counted_at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True
