"""Fuzz a gateway parser, with atheris installed: `python -m tests.fuzz.gateway dns -max_total_time=60`.

The targets are the functions of tests/gateway/invariants.py. Keep what it finds in test_parsers.py there.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["containment", "dnslib", "h11"]):
    from tests.gateway.invariants import CHECKS

from tests.gateway.test_parsers import SAMPLES

if __name__ == "__main__":
    program, target, *options = sys.argv
    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(SAMPLES[target]):
            Path(corpus, str(number)).write_bytes(sample)
        atheris.Setup([program, *options, corpus], CHECKS[target])
        atheris.Fuzz()
