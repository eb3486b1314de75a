"""Keeps a session's `memory.json`: what the agent was given, what it has now, and what was decided."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host.agents import documents
from containment.host.memory_places import MemoryPlace
from containment.inside.workspace import memory as reading
from containment.inside.workspace.entries import is_relative, parents_of
from containment.inside.workspace.memory import WHOLE
from containment.workspace.locks import locked

FORMAT = 1
Files = dict[str, bytes]


class HomeAccess(Protocol):
    """The sandbox's HOME, through the confined helper, which alone may read those files."""

    def memory_files(self, path: str) -> Iterable[tuple[str, bytes, str]]: ...
    def write_home(self, name: str, content: bytes) -> None: ...
    def remove_home(self, name: str) -> None: ...


@dataclass
class PlaceRecord:
    """The state of one place of memory. Its files are named relative to that place."""

    place: MemoryPlace
    inside: str
    base: dict[str, str] = field(default_factory=dict)
    now: dict[str, str] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # what could not be read, and why
    dismissed: list[str] = field(default_factory=list)  # those of them that the person has declined

    @property
    def changed(self) -> list[str]:
        names = self.base.keys() | self.now.keys()
        return sorted(name for name in names if self.base.get(name) != self.now.get(name))

    @property
    def unread(self) -> list[str]:
        return sorted(self.problems.keys() - set(self.dismissed))

    def is_blocked(self, name: str) -> bool:
        """Whether something that was not read stands at this name, or above it."""
        return not self.problems.keys().isdisjoint([WHOLE, name, *parents_of(name)])

    def reread(self, home: HomeAccess) -> "PlaceRecord":
        """A copy with the agent's files as they are now. A read that fails half way changes nothing."""
        fresh = PlaceRecord(self.place, self.inside, self.base)
        is_file = self.inside.endswith(reading.SUFFIX)
        for name, content, problem in home.memory_files(self.inside):
            if name != WHOLE and (is_file or not is_relative(name) or "/." in f"/{name}"):
                continue
            if problem or not (name or self.inside).endswith(reading.SUFFIX):
                fresh.problems[name] = reading.PROBLEMS.get(problem, reading.PROBLEMS["kind"])
            else:
                fresh.now[name] = content.decode(errors="surrogateescape")
        # What could not be read has not been deleted.
        fresh.now = {name: text for name, text in self.base.items() if fresh.is_blocked(name)} | fresh.now
        fresh.dismissed = [name for name in self.dismissed if name in fresh.problems]
        return fresh


@dataclass
class MemoryRecord:
    """The content of `memory.json`."""

    accounts: dict[str, PlaceRecord] = field(default_factory=dict)  # by the place's path
    has_accepted: bool = False
    has_declined: bool = False
    format: int = FORMAT


class MemoryStore:
    def __init__(self, file: Path) -> None:
        self._file = file

    def load(self) -> MemoryRecord:
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["format"] > FORMAT:
                raise ContainmentError(f"{self._file} is from a newer containment.", "Upgrade containment.")
            accounts = {
                path: PlaceRecord(**each | {"place": MemoryPlace(**each["place"])})
                for path, each in stored["accounts"].items()
            }
            return MemoryRecord(accounts, stored["has_accepted"], stored["has_declined"])
        except FileNotFoundError:
            return MemoryRecord()
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            raise ContainmentError(
                f"{self._file} is damaged, so what the agent remembers cannot be reviewed.",
                "Delete that file, and resume the session: its memory is then read again.",
            ) from None

    @contextmanager
    def changing(self) -> Iterator[MemoryRecord]:
        with locked(self._file.with_suffix(".lock"), "The session's memory"):
            memory = self.load()
            before = asdict(memory)
            try:
                yield memory
            finally:  # what was done before an error is on record too
                if (after := asdict(memory)) != before:
                    write_atomically(self._file, json.dumps(after).encode())

    @property
    def is_waiting(self) -> bool:
        """Whether there is, or may be, a change that the person has not decided on."""
        with suppress(ContainmentError):
            return any(each.changed or each.unread for each in self.load().accounts.values())
        return True

    @property
    def has_accepted(self) -> bool:
        with suppress(ContainmentError):
            return self.load().has_accepted
        return False

    @property
    def has_decided(self) -> bool:
        memory = self.load()
        return memory.has_accepted or memory.has_declined

    def collect(self, home: HomeAccess) -> None:
        """Note what the agent's memory is now."""
        try:
            if not self.load().accounts:
                return
        except ContainmentError:  # the review tells of it, and the rest of the work is still saved
            return
        with self.changing() as memory:
            for path, record in memory.accounts.items():
                memory.accounts[path] = record.reread(home)

    def prepare_home(
        self,
        places: Sequence[MemoryPlace],
        always: Files,
        first: Files,
        home: HomeAccess | None,
        root: Path | None,
    ) -> tuple[Files, Files]:
        """Before a start, bring memory up to date, and return the HOME files to write always and if absent.

        A file that waits for a decision stays as the agent left it. The others follow the host's copy.
        `home` is None for a new session. `root` is where the sandbox has the project, if it moves it.
        """
        if not places:
            return always, first
        always, first = dict(always), dict(first)
        with self.changing() as memory:
            for place in places:
                usual, inside = place.inside(), place.inside(root)
                content = first.get(usual) or always.get(usual, b"")
                if len(content) > reading.MAX_FILE_SIZE or b"\0" in content:
                    continue  # it could not be read back, and would seem changed after every run
                record = memory.accounts.get(place.path) or PlaceRecord(place, inside)
                record = record.reread(home) if home else record
                if place.path not in memory.accounts and WHOLE in record.now:
                    continue  # a file from before there was a record: what the agent did to it is unknown
                given = {
                    path[len(usual) + 1 :]: files.pop(path).decode(errors="surrogateescape")
                    for files in (first, always)
                    for path in list(files)
                    if f"{path}/".startswith(f"{usual}/")
                }
                _point_to(place, inside, always, first if record.inside == inside else always)
                present = record.now if record.inside == inside else {}
                new = _refreshed(record, place, inside, given)
                write = home.write_home if home else always.__setitem__
                for name in present.keys() - new.now.keys():
                    assert home
                    home.remove_home(f"{inside}/{name}".rstrip("/"))
                for name, text in new.now.items() - present.items():
                    write(f"{inside}/{name}".rstrip("/"), text.encode(errors="surrogateescape"))
                memory.accounts[place.path] = new
        return always, first


def _point_to(place: MemoryPlace, inside: str, always: Files, otherwise: Files) -> None:
    """Set the agent's memory folder, which by default it would name after the session's git folder."""
    file, _, dotted = place.setting.partition("#")
    if file.endswith(".json"):
        files = always if file in always else otherwise
        with suppress(ValueError, AttributeError):  # it was handed in as it is
            document = json.loads(files.get(file, b"{}"))
            documents.put(document, documents.key_path(dotted), f"~/{inside}")
            files[file] = documents.render(file, document)


def _refreshed(old: PlaceRecord, place: MemoryPlace, inside: str, given: Mapping[str, str]) -> PlaceRecord:
    changed = set(old.changed)

    def stays(name: str) -> bool:
        return name in changed or old.is_blocked(name) or not place.comes_in

    fresh = {name: text for name, text in given.items() if not stays(name)}
    base = fresh | {name: text for name, text in old.base.items() if stays(name)}
    now = fresh | {name: text for name, text in old.now.items() if stays(name)}
    return PlaceRecord(place, inside, base, now, old.problems, old.dismissed)
