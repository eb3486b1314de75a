"""Runs git's plumbing, with no hook, and with nothing from the environment that names another repository."""

import errno
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from containment.errors import ContainmentError
from containment.inside.workspace.entries import Entry, Listing, parse_listing
from containment.inside.workspace.objects import (
    CHUNK_SIZE,
    LOW_MEMORY_CONFIG,
    Content,
    blob_id,
    object_format_of,
    read_object_format,
)

Edits = Mapping[str, Entry | None]  # None deletes
Pipes = tuple[IO[bytes], IO[bytes]]

_EMPTY_TREES = {
    "sha1": "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "sha256": "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
}
HARDENED_CONFIG = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "safe.bareRepository=explicit",  # a clone can bring a folder that is shaped like one, config and all
    *LOW_MEMORY_CONFIG,
)
GIT_COMMAND = ("git", *(word for setting in HARDENED_CONFIG for word in ("-c", setting)))
_PERSONAL = re.compile(r"(?!GIT_)|GIT_(CONFIG|AUTHOR_|COMMITTER_|CEILING_|EXEC_PATH|SSH|LFS_)")  # variables
_FOLDER = "40000"
_KINDS = {40000: "tree", 160000: "commit"}
_TREE_ENTRY = rb"(?s)(\d+) ([^\0]+)\0(.{%d})"
# A change, or the line that names the next two trees.
_RAW_CHANGE = re.compile(r":(\d+) (\d+) (\w+) (\w+) \w\0([^\0]+)\0|\w{40,64} \w{40,64}\n")
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "Out of diskspace", "File too large")


@dataclass(frozen=True)
class Git:
    """Runs git commands in one directory, with one environment."""

    directory: Path
    environment: Mapping[str, str] = field(repr=False)
    locks: tuple[int, ...] = ()  # descriptors that git holds too, in case it outlives us

    @classmethod
    def personal(cls, directory: Path) -> "Git":
        """Make a `Git` for the checkout, which reads the person's settings."""
        kept = {k: v for k, v in os.environ.items() if _PERSONAL.match(k)}
        ours = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", "LANGUAGE": "C"}
        return cls(directory, kept | ours)

    @classmethod
    def isolated(cls, store: Path) -> "Git":
        """Make a `Git` for a bare repository, which reads no settings from outside it."""
        ours = {"GIT_DIR": str(store), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
        return cls(store, {"PATH": os.environ.get("PATH", os.defpath), "GIT_ATTR_NOSYSTEM": "1"} | ours)

    @cached_property
    def object_format(self) -> str:
        """sha1 or sha256. A store uses the same as its project."""
        store = self.environment.get("GIT_DIR")
        return read_object_format(store) if store else self.text("rev-parse", "--show-object-format")

    @property
    def empty_tree(self) -> str:
        return _EMPTY_TREES[self.object_format]

    @property
    def null_id(self) -> str:
        """The all-zero id, which git writes for no object."""
        return "0" * len(self.empty_tree)

    def with_env(self, **variables: object) -> "Git":
        return replace(self, environment={**self.environment, **{k: str(v) for k, v in variables.items()}})

    def with_config(self, settings: Mapping[str, str]) -> "Git":
        count = int(self.environment.get("GIT_CONFIG_COUNT") or 0)
        keys = {f"GIT_CONFIG_KEY_{number}": key for number, key in enumerate(settings, count)}
        values = {f"GIT_CONFIG_VALUE_{number}": text for number, text in enumerate(settings.values(), count)}
        return self.with_env(GIT_CONFIG_COUNT=count + len(settings), **keys, **values)

    def without_fsync(self) -> "Git":
        """Skip fsync, for copies of the person's files: they are many, and the originals survive a crash."""
        return self.with_config({"core.fsync": "none"})

    def run(self, *words: object, input: Content = b"", ok: Sequence[int] = (0,)) -> bytes:
        return self._run_to_end(words, input, ok)[1]

    def status(self, *words: object, ok: Sequence[int] = (0, 1)) -> int:
        return self._run_to_end(words, b"", ok)[0]

    def _run_to_end(self, words: Sequence[object], input: Content, ok: Sequence[int]) -> tuple[int, bytes]:
        if not isinstance(input, bytes):
            input.flush()
            os.lseek(input.fileno(), 0, os.SEEK_SET)
        process = self._start(words, subprocess.PIPE if isinstance(input, bytes) else input.fileno())
        output, complaint = process.communicate(input if isinstance(input, bytes) else None)
        if process.returncode not in ok:
            raise git_error(str(words[0]), complaint)
        return process.returncode, output

    def text(self, *words: object, input: Content = b"", ok: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self.run(*words, input=input, ok=ok)).removesuffix("\n")

    def names(self, *words: object, input: bytes = b"", ok: Sequence[int] = (0,)) -> list[str]:
        """Run a command, and split its output at NULs."""
        return os.fsdecode(self.run(*words, input=input, ok=ok)).split("\0")[:-1]

    @contextmanager
    def piped(self, *words: object) -> Iterator[Pipes]:
        """Start a command, and yield its stdin and stdout."""
        process = self._start(words)
        assert process.stdin and process.stdout
        try:
            yield process.stdin, process.stdout
        except BrokenPipeError:
            raise git_error(str(words[0]), process.communicate()[1]) from None
        except BaseException:
            process.kill()
            process.communicate()
            raise
        complaint = process.communicate()[1]
        if process.returncode:
            raise git_error(str(words[0]), complaint)

    def _start(self, words: Sequence[object], stdin: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                [*GIT_COMMAND, *map(str, words)],
                cwd=self.directory,
                env=self.environment,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=self.locks,
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise ContainmentError(f"{self.directory} is gone.", "Put it back, and try again.") from None
            raise ContainmentError("git is not installed.", "Install it, and put it on your PATH.") from None

    def listing(self, tree: str) -> Listing:
        return parse_listing(self.run("ls-tree", "-r", "-z", "--full-tree", tree))

    def changed(self, *trees: str) -> list[dict[str, tuple[Entry | None, Entry | None]]]:
        """For each tree and the next, return the paths that differ, with the old and the new entry."""
        pairs = "".join(f"{old} {new}\n" for old, new in itertools.pairwise(trees)).encode()
        steps: list[dict[str, tuple[Entry | None, Entry | None]]] = []
        output = self.run("diff-tree", "--stdin", "-r", "-z", "--no-renames", input=pairs)
        for old_mode, new_mode, old, new, path in _RAW_CHANGE.findall(os.fsdecode(output)):
            if path:
                sides = (old_mode, old), (new_mode, new)
                before, after = (side if side[1].strip("0") else None for side in sides)
                steps[-1][path] = before, after
            else:
                steps.append({})
        return steps

    def sizes(self, objects: Iterable[str], *, on_disk: bool = False) -> dict[str, int]:
        """Return the size of each of these objects that exists."""
        question = "".join(f"{name}\n" for name in objects).encode()
        if not question:
            return {}
        size = "%(objectsize:disk)" if on_disk else "%(objectsize)"
        answer = self.text("cat-file", "--buffer", f"--batch-check=%(objectname) {size}", input=question)
        rows = (line.partition(" ") for line in answer.split("\n"))
        return {name: int(size) for name, _, size in rows if size.isdigit()}

    def read(self, blobs: Sequence[str]) -> Iterator[bytes]:
        """Yield the blobs' contents one at a time, so that memory holds no more than the largest."""
        if not blobs:
            return
        with self.piped("cat-file", "--batch") as reader:
            for blob in blobs:
                yield _read_object(reader, blob)

    def contents(self, blobs: Sequence[str]) -> Iterator[Content]:
        """Like `read`, but a large blob comes as a temporary file, which lasts until the next is read."""
        if not blobs:
            return
        with self.piped("cat-file", "--batch") as reader:
            for blob in blobs:
                if (left := _request_object(reader, blob)) <= CHUNK_SIZE:
                    yield reader[1].read(left + 1)[:-1]
                    continue
                with self.temporary_file() as file:
                    while left and (piece := reader[1].read(min(left, CHUNK_SIZE))):
                        left -= file.write(piece)
                    if not reader[1].read(1):
                        raise BrokenPipeError
                    yield file

    def temporary_file(self) -> IO[bytes]:
        """Open a nameless file, on the store's disk if there is one, since /tmp may be small."""
        return tempfile.TemporaryFile(dir=self.environment.get("GIT_DIR"))

    def write(self, contents: Iterable[Content]) -> list[str]:
        """Store blobs as they are, and return their ids. With none, no process is started."""
        blobs: list[str] = []
        with ExitStack() as stack:
            stream = None
            for content in contents:
                if isinstance(content, bytes):
                    stream = stream or stack.enter_context(self.piped("fast-import", "--quiet"))[0]
                    stream.writelines((b"blob\ndata %d\n" % len(content), content, b"\n"))
                    blobs.append(blob_id(content, self.object_format))
                else:
                    blobs.append(self.text("hash-object", "-w", "--no-filters", "--stdin", input=content))
        return blobs

    def stage(self, edits: Edits) -> None:
        """Change the index. Deletions go first, since a folder may take a file's place."""
        gone = (f"0 {self.null_id}\t{path}\0" for path, entry in edits.items() if not entry)
        put = (f"{entry[0]} {entry[1]}\t{path}\0" for path, entry in edits.items() if entry)
        self.run("update-index", "-z", "--index-info", input=os.fsencode("".join([*gone, *put])))

    def edit(self, tree: str, edits: Edits) -> str:
        """Write the tree that results from these edits. Only the folders that they touch are read."""
        if not edits:
            return tree
        with (
            self.piped("cat-file", "--batch") as reader,
            self.piped("mktree", "-z", "--batch", "--missing") as writer,
        ):
            return _edit_folder(reader, writer, tree, edits)

    @contextmanager
    def with_temporary_index(self) -> Iterator["Git"]:
        with tempfile.TemporaryDirectory(prefix="containment-") as folder:
            yield self.with_env(GIT_INDEX_FILE=f"{folder}/index")


def _request_object(reader: Pipes, name: str) -> int:
    """Ask `cat-file --batch` for an object, and return its size. Its bytes and a line feed follow."""
    size = _ask(reader, f"{name}\n".encode()).split()[-1]
    if not size.isdigit():
        raise ContainmentError(f"The git object {name} is missing.", "Run: git fsck")
    return int(size)


def _read_object(reader: Pipes, name: str) -> bytes:
    return reader[1].read(_request_object(reader, name) + 1)[:-1]


def _ask(pipes: Pipes, question: bytes) -> bytes:
    pipes[0].write(question)
    pipes[0].flush()
    if not (answer := pipes[1].readline()):
        raise BrokenPipeError
    return answer


def _edit_folder(reader: Pipes, writer: Pipes, tree: str, edits: Edits) -> str:
    found = re.findall(_TREE_ENTRY % (len(tree) // 2), _read_object(reader, tree))
    empty = _EMPTY_TREES[object_format_of(tree)]
    entries = {os.fsdecode(name): (mode.decode(), target.hex()) for mode, name, target in found}
    folders = {name: target for name, (mode, target) in entries.items() if int(mode) == int(_FOLDER)}
    below: dict[str, dict[str, Entry | None]] = {}
    for path, entry in edits.items():
        name, _, rest = path.partition("/")
        if rest:
            below.setdefault(name, {})[rest] = entry
        elif entry:
            entries[name] = entry
        elif name not in folders:
            entries.pop(name, None)
    for name, inner in below.items():
        if not edits.get(name):  # or else a file has taken the folder's place
            edited = _edit_folder(reader, writer, folders.get(name, empty), inner)
            if edited != empty:
                entries[name] = _FOLDER, edited
            elif name in folders:
                del entries[name]
    rows = (f"{mode} {_KINDS.get(int(mode), 'blob')} {oid}\t{name}" for name, (mode, oid) in entries.items())
    return _ask(writer, nul_terminated([*rows, ""])).decode().strip() if entries else empty


def difference(old: Listing, new: Listing) -> dict[str, Entry | None]:
    changed = [path for path, entry in new.items() if old.get(path) != entry]
    return {path: new.get(path) for path in sorted([*changed, *old.keys() - new.keys()])}


def blob_of(entry: Entry | None) -> str:
    """Return an entry's blob id, or "" for no entry."""
    return entry[1] if entry else ""


def nul_terminated(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def git_error(command: str, complaint: bytes) -> ContainmentError:
    text = complaint.decode(errors="replace").strip()
    if any(sign in text for sign in _FULL_DISK):
        return ContainmentError.of(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    cause = f"git {command} failed: {text[-800:] or 'it was killed'}"
    return ContainmentError(cause, "Fix that, and try again.")


@contextmanager
def explain_os_errors() -> Iterator[None]:
    """Turn an OSError into a ContainmentError. It also serves as a decorator."""
    try:
        yield
    except OSError as error:
        raise ContainmentError.of(error) from error
