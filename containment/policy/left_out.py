"""Describes what was left out of a sandbox, with the command or option that would let it in."""

import glob
import itertools
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from containment.text import counted, is_hidden, plain

_FLAGS = {"mounts": "--mount", "env": "--env"}
_MAX_NAMED = 3
_MAX_NAME_LENGTH = 60
_MAX_FLAG_LENGTH = 160
_CANNOT_BE_TYPED = "No command can name it safely. Give it a plain name."


class LeftOut(NamedTuple):
    """One thing that stays outside. It never holds a secret, but its text may come from a project."""

    what: str  # a short name, such as a path or a variable
    reason: str  # one sentence
    setting: Literal["mounts", "env", "reveal", "carry", "network.provider_tools", ""] = ""
    # Adding these to `setting` lets it in. Each is a name as it is: no pattern, no `:rw`, no `=VALUE`.
    # A relative path starts at the repository's root.
    values: tuple[str, ...] = ()
    advice: str = ""  # what to do where no setting lets it in, or what is better to do

    @property
    def command(self) -> str:
        """The command that lets it into this repository's sessions. Empty where no setting does."""
        words = self._words()
        return shlex.join(["containment", "config", "add", "--here", self.setting, *words]) if words else ""

    @property
    def flag(self) -> str:
        """The option that lets it into one session. Empty where no option does."""
        flag = _FLAGS.get(self.setting)
        return shlex.join(part for word in self._words() for part in (flag, word)) if flag else ""

    def _words(self) -> list[str]:
        words = [_word(self.setting, value) for value in self.values]
        return words if self.setting and all(words) else []


def _word(setting: str, value: str) -> str:
    """Escape `value` so that the setting reads it as exactly that, and nothing wider. Empty if it cannot."""
    if not value or any(map(is_hidden, value)):
        return ""
    if setting in ("env", "network.provider_tools"):
        pattern = r"[A-Za-z_]\w*" if setting == "env" else r"\w[\w-]*"
        return value if re.fullmatch(pattern, value, re.A) else ""
    if setting != "mounts":
        value = re.sub(r"\s$", r"[\g<0>]", glob.escape(value))
    elif re.search(r":[/~]|\s$", value):
        return ""
    elif ":" in value:
        value += ":ro"
    looks_like_syntax = re.match(r"[-\[{$\s]|(true|false)$", value, re.I)
    return f"./{value}" if looks_like_syntax or (setting != "mounts" and value[0] == "~") else value


class LeftOutView(TypedDict):
    """One thing left out, as the journal and `--json` have it."""

    what: str
    reason: str
    command: str  # good in any folder of the repository
    flag: str  # good in the folder where the session starts
    advice: str


def views(things: Iterable[LeftOut], root: Path, directory: Path) -> list[LeftOutView]:
    """The view of each distinct thing, for a session that starts in `directory` of the checkout `root`."""
    return [_view(thing, root, directory) for thing in dict.fromkeys(things)]


def _view(thing: LeftOut, root: Path, directory: Path) -> LeftOutView:
    anywhere = here = thing
    if thing.setting == "mounts":
        paths = [
            (value, value)
            if value.startswith(("/", "~/"))
            else (os.path.normpath(root / value), _relative(root / value, directory))
            for value in thing.values
        ]
        anywhere = thing._replace(values=tuple(full for full, _ in paths))
        here = thing._replace(values=tuple(short for _, short in paths))
    command = anywhere.command
    advice = thing.advice or (_CANNOT_BE_TYPED if thing.setting and thing.values and not command else "")
    return LeftOutView(what=thing.what, reason=thing.reason, command=command, flag=here.flag, advice=advice)


def _relative(path: Path, directory: Path) -> str:
    return re.sub("^~", "./~", os.path.relpath(path, directory))


def start_line(total: int, new: Sequence[LeftOutView]) -> str:
    """The start's one-line notice: how many things are left out, and the first few `new` ones."""
    named = _likeliest_missed(new)[:_MAX_NAMED]
    names = ", ".join(map(_named, named))
    if more := len(new) - len(named):
        names += f" and {more:,} more"
    count = f"{counted(total, 'thing')} left out"
    if new and len(new) < total:
        count += f", {len(new):,} of them new"
    return f"{count}{names and ': '}{names}."


def _likeliest_missed(things: Sequence[LeftOutView]) -> list[LeftOutView]:
    """Sort by how likely a thing is to be missed: first what an option lets in, short before long.

    The options take turns, so that many links do not hide a variable.
    """
    turns: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(
        sorted(things, key=lambda it: len(it["flag"])),
        key=lambda it: (not it["flag"], not it["command"], next(turns[it["flag"].partition(" ")[0]])),
    )


def _named(thing: LeftOutView) -> str:
    name, flag = plain(thing["what"], limit=_MAX_NAME_LENGTH), thing["flag"]
    return f"{name} ({flag})" if 0 < len(flag) <= _MAX_FLAG_LENGTH else name  # half a flag would mislead


def grouped(things: Iterable[LeftOutView]) -> dict[tuple[str, str], list[LeftOutView]]:
    """Group things by reason and advice, so that a list says each of those once."""
    groups: dict[tuple[str, str], list[LeftOutView]] = {}
    for thing in things:
        groups.setdefault((thing["reason"], thing["advice"]), []).append(thing)
    return groups
