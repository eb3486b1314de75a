"""Finds the project's Compose file, in the session's store or in the checkout, and has it parsed."""

import functools
import os
import posixpath
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from containment import code_snapshot
from containment.errors import ContainmentError
from containment.inside.messages import BadMessage, Message
from containment.inside.workspace.entries import LINK, parse_listing
from containment.policy.compose.spec import ServiceSelection
from containment.session.locked_session import LockedSession
from containment.session.services.messages import FROM_PARSER, TO_PARSER, SelectionRefused, SelectService
from containment.text import plain
from containment.units import format_size
from containment.workspace.git import Git, explain_os_errors
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.store import read_lock

MAX_FILE_SIZE = 256 << 10
_STEMS = ("compose{}.yaml", "compose{}.yml", "docker-compose{}.yml", "docker-compose{}.yaml")
_MAX_LINKS = 8
_PARSE_TIMEOUT = 30
_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")  # it needs no keys

# Given paths below the project's root, returns the first that is a file, with its content.
_ReadFirst = Callable[[list[str]], tuple[str, bytes] | None]


class ComposeReading(NamedTuple):
    selection: ServiceSelection
    paths: tuple[str, ...]
    is_as_in_checkout: bool


class ComposeFiles:
    """Every method blocks, and all are called from one thread."""

    def __init__(self, locked: LockedSession, root: Path) -> None:
        self._locked = locked
        self._root = root
        self._layout = WorkspaceLayout(locked.folder.workspace)
        self._git = Git.isolated(self._layout.store)
        self._last: tuple[SelectService, Message] | None = None

    def read(self, name: str, *, from_checkout: bool) -> ComposeReading:
        """What `service NAME` would run, by the agent's files as they are now, or by the person's."""
        with explain_os_errors():
            if from_checkout:
                files = self._find(self._first_in_checkout)
            else:
                self._locked.take_checkpoint("auto")
                with read_lock(self._layout):
                    tree = self._locked.store.latest().tree
                    files = self._find(functools.partial(self._first_in_store, tree))
        if not files:
            fix = "Write a compose.yaml in the folder where the session started, or in one above it."
            raise ContainmentError(
                "This project has no Compose file.",
                fix if from_checkout else f"{fix} One that git ignores does not count.",
            )
        is_same = from_checkout
        with suppress(ContainmentError, OSError):
            is_same = is_same or files == self._find(self._first_in_checkout)
        return ComposeReading(self._parse(SelectService(files, name)), tuple(files), is_same)

    def _find(self, read_first: _ReadFirst) -> dict[str, bytes]:
        """The nearest Compose file from the start folder upwards, and the override file beside it."""
        record = self._locked.record
        start = PurePosixPath(os.path.relpath(record.directory, record.repository))
        folders = (start, *start.parents)
        main = read_first([str(folder / stem.format("")) for folder in folders for stem in _STEMS])
        if not main:
            return {}
        override = read_first(
            [str(PurePosixPath(main[0]).with_name(it.format(".override"))) for it in _STEMS]
        )
        return dict([main, override] if override else [main])

    def _first_in_checkout(self, paths: list[str]) -> tuple[str, bytes] | None:
        for path in paths:
            if (file := self._root / path).is_symlink() or file.is_file():
                real = Path(os.path.realpath(file))
                if not real.is_relative_to(self._root) or not real.is_file():
                    raise _bad_link(path)
                _check_size(path, real.stat().st_size)
                return path, real.read_bytes()
        return None

    def _first_in_store(self, tree: str, paths: list[str]) -> tuple[str, bytes] | None:
        entries = self._files_among(tree, paths)
        if not (name := next((path for path in paths if path in entries), None)):
            return None
        path = name
        for _ in range(_MAX_LINKS):
            mode, blob = entries[path]
            _check_size(name, self._git.sizes([blob]).get(blob, 0))
            (content,) = self._git.read([blob])
            if mode != LINK:
                return name, content
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(content)))
            if path.split("/")[0] in ("", "..") or path not in (entries := self._files_among(tree, [path])):
                break
        raise _bad_link(name)

    def _files_among(self, tree: str, paths: list[str]) -> dict[str, tuple[str, str]]:
        git = self._git.with_env(GIT_LITERAL_PATHSPECS=1)
        entries = parse_listing(git.run("ls-tree", "-z", "--full-tree", tree, "--", *paths))
        return {path: it for path, it in entries.items() if it[0] == LINK or it[0].startswith("100")}

    def _parse(self, request: SelectService) -> ServiceSelection:
        if not self._last or self._last[0] != request:
            self._last = request, _run_parser(request)
        if isinstance(answer := self._last[1], SelectionRefused):
            raise ContainmentError(answer.cause, answer.fix)
        assert isinstance(answer, ServiceSelection)
        return answer


def _run_parser(request: SelectService) -> Message:
    try:
        done = subprocess.run(
            code_snapshot.python_command("containment.session.services.compose_program"),
            input=TO_PARSER.encode(request),
            capture_output=True,
            timeout=_PARSE_TIMEOUT,
            cwd="/",
            env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        )
        return FROM_PARSER.decode(done.stdout)
    except (subprocess.TimeoutExpired, BadMessage):
        raise ContainmentError(
            f"{plain(' with '.join(request.files))} could not be parsed.", "Make it simpler, and ask again."
        ) from None
    except OSError as error:
        raise ContainmentError.of(error) from None


def _check_size(path: str, size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise ContainmentError(f"{plain(path)} is larger than {format_size(MAX_FILE_SIZE)}.", "Shorten it.")


def _bad_link(path: str) -> ContainmentError:
    return ContainmentError(
        f"{plain(path)} is a link that leads to no file of the project.", "Put the file itself in its place."
    )
