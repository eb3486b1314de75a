"""Fits the files that a script runs into the limits of what is shown."""

from typing import IO

from .protocol import MAX_BYTES, MAX_FILES, MAX_LINES, ShownFile


class ShownFiles:
    """The first files to be added get the room. A binary one is only named."""

    def __init__(self) -> None:
        self.files: list[ShownFile] = []
        self.more = 0
        self._bytes, self._lines = MAX_BYTES, MAX_LINES

    def add(self, name: str, size: int, stream: IO[bytes]) -> str:
        """Returns the start of the file's text, whatever is shown of it."""
        head = stream.read(MAX_BYTES)
        if head.startswith(b"\x7fELF") or head.count(0) > len(head) // 10:
            head = b""
        if len(self.files) == MAX_FILES:
            self.more += 1
        else:
            lines = head[: self._bytes].splitlines(keepends=True)[: self._lines]
            shown = b"".join(lines)
            self._bytes, self._lines = self._bytes - len(shown), self._lines - len(lines)
            self.files.append(
                ShownFile(name, shown.decode(errors="replace"), size, max(0, size - len(shown)))
            )
        return head.decode(errors="replace")
