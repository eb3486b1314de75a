"""Helpers for picking values out of settings files that the agent wrote, and which may hold anything."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from containment import jsonc

UNREADABLE = (ValueError, SyntaxError, RecursionError, MemoryError)


def is_named(path: str, pattern: str) -> bool:
    return bool(re.search(f"(?i)(^|/)({pattern})$", path))


def from_json(text: str) -> Any:
    """Parse JSONC, but only plain JSON if it has a line break at which some tools end a comment."""
    return json.loads(text) if re.search("\r(?!\n)|[\u2028\u2029]", text) else jsonc.loads(text)


def pick(document: Any, places: str) -> dict[str, Any]:
    """The values at these dotted paths, which are separated by spaces and may hold wildcards."""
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
    """Every string in a nested value, with its nearest key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from strings(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from strings(inner, key)


def lines(text: str) -> list[str]:
    """The lines of a text, without comments or empty lines."""
    bare = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in bare if line]
