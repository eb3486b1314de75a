"""Work in the worktrees that the agent adds."""

import pytest

from containment.workspace.copies import with_modes

FIX = ".claude/worktrees/fix"


def end(bench):
    bench.workspace.checkpoint("end")
    applied = bench.workspace.apply_worktrees()
    bench.workspace.checkpoint("end")
    return applied


@pytest.mark.slow_variants
@pytest.mark.parametrize(("ignored", "place"), [(".claude/worktrees/", FIX), ("", FIX), ("", "~/trees/fix")])
def test_it_is_unmerged_work_and_merges_round_after_round(person, ignored, place):
    person.commit({".gitignore": f"{ignored}\n", "gone": "1\n"})
    person.write({"mine": "uncommitted\n"})
    work = "echo 1 > new; git add new; git commit -qm new; rm gone; echo more >> README.md"
    person.sh(f"git worktree add -q {place} && cd {place} && {work}", "--name", "s")
    assert person.states() == {"s": "kept"}
    person.inside("s", f"cd {place}; echo 2 > new")
    merged = person.containment("merge", "s")
    assert person.git("show", "--format=", "--name-status") == "M\tREADME.md\nD\tgone\nA\tnew"
    assert person.git("show", "HEAD:new") == "2"
    assert "more work" not in merged.stderr
    assert person.states() == {"s": "merged"}


def test_a_worktree_that_was_only_looked_at_is_no_work(as_person, start):
    as_person.git("branch", "old")
    as_person.commit({"later": "1\n"})
    bench = start()
    bench.sh(f"git worktree add -q {FIX} old")
    assert (end(bench), bench.changes(), bench.store.unsaved()) == ([], {}, {})
    assert not bench.store.has_unmerged_work()


def test_what_conflicts_is_ignored_or_is_for_another_branch_stays_and_is_named(as_person, start):
    as_person.git("checkout", "-qb", "release")
    as_person.commit({"released": "1\n"})
    as_person.git("checkout", "-q", "main")
    as_person.commit({".gitignore": "*.csv\n"})
    bench = start()
    bench.sh("git worktree add -q a; git worktree add -q b; git worktree add -q c release")
    bench.sh("echo a > a/README.md; echo b > b/README.md; touch a/rows.csv b/other c/backport")
    assert end(bench) == ["a"]
    assert bench.changes() == {"README.md": "modified"}
    assert bench.store.unsaved() == {"ignored": ["a/rows.csv"], "worktrees": ["b", "c"]}


def test_one_that_is_removed_or_made_again_takes_nothing_back(start):
    bench = start()
    bench.sh("git worktree add -q --detach a; echo 1 > a/new")
    end(bench)
    bench.sh("git worktree remove -f a; git worktree add -q --detach a")
    end(bench)
    assert bench.changes() == {"new": "added"}


@pytest.mark.both_users
@pytest.mark.parametrize("damage", ["chmod 0 a", "echo x > $(git rev-parse --git-dir)/worktrees/a/HEAD"])
def test_one_that_cannot_be_read_is_kept_and_the_rest_is_saved(start, damage):
    bench = start()
    bench.sh(f"git worktree add -q a; touch a/new main; {damage}")
    end(bench)
    assert "main" in bench.changes()
    assert "new" in bench.changes() or bench.store.unsaved() == {"worktrees": ["a"]}
    bench.sh("chmod 700 a")


def test_a_tracked_folder_cannot_be_passed_off_as_a_worktree(as_person, start):
    as_person.commit({"src/a": "1\n"})
    bench = start()
    bench.sh("rm -r src; git worktree add -q src; echo 2 > src/a")
    assert bench.changes()["src/a"] == "modified"


def test_nothing_ignored_in_the_main_worktree_is_displaced(as_person, start):
    as_person.commit({".gitignore": "data/\n*.csv\n"})
    bench = start()
    bench.sh("mkdir data; echo 1 > data/x; echo 2 > rows.csv; git worktree add -q a")
    bench.sh("cd a; ln -s ../data; echo 3 > rows.csv; git add -f rows.csv; touch new")
    assert (end(bench), end(bench)) == (["a"], [])
    assert bench.sh("cat data/x rows.csv") == "1\n2"
    assert bench.changes() == {"new": "added"}
    assert bench.store.unsaved()["ignored"] == ["a/data", "a/rows.csv", "data/", "rows.csv"]


def test_what_is_carried_or_given_does_not_merge_by_way_of_one(as_person, start):
    as_person.write({".gitignore": ".env\ndata\nown.md\n", ".env": "S=1\n", "data/x": "1\n"})
    bench = start(reveal=[".env"], carry=["data"])
    bench.workspace.prepare(injected=with_modes({"own.md": b"1\n"}))
    bench.sh("git worktree add -q a; cp -r .env data own.md a; echo 2 >> a/own.md; touch a/new")
    assert end(bench) == ["a"]
    assert bench.changes() == {"new": "added"}
    assert bench.store.unsaved() == {"ignored": ["a/data/", "a/own.md"]}


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_what_was_never_checked_out_there_is_not_deleted(as_person, start, index):
    as_person.commit({"src/a": "1\n"})
    bench = start()
    bench.sh("git worktree add -q --no-checkout b; git worktree add -q a")
    bench.sh(f"cd a; git sparse-checkout set {index} other; touch new; rm README.md")
    assert end(bench) == ["a"]
    assert bench.changes() == {"new": "added", "README.md": "deleted"}
    bench.workspace.prepare()
    assert bench.sh("cd a; basename $(git rev-parse --show-toplevel)") == "a"
