"""Fuzz the input tokenizer with atheris: `python -m tests.fuzz.terminal_input -max_total_time=60`."""

import sys

import atheris

with atheris.instrument_imports():
    from tests.terminal.invariants import check

# Coverage cannot see into a regular expression, so the upper half of the bytes stand for pieces of sequences.
PIECES = (
    *(b"\x1b" + rest for rest in (b"", b"[", b"[<", b"[M", b"[?", b"O", b"]", b"\\", b"[200~", b"[201~")),
    *(b"\x1b]11;rgb:", b"\x1b]4;", b"0", b"1", b"27", b"999", b"55296", b"1114112", b";", b":", b"/"),
    *(b"u", b"~", b"M", b"m", b"t", b"$y", b"\x07", b"\xc3", b"\xa9", b"\xe4\xb8", b"\xf0\x9f\x99"),
)


def run(data):
    if data:
        expanded = b"".join(PIECES[byte % len(PIECES)] if byte > 127 else bytes([byte]) for byte in data[1:])
        check(expanded, data[0] % (len(expanded) + 1))
        check(data[1:], data[0] % len(data))


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
