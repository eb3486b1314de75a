"""Hashes and streams git objects, which may be too large for memory. The host uses this too."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import IO

from .entries import MAX_IN_MEMORY

Content = bytes | IO[bytes]  # a file's bytes, or where they are too many for memory, the open file
CHUNK_SIZE = 1 << 20
OBJECT_NAME = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_STAND_IN = b"""BLOB looks like a secret, so it is withheld.
BLOB is only on the machine of the user.
BLOB If git calls this file changed, delete it.
"""
# With these, git streams a larger file and keeps it in a pack, of which it maps only a little at a time.
LOW_MEMORY_CONFIG = (
    f"core.bigFileThreshold={MAX_IN_MEMORY}",
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
)


def chunks(content: Content) -> Iterator[bytes]:
    """Yield content in pieces, from its start. If a file grows meanwhile, the new part is not read."""
    if isinstance(content, bytes):
        yield content
        return
    left = size_of(content)
    content.seek(0)
    while left and (piece := content.read(min(left, CHUNK_SIZE))):
        left -= len(piece)
        yield piece


def stand_in_for(blob: str) -> bytes:
    """Return what stands in for a withheld blob. No two share a line, so git merges none unnoticed."""
    return _STAND_IN.replace(b"BLOB", blob[:12].encode())


def is_stand_in(content: Content) -> bool:
    return isinstance(content, bytes) and content == _STAND_IN.replace(b"BLOB", content[:12])


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.seek(0, os.SEEK_END)


def object_format_of(name: str) -> str:
    """Tell sha1 from sha256 by the length of an object's name."""
    return "sha256" if len(name) == 64 else "sha1"


def read_object_format(directory: str) -> str:
    """Read the object format of a git directory that only the host or the helper has written."""
    try:
        with open(f"{directory}/config", "rb") as config:
            return "sha256" if b"objectFormat = sha256" in config.read() else "sha1"
    except FileNotFoundError:
        return "sha1"


def blob_id(content: Content, object_format: str = "sha1") -> str:
    digest = hashlib.new(object_format, b"blob %d\0" % size_of(content))
    for piece in chunks(content):
        digest.update(piece)
    return digest.hexdigest()
