"""Finds what the agent made that no checkpoint holds, in the worktree and in its git directory."""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from .caches import is_cache_file, is_cache_folder
from .entries import MAX_DEPTH, POPULATED_MARKER, Listing, mode_of, parents_of
from .helper_git import HelperGit
from .nofollow import NoFollowFolder
from .objects import blob_id
from .refs import all_refs, own_objects

# What git and the agents write in a git directory for their own use.
_BOOKKEEPING = re.compile(
    r"(objects|refs|logs|info|branches|worktrees|rebase-merge|rebase-apply|sequencer|rr-cache)(/.*)?"
    r"|[A-Z_]+|index|sharedindex\.\w+|config(\.worktree)?|description|packed-refs|shallow|gc\.\w+|opencode"
    r"|hooks/.*\.sample|.*\.lock|next-index-.*|index\.stash\..*",
    re.DOTALL,
)
_MAX_CONVERTED = 200


def _name(path: str) -> str:
    return path.rpartition("/")[2]


class UnsavedFiles:
    def __init__(self, tree: NoFollowFolder, tracked_folders: set[str], excluded: set[str]) -> None:
        self._tree = tree
        self._tracked_folders = tracked_folders
        self._excluded = excluded

    def ignored(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield the ignored paths that hold work and not just caches. Folders end in a slash."""
        caches: dict[str, bool] = {}
        for path in sorted(paths):
            # A cache often ignores itself from within, so that the folder itself is not ignored.
            parents = set(parents_of(path)) - self._tracked_folders
            caches |= {parent: self._is_cache(parent) for parent in parents - caches.keys()}
            if not any(map(caches.get, parents)) and (first := next(self._files(path), None)):
                yield path if first[0] == path else f"{path}/"

    def changed_in(self, carried: Iterable[str], helper_folder: NoFollowFolder) -> Iterator[str]:
        """Yield the files in carried paths that were changed or added since the host copied them in."""
        filled = helper_folder.status(POPULATED_MARKER)
        start = filled or helper_folder.status("HEAD")  # older versions wrote that just before they copied
        since = start.st_mtime_ns if start else 0
        for top in carried:
            for path, status in self._files(top, top_is_work=True):
                if (status.st_ctime_ns if filled else status.st_mtime_ns) > since:
                    yield path

    def _is_cache(self, folder: str) -> bool:
        beside = self._tree.list(folder.rpartition("/")[0])
        return is_cache_folder(_name(folder), self._tree.list(folder), beside)

    def _files(self, top: str, *, top_is_work: bool = False) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the files at or below `top`, without caches. A folder too deep to enter counts as a file."""
        pending = [(top, status)] if (status := self._tree.status(top)) else []
        while pending:
            path, status = pending.pop()
            if path != top and path in self._excluded:
                continue
            is_work = top_is_work and path == top
            if not stat.S_ISDIR(status.st_mode):
                if mode_of(status) and (is_work or not is_cache_file(_name(path))):
                    yield path, status
            elif path.count("/") >= MAX_DEPTH:
                yield path, status
            elif is_work or not self._is_cache(path):
                pending += ((f"{path}/{name}", each) for name, each in self._tree.list(path).items())


def in_git_directory(private: NoFollowFolder) -> Iterator[str]:
    """Yield what a git directory has besides git's own files, such as hooks and submodules."""
    seen = set()
    for path, status in private.walk(""):
        top = path if path.startswith("hooks/") else path.partition("/")[0]
        if mode_of(status) and top not in seen and not _BOOKKEEPING.fullmatch(path):
            seen.add(top)
            yield top


def dangling_blobs(
    private: NoFollowFolder, git: HelperGit, saved: Iterable[Listing], known_commits: list[str]
) -> set[str]:
    """Return the blobs that the agent added to git, and that no saved commit or listing holds."""
    kind = git.object_format
    blobs = git.blobs_among(git.not_in_history(own_objects(private, kind))) - {blob_id(b"", kind)}
    known = {blob for listing in (saved if blobs else ()) for _, blob in listing.values()}
    blobs -= known
    fetched = [tip for name, tip in all_refs(private).items() if name.startswith("refs/remotes/")]
    if blobs and fetched:
        blobs.difference_update(git.reached(fetched, known_commits, "--objects", "--ignore-missing"))
    # git may have turned the CRLF of a saved file into LF.
    texts = git.small_blobs(sorted(blobs)[:_MAX_CONVERTED])
    return blobs - {blob for blob, text in texts if blob_id(text.replace(b"\n", b"\r\n"), kind) in known}
