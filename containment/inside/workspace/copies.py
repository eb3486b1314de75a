"""Writes the host's files that never merge, and notes their digests, to tell if the agent has changed them.

injected  written at every start. A path below .git/ is one in the agent's git directory.
carried   copied once, into a worktree that the agent has used already
"""

import json
import os
import stat

from .entries import MAX_FILE_SIZE, parents_of
from .helper_git import HelperGit
from .nofollow import NoFollowFolder
from .objects import Content, blob_id

IN_GIT = ".git/"
_INJECTED, _CARRIED = "given", "carried"  # files in the helper's own folder


class CopiedFiles:
    def __init__(self, tree: NoFollowFolder, private: NoFollowFolder, own: NoFollowFolder) -> None:
        self._tree, self._private, self._own = tree, private, own

    def injected(self) -> dict[str, str]:
        """Return each injected path, with a digest of what was written there."""
        found = self._own.read(_INJECTED)
        return dict(json.loads(found[1])) if found else {}

    def carried(self) -> dict[str, str]:
        found = self._own.read(_CARRIED, 4 * MAX_FILE_SIZE)
        rows = (row.partition(" ") for row in os.fsdecode(found[1] if found else b"").split("\0")[:-1])
        return {path: digest for digest, _, path in rows}

    def digest(self, path: str) -> str | None:
        area, name = self._place(path)
        with area.opened(name) as found:
            return blob_id(found[1]) if found else None

    def inject(self, files: dict[str, tuple[str, bytes]], taken: set[str]) -> None:
        """Write these files, and remove earlier ones if unchanged. Those in `taken` are tracked, and stay."""
        before = self.injected()
        injected = {path: digest for path, digest in before.items() if path not in taken}
        for path in injected.keys() - files.keys():
            if self.digest(path) in (None, injected[path]):
                area, name = self._place(path)
                area.remove(name, prune=False)
                del injected[path]
        wanted = [path for path in files if path not in taken and self._can_write(path)]
        unignored = self._unignored([path for path in wanted if path not in injected], files)
        for path in (path for path in wanted if path not in unignored):
            (mode, content), present = files[path], self.digest(path)
            digest, (area, name) = blob_id(content), self._place(path)
            if present != digest and (not present or injected.get(path) != digest):
                if present != injected.get(path):
                    self._back_up(path)
                area.write(name, content, mode)
            injected[path] = digest
        if injected != before:
            self._own.write(_INJECTED, json.dumps(injected).encode())

    def withdraw(self, paths: set[str]) -> None:
        """Remove the unchanged injected files among these paths, where others are about to be written."""
        injected = self.injected()
        for path in paths & injected.keys():
            if injected[path] == self.digest(path):
                del injected[path]
                self._tree.remove(path, prune=False)
                self._own.write(_INJECTED, json.dumps(injected).encode())

    def carry(self, path: str, mode: str, content: Content) -> None:
        """Copy a file in. It replaces an injected one, which may lack secrets, but none of the agent's."""
        self.withdraw({path})
        if self._can_write(path) and not self._tree.status(path):
            with open(f"{self._own.root}/{_CARRIED}", "ab") as record:
                record.write(os.fsencode(f"{blob_id(content)} {path}\0"))
            self._tree.write(path, content, mode)

    def _place(self, path: str) -> tuple[NoFollowFolder, str]:
        return (self._private, path.removeprefix(IN_GIT)) if path.startswith(IN_GIT) else (self._tree, path)

    def _can_write(self, path: str) -> bool:
        """Whether a path can be written without moving a link, a file or a folder out of its way."""
        area, name = self._place(path)
        there, parents = area.status(name), filter(None, map(area.status, parents_of(name)))
        is_folder = there and stat.S_ISDIR(there.st_mode)
        return not is_folder and all(stat.S_ISDIR(each.st_mode) for each in parents)

    def _unignored(self, paths: list[str], files: dict[str, tuple[str, bytes]]) -> set[str]:
        """Return the paths that git does not ignore. A folder injected with a .gitignore ignores itself."""
        asked = [
            path
            for path in paths
            if not path.startswith(IN_GIT) and f"{path.rpartition('/')[0]}/.gitignore" not in files
        ]
        return set(asked) - HelperGit(self._own.root, self._tree.root, self._private.root).ignored(asked)

    def _back_up(self, path: str) -> None:
        """Copy the agent's version to its git directory, where it counts as unsaved and is in no diff."""
        area, name = self._place(path)
        with area.opened(name) as found:
            if found:
                self._private.write(f"replaced/{blob_id(found[1])[:8]}/{name}", found[1], found[0])
