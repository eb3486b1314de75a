"""Promise 6: a kill at any step, or a full disk, loses nothing, and the next command recovers."""

import itertools
import os
import shutil
import signal
import sys

import pytest

from containment.files import remove_tree
from containment.session.handle import Session
from containment.workspace.merge import Mode, merge
from containment.workspace.recovery import recover
from containment.workspace.store import Store
from tests.support.bench import Bench, files_in

_STEPS = {"os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "subprocess.Popen"}
EDITS = "echo new > README.md; rm -r old; echo file > old; mkdir a; ln -s ../old a/link"


def is_killed(action, step, counts):
    """Run `action` in a child that gets SIGKILL just before its nth step."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    numbers = itertools.count()

    def hook(event, arguments):
        is_step = event in _STEPS or (event == "open" and arguments[2] & os.O_CREAT)
        if is_step and counts(event, str(arguments)) and next(numbers) == step:
            os.killpg(0, signal.SIGKILL)

    try:
        os.setpgid(0, 0)
        sys.addaudithook(hook)
        action()
        os._exit(0)
    finally:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def copy_of(root):
    samples = shutil.ignore_patterns("*.sample")
    return shutil.copytree(root, root.with_name(f"{root.name}-saved"), symlinks=True, ignore=samples)


def after_each_kill(bench, action, counts=lambda event, text: True, is_as_before=lambda: False):
    """Yields once for each step, each time from the same beginning."""
    root = bench.person.root
    bench.workspace.close()
    saved = copy_of(root)
    for step in itertools.count():
        bench.reopen()
        if not is_killed(action, step, counts):
            assert step > 3
            return
        yield step
        bench.workspace.close()
        if is_as_before():
            continue
        remove_tree(root)
        shutil.copytree(saved, root, symlinks=True)
        os.chdir(bench.person.repository)


def from_first(word):
    """Counts the steps from the first that mentions `word`. Those before only read, and add objects."""
    seen = []

    def counts(event, text):
        seen.extend([text] * (word in text))
        return seen

    return counts


@pytest.fixture
def bench(as_person, start):
    as_person.commit({"old/file": "old\n"})
    as_person.write({"mine": "mine\n"})
    bench = start()
    bench.sh(EDITS)
    return bench


def checkout_of(person):
    leftovers = [path.name for path in person.repository.rglob("*") if path.match("*containment-*")]
    locks = list((person.repository / ".git").rglob("*.lock"))
    return (
        files_in(person.repository),
        person.git("status", "--short"),
        person.git("log", "--all", "--format=%T"),
        leftovers,
        locks,
    )


@pytest.mark.parametrize("mode", [Mode.COMMIT, Mode.APPLY, Mode.BRANCH])
@pytest.mark.slow
def test_a_killed_merge_is_finished_or_undone(as_person, bench, mode):
    review, before, outcomes = bench.review(), checkout_of(as_person), []
    for _ in after_each_kill(
        bench, lambda: merge(review, mode=mode), from_first(".begun"), bench.store.has_unmerged_work
    ):
        recover()
        outcomes.append((checkout_of(as_person), bench.store.has_unmerged_work()))
    after = checkout_of(as_person)
    undone, finished = outcomes.count((before, True)), outcomes.count((after, False))
    assert before != after
    assert outcomes == [(before, True)] * undone + [(after, False)] * finished
    assert undone
    assert finished


def test_a_killed_recovery_is_recovered(as_person, bench):
    review, before = bench.review(), checkout_of(as_person)
    assert is_killed(lambda: merge(review), 0, lambda event, text: "update-ref" in text)
    assert checkout_of(as_person) != before
    for _ in after_each_kill(bench, recover):
        recover()
        assert checkout_of(as_person) == before


def test_a_start_that_finds_no_backend_leaves_the_recovery_to_one_that_can_tell_of_it(as_person, bench):
    review = bench.review()
    assert is_killed(lambda: merge(review), 0, lambda event, text: "update-ref" in text)
    assert "is not running" in as_person.sh("true", "--backend", "docker", status=125).stderr
    assert "was interrupted" in as_person.sh("true").stderr


def test_an_edit_made_after_the_kill_survives_the_undoing(as_person, bench):
    review = bench.review()
    assert is_killed(lambda: merge(review), 0, lambda event, text: "update-ref" in text)
    as_person.write({"README.md": "edited since\n", "old": "edited too\n"})
    assert "README.md was edited since" in "".join(recover())
    assert sorted(files_in(as_person.repository).values()) == [
        b"edited since\n", b"edited too\n", b"hello\n", b"mine\n", b"old\n"
    ]  # fmt: skip


@pytest.mark.slow
def test_a_killed_start_leaves_the_checkout_and_the_cache_sound(as_person):
    before, bench = checkout_of(as_person), Bench(as_person, "work")
    for _ in after_each_kill(
        bench, bench.create, lambda event, text: event in ("subprocess.Popen", "os.rename", "os.link")
    ):
        assert checkout_of(as_person) == before
        assert not bench.store.has_unmerged_work()
        if not bench.store.exists:
            remove_tree(bench.root)
            bench.create()
        assert bench.sh("git fsck; git status --short; cat README.md") == "hello"


@pytest.mark.slow
def test_a_killed_checkpoint_or_drop_loses_nothing(bench):
    bench.sh("git add -A; git commit -qm Work; echo more > more")
    expected = files_in(bench.workspace.worktree)

    def end():
        bench.workspace.checkpoint("end")
        bench.workspace.drop_worktree()

    removals = itertools.count()
    for _ in after_each_kill(
        bench,
        end,
        lambda event, text: event == "subprocess.Popen" or "state.json" in text or not next(removals) % 40,
    ):
        bench.workspace.prepare()
        assert files_in(bench.workspace.worktree) == expected
        with bench.review() as review:
            assert [commit.subject for commit in review.commits] == ["Work"]
            assert "more" in [file.path for file in review.files]


def test_a_killed_discard_keeps_the_work(as_person):
    as_person.sh("echo work > work", "--name", "work")
    bench = Bench(as_person, "unused")
    removals = itertools.count()
    for _ in after_each_kill(
        bench, Session("work").discard, lambda event, text: ".json" in text or not next(removals) % 30
    ):
        assert Session("work").state in ("kept", "discarded")
        Session("work").discard()
        assert b"+work" in Store(Session("work").folder.workspace).review().patch()


@pytest.mark.slow
def test_a_killed_sync_is_finished_once(as_person, bench):
    as_person.write({"README.md": "theirs\n", "later": "later\n"})
    bench.workspace.checkpoint("work")
    has_begun = from_first("state.json")

    def counts(event, text):
        return has_begun(event, text) and (event == "os.rename" or "cat-file" in text)

    for _ in after_each_kill(bench, lambda: bench.workspace.sync(), counts):
        bench.workspace.sync()
        assert bench.sh("cat later; grep -c '<<<' README.md") == "later\n1"
        assert "later" not in bench.changes()


@pytest.mark.parametrize("action", ["merge", "checkpoint"])
@pytest.mark.slow
def test_a_disk_that_fills_at_any_point_loses_nothing(as_person, bench, action):
    if action == "merge":
        bench.workspace.checkpoint("work")
    bench.workspace.close()
    root = as_person.root
    saved = copy_of(root)
    small_disk = ("bwrap", "--dev-bind", "/", "/", "--size", str(4 << 20), "--tmpfs", root, "--chdir", "/")
    result = as_person.call(
        *small_disk, sys.executable, "-m", "tests.workspace.full_disk", saved, root, action
    )
    assert int(result.stdout) > 1
