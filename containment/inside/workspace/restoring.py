"""The helper's part in bringing a worktree that was away up to its last checkpoint."""

import os

from .helper_git import HelperGit
from .nofollow import NoFollowFolder
from .protocol import Area
from .refs import check_objects
from .scan import WorktreeScanner

_PUT_ASIDE = "replaced/unsaved"  # in the agent's git directory: it counts as unsaved, and is in no diff


def is_index_plain(areas: dict[Area, NoFollowFolder], git: HelperGit, commit: str, absent: bytes) -> bool:
    """Whether the agent's index says no more than the commit and the `absent` paths do."""
    index = areas["git"].status("index")
    try:
        check_objects(areas["git"])
        if not index or git.run_on_index("diff-index", "--cached", "--name-only", commit, "--"):
            return False
        rows = git.run_on_index("ls-files", "-v", "-z").split(b"\0")[:-1]
    except OSError:
        return False
    return {row[2:] for row in rows if not row.startswith(b"H ")} <= set(absent.split(b"\0"))


def clear_strays(areas: dict[Area, NoFollowFolder], git: HelperGit, scanner: WorktreeScanner) -> list[str]:
    """Move out what a scan would take for new work. Returns the expected files that are missing or differ."""
    tree, expected = areas["tree"], dict(scanner.previous)
    wrong, ignored = [], []
    for path, mode, content in scanner.changes(lambda _: None, None):
        if mode and path not in expected:
            areas["git"].write(f"{_PUT_ASIDE}/{path}", content, mode)
            tree.remove(path)
        elif mode or not tree.status(path):
            wrong.append(path)
        else:
            ignored.append(path)
    if ignored:  # the agent had added them by force, and its index did not come back
        names = os.fsencode("".join(f":(literal){path}\0" for path in ignored))
        words = ("add", "--force", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
        git.run_on_index(*words, input=names, ok=(0, 1, 128))
    return wrong + ignored
