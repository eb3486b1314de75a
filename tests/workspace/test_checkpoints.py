"""Promise 6: the agent's work is saved, and can be brought back."""

import resource
import select
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.inside.workspace.entries import MAX_FILE_SIZE
from containment.sandbox.bwrap.backend import Bubblewrap
from containment.workspace.workspace import Workspace
from tests.support.bench import files_in

WORK = """echo a > a; git add a; git commit -qm 'Add a'
git checkout -qb side; echo s > s; git add s; git commit -qm Side; git checkout -q -
echo stashed >> a; git stash -q; echo untracked > untracked; echo edit >> README.md"""
STATE = "git status --short --branch; git log --all --format=%s; git stash show -p; cat untracked"


def test_a_checkpoint_counts_against_the_base_and_repeats_when_nothing_changed(start):
    bench = start()
    bench.sh("printf '1\\n2\\n' > new; echo changed > README.md")
    taken = bench.workspace.checkpoint("edit")
    assert (taken.id, taken.label, taken.files, taken.added, taken.removed) == ("c2", "edit", 2, 3, 1)
    bench.sh("touch new")
    assert bench.workspace.checkpoint("again") == taken
    assert bench.store.changes()[1] == {"path": "new", "status": "added", "added": 2, "removed": 0}


def test_an_edit_that_keeps_size_and_time_is_seen_and_so_are_swapped_folders(as_person, start):
    as_person.commit({"a/f": "a\n", "b/f": "b\n"})
    bench = start()
    bench.sh("sleep 0.05")
    assert bench.changes() == {}
    bench.sh(
        "cp -p README.md /tmp/r; echo HELLO > README.md; touch -r /tmp/r README.md; mv a c; mv b a; mv c b"
    )
    assert bench.changes().keys() == {"README.md", "a/f", "b/f"}


@pytest.mark.both_users
def test_deleting_everything_inside_costs_nothing(start):
    bench = start()
    before = bench.sh(f"{WORK}\n{STATE}")
    saved = bench.workspace.checkpoint("work")
    bench.sh("rm -rf ./* .git /run/containment/*/*", status=1)
    undo = bench.workspace.rollback(saved.id)
    assert sorted(bench.sh(f"git fsck 2>&1; {STATE}").split("\n")) == sorted(before.split("\n"))
    bench.workspace.rollback(undo.id)
    assert bench.sh("ls") == ""


def test_a_rollback_takes_commits_back_and_is_undone_by_another(start):
    bench = start()
    before = bench.sh(f"{WORK}\n{STATE}")
    undo = bench.workspace.rollback("c1")
    assert (
        bench.sh("ls; git status --short; git stash list; git log --all --format=%s") == "README.md\nchange"
    )
    assert not bench.store.has_unmerged_work()
    bench.workspace.rollback(undo.id)
    assert sorted(bench.sh(STATE).split("\n")) == sorted(before.split("\n"))
    with pytest.raises(ContainmentError, match="no checkpoint 'c99'"):
        bench.workspace.rollback("c99")


def test_a_rollback_saves_an_ignored_file_before_it_overwrites_it(start):
    bench = start()
    bench.sh("echo first > notes")
    first = bench.workspace.checkpoint("first")
    bench.sh("echo notes > .gitignore; echo second > notes")
    undo = bench.workspace.rollback(first.id)
    assert bench.sh("cat notes") == "first"
    bench.workspace.rollback(undo.id)
    assert bench.sh("cat notes") == "second"


def test_a_dropped_worktree_comes_back_with_commits_stashes_and_untracked_files(start):
    bench = start()
    before = bench.sh(f"{WORK}\n{STATE}")
    saved = bench.workspace.checkpoint("end")
    bench.workspace.drop_worktree()
    assert not bench.workspace.worktree.exists()
    bench.reopen()
    assert bench.workspace.checkpoint("look") == saved
    bench.workspace.prepare()
    assert sorted(bench.sh(STATE).split("\n")) == sorted(before.split("\n"))
    assert bench.workspace.checkpoint("end") == saved


def test_a_destroyed_git_directory_is_rebuilt_at_the_next_start(start):
    bench = start()
    bench.sh(WORK)
    bench.workspace.checkpoint("work")
    bench.sh("rm -rf /run/containment/git/*")
    bench.workspace.checkpoint("end")
    bench.workspace.prepare()
    assert bench.sh("git log -1 --format=%s side") == "Side"


@pytest.mark.parametrize(
    "script",
    [
        "git checkout -qb side; echo s > s; git add s; git commit -qm Side; git checkout -q -",
        "echo s >> README.md; git stash -q",
        "echo s > s; git add s; git commit -qm Gone; rm s",
    ],
)
def test_work_that_is_only_in_the_agents_git_counts_as_unmerged(start, script):
    bench = start()
    bench.sh("git branch harmless; git checkout -q main; git checkout -q -")
    assert (bench.changes(), bench.store.has_unmerged_work()) == ({}, False)
    bench.sh(script)
    assert (bench.changes(), bench.store.has_unmerged_work()) == ({}, True)


def test_ignore_rules_hide_only_new_files_that_the_agent_has_not_added(as_person, start):
    as_person.write({".config/git/ignore": "*.swp\n"}, under=as_person.home)
    bench = start()
    bench.sh("""printf 'README.md\\nbuild\\n' > .gitignore; echo '* -diff' > .gitattributes;
        echo edit >> README.md
        mkdir build; echo 1 > build/junk; echo 1 > build/forced; git add -f build/forced; touch a.swp""")
    assert bench.changes().keys() == {".gitattributes", ".gitignore", "README.md", "build/forced"}
    assert b"+edit" in bench.store.review().patch()


def test_files_that_the_agent_made_unreadable_are_saved_and_stay_so(start):
    bench = start()
    bench.sh("mkdir d; echo x > d/f; chmod 0 d/f d")
    assert bench.changes() == {"d/f": "added"}
    assert (bench.workspace.worktree / "d").stat().st_mode & 0o777 == 0
    bench.workspace.drop_worktree()


def test_a_file_too_large_to_save_is_named_and_keeps_the_worktree(start):
    bench = start()
    bench.sh(f"truncate -s {MAX_FILE_SIZE + 1} huge")
    assert bench.workspace.checkpoint("end").skipped == ["huge"]
    assert bench.store.has_unmerged_work()
    bench.workspace.drop_worktree()
    assert (bench.workspace.worktree / "huge").exists()


def test_mount_points_are_real_folders_that_checkpoints_pass_over(as_person, start):
    bench = start()
    bench.sh(f"ln -s {as_person.home} app")
    bench.workspace.prepare([Path("app/node_modules")])
    bench.sh("test ! -L app; echo x > app/node_modules/x")
    assert not (as_person.home / "node_modules").exists()
    assert "app/node_modules/x" not in bench.changes()


@pytest.mark.parametrize("script", ["echo x > old/deep/file", "git commit -q --allow-empty -m Empty"])
def test_waiting_ends_at_a_change_and_blocks_nothing_else(start, script):
    bench = start()
    workspace = bench.workspace
    with ThreadPoolExecutor(1) as pool:
        try:
            for each in ("mkdir -p old/deep; touch old/deep/x", script):
                waiting = pool.submit(workspace.wait_for_change)
                before = workspace.checkpoint("meanwhile").id
                bench.sh(each)
                assert waiting.result(60)
                assert workspace.checkpoint("change").id != before
            waiting = pool.submit(lambda: all(iter(workspace.wait_for_change, None)))
        finally:
            workspace.close()
        assert waiting.result(60) is False


def test_quick_checkpoints_agree_with_thorough_ones(as_person, start):
    as_person.commit({"a/b/f": "f\n", "a/g": "g\n"})
    bench = start()
    bench.sh("touch first")
    bench.workspace.wait_for_change()
    for script in (
        "echo more >> a/b/f; rm a/g",
        "mkdir -p new/deep; echo n > new/deep/n; git init -q new",
        "echo again >> new/deep/n; chmod +x a/b/f",
        "mv a moved; mkdir a; touch a/other",
        "echo more >> moved/b/f",
        "echo deep > .gitignore",
        "touch new/deep/ignored",
        "rm -r moved new/.git .gitignore",
    ):
        bench.sh(script)
        assert bench.workspace.checkpoint("quick", quick=True) == bench.workspace.checkpoint("thorough"), (
            script
        )


def test_without_inotify_changes_are_found_by_polling(start):
    def confine(program, **folders):
        no_watches = 'echo 0 > /proc/sys/user/max_inotify_watches && exec "$@"'
        command = [
            "unshare",
            "-Ur",
            "sh",
            "-c",
            no_watches,
            "sh",
            sys.executable,
            PACKAGE / "inside",
            program,
        ]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    bench = start()
    with closing(Workspace(bench.folder, confine, home=bench.home, output=bench.output)) as workspace:
        for name in ("first", "second"):
            bench.sh(f"touch {name}")
            assert workspace.wait_for_change()
            workspace.checkpoint(name)
    assert bench.store.latest().files == 2


def test_a_helper_that_died_is_replaced(start):
    bench = start()
    assert bench.changes() == {}
    bench.sh("echo x > x")
    helper = bench.workspace._helper
    helper._process.result().kill()
    helper._reader.join()
    assert bench.changes() == {"x": "added"}


def test_a_checkpoint_that_fails_loses_nothing(start):
    bench = start()
    bench.sh("head -c 300000 /dev/urandom > large; echo x > x")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(ContainmentError):
            bench.workspace.checkpoint("fails")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert bench.changes().keys() == {"large", "x"}


def test_disk_usage_counts_worktree_home_and_output(start):
    bench = start()
    before = bench.workspace.disk_usage()
    bench.sh("for file in a ~/b /output/c; do head -c 1000000 /dev/urandom > $file; done; ln a again")
    assert 3_000_000 <= bench.workspace.disk_usage() - before < 3_500_000


def test_home_files_are_written_each_time_or_only_at_first(start):
    bench = start()
    for text in (b"1", b"2"):
        bench.workspace.prepare([], {".config/each": text}, {".config/first": text})
    assert files_in(bench.home) == {".config/each": b"2", ".config/first": b"1"}
    with pytest.raises(ContainmentError, match="not a path below"):
        bench.workspace.write_home("../escape", b"")


def test_a_helper_that_is_killed_as_it_starts_leaves_no_process():
    for step in range(60):
        with Bubblewrap().confine("workspace", readable=[], writable=[]) as helper:
            time.sleep(step / 10_000)
            helper.kill()
            assert select.select([helper.stdout], [], [], 20)[0], "something still holds its output"
