"""The requests that get a session's folders ready for a start."""

import os
import re
import stat

from ..channel import Message
from . import entries
from .copies import CopiedFiles
from .nofollow import NoFollowFolder


class AreaWriter:
    def __init__(self, folders: dict[str, str]) -> None:
        self._areas = {name: NoFollowFolder(path) for name, path in folders.items()}
        self._copies = CopiedFiles(self._areas["tree"], self._areas["git"], self._areas["own"])

    def do_write(self, request: Message, content: bytes) -> None:
        area, path = self._areas[request["area"]], request["path"]
        mode = entries.EXECUTABLE if content.startswith(b"#!") else entries.FILE
        is_there = request.get("first") and area.status(path)
        if not is_there and area.read(path, len(content)) != (mode, content):
            area.write(path, content, mode)

    def do_configure(self, request: Message, content: bytes) -> None:
        """Set these of git's core settings. The rest of the file is the agent's."""
        core, found = dict(request["core"]), self._areas["git"].read("config", 1 << 20)
        # `git sparse-checkout` turns this on. core.worktree in `config` would then hold for every worktree.
        if found and re.search(rb"(?im)^\s*worktreeConfig\s*=\s*true", found[1]):
            self._set_core("config.worktree", {"worktree": core.pop("worktree")})
        self._set_core("config", core)

    def _set_core(self, file: str, core: dict[str, str]) -> None:
        found = self._areas["git"].read(file, 1 << 20)
        if not found or found[0] == entries.LINK:
            return
        lines = os.fsdecode(found[1]).split("\n")
        for name, value in core.items():
            places = [at for at, line in enumerate(lines) if re.match(rf"(?i)\s*{name}\s*=", line)]
            if places:
                lines[places[-1]] = f"{name} = {value}"
            else:
                lines[:0] = "[core]", f"{name} = {value}"
        self.do_write({"area": "git", "path": file}, os.fsencode("\n".join(lines)))

    def do_give(self, request: Message, content: bytes) -> None:
        """The content is that of each file in turn."""
        files, start = {}, 0
        for path, mode, size in request["files"]:
            files[path] = mode, content[start : start + size]
            start += size
        self._copies.give(files, set(request["taken"]))

    def do_folders(self, request: Message, content: bytes) -> None:
        for path in request["paths"]:
            with self._areas[request["area"]].folder(path, make=True):
                pass

    def do_files(self, request: Message, content: bytes) -> None:
        """Make each path a plain file, to mount one on. One that is there keeps its content."""
        area = self._areas[request["area"]]
        for path in request["paths"]:
            if not ((status := area.status(path)) and stat.S_ISREG(status.st_mode)):
                area.write(path, b"")
