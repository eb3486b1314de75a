"""Puts the outer terminal back if the front end dies with no chance to, as by SIGKILL or a fault in C.

It is run as a program of its own, with the terminal as its stdout. Each line on stdin replaces its orders,
and when stdin ends it carries out the last. An empty line leaves it none.
"""

import contextlib
import marshal
import os
import sys
import termios
from typing import Any


def encode_state(reset: str, raw: list[Any], original: list[Any]) -> bytes:
    return marshal.dumps((reset.encode(), raw, original)).hex().encode() + b"\n"


def main() -> None:
    last = ""
    for line in sys.stdin:
        last = line.strip()
    if last:
        reset, raw, original = marshal.loads(bytes.fromhex(last))
        with contextlib.suppress(OSError, termios.error):
            os.write(1, reset)
            if termios.tcgetattr(1) == raw:  # or else the shell has set its own already
                termios.tcsetattr(1, termios.TCSAFLUSH, original)


if __name__ == "__main__":
    main()
