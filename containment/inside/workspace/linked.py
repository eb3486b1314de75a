"""Finds and scans the worktrees that the agent added with `git worktree add`, in the project or its HOME."""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable, Iterator

from .copies import CopiedFiles
from .entries import Listing, can_save, is_relative, is_under, parents_of
from .helper_git import HelperGit
from .nofollow import NoFollowFolder
from .objects import OBJECT_NAME, Content
from .protocol import Area, LinkedHead
from .refs import all_refs, check_objects, text_of
from .scan import WorktreeScanner
from .unsaved import UnsavedFiles

_MAX_WORKTREES = 50
_SendFile = Callable[[str, str | None, Content], None]  # takes path, mode and content


class _FoundWorktree:
    def __init__(self, name: str, area: Area, path: str, gitfile: os.stat_result) -> None:
        self.name, self.area, self.path = name, area, path
        self.identity = f"{name}@{gitfile.st_mtime_ns}"  # one that is removed and made again is another


class LinkedWorktrees:
    def __init__(self, areas: dict[Area, NoFollowFolder]) -> None:
        self._areas, self._private = areas, areas["git"]
        self._scanners: dict[tuple[str, str], WorktreeScanner] = {}  # they remember hashes
        self.places: dict[str, Area] = {}  # the area for each path at which the agent sees one
        self.found: list[_FoundWorktree] = []

    def find(self, main: WorktreeScanner) -> None:
        """Find the worktrees, and have `main` skip them. A folder with files of the base never counts."""
        places: dict[str, Area] = {self._areas["tree"].root: "tree", self._areas["home"].root: "home"}
        self.found = []
        for name in sorted(self._private.list("worktrees"))[:_MAX_WORKTREES]:
            folder = text_of(self._private, f"worktrees/{name}/gitdir").removesuffix("/.git")
            for place, area in (places | self.places).items():
                path = folder.removeprefix(f"{place}/")
                is_tracked = area == "tree" and path in main.tracked_folders
                if path == folder or not is_relative(path) or is_tracked:
                    continue
                if (gitfile := self._areas[area].status(f"{path}/.git")) and stat.S_ISREG(gitfile.st_mode):
                    self.found.append(_FoundWorktree(name, area, path, gitfile))
                    break
        main.leave_out(self.below(self._areas["tree"]))

    def below(self, folder: NoFollowFolder) -> set[str]:
        paths = (f"{self._areas[each.area].root}/{each.path}" for each in self.found)
        return {path.removeprefix(f"{folder.root}/") for path in paths if path.startswith(f"{folder.root}/")}

    def describe(self, git: HelperGit, had: list[str]) -> Iterator[LinkedHead]:
        """Yield each worktree with its HEAD and its first commit that is neither fetched nor in `had`."""
        refs = all_refs(self._private)
        had = [*had, *(tip for name, tip in refs.items() if name.startswith("refs/remotes/"))]
        for each in self.found:
            row = LinkedHead(each.identity, "~/" * (each.area == "home") + each.path)
            head = text_of(self._private, f"worktrees/{each.name}/HEAD")
            head = refs.get(head.removeprefix("ref: "), head)
            with contextlib.suppress(OSError):  # with no commit, all of it counts as unsaved
                check_objects(self._private)
                if OBJECT_NAME.fullmatch(head):
                    own = git.reached([head], had, "--first-parent", "--ignore-missing")
                    row.head, row.first = head, own[-1] if own else None
            yield row

    def compare(
        self, identity: str, listing: Listing, main: WorktreeScanner, send: _SendFile
    ) -> Iterator[str]:
        """Send a worktree's changes from `listing`. Returns the work that is ignored or cannot be applied."""
        each = next(each for each in self.found if each.identity == identity)
        tree, own = NoFollowFolder(self._areas[each.area].root, each.path), self._areas["own"]
        git = HelperGit(own.root, tree.root, self._private.root, f"worktrees/{each.name}/index")
        scanner = self._scanners.setdefault((identity, tree.root), WorktreeScanner(tree, git, None))
        listing = {path: entry for path, entry in listing.items() if can_save(path, entry[0])}
        here, in_main = (CopiedFiles(area, self._private, own) for area in (tree, self._areas["tree"]))
        # What never merges from the main worktree does not from here. An agent copies or links such files.
        unmerged, injected = main.passed_over - listing.keys(), here.injected()
        present = {path: status for path in unmerged if (status := tree.status(path))}
        copied = {
            path
            for path, status in present.items()
            if stat.S_ISLNK(status.st_mode)
            or ((digest := here.digest(path)) and digest in (injected.get(path), in_main.digest(path)))
        }
        scanner.expect(listing, set(listing), unmerged)
        scanner.leave_out(inner := self.below(tree))
        in_the_way, gone = [], []
        for path, mode, content in scanner.changes(lambda folder: None, None):
            if not mode:
                gone.append(path)
            elif self._is_taken(path, main) and in_main.digest(path) != here.digest(path):
                in_the_way.append(path)
            else:
                send(path, mode, content)
        for path in git.once_checked_out(gone):
            send(path, None, b"")
        left = UnsavedFiles(tree, scanner.tracked_folders, copied | inner)
        ignored = left.ignored(scanner.ignored | (present.keys() - copied))
        nested = (f"{path}/.git" for path in scanner.nested)
        return itertools.chain(scanner.skipped, in_the_way, nested, ignored)

    def _is_taken(self, path: str, main: WorktreeScanner) -> bool:
        """Whether writing a path would displace something ignored in the main worktree."""
        tree = self._areas["tree"]
        if not is_under(path, main.ignored):
            return False
        parents = filter(None, map(tree.status, parents_of(path)))
        return bool(tree.status(path)) or not all(stat.S_ISDIR(each.st_mode) for each in parents)
