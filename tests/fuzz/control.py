"""Fuzz control messages and requests with atheris: `python -m tests.fuzz.control -max_total_time=60`."""

import sys

import atheris

with atheris.instrument_imports():
    from tests.session.invariants import check

PIECES = (
    b'{"v":1,"method":"ask","params":{"kind":"net","target":"',
    b'{"method":"preview","params":{"kind":"net","target":"',
    b'"}}\n',
    b'{"a":"',
    b'"}\n',
    b"{",
    b"[",
    b"\\ud800",
    b"\\u0000",
    b"\\\\",
    b"\\n",
    b"*.",
    b"::",
    b"net=",
    b"@5m",
    b"1e999",
)


def run(data):
    if data:
        expanded = b"".join(PIECES[byte % len(PIECES)] if byte > 200 else bytes([byte]) for byte in data[1:])
        check(expanded, data[0])


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
