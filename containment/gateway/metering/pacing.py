"""Reads a reply in short steps, so that no reply holds up the loop, which also ends grants on time."""

import asyncio
from collections.abc import Awaitable, Iterator

from containment.gateway.streams import CHUNK

_MARKS = b'\n"{}[],'  # each may cost a step in Python, where other bytes are skipped in C
_MARK_EFFORT = 16
_STEP_EFFORT = 2 * 1024 * 1024

Reading = Iterator[int]  # it reads as it is iterated, and yields the effort of each piece


def effort_of(text: bytes) -> int:
    """About how long it takes to read, in bytes of a plain string."""
    return len(text) + _MARK_EFFORT * (len(text) - len(text.translate(None, _MARKS)))


async def write_then_read(writing: Awaitable[None], reading: Reading) -> None:
    """The first step is read even if the write fails: clients hang up as soon as they have the last event."""
    try:
        await writing
    finally:
        effort = _step(reading)
    while effort > CHUNK:
        await asyncio.sleep(0)
        effort = _step(reading)


def _step(reading: Reading) -> int:
    total = 0
    while total < _STEP_EFFORT and (effort := next(reading, None)) is not None:
        total += effort
    return total
