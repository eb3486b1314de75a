"""Fuzz the host's side of the relay, with atheris installed: `python -m tests.fuzz.relay -max_total_time=60`.

Keep what it finds in BAD, in tests/containers/test_frames.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["containment"]):
    from containment.sandbox.containers.attached import OutputSplitter
    from tests.containers.hostile import GOOD, arrival, frame, hear, message


def check(data):
    hear(data)
    assert len(OutputSplitter()(data)) <= len(data)


if __name__ == "__main__":
    samples = [
        GOOD,
        arrival(2) + arrival(4, address="fwAAAQ=="),  # 127.0.0.1
        message("reply", id=1, errno=2),
        frame(2, 3, b"x"),
    ]
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(samples):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
