"""Reads single values of a Compose file, and collects every refusal and remark on the way."""

import contextlib
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any

from containment.errors import ContainmentError
from containment.policy.compose.keys import UNKNOWN_KEY
from containment.text import plain
from containment.units import parse_duration, parse_size

_VARIABLE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(?:([A-Za-z_]\w*)(:?[-+?]|(?=\})))?|\}", re.ASCII)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_TRUE, _FALSE = ("true", "yes", "on", "y"), ("false", "no", "off", "n")
_KERNEL_FOLDERS = re.compile(r"/(proc|sys|dev(?!/shm$))(/|$)")
_MAX_NESTING = 8
_MAX_SIZE = 1 << 50


class ComposeFindings:
    """What is refused, and what differs from Docker Compose. Each is noted once, in the order found."""

    def __init__(self) -> None:
        self.refusals: dict[str, None] = {}
        self.remarks: dict[str, None] = {}
        self.ignored: dict[str, None] = {}

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Note an error in the block as a refusal of `place`, and go on."""
        try:
            yield
        except ContainmentError as error:
            self.refuse(place, f"{error.cause} {error.fix}")

    def refuse(self, place: str, why: str) -> None:
        self.refusals[f"{plain(place, limit=120)}: {plain(why, limit=400)}"] = None

    def ignore(self, place: str) -> None:
        self.ignored[plain(place, limit=120)] = None

    def text(self, value: Any) -> str:
        """A scalar, with its variables read as unset: the host's environment is never looked at."""
        if not isinstance(value, str) or _NOT_TEXT.search(value):
            raise ContainmentError("It is not plain text.", "Write one value.")
        return self._expand(value, 0, 0, is_used=True)[0]

    def _expand(self, text: str, start: int, depth: int, *, is_used: bool) -> tuple[str, int]:
        """Expand up to the end or, within a variable's default, its closing brace. Returns where it ended."""
        done = ""
        while depth <= _MAX_NESTING and (found := _VARIABLE.search(text, start)):
            done, start = done + text[start : found.start()], found.end()
            name, operator = found[1] or found[2], (found[3] or "").lstrip(":")
            if found[0] == "}" and depth:
                return done, start
            if found[0] in ("$$", "}"):
                done += found[0][0]
                continue
            if not name:
                raise ContainmentError("A ${ is not followed by a variable.", "For a dollar sign, write $$.")
            if is_used and operator not in ("-", "+"):
                raise ContainmentError(
                    f"${{{name}}} would read the host's environment.",
                    f"Write the value, or give a default: ${{{name}:-VALUE}}. For a dollar sign, write $$.",
                )
            if not found[1]:
                inner, start = self._expand(text, start, depth + 1, is_used=is_used and operator == "-")
                done += inner if operator == "-" else ""
            if is_used:
                result = "its default is used" if operator == "-" else "it counts as unset"
                self.remarks[f"${{{name}}} is not read from the host or from .env: {result}."] = None
        if depth:
            raise ContainmentError("A ${ is not closed, or is nested too deep.", "Write ${NAME:-VALUE}.")
        return done + text[start:], len(text)

    def matching(self, value: Any, pattern: str, what: str) -> str:
        if not re.fullmatch(pattern, text := self.text(value), re.ASCII):
            raise ContainmentError(f"{text[:60]!r} is not valid.", f"Write {what}.")
        return text

    def flag(self, value: Any) -> bool:
        if value is None:
            return False
        return self.matching(value, "(?i)" + "|".join(_TRUE + _FALSE), "true or false").lower() in _TRUE

    def number(self, value: Any) -> int:
        return int(self.matching(value, r"\d{1,9}", "a whole number"))

    def mode(self, value: Any) -> int:
        """Permissions: octal, or in decimal where that cannot be mistaken for it, as JSON writes them."""
        text = self.matching(value, r"(0o?)?[0-7]{1,4}|\d{3}", "permissions in octal, as 0644")
        return int(text.removeprefix("0o"), 10 if re.search("[89]", text) else 8)

    def size(self, value: Any) -> int:
        return min(parse_size(self.text(value)[:40]), _MAX_SIZE)

    def seconds(self, value: Any) -> float | None:
        """A duration. Zero is None, since to an engine it means the default."""
        text = self.text(value)[:40]
        return None if re.fullmatch(r"0+[a-z]*", text) else parse_duration(text)

    def path(self, value: Any) -> str:
        """A place in the container to put something. Engines split their options at colons and commas."""
        text = self.matching(value, r"/[^:,\x00-\x1f]{0,1000}", "an absolute path with no colon or comma")
        path = posixpath.normpath("/" + text.lstrip("/"))
        if path == "/" or _KERNEL_FOLDERS.match(path):
            raise ContainmentError(f"Nothing can be put at {path}.", "Choose an ordinary folder.")
        return path

    def fields(self, place: str, value: Any, used: Collection[str], ignored: Collection[str] = ()) -> Any:
        """The `used` keys of a mapping that have a value. A key that is in neither list is refused."""
        for key in mapping(value):
            if key in ignored:
                self.ignore(f"{place}.{key}")
            elif key not in used and not key.startswith("x-"):
                self.refuse(f"{place}.{key}", UNKNOWN_KEY)
        return {key: each for key, each in mapping(value).items() if key in used and each is not None}


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ContainmentError("It is not a mapping.", "Write it as `KEY: VALUE` lines.")
    return value or {}


def sequence(value: Any) -> list[Any]:
    """A list. One scalar counts as a list of one."""
    if isinstance(value, dict):
        raise ContainmentError("It is not a list.", "Write it as `- ITEM` lines.")
    return [value] if isinstance(value, str) else value or []


def is_unset(value: Any) -> bool:
    """Whether a value asks for nothing, as `privileged: false` and `cap_add: []` do."""
    return not value or (isinstance(value, str) and value.lower() in _FALSE)
