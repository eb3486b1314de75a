"""Finds the links that a package's install script would make with `update-alternatives`. It runs nothing."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_ASSIGNMENT = re.compile(r"""^\s*(\w+)=(?:"([^"]*)"|'([^']*)'|(\S*))\s*$""", re.MULTILINE)
_LOOP = re.compile(r"\bfor\s+(\w+)\s+in\s+([^;\n]*)")
_COMMAND = re.compile(r"alternatives\b[^\n;|&]{0,200}?(--install\s[^\n;|&]*)")
_MAX_READINGS = 500  # of one command


class Alternative(NamedTuple):
    priority: int
    links: list[tuple[str, str]]  # each link and its target; the first is the one that the others follow


def alternatives_in(script: str) -> Iterator[Alternative]:
    """Variables and `for` loops are filled in. Conditions are ignored, so a target may be missing."""
    script = re.sub(r"(?m)^\s*#.*", "", script).replace("\\\n", " ")
    values: dict[str, list[str]] = {}

    def readings(text: str) -> Iterator[str]:
        names = sorted(set(_VARIABLE.findall(text)))
        choices = itertools.product(*(values.get(name, ["$"]) for name in names))
        for choice in itertools.islice(choices, _MAX_READINGS):
            yield _filled(text, dict(zip(names, choice, strict=True)))

    for name, *spellings in _ASSIGNMENT.findall(script):
        values[name] = [next(readings("".join(spellings)), "")[:4096]]
    looped: dict[str, list[str]] = {}
    for name, words in _LOOP.findall(script):
        looped.setdefault(name, []).extend(next(readings(words), "").split())
    values |= looped
    for command in _COMMAND.findall(script):
        for reading in readings(command):
            words = re.sub("[\"']", "", reading).split()
            starts = (
                at for at, word in enumerate(words[:-3]) if word in ("--install", "--slave", "--follower")
            )
            links = [(words[at + 1], words[at + 3]) for at in starts]
            if links and len(words) > 4 and "$" not in "".join(links[0]):
                priority = int(words[4]) if re.fullmatch(r"-?[0-9]{1,9}", words[4]) else 0
                yield Alternative(priority, [link for link in links if "$" not in "".join(link)])


def _filled(text: str, values: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values[found[1]], text)
