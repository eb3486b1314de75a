"""A program that restores the outer terminal if the TUI dies without cleaning up, as on SIGKILL.

Its stdout is the terminal. Each line on stdin is a state to restore, and when stdin ends it restores the
last one. An empty line means that there is nothing to restore.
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
