"""Remembers what the person rejected, for as long as it stays the same change.

A file's change is known by its new content, and a hunk by a digest of each unbroken run of added and removed
lines. So a hunk stays rejected when its file is renamed, when it moves, and when git joins it to another.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence

from containment.workspace.changes import ChangeStatus, FileChange, Hunk
from containment.workspace.decisions import SessionDecisions
from containment.workspace.review import Review
from containment.workspace.selection import Selection

_DELETED = "deleted"


def _file_digest(file: FileChange) -> str:
    return " ".join(file.new or [_DELETED])


def _run_digests(hunk: Hunk) -> list[str]:
    groups = itertools.groupby(hunk.lines, lambda line: line.kind != " ")
    runs = (b"".join(it.kind.encode() + it.content for it in lines) for is_run, lines in groups if is_run)
    return [hashlib.sha256(run).hexdigest()[:32] for run in runs]


def _hunk_digests(review: Review, file: FileChange) -> list[list[str]]:
    return list(map(_run_digests, review.hunks(file))) if review.can_split(file) else []


def _still_rejected(
    review: Review, rejected: dict[str, list[str]]
) -> Iterator[tuple[FileChange, str, str, list[int] | None]]:
    """Yield each rejection that still applies: file, stored path, digest, and hunks (None for all)."""
    gone = rejected.keys() - {file.path for file in review.files}
    moved = {digest: path for path in gone for digest in rejected[path]}
    for file in review.files if rejected else ():
        whole = _file_digest(file)
        if file.status is ChangeStatus.ADDED and whole in moved:
            yield file, moved[whole], whole, None
        for path in rejected.keys() & {file.path, file.old_path}:
            hunks = _hunk_digests(review, file)
            present = set(itertools.chain(*hunks))
            for digest in rejected[path]:
                if digest == whole or (digest == _DELETED and path != file.path):
                    yield file, path, digest, None
                elif present >= (runs := set(digest.split())):
                    yield file, path, digest, [n for n, hunk in enumerate(hunks) if not runs.isdisjoint(hunk)]


def remembered(review: Review) -> Selection:
    """Return a selection that rejects what the person rejected before."""
    selection = Selection()
    for file, _, _, numbers in _still_rejected(review, review.decisions.rejected):
        if numbers is None:
            selection = selection.with_file(file.path, False)
        for number in numbers or ():
            selection = selection.with_hunk(file.path, number, False, of=len(review.hunks(file)))
    return selection


def carried_over(earlier: Review, selection: Selection, review: Review) -> Selection:
    """Translate a selection to newer work of the same session, while the person is still choosing."""
    before = {file.path: file for file in earlier.files}
    partly, carried = {path for path, _ in selection.rejected_hunks}, remembered(review)
    for file in review.files:
        if not (was := before.get(file.path)):
            continue
        carried = carried.with_file(file.path, selection.accepts(file.path))
        if file.path not in partly:
            continue
        if not (hunks := _hunk_digests(review, file)):
            carried = carried.with_file(file.path, False)
        old = _hunk_digests(earlier, was)
        rejected = [n for n in range(len(old)) if not selection.accepts(file.path, n)]
        for number in rejected if hunks == old else _following(old, rejected, hunks):
            carried = carried.with_hunk(file.path, number, False, of=len(hunks))
    return carried


def _following(old: list[list[str]], rejected: list[int], new: list[list[str]]) -> list[int]:
    """Find the rejected hunks among the new ones. One that is gone may have become any that was not there."""
    unwanted = {run for number in rejected for run in old[number]}
    known, is_gone = set(itertools.chain(*old)), not unwanted.issubset(itertools.chain(*new))
    return [n for n, it in enumerate(new) if not unwanted.isdisjoint(it) or (is_gone and set(it) - known)]


def remember(review: Review, selection: Selection) -> None:
    """Note what the selection rejects, and forget the earlier rejection of what it accepts."""
    if selection.is_everything and not review.decisions.rejected:
        return
    with SessionDecisions.changing(review.layout, review.state) as decisions:
        known = {path: set(digests) for path, digests in decisions.rejected.items()}
        for file, path, digest, numbers in _still_rejected(review, decisions.rejected):
            hunks: Sequence[int | None] = numbers or [None]
            if any(selection.accepts(file.path, hunk) for hunk in hunks):
                known[path].discard(digest)
        for file, digest in _rejected(review, selection):
            for path in (file.path, file.old_path):
                known.setdefault(path, set()).add(digest)
        decisions.rejected = {path: sorted(digests) for path, digests in known.items() if digests}


def _rejected(review: Review, selection: Selection) -> Iterator[tuple[FileChange, str]]:
    partly = {path for path, _ in selection.rejected_hunks}
    for file in review.files:
        if not selection.accepts(file.path):
            yield file, _file_digest(file)
            yield from ((file, " ".join(runs)) for runs in _hunk_digests(review, file))
        elif file.path in partly:
            hunks = [
                it for n, it in enumerate(_hunk_digests(review, file)) if not selection.accepts(file.path, n)
            ]
            # Once the rest has landed, git may cut what remains into other hunks.
            hunks += _hunk_digests(review, review.remainder(file, selection))
            yield from ((file, " ".join(runs)) for runs in hunks)
