"""Run on a small tmpfs: tries an action with one more free page each time, and prints how often it failed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.workspace.merge import merge
from containment.workspace.recovery import recover
from tests.support.bench import Bench, files_in


def main(saved, root, action):
    repository = root / "home/project"

    def checkout():
        words = ("git", "-C", repository, "status", "--short", "--ignored")
        return files_in(repository), subprocess.check_output(words), list(repository.rglob("*.lock"))

    for pages in range(200):
        for child in root.iterdir():
            remove_tree(child)
        shutil.copytree(saved, root, symlinks=True, dirs_exist_ok=True)
        bench = Bench(SimpleNamespace(root=root), "work")
        before, work = checkout(), files_in(bench.workspace.worktree)
        disk = os.statvfs(root)
        (root / "filler").write_bytes(bytes((disk.f_bavail - pages) * disk.f_frsize))
        try:
            merge(bench.store.review()) if action == "merge" else bench.workspace.checkpoint("full")
        except ContainmentError as error:
            assert "Free some space" in error.fix, error
        else:
            assert action != "merge" or checkout() == (work, b"?? mine\n", [])
            return pages
        (root / "filler").unlink()
        recover()
        if bench.store.changes() or action == "checkpoint":
            assert checkout() == before
            bench.merge()
        assert checkout() == (work, b"?? mine\n", [])
        bench.workspace.close()
    raise AssertionError("it never succeeded")


if __name__ == "__main__":
    print(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
