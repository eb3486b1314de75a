"""Gets syntax tokens from `lexer_process`. It sends whole files, as a hunk may begin inside a string."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator

from containment import code_snapshot
from containment.tui.review.page import Page, decoded
from containment.workspace.changes import FileChange
from containment.workspace.review import Review

_MAX_FILE_BYTES = 512 << 10

Tokens = list[list[tuple[int, int, str]]]  # of each line
Side = tuple[FileChange, bool]  # and whether it is the old one


class LexerClient:
    """Runs the lexer process, for one thread at a time. If that fails, the file has no colours."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, review: Review, page: Page) -> Iterator[tuple[Side, Tokens]]:
        for file, hunk in {part.file: part.hunk for part in page.parts.values()}.items():
            if max(review.sizes(file)) > _MAX_FILE_BYTES:
                continue
            name = file.path.rpartition("/")[2]
            if file.new:
                yield (file, False), self._ask(name, review.new_bytes(file), hunk.new_start + hunk.new_count)
            if file.removed:
                yield (file, True), self._ask(name, review.old_bytes(file), hunk.old_start + hunk.old_count)

    def _ask(self, name: str, source: bytes, last: int) -> Tokens:
        try:
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", code_snapshot.package() / "tui/review/lexer_process.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps([name, decoded(source), last]).encode() + b"\n")
            process.stdin.flush()
            return list(json.loads(process.stdout.readline()))
        except (OSError, ValueError):
            self.close()
            return []

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()
