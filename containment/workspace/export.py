"""Copies files out of the sandbox's HOME or /output."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from containment.inside.workspace.entries import FILE, LINK, can_save, parents_of
from containment.inside.workspace.nofollow import NoFollowFolder
from containment.inside.workspace.objects import chunks
from containment.inside.workspace.protocol import Frame, SentFile
from containment.text import plain
from containment.workspace.helper import whole_files

NOTE = "NOT-COPIED.txt"


def write_export(answer: Iterable[Frame], destination: Path, *, note_refused: bool) -> list[str]:
    """Write the files that the helper sends to `destination`, and return the paths that were copied."""
    destination.mkdir(parents=True, exist_ok=True)
    root = destination.resolve()
    area, links = NoFollowFolder(str(root)), {}
    copied, refused = [], []
    for message, content in whole_files(answer, lambda: tempfile.TemporaryFile(dir=root)):  # noqa: SIM115
        if not isinstance(message, SentFile):
            continue
        path, mode = message.path, message.mode or ""
        if not can_save(path, mode):  # which keeps out .git, whose settings git on the host would run
            refused += [path] if can_save(path, FILE) else []
        elif mode == LINK:
            links[path] = os.fsdecode(next(chunks(content)))
        else:
            area.write(path, content, mode)
            copied.append(path)
    for path, text in links.items():
        if _stays_within(path, text) and links.keys().isdisjoint(parents_of(path)):
            area.write(path, os.fsencode(text), LINK)
            copied.append(path)
        else:
            refused.append(path)
    if refused and note_refused:
        name = NOTE
        while os.path.lexists(destination / name):  # a file or link of the agent's
            name = f"{os.urandom(3).hex()}-{NOTE}"
        heading = "Not copied: files over 256 MiB, links that lead outside, pipes and sockets."
        (destination / name).write_bytes("\n".join([heading, *map(plain, sorted(refused)), ""]).encode())
    return sorted(copied)


def _stays_within(path: str, text: str) -> bool:
    """Whether a link stays in the export. `..` must come first: after a link it could lead anywhere."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    is_plain = bool(text) and not text.startswith("/") and "\0" not in text
    return is_plain and parts[:climbs] == [".."] * climbs and climbs <= path.count("/")
