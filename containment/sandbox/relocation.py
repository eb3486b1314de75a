"""Rewrites the plan's paths to where those files lie on the host, for a backend without mounts."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path


class Relocation:
    """Rewrites whole paths in text. The longest match wins, and nothing is rewritten twice."""

    def __init__(self, moves: Mapping[Path, Path]) -> None:
        self._moves = {str(shown): str(real) for shown, real in moves.items()}
        paths = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?:(?<![\w.~/}}*-])|(?<=file://))(?:{paths})(?![\w-]|\.\w)")

    def text(self, text: str, quote: Callable[[str], str] = str) -> str:
        return self._pattern.sub(lambda found: quote(self._moves[found[0]]), text)

    def content(self, content: bytes, quote: Callable[[str], str] = str) -> bytes:
        return content if b"\0" in content else os.fsencode(self.text(os.fsdecode(content), quote))
