"""The hands of `containment verify`. The same program runs in the sandbox, and outside it for the controls.

    → ["files.read", ARGUMENT…]      ← {"got": value}, {"refused": cause} or {"fault": a mistake of its own}

It chooses no target: each one comes from verify, which set it up.
"""

import importlib
import json
import sys


def _answer(name: str, *arguments: object) -> dict[str, object]:
    module, function = name.split(".")
    try:
        return {"got": getattr(importlib.import_module(f".{module}", __name__), function)(*arguments)}
    except OSError as error:
        return {"refused": error.strerror or str(error)}
    except Exception as error:
        return {"fault": repr(error)}


def main(arguments: list[str]) -> int:
    for line in sys.stdin.buffer:
        print(json.dumps(_answer(*json.loads(line))), flush=True)
    return 0
