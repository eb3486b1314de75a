"""What the workspace adds to a start, how soon a change shows, and how soon a huge diff opens."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from containment.sandbox.bwrap.backend import Bubblewrap
from containment.workspace.checkout import Checkout
from containment.workspace.store import Store
from containment.workspace.workspace import Workspace

FILES = 50_000
LINES = 100_000


def timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def report(what: str, seconds: float, reference_name: str, reference: float, target: str) -> None:
    figures = f"{seconds:.3f} s; {reference_name}: {reference:.3f} s; {seconds / reference:.2f}×"
    print(f"{what}: {figures}; target {target}")


def git(repository: Path, *words: object) -> None:
    settings = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *map(str, words)], cwd=repository, check=True, capture_output=True)


def make_repository(folder: Path, files: int) -> Path:
    for number in range(files):
        file = folder / f"package{number // 1000}/module{number // 25}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"value_{number}_{line} = {line}\n" for line in range(40)))
    git(folder, "init")
    git(folder, "-c", "core.bigFileThreshold=1", "add", "-A")  # straight into one pack
    git(folder, "commit", "-m", "Start")
    git(folder, "repack", "-ad", "--window=0")
    return folder


def start(repository: Path, session: Path) -> Workspace:
    workspace = Workspace(
        session / "workspace", Bubblewrap().confine, home=session / "home", output=session / "output"
    )
    workspace.create(Checkout.find(repository), session.name)
    workspace.prepare()
    return workspace


def small(root: Path) -> None:
    repository = make_repository(root / "small", 20)

    def session(number: int) -> None:
        with closing(start(repository, root / f"small{number}")) as workspace:
            workspace.checkpoint("end")
            workspace.drop_worktree()

    def plain(number: int) -> None:
        git(repository, "worktree", "add", "--detach", root / f"plain{number}")
        git(repository, "worktree", "remove", root / f"plain{number}")

    ours, theirs = (statistics.median(timed(action, n) for n in range(11)) for action in (session, plain))
    report("create to drop, 20 files", ours, "git worktree add and remove", theirs, "0.1 s")


def large(root: Path) -> None:
    repository = make_repository(root / "large", FILES)
    first = timed(lambda: start(repository, root / "first").close())
    plain, ours = [], []
    for number in range(3):
        os.sync()
        plain.append(timed(git, repository, "worktree", "add", "--detach", root / f"worktree{number}"))
        os.sync()
        ours.append(timed(lambda name: start(repository, root / name).close(), f"later{number}"))
    reference = statistics.median(plain)
    report(f"first start, {FILES:,} files", first, "git worktree add", reference, "none")
    report(f"later start, {FILES:,} files", statistics.median(ours), "git worktree add", reference, "1.3×")

    store = Store(root / "watched/workspace")
    with closing(start(repository, root / "watched")) as workspace:

        def follow(name: str) -> None:
            (workspace.worktree / name).write_text("new\n")
            while name not in (change["path"] for change in store.changes()):
                workspace.wait_for_change()
                workspace.checkpoint("change", quick=True)

        follow("warm")
        delay = statistics.median(timed(follow, f"new{number}") for number in range(3))
    git(root / "worktree0", "status")
    report(
        f"a change shows, {FILES:,} files",
        delay,
        "git status",
        timed(git, root / "worktree0", "status"),
        "1 s",
    )


def huge_diff(root: Path) -> None:
    repository = make_repository(root / "diff", 1)
    half = range(LINES // 2)
    (repository / "big").write_text("".join(f"old line {number}\n" for number in half))
    git(repository, "add", "big")
    with closing(start(repository, root / "huge")) as workspace:
        for folder in (workspace.worktree, repository):
            (folder / "big").write_text("".join(f"new line {number}\n" for number in half))
        workspace.checkpoint("end")

    def read() -> None:
        with Store(root / "huge/workspace").review() as review:
            assert sum(len(hunk.lines) for file in review.files for hunk in review.hunks(file)) == LINES

    report(
        f"every line of a {LINES:,}-line diff", timed(read), "git diff", timed(git, repository, "diff"), "1 s"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        for measure in (small, huge_diff, large):
            measure(Path(folder))


if __name__ == "__main__":
    main()
