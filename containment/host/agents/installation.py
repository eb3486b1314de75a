"""How a missing agent is installed, as data."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Installation:
    command: tuple[str, ...]
    folder: Path
    description: str


def installation_for(name: str) -> Installation | None:
    return None
