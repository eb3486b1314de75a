"""Reads and writes JSON, TOML, YAML and dotenv settings, and finds values in them by dotted key.

The YAML and dotenv parsers load on first use, which saves most starts 16 ms of 320.
"""

import io
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from containment import jsonc

Document = dict[str, Any]
KeyPath = tuple[str, ...]

_YAML = (".yml", ".yaml")


def read(path: Path) -> Document:
    """Read a settings file; a missing one is empty. ValueError quotes no line, as one may be secret."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.is_file() else ""
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not saved as UTF-8") from None
    return parse(str(path), text) if text else {}


def parse(name: str, text: str) -> Document:
    """Parse `text` in the format that the suffix of `name` implies. No error quotes a line of it."""
    try:
        document = _parse(name, text)
    except (ValueError, RecursionError) as error:
        line = re.findall(r"line (\d+)", str(error))[-1:] or [len(text.splitlines())]
        raise ValueError(f"{name} has a syntax error in line {line[0]}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{name} has a syntax error in line 1: it is not a table of settings")
    return document


def _parse(name: str, text: str) -> Any:
    if name.endswith(".toml"):
        return tomllib.loads(text)
    if not name.endswith(_YAML):
        return jsonc.loads(text)
    import yaml

    try:
        return json.loads(json.dumps(yaml.safe_load(text) or {}, default=str))
    except yaml.MarkedYAMLError as error:
        raise ValueError(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}") from None
    except (yaml.YAMLError, TypeError):
        return None


def read_variables(text: str) -> tuple[dict[str, str], list[int]]:
    """The variables of a dotenv file, and the lines that are not understood."""
    from dotenv.parser import parse_stream

    lines = list(parse_stream(io.StringIO(text)))
    variables = {line.key: line.value for line in lines if line.key and line.value is not None}
    return variables, [line.original.line for line in lines if line.error]


def render(name: str, document: Document) -> bytes:
    if name.endswith(".toml"):
        return tomli_w.dumps(document).encode()
    return json.dumps(document, indent=2).encode() + b"\n"  # which is YAML too


def key_path(dotted: str, root: Path | None = None) -> KeyPath:
    return tuple(str(root) if key == "{root}" else key for key in dotted.split(".") if key)


def find(value: Any, pattern: KeyPath, above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each key path that matches `pattern`, where `*` is any key, with its value unless that is None."""
    if not pattern:
        if value is not None:
            yield above, value
    elif isinstance(value, dict):
        for key in list(value) if pattern[0] == "*" else pattern[:1]:
            yield from find(value.get(key), pattern[1:], (*above, key))


def get(document: Document, dotted: str) -> Any:
    """The value at a dotted key, or None. An empty key, as an unset field of a profile is, gives None."""
    return next((value for _, value in find(document, key_path(dotted))), None) if dotted else None


def text_at(document: Document, dotted: str) -> str:
    value = get(document, dotted)
    return value if isinstance(value, str) else ""


def as_table(value: object) -> Document:
    return value if isinstance(value, dict) else {}


def table_at(document: Document, dotted: str) -> Document:
    return as_table(get(document, dotted))


def list_at(document: Document, dotted: str) -> list[Any]:
    value = get(document, dotted)
    return value if isinstance(value, list) else []


def strings(value: Any, above: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Every string in `value`, with its key path. The items of a list share the list's path."""
    if isinstance(value, str):
        yield above, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from strings(item, (*above, key))
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, above)


def put(document: Document, where: KeyPath, value: Any) -> None:
    for key in where[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[where[-1]] = value


def remove(document: Document, where: KeyPath) -> None:
    for _, table in find(document, where[:-1]):
        if isinstance(table, dict):
            table.pop(where[-1], None)


def overlay(document: Document, top: Document) -> None:
    for key, value in top.items():
        if isinstance(value, dict) and isinstance(document.get(key), dict):
            overlay(document[key], value)
        else:
            document[key] = value
