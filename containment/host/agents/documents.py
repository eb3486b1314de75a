"""The agents' JSON, TOML and YAML files, and places within them."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Document = dict[str, Any]
Place = tuple[str, ...]

_STRING = r'("(?:[^"\\]|\\.)*")'
_YAML = (".yml", ".yaml")


def read(path: Path) -> Document:
    """A missing file is empty. ValueError never quotes the content, which may be secret."""
    try:
        document = _parse(path.name, path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError(f"{path} has a syntax error")
    return document


def _parse(name: str, text: str) -> Any:
    if name.endswith(".toml"):
        return tomllib.loads(text)
    if name.endswith(_YAML):
        import yaml

        try:
            return json.loads(json.dumps(yaml.safe_load(text) or {}, default=str))
        except (yaml.YAMLError, TypeError):
            return None
    try:
        return json.loads(text)
    except ValueError:  # the agents allow comments and trailing commas
        text = re.sub(rf"{_STRING}|//[^\n]*|/\*[\s\S]*?\*/", r"\1", text)
        return json.loads(re.sub(rf"{_STRING}|,(?=\s*[\]}}])", r"\1", text).strip() or "{}")


def render(name: str, document: Document) -> bytes:
    if name.endswith(".toml"):
        import tomli_w

        return tomli_w.dumps(document).encode()
    return json.dumps(document, indent=2).encode() + b"\n"  # which is YAML too


def place(dotted: str, root: Path | None = None) -> Place:
    return tuple(str(root) if key == "{root}" else key for key in dotted.split(".") if key)


def find(value: Any, pattern: Place, above: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each place that fits the pattern and is filled, with its value."""
    if not pattern:
        if value is not None:
            yield above, value
    elif isinstance(value, dict):
        for key in list(value) if pattern[0] == "*" else pattern[:1]:
            yield from find(value.get(key), pattern[1:], (*above, key))


def get(document: Document, dotted: str) -> Any:
    """None for an empty place, and for no place: profiles leave out those that do not apply."""
    return next((value for _, value in find(document, place(dotted))), None) if dotted else None


def text_at(document: Document, dotted: str) -> str:
    value = get(document, dotted)
    return value if isinstance(value, str) else ""


def table_at(document: Document, dotted: str) -> Document:
    value = get(document, dotted)
    return value if isinstance(value, dict) else {}


def put(document: Document, where: Place, value: Any) -> None:
    for key in where[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[where[-1]] = value


def remove(document: Document, where: Place) -> None:
    for _, table in find(document, where[:-1]):
        if isinstance(table, dict):
            table.pop(where[-1], None)


def overlay(document: Document, top: Document) -> None:
    for key, value in top.items():
        if isinstance(value, dict) and isinstance(document.get(key), dict):
            overlay(document[key], value)
        else:
            document[key] = value
