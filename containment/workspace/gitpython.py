"""The adapter for GitPython, which reads blobs for review and merge, and makes a merge's commits.

Only its command layer is used. Its `Commit` and `Tree` cannot hold SHA-256 names, and its `Repo` parses
config files and their includes by itself. Importing it takes 35 ms, so no start and no supervisor does.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import git as gitpython

from containment.errors import ContainmentError
from containment.inside.workspace.objects import CHUNK_SIZE
from containment.workspace.git import GIT_COMMAND, Git


class HardenedGit(gitpython.Git):
    """GitPython's runner of commands, with the directory, environment and config of one of our `Git`s."""

    def __init__(self, git: Git) -> None:
        super().__init__(git.directory)
        self.update_environment(**git.environment)

    def execute(self, command: Sequence[str], **options: Any) -> Any:  # type: ignore[override]
        # GitPython passes on our own environment. Run from a hook, that names another repository.
        foreign = [f"-u{name}" for name in os.environ.keys() - self.environment() if name.startswith("GIT_")]
        unset = ["/usr/bin/env", *foreign] if foreign else []
        return super().execute([*unset, *GIT_COMMAND, *command[1:]], **options)

    @classmethod
    def _parse_object_header(cls, header_line: str) -> tuple[str, str, int]:
        """Replace a private method of GitPython's, which refuses SHA-256 names."""
        if len(words := header_line.split()) != 3:
            raise _unreadable()
        return words[0], words[1], int(words[2])


class BlobReader:
    """Reads blobs through a git process that stays until `close`. Any thread may use it, also after that."""

    def __init__(self, git: Git) -> None:
        self._git, self._lock = HardenedGit(git), threading.RLock()

    def size(self, blob: str) -> int:
        with self._lock:
            return self._git.get_object_header(blob)[2]

    def read(self, blob: str) -> bytes:
        with self.chunks(blob) as chunks:
            return b"".join(chunks)

    @contextmanager
    def chunks(self, blob: str) -> Iterator[Iterator[bytes]]:
        """Read a blob of any size with little memory. Leaving the block raises if git cut it short."""
        with self._lock:
            _, _, left, stream = self._git.stream_object_data(blob)

            def read() -> bytes:
                nonlocal left
                left -= len(chunk := stream.read(CHUNK_SIZE))
                return chunk

            try:
                yield iter(read, b"")
            finally:
                while read():  # or GitPython would read the rest in one piece
                    pass
            if left:
                raise _unreadable()

    def close(self) -> None:
        with self._lock:
            self._git.clear_cache()


def _unreadable() -> ContainmentError:
    return ContainmentError("A git object of the session is missing or damaged.", "Run: git fsck")
