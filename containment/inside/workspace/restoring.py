"""The helper's part, on this machine, before a worktree goes to another one and after it is back."""

import os
import stat

from .helper_git import HelperGit
from .nofollow import NoFollowFolder
from .protocol import Area
from .refs import check_objects, own_objects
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


def drop_withheld(areas: dict[Area, NoFollowFolder], git: HelperGit, blobs: list[str]) -> None:
    """If git has copied one of these blobs from the history, pack anew all that the history lacks."""
    private = areas["git"]
    files = [path for path, status in private.walk("objects") if not stat.S_ISDIR(status.st_mode)]
    if (objects := own_objects(private, git.object_format)).isdisjoint(blobs):
        # A killed repack leaves a pack without an index, so what that holds is unknown.
        drafts = (it for it in files if "/tmp_pack" in it or it.endswith(".pack"))
        dropped = [it for it in drafts if it.removesuffix("pack") + "idx" not in files]
    else:
        check_objects(private)
        if kept := git.not_in_history(objects):
            _add_pack(areas, git, kept)
        dropped = [path for path in files if not path.startswith("objects/info/")]
    for path in dropped:
        private.remove(path, prune=False)


def _add_pack(areas: dict[Area, NoFollowFolder], git: HelperGit, objects: list[str]) -> None:
    own, prefix = areas["own"], f"pack-{os.urandom(4).hex()}"
    git.pack_into(objects, f"{own.root}/{prefix}")
    names = (name for name in own.list("") if name.startswith(prefix))
    for name in sorted(names, key=lambda name: name.endswith(".idx")):  # git looks for that
        with own.opened(name) as found:
            assert found
            areas["git"].write(f"objects/pack/{name}", found[1])
        own.remove(name, prune=False)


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
