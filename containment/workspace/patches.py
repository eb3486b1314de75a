"""Writes a review as a patch."""

import base64
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

from containment.inside.workspace.entries import LINK, MAX_IN_MEMORY
from containment.workspace.changes import DIFF_OPTIONS, FileChange
from containment.workspace.git import blob_of

if TYPE_CHECKING:
    from containment.workspace.comparison import Comparison

_BYTES_A_LINE = 52
_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def patch_of(review: "Comparison", *, binary: bool = True) -> Iterator[bytes]:
    """Yield the patch in pieces, for `git apply`. Without `binary`, binary files are only named."""
    git = review.git
    binaries = [file for file in review.files if file.is_binary]
    texts = [file for file in binaries if not review.is_summarised(file)]
    large = [file for file in binaries if binary and _is_large(review, file)]
    with_texts = git.edit(review.tree, _reverting(large))
    ordinary = git.edit(with_texts, _reverting(texts))
    form = "--binary" if binary else "--patch"
    yield git.run("diff-tree", "-r", form, *DIFF_OPTIONS, review.base, ordinary)
    if texts:
        yield git.run("diff-tree", "-r", "--patch", "--text", *DIFF_OPTIONS, ordinary, with_texts)
    for file in large:
        yield from _binary_patch(review, file)


def _is_large(review: "Comparison", file: FileChange) -> bool:
    """Whether to encode a binary change ourselves, since git would hold it in memory several times over."""
    is_plain = file.path == file.old_path and LINK not in (file.old_mode, file.new_mode)
    is_rewritten = not (file.old and file.new and file.old[1] == file.new[1])
    return is_plain and is_rewritten and max(review.sizes(file)) > MAX_IN_MEMORY


def _reverting(files: Iterable[FileChange]) -> dict[str, tuple[str, str] | None]:
    return {path: old for file in files for path, old in ((file.path, None), (file.old_path, file.old))}


def _binary_patch(review: "Comparison", file: FileChange) -> Iterator[bytes]:
    name = "".join(
        chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in os.fsencode(file.path)
    )
    lines = [f'diff --git "a/{name}" "b/{name}"']
    if not file.old or not file.new:
        lines += [f"{'new' if file.new else 'deleted'} file mode {file.new_mode or file.old_mode}"]
    elif file.old_mode != file.new_mode:
        lines += [f"old mode {file.old_mode}", f"new mode {file.new_mode}"]
    old, new = blob_of(file.old) or review.git.null_id, blob_of(file.new) or review.git.null_id
    lines += [f"index {old}..{new}", "GIT binary patch", "literal "]
    yield "\n".join(lines).encode() + b"%d\n" % review.sizes(file)[1]
    packer, packed = zlib.compressobj(1), b""
    # A reader of its own, since the caller may close the review while this waits in the middle of a blob.
    with closing(review.open_blobs()) as blobs, blobs.chunks(new) if file.new else nullcontext(()) as chunks:
        for chunk in chunks:
            packed += packer.compress(chunk)
            whole = len(packed) - len(packed) % _BYTES_A_LINE
            yield _encoded(packed[:whole])
            packed = packed[whole:]
    yield _encoded(packed + packer.flush()) + b"\n"


def _encoded(packed: bytes) -> bytes:
    rows = (packed[at : at + _BYTES_A_LINE] for at in range(0, len(packed), _BYTES_A_LINE))
    return b"".join(b"%c%s\n" % (_LENGTHS[len(row)], base64.b85encode(row, pad=True)) for row in rows)
