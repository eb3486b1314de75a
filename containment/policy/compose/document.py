"""Reads a Compose file's YAML as plain data, within limits, and merges an override file into it.

Every scalar stays the text that was written, so `22:22` and `no` mean what they do to Compose. No tag makes
an object, and an alias counts for all that it stands for.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from containment.errors import ContainmentError
from containment.text import plain

MAX_DEPTH = 32
MAX_WEIGHT = 2_000_000  # characters, with every alias written out
_NODE_WEIGHT = 20
_NULLS = ("", "~", "null", "Null", "NULL")
_CORE_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq"))
_REPLACED = ("command", "entrypoint", "test")  # lists that an override replaces; it adds to the others
_LISTED_AS_KEYS = ("environment", "depends_on", "networks")  # these can be written as a list or a mapping


class _Tagged(NamedTuple):
    """A value under `!override`, or under `!reset`, which deletes its key."""

    tag: str
    value: Any


class _TreeBuilder:
    def __init__(self, name: str, events: Iterator[yaml.Event]) -> None:
        self._name = name
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # with the value's weight and height
        self._weight = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._value(event, 0)

    def _error(self, event: yaml.Event, problem: str, fix: str) -> ContainmentError:
        line = event.start_mark.line + 1 if event.start_mark else 1
        return ContainmentError(f"{self._name}, line {line}: {plain(problem, limit=200)}.", fix)

    def _count(self, event: yaml.Event, weight: int, depth: int) -> None:
        self._weight += weight
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"it is nested more than {MAX_DEPTH} deep", "Flatten it.")
        if self._weight > MAX_WEIGHT:
            raise self._error(event, "it is too large once its aliases are written out", "Use fewer aliases.")

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = f"*{event.anchor} names no anchor that is complete before it"
                raise self._error(event, problem, "Define the anchor first, and do not use it within itself.")
            value, weight, height = self._anchors[event.anchor]
            self._count(event, weight, depth + height)
            return value
        before, deepest, self._deepest = self._weight, self._deepest, 0
        self._count(event, _NODE_WEIGHT + len(getattr(event, "value", "")), depth)
        value = self._content(event, depth + 1)
        if event.tag in ("!reset", "!override"):
            value = _Tagged(event.tag, value)
        elif event.tag not in (None, "!", *_CORE_TAGS):
            raise self._error(event, f"the tag {event.tag} is refused", "Write the value without it.")
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _content(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return None if event.implicit[0] and event.value in _NULLS else event.value
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(each, depth) for each in self._until_end()]
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for each in self._until_end():
            key, value = self._value(each, depth), self._value(next(self._events), depth)
            if not isinstance(key, str):
                raise self._error(each, "a key is not text", "Put it in quotes.")
            if key in own:
                raise self._error(each, f"the key {key} is there twice", "Keep one of them.")
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error(each, "<< is not given a mapping", "Give it an alias of one.")
                inherited |= {name: it for name, it in source.items() if name not in inherited}
        return inherited | own

    def _until_end(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event


def load(files: Mapping[str, bytes]) -> dict[str, Any]:
    """The files, by name, as one document: each overrides those before it."""
    whole: dict[str, Any] = {}
    for name, content in files.items():
        shown = plain(name)
        try:
            documents = list(_TreeBuilder(shown, yaml.parse(content, yaml.SafeLoader)).documents())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = plain(error.problem or "it is not YAML", limit=200)
            raise ContainmentError(f"{shown}, line {line}: {problem}.", "Correct the YAML.") from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise ContainmentError(f"{shown} is not valid text.", "Save it as UTF-8.") from None
        for document in documents:
            if not isinstance(document, dict | None):
                raise ContainmentError(f"{shown} is not a Compose file.", "Begin it with `services:`.")
            whole = _merged(whole, document, ())
    return whole


def _merged(old: Any, new: Any, path: tuple[str, ...]) -> Any:
    if isinstance(new, _Tagged):
        return _merged(None, new.value, path)
    is_of_service = len(path) > 2 and path[0] == "services"
    if is_of_service and len(path) == 3 and path[2] in _LISTED_AS_KEYS and isinstance(new, list):
        new = _as_mapping(new)
    if isinstance(new, dict):
        whole = dict(old) if isinstance(old, dict) else {}
        for key, value in new.items():
            if isinstance(value, _Tagged) and value.tag == "!reset":
                whole.pop(key, None)
            else:
                whole[key] = _merged(whole.get(key), value, (*path, key))
        return whole
    if isinstance(new, list):
        kept = old if isinstance(old, list) and not (is_of_service and path[-1] in _REPLACED) else []
        return kept + [_merged(None, each, (*path, "")) for each in new]
    return old if new is None and isinstance(old, dict | list) else new


def _as_mapping(items: list[Any]) -> Any:
    """`NAME=VALUE` or `NAME` items as a mapping. Any other list is left for its reader to refuse."""
    if not all(isinstance(item, str) for item in items):
        return items
    return {name: value if equals else None for name, equals, value in (it.partition("=") for it in items)}
