"""The worktrees that the agent has added with `git worktree add`, in the project or in its HOME."""

import os
import re
import stat

from .beneath import Beneath
from .frames import is_relative
from .refs import all_refs, text_of

_MOST = 50


class Linked:
    def __init__(self, name: str, area: str, path: str, shown: str, gitfile: os.stat_result) -> None:
        self.name, self.area, self.path, self.shown = name, area, path, shown
        self.identity = f"{name}@{gitfile.st_mtime_ns}"  # one that is removed and made again is another

    def head(self, private: Beneath) -> str | None:
        head = text_of(private, f"worktrees/{self.name}/HEAD")
        tip = all_refs(private).get(head.removeprefix("ref: "), head)
        return tip if re.fullmatch("[0-9a-f]{40,64}", tip) else None


def find(areas: dict[str, Beneath], places: dict[str, str]) -> list[Linked]:
    """`places` has the area for each path at which the agent sees one."""
    found = []
    for name in sorted(areas["git"].list("worktrees"))[:_MOST]:
        folder = text_of(areas["git"], f"worktrees/{name}/gitdir").removesuffix("/.git")
        for place, area in places.items():
            path = folder.removeprefix(f"{place}/")
            gitfile = areas[area].status(f"{path}/.git") if path != folder and is_relative(path) else None
            if gitfile and stat.S_ISREG(gitfile.st_mode):
                found.append(Linked(name, area, path, path if area == "tree" else f"~/{path}", gitfile))
                break
    return found
