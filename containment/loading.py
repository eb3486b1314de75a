"""Keeps imports cheap, since they are half of a short command's time.

A library that few commands need is imported where it is used, with a comment that points here. Together
those imports save 15 ms of a 320 ms `run -- true`. `importing` and the quick exit in `cli/main.py` each
hide the other's gain, and together save another 20 ms.
"""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def importing(*, classes: bool = False) -> Iterator[None]:
    """Keep the garbage collector away from what the block imports, now and later: it is never freed.

    `classes` is for the imports of a start, which define many dataclasses.
    """
    gc.disable()
    try:
        with ExitStack() as stack:
            if classes:
                from containment import compile_cache  # late: the quick commands load no dataclasses

                stack.enter_context(compile_cache.in_use())
            yield
    finally:
        gc.freeze()
        gc.enable()
