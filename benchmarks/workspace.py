"""What the workspace adds to a start, how soon a change shows, and how soon a huge diff opens."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from containment.sandbox.bwrap.backend import Bubblewrap
from containment.workspace.checkout import Checkout
from containment.workspace.spares import spares_directory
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


def git(repository: Path, *words: object, input: bytes = b"") -> None:
    settings = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test", "-c", "gc.auto=0")
    subprocess.run(
        ["git", *settings, *map(str, words)], cwd=repository, input=input, check=True, capture_output=True
    )


def make_repository(folder: Path, files: int) -> Path:
    stream = ["commit refs/heads/main\ncommitter Benchmark <benchmark@example.test> 0 +0000\ndata 5\nStart\n"]
    for number in range(files):
        text = "".join(f"value_{number}_{line} = {line}\n" for line in range(40))
        path = f"package{number // 1000}/module{number // 25}/file{number}.py"
        stream.append(f"M 100644 inline {path}\ndata {len(text)}\n{text}\n")
    folder.mkdir()
    git(folder, "init", "--initial-branch=main")
    git(folder, "fast-import", "--depth=0", input="".join(stream).encode())
    git(folder, "reset", "--hard")
    return folder


def start(repository: Path, session: Path) -> Workspace:
    workspace = Workspace(
        session / "workspace", Bubblewrap().confine, home=session / "home", output=session / "output"
    )
    workspace.start_helper()
    workspace.create(Checkout.find(repository), session.name, use_spare=True)
    workspace.prepare()
    return workspace


def wait_for_spare() -> float:
    """Wait until the last start's process has made the next spare. Returns the seconds that it took."""
    started = time.perf_counter()
    while not any(it.name != "draft" for it in spares_directory().glob("*/")):
        assert time.perf_counter() - started < 120, "no spare was made: /dev/shm needs 5 GiB free"
        time.sleep(0.05)
    return time.perf_counter() - started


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
    time.sleep(1)  # git rereads the files that are as new as its index, until it has written a later one
    git(repository, "status")
    first = timed(lambda: start(repository, root / "first").close())
    making = wait_for_spare()
    shutil.rmtree(root / "first")
    rounds = []
    for number in range(3):
        rounds.append(_round(repository, root / f"round{number}"))
        shutil.rmtree(root / f"round{number}")
    plain, plain_cpu, ours, our_cpu, first_change, later_change = map(
        statistics.median, zip(*rounds, strict=True)
    )
    status = timed(git, repository, "status")
    # As in daily use: a hidden file, a commit since the spare was made, and work that is not committed.
    (repository / ".env").write_text("SECRET=1\n")
    git(repository, "add", ".env")
    git(repository, "commit", "-m", "Add a secret")
    busy = []
    for number in range(3):
        for name in (f"new{number}", f"package0/module0/file{number}.py"):
            (repository / name).write_text("changed\n")
        busy.append(timed(lambda: start(repository, root / "busy").close()))
        wait_for_spare()
        shutil.rmtree(root / "busy")
    report(f"first start, {FILES:,} files", first, "git worktree add", plain, "none")
    report(f"later start, {FILES:,} files", ours, "git worktree add", plain, "0.3×")
    report("its processor time, on all cores", our_cpu, "git worktree add", plain_cpu, "none")
    report("with a secret and uncommitted work", statistics.median(busy), "git worktree add", plain, "none")
    report("making a spare, in the background", making, "git worktree add", plain, "none")
    report("the first change shows", first_change, "git status", status, "1 s")
    report("a later change shows", later_change, "git status", status, "1 s")


def _round(repository: Path, session: Path) -> list[float]:
    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(os.times()[:4])

    def follow(name: str) -> None:
        (workspace.worktree / name).write_text("new\n")
        while name not in (change["path"] for change in Store(session / "workspace").changes()):
            workspace.wait_for_change()
            workspace.checkpoint("change", quick=True)

    before = clocks()
    git(repository, "worktree", "add", "--detach", session / "plain")
    between = clocks()
    with closing(start(repository, session)) as workspace:
        spans = (*zip(before, between, strict=True), *zip(between, clocks(), strict=True))
        changes = timed(follow, "first"), timed(follow, "later")
    wait_for_spare()  # or it would slow the next round's reference
    return [*(end - begin for begin, end in spans), *changes]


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
    # In memory: a disk would take minutes over 450,000 files, and its delays would hide ours.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ.update(XDG_CACHE_HOME=f"{folder}/cache", XDG_STATE_HOME=f"{folder}/state")
        for measure in (small, huge_diff, large):
            measure(Path(folder))


if __name__ == "__main__":
    main()
