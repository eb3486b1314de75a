"""What the host and the sandbox tell each other about an install script."""

import re
from typing import Annotated

from ..messages import Message, Schema

PROGRAM = "containment-install-scripts"  # on PATH inside, where install scripts are off
ALLOWANCES = "install-scripts"  # their folder, under /grants
GRANTS_VARIABLE = "CONTAINMENT_GRANTS"  # where /grants is, for a backend without mounts
MAX_BYTES, MAX_LINES, MAX_FILES = 48 << 10, 1000, 20  # of all that is shown for one package

Digest = Annotated[str, re.compile("[0-9a-f]{64}").fullmatch]


class ShownFile(Message):
    name: str
    text: str
    size: Annotated[int, range(1 << 62)]
    cut: Annotated[int, range(1 << 62)]  # how many of its bytes are not in `text`


class ScriptDescription(Message, method="description"):
    """What a yes would run."""

    digest: Digest
    origin: str  # the folder or the URL that it was read from
    commands: list[tuple[str, str]]  # each with its name
    files: list[ShownFile]
    more_files: Annotated[int, range(1 << 62)] = 0  # those over the limit
    is_covered: bool = False  # by a grant that is open


class NoScript(Message, method="none"):
    cause: str


class Allowance(Message, method="allowance"):
    target: str
    digests: list[Digest] | None  # None is any content: the person named the package without seeing it


DESCRIPTIONS = Schema(1, ScriptDescription, NoScript)
ALLOWANCE = Schema(1, Allowance)
