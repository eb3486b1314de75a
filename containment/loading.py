"""Keeps imports cheap, since they are half of a short command's time.

A library that few commands need is imported where it is used, with a comment that points here. Together
those imports save 15 ms of a 320 ms `run -- true`. `importing` and the quick exit in `cli/main.py` each
hide the other's gain, and together save another 20 ms.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports, now and later: it is never freed."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
