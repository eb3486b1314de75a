"""Reads the agent's settings files. Anything may be in them."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

UNREADABLE = (ValueError, SyntaxError, RecursionError, MemoryError)


def is_named(path: str, pattern: str) -> bool:
    return bool(re.search(f"(?i)(^|/)({pattern})$", path))


def pick(document: Any, places: str) -> dict[str, Any]:
    """What lies at these dotted places, which spaces part and which may hold wildcards."""
    found: dict[str, Any] = {}
    for place in places.split():
        level = {"": document}
        for step in place.split("."):
            level = {
                f"{name}.{key}".lstrip("."): value
                for name, table in level.items()
                if isinstance(table, dict)
                for key, value in table.items()
                if fnmatchcase(key, step)
            }
        found |= level
    return found


def strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string within, with the nearest key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from strings(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from strings(inner, key)


def lines(text: str) -> list[str]:
    """Without comments, and without the empty ones."""
    bare = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in bare if line]
