"""Runs git on the helper's own git directory. The agent's index and objects are read only as data."""

import contextlib
import json
import os
import select
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from .objects import CHUNK_SIZE, LOW_MEMORY_CONFIG, read_object_format

_GIT = ("git", *(word for setting in LOW_MEMORY_CONFIG for word in ("-c", setting)))
LENT = "lent"  # in the helper's own folder, on another machine: the refs that the person lent
_GIT_TIMEOUT = 120  # a pipe in the place of one of git's files would block it for ever


class HelperGit:
    def __init__(self, directory: str, tree: str, private: str, index: str = "index") -> None:
        self._directory = directory
        self._tree = tree
        self._index = f"{private}/{index}"
        self._with_index = {"GIT_INDEX_FILE": self._index}
        quoted = private.replace("\\", "\\\\").replace('"', '\\"')
        self._with_agents_objects = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}/objects"'}
        self._environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": directory,
            "GIT_WORK_TREE": tree,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }

    @property
    def object_format(self) -> str:
        return read_object_format(self._directory)  # the helper may start before that is written

    @cached_property
    def lent(self) -> dict[str, str]:
        """The refs that messages leave out, since there may be thousands. Only another machine has them."""
        with contextlib.suppress(FileNotFoundError), open(f"{self._directory}/{LENT}", "rb") as file:
            return dict(json.load(file))
        return {}

    def run(
        self,
        *words: str,
        input: bytes = b"",
        ok: Sequence[int] = (0,),
        env: Mapping[str, str] = {},
        timeout: float = _GIT_TIMEOUT,
    ) -> bytes:
        try:
            result = subprocess.run(
                [*_GIT, *words],
                input=input,
                capture_output=True,
                cwd=self._tree,
                env={**self._environment, **env},
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"git {words[0]} did not finish") from None
        if result.returncode not in ok:
            raise OSError(f"git {words[0]}: {result.stderr.decode(errors='replace').strip()[:500]}")
        return result.stdout

    def run_on_index(self, *words: str, input: bytes = b"", ok: Sequence[int] = (0,)) -> bytes:
        """Run git on the agent's index and objects."""
        return self.run(*words, input=input, ok=ok, env=self._with_index | self._with_agents_objects)

    def ignored(self, paths: list[str]) -> set[str]:
        if not paths:
            return set()
        question = os.fsencode("".join(f"./{path}\0" for path in paths))  # "./" switches off pathspec magic
        answer = self.run("check-ignore", "--no-index", "--stdin", "-z", input=question, ok=(0, 1))
        return {path[2:] for path in os.fsdecode(answer).split("\0")}

    def indexed(self) -> set[str]:
        """Return the paths in the agent's index, if that can be read."""
        return {path for path, _ in self.index()}

    def index(self) -> list[tuple[str, str]]:
        """Return each path in the agent's index, with its staged blob."""
        if not os.path.isfile(self._index):
            return []
        answer = self.run("ls-files", "--stage", "-z", ok=(0, 128), env=self._with_index)
        rows = (row.split("\t", 1) for row in os.fsdecode(answer).split("\0")[:-1])
        return [(path, head[7:-2]) for head, path in rows]

    def once_checked_out(self, missing: list[str]) -> list[str]:
        """Keep the missing paths that were deleted. A sparse or unfinished checkout never wrote the rest."""
        if not missing or not os.path.isfile(self._index):
            return []
        answer = self.run("ls-files", "-t", "-z", env=self._with_index | self._with_agents_objects)
        sparse = {row[2:] for row in os.fsdecode(answer).split("\0") if row.startswith("S ")}
        return [path for path in missing if path not in sparse]

    def unskip(self, paths: set[str]) -> None:
        """Clear the skip-worktree bits of these paths in the agent's index, unless that is locked."""
        if tracked := paths & self.indexed():
            names = os.fsencode("".join(f"{path}\0" for path in tracked))
            words = ("update-index", "--no-skip-worktree", "-z", "--stdin")
            self.run(*words, input=names, ok=(0, 128), env=self._with_index)

    def not_in_history(self, objects: Iterable[str]) -> list[str]:
        """Return the objects that the host lacks: those that were neither lent nor saved."""
        return [name for name, kind in self._ask("objecttype", objects).items() if kind == "missing"]

    def blobs_among(self, objects: Iterable[str]) -> set[str]:
        kinds = self._ask("objecttype", objects, self._with_agents_objects)
        return {name for name, kind in kinds.items() if kind == "blob"}

    def small_blobs(self, blobs: list[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each blob of up to 1 MiB, with its content."""
        for blob, size in self._ask("objectsize", blobs, self._with_agents_objects).items():
            if size.isdigit() and int(size) <= 1 << 20:
                yield blob, self.run("cat-file", "blob", blob, env=self._with_agents_objects)

    def _ask(self, field: str, objects: Iterable[str], env: Mapping[str, str] = {}) -> dict[str, str]:
        if not (question := _lines(objects)):
            return {}
        words = ("cat-file", "--buffer", f"--batch-check=%(objectname) %({field})")
        answer = self.run(*words, input=question, env=env).decode()
        return dict(line.split(" ", 1) for line in answer.splitlines())

    def reached(self, tips: Iterable[str], had: Iterable[str], *options: str) -> list[str]:
        """List the commits, or with `--objects` all objects, that `tips` reach and `had` do not."""
        return self._walk(tips, had, "--no-object-names", *options).decode().split()

    def with_bases(self, objects: list[str], tips: Iterable[str], had: Iterable[str]) -> list[str]:
        """Add what `pack` needs for a thin pack: the commits that these objects build on, and their paths."""
        rows = os.fsdecode(self._walk(tips, had, "--objects-edge")).split("\n")[:-1]
        wanted = set(objects)
        return [row for row in rows if row.startswith("-") or row.partition(" ")[0] in wanted]

    def _walk(self, tips: Iterable[str], had: Iterable[str], *options: str) -> bytes:
        question = _lines([*tips, *(f"^{tip}" for tip in (*had, *self.lent.values()))])
        words = ("rev-list", "--missing=allow-any", *options, "--stdin")
        return self.run(*words, input=question, env=self._with_agents_objects)

    def pack_into(self, objects: list[str], prefix: str) -> None:
        words = ("pack-objects", "--quiet", "--window=0", "--delta-base-offset", prefix)
        self.run(*words, input=_lines(objects), env=self._with_agents_objects)

    def pack(self, objects: list[str]) -> Iterator[bytes]:
        """Yield a pack of these objects, in pieces."""
        with subprocess.Popen(
            [*_GIT, "pack-objects", "--stdout", "--quiet", "--delta-base-offset", "--window-memory=32m"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._tree,
            env=self._environment | self._with_agents_objects,
        ) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(_lines(objects))
            while select.select([process.stdout], [], [], _GIT_TIMEOUT)[0]:
                if not (piece := os.read(process.stdout.fileno(), CHUNK_SIZE)):
                    break
                yield piece
            else:
                process.kill()
        if process.returncode:
            raise OSError("git pack-objects failed")


def _lines(names: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{name}\n" for name in names))
