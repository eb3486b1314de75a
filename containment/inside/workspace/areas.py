"""Handles the helper's requests that get a session's folders ready for a start."""

import io
import os
import re
import stat
from typing import cast

from . import protocol
from .copies import CopiedFiles
from .entries import LINK, mode_for
from .nofollow import NoFollowFolder


class AreaWriter:
    """Handles the requests that only write. The host runs it too, on folders that no agent has had yet."""

    def __init__(self, folders: dict[protocol.Area, str]) -> None:
        self._areas = {name: NoFollowFolder(path) for name, path in folders.items()}
        self._copies = CopiedFiles(self._areas["tree"], self._areas["git"], self._areas["own"])

    def ask(self, request: protocol.HelperRequest[protocol.A], payload: bytes = b"") -> protocol.A:
        """Carry out a request, and return its answer."""
        handler = getattr(self, f"do_{request.method}")
        return cast(protocol.A, handler(request, payload) or protocol.RequestDone())

    def do_write(self, request: protocol.WriteFile, payload: bytes) -> None:
        area, path = self._areas[request.area], request.path
        mode = mode_for(payload)
        is_kept = request.only_if_new and area.status(path)
        if not is_kept and area.read(path, len(payload)) != (mode, payload):
            area.write(path, payload, mode)

    def do_configure(self, request: protocol.ConfigureGit, payload: bytes) -> None:
        """Set `core` values in the agent's git config, and leave the rest of the file alone."""
        core, found = dict(request.core), self._areas["git"].read("config", 1 << 20)
        # `git sparse-checkout` turns this on. core.worktree in `config` would then hold for every worktree.
        if found and re.search(rb"(?im)^\s*worktreeConfig\s*=\s*true", found[1]):
            self._set_core("config.worktree", {"worktree": core.pop("worktree")})
        self._set_core("config", core)

    def _set_core(self, file: str, core: dict[str, str]) -> None:
        found = self._areas["git"].read(file, 1 << 20)
        if not found or found[0] == LINK:
            return
        lines = os.fsdecode(found[1]).split("\n")
        for name, value in core.items():
            places = [at for at, line in enumerate(lines) if re.match(rf"(?i)\s*{name}\s*=", line)]
            if places:
                lines[places[-1]] = f"{name} = {value}"
            else:
                lines[:0] = "[core]", f"{name} = {value}"
        self.do_write(protocol.WriteFile("git", file), os.fsencode("\n".join(lines)))

    def do_inject(self, request: protocol.InjectFiles, payload: bytes) -> None:
        contents = io.BytesIO(payload)
        files = {path: (mode, contents.read(size)) for path, mode, size in request.files}
        self._copies.inject(files, set(request.tracked))

    def do_make_paths(self, request: protocol.MakePaths, payload: bytes) -> None:
        """Make sure that these folders and plain files exist. An existing file keeps its content."""
        area = self._areas[request.area]
        for path in request.folders:
            with area.folder(path, make=True):
                pass
        for path in request.files:
            if not ((status := area.status(path)) and stat.S_ISREG(status.st_mode)):
                area.write(path, b"")
