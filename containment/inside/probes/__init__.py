"""Makes the attempts of `containment verify`: in the sandbox, and outside it as controls.

It chooses no target. Each one comes from verify, which set it up.
"""

import importlib
import sys
from typing import Any, Literal

from ..messages import Message, Schema


class ProbeCall(Message, method="call"):
    name: str  # a function of this package, as "files.read"
    arguments: list[Any]


class ProbeReturn(Message, method="return"):
    outcome: Literal["got", "refused", "fault"]  # a fault is a bug in the probe
    value: Any


TO_PROBES = Schema(1, ProbeCall)
FROM_PROBES = Schema(TO_PROBES.version, ProbeReturn)


def _run(call: ProbeCall) -> ProbeReturn:
    module, name = call.name.split(".")
    try:
        function = getattr(importlib.import_module(f".{module}", __name__), name)
        return ProbeReturn("got", function(*call.arguments))
    except OSError as error:
        return ProbeReturn("refused", error.strerror or str(error))
    except Exception as error:
        return ProbeReturn("fault", repr(error))


def main(arguments: list[str]) -> int:
    for call in map(TO_PROBES.decode, sys.stdin.buffer):
        assert isinstance(call, ProbeCall)
        print(FROM_PROBES.encode(_run(call)).decode(), end="", flush=True)
    return 0
