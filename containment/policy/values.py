"""Readers that parse and check the values of settings. Each raises ContainmentError for a bad one."""

import contextlib
import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from containment.errors import ContainmentError
from containment.policy.hatches import Kind
from containment.policy.plan import Access, Mount
from containment.units import format_size, parse_duration, parse_size

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_UNLIMITED = ("none", "unlimited")
_MIN_SIZE = 1 << 20
_MIN_RECONNECT_TIMEOUT = 5  # seconds. With less, a sandbox would end between two heartbeats


@dataclass(frozen=True)
class ValueSource:
    """Where a value was written, and what is needed to understand it."""

    origin: str
    folder: Path = Path("/")  # what a relative path starts from
    own: bool = True  # the person wrote it, not a repository
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


Reader = Callable[[Any, ValueSource], T]


def normalise_key(name: str) -> str:
    """The one spelling of a key or a choice: lower case, with `_` for `-` and spaces."""
    return name.strip().lower().replace("-", "_").replace(" ", "_")


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint that names the nearest known word. A key in the wrong section is found by its last part."""

    def likeness(name: str) -> float:
        whole = difflib.SequenceMatcher(None, word[:80], name).ratio()
        last = difflib.SequenceMatcher(None, word[:80].rpartition(".")[2], name.rpartition(".")[2]).ratio()
        return max(whole, last) + whole / 100

    names = list(known)
    if likeness(best := max(names, key=likeness)) >= 0.6:
        return f"Did you mean {best}?"
    return f"Use one of: {', '.join(names)}."


def invalid(value: object, expected: str, fix: str) -> ContainmentError:
    shown = "A table" if isinstance(value, dict) else repr(value)[:120]
    return ContainmentError(f"{shown} is not {expected}.", fix)


@contextlib.contextmanager
def errors_prefixed(place: str) -> Iterator[None]:
    """Start the message of each error with the place where the value was written."""
    try:
        yield
    except ContainmentError as error:
        raise ContainmentError(f"{place}: {error.cause}", error.fix) from None


def text(value: object, source: ValueSource) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise invalid(value, "a non-empty string", "Write text between quotes.")
    return value.strip()


def boolean(value: object, source: ValueSource) -> bool:
    if (truth := _BOOLEANS.get(normalise_key(str(value)))) is None:
        raise invalid(value, "true or false", "Write true or false.")
    return truth


def one_of(*choices: str) -> Reader[str]:
    def read(value: object, source: ValueSource) -> str:
        for choice in choices:
            if normalise_key(choice) == normalise_key(str(value)):
                return choice
        raise invalid(value, "a known choice", suggest(str(value).lower(), choices))

    return read


def list_of(read_one: Reader[T], *, commas: bool = False) -> Reader[tuple[T, ...]]:
    """A reader for a list, or a single item. With `commas`, one string may hold several items."""

    def read(value: object, source: ValueSource) -> tuple[T, ...]:
        items: list[object] = []
        for item in value if isinstance(value, list) else [value]:
            items += item.strip(", ").split(",") if commas and isinstance(item, str) else [item]
        return tuple(read_one(item, source) for item in items)

    return read


def table(value: object, readers: Mapping[str, Reader[Any]], source: ValueSource) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ContainmentError("This must be a table.", f"Its keys are: {', '.join(readers)}.")
    found = {}
    for written, item in value.items():
        if (key := normalise_key(written)) not in readers:
            raise ContainmentError(f"{written[:80]!r} is not one of its keys.", suggest(key, readers))
        if key in found:
            raise ContainmentError(f"{key} is given twice.", "Remove one.")
        found[key] = readers[key](item, source)
    return found


def command(value: object, source: ValueSource) -> tuple[str, ...]:
    """Read a list of words, or one string that is split as a shell would. No shell runs it."""
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise invalid(value, "a command", 'Write its words as a list: ["program", "argument"].')
    return tuple(_expand_home(word, source) for word in words)


def script(value: object, source: ValueSource) -> tuple[str, ...]:
    """Read a command for a sandbox: a list of words, or one string for `sh`."""
    if isinstance(value, str):
        value = ["sh", "-c", value] if value.strip() else []
    return command(value, source)


def _expand_home(written: str, source: ValueSource) -> str:
    return re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: source.environment.get("HOME", "~"), written)


def path(value: object, source: ValueSource) -> Path:
    found = Path(os.path.normpath(source.folder / _expand_home(text(value, source), source)))
    try:
        os.fsencode(found)
    except UnicodeEncodeError:
        raise invalid(value, "a path in this locale", "Use a UTF-8 locale, as with LC_ALL=C.UTF-8.") from None
    return found


def project_pattern(value: object, source: ValueSource) -> str:
    pattern = text(value, source).removeprefix("./").rstrip("/")
    if not pattern or pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise invalid(value, "a path within the repository", "Write it from the root, as config/local.json.")
    # With no slash it would match at any depth.
    return f"./{pattern}" if "/" not in pattern and str(value).startswith("./") else pattern


def mount(value: object, source: ValueSource) -> Mount:
    place, colon, mode = text(value, source).rpartition(":")
    if not colon or mode.lower() not in ("ro", "rw"):
        place, mode = text(value, source), "ro"
    if re.search(r":[/~]", place):
        raise invalid(value, "a mount", "A folder keeps its own path inside. Write PATH or PATH:rw.")
    return Mount(path(place, source), path(place, source), Access(mode.lower()), source.origin)


def variable_name(value: object, source: ValueSource) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name := text(value, source)):
        # It is not quoted, since this is where a secret gets pasted by mistake.
        raise ContainmentError("A variable's name is not valid.", "Use letters, digits and '_', as MY_TOKEN.")
    return name


def cluster_name(value: object, source: ValueSource) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", name := text(value, source)):
        raise invalid(value, "a name in Kubernetes", "Use lower-case letters, digits, '-' and '.'.")
    return name


def variables(value: object, source: ValueSource) -> dict[str, str | None]:
    """Read a table of variables, or a list of NAME[=VALUE]. None stands for the host's own value."""
    found: dict[str, str | None] = {}
    if not isinstance(value, dict):
        pairs = (str(item).partition("=") for item in (value if isinstance(value, list) else [value]))
        value = {name: content if equals else True for name, equals, content in pairs}
    for name, content in value.items():
        if content is False or not isinstance(content, str | int | float) or "\0" in str(content):
            raise ContainmentError(
                f"{name[:80]} has no usable value.", "Write text between quotes, or true for the host's own."
            )
        found[variable_name(name, source)] = None if content is True else str(content)
    return found


def kinds(value: object, source: ValueSource) -> frozenset[Kind]:
    return frozenset(map(Kind, list_of(one_of(*Kind), commas=True)(value, source)))


def or_unlimited(read: Reader[T]) -> Reader[T | None]:
    return lambda value, source: None if normalise_key(str(value)) in _UNLIMITED else read(value, source)


def size(value: object, source: ValueSource) -> int:
    if (found := parse_size(str(value))) < _MIN_SIZE:
        raise ContainmentError(f"{value!r} is only {format_size(found)}.", "Give a unit, as in 512M or 4G.")
    if found >= 1 << 60:
        raise invalid(value, "a realistic size", 'Write "unlimited" for no limit.')
    return found


def duration(value: object, source: ValueSource) -> float:
    return parse_duration(str(value))


def reconnect_timeout(value: object, source: ValueSource) -> float:
    if (seconds := duration(value, source)) < _MIN_RECONNECT_TIMEOUT:
        raise invalid(value, f"at least {_MIN_RECONNECT_TIMEOUT} seconds", 'Write a longer time, as "30m".')
    return seconds


def age(value: object, source: ValueSource) -> float:
    """A time, or 0 for none. A bare number is refused: package managers count in days, minutes or seconds."""
    written = str(value).strip().lower()
    if written in ("0", "false", "off"):
        return 0
    if not written[-1:].isalpha():
        raise invalid(value, "an age", 'Write it with a unit, as "7d" or "36h", or 0 for none.')
    return parse_duration(written)


def processes(value: object, source: ValueSource) -> int:
    written = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,7}", written) or not 0 < int(written) <= 1 << 22:
        raise invalid(value, "a number of processes", "Write a whole number above zero, as 4096.")
    return int(written)


def cores(value: object, source: ValueSource) -> float:
    written = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,4}|[0-9]{0,4}\.[0-9]+", written) or float(written) < 0.01:
        raise invalid(value, "a number of cores", "Write one from 0.01 up, as 2 or 0.5.")
    return float(written)


def key_bindings(value: object, source: ValueSource) -> dict[str, str]:
    if not isinstance(value, dict):
        raise invalid(value, "a table", 'Write ACTION = "KEY" lines under [tui.keys].')
    return {action.lower(): text(key, source) for action, key in value.items()}
