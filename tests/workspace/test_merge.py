"""Promise 5: what lands is what was reviewed, and the person's own work is neither lost nor committed."""

import threading

import pytest

from containment.errors import ContainmentError
from containment.workspace.merge import Conflicted, Mode, merge
from containment.workspace.selection import Selection
from containment.workspace.threeway import ConflictReason
from tests.support.bench import files_in

LINES = "".join(f"line {number}\n" for number in range(1, 31))


def reasons(result):
    assert isinstance(result, Conflicted)
    return {conflict.path: conflict.reason for conflict in result.conflicts}


@pytest.fixture
def person(person):
    person.commit({"text": LINES})
    return person


@pytest.mark.both_users
def test_a_merge_makes_one_commit_in_the_persons_name(person, start):
    bench = start()
    bench.sh("""echo a > a; git add a; git commit -qm 'Add a'; git mv text moved; git commit -qm 'Move it'
        rm README.md; mkdir d; echo 'exit 0' > d/run; chmod +x d/run; ln -s a link; printf '\\0\\1' > bin""")
    result = bench.merge()
    assert files_in(person.repository) == files_in(bench.workspace.worktree)
    assert person.git("status", "--short") == person.git("diff-files") == ""
    assert person.git("log", "-1", "--format=%H %an %cn%n%B") == (
        f"{result.commit} Test Person Test Person\nAdd a\n\n- Add a\n- Move it"
    )
    assert person.git("rev-list", "--count", "HEAD") == "3"
    assert person.git("ls-files", "-s", "d/run").startswith("100755")
    assert not bench.store.has_unmerged_work()
    person.git("fsck", "--strict")


def test_what_lands_is_the_reviewed_checkpoint_and_a_later_merge_takes_only_the_rest(person, start):
    bench = start()
    bench.sh("sed -i 's/^line 2$/two/; s/^line 29$/late/' text; echo no > rejected")
    review = bench.review()
    bench.sh("echo later > later; sed -i 's/^line 15$/unseen/' text")
    bench.workspace.checkpoint("later")
    merge(review, Selection().with_file("rejected", False).with_hunk("text", 1, False, of=2), message="First")
    assert files_in(person.repository) == {
        "README.md": b"hello\n",
        "text": LINES.replace("line 2\n", "two\n").encode(),
    }
    with pytest.raises(ContainmentError, match="since this review"):
        merge(review)
    assert b"+two" not in bench.store.review().patch()
    bench.merge()
    assert files_in(person.repository) == files_in(bench.workspace.worktree)


def test_a_moved_branch_and_unrelated_uncommitted_work_are_kept(person, start):
    person.write({"mine": "untracked\n"})
    bench = start()
    bench.sh("sed -i 's/^line 2$/agent/' text; git add -A; git commit -qm Edit")
    person.write({"text": LINES.replace("line 29", "person"), "README.md": "staged\n"})
    person.git("commit", "-qm", "Move on", "text")
    person.git("add", "README.md")
    person.write({"README.md": "unstaged\n"})
    assert bench.merge().mode is Mode.COMMIT
    assert person.git("show", "HEAD:text") + "\n" == LINES.replace("line 29", "person").replace(
        "line 2\n", "agent\n"
    )
    assert person.git("status", "--short") == "MM README.md\n?? mine"
    assert person.git("show", ":README.md") == "staged"


@pytest.mark.parametrize("kind", ["unstaged", "staged", "untracked"])
def test_a_change_on_top_of_uncommitted_work_is_applied_and_not_committed(person, start, kind):
    name = "new" if kind == "untracked" else "text"
    person.write({name: LINES + "mine\n"})
    if kind == "staged":
        person.git("add", name)
    head = person.git("rev-parse", "HEAD")
    bench = start()
    bench.sh(f"echo agent >> {name}")
    with pytest.raises(ContainmentError, match="rests on uncommitted work"):
        bench.merge(mode=Mode.BRANCH, branch="b")
    result = bench.merge()
    assert (result.mode, person.git("rev-parse", "HEAD")) == (Mode.APPLY, head)
    assert f"rests on your uncommitted work in {name}" in result.notices[0]
    assert (person.repository / name).read_text() == LINES + "mine\nagent\n"


def test_a_rename_on_either_side_takes_the_others_edit_along(person, start):
    person.commit({"second": LINES.upper()})
    bench = start()
    bench.sh("mv text by-agent; echo agent >> second")
    person.git("mv", "second", "by-person")
    person.commit({"text": LINES + "person\n"})
    bench.merge()
    assert files_in(person.repository) == {
        "README.md": b"hello\n",
        "by-agent": f"{LINES}person\n".encode(),
        "by-person": f"{LINES.upper()}agent\n".encode(),
    }


@pytest.fixture
def conflicting(person, start):
    bench = start()
    bench.sh("sed -i 's/^line 2$/agent/' text; echo new > new")
    person.commit({"text": LINES.replace("line 2\n", "person\n")})
    before = files_in(person.repository), person.git("rev-parse", "HEAD")
    assert reasons(bench.merge()) == {"text": ConflictReason.CONTENT}
    assert (files_in(person.repository), person.git("rev-parse", "HEAD")) == before
    return bench


def test_a_conflict_can_be_applied_with_markers(person, conflicting):
    assert conflicting.merge(markers=True).marked == ("text",)
    assert (
        "<<<<<<< yours\nperson\n=======\nagent\n>>>>>>> agent\n" in (person.repository / "text").read_text()
    )
    assert person.git("status", "--short") == "M text\n?? new"


def test_a_conflict_can_go_to_a_branch_which_later_merges_extend(person, conflicting):
    before = files_in(person.repository)
    conflicting.merge(mode=Mode.BRANCH, branch="agent/x")
    assert person.git("rev-parse", "agent/x~") == person.git("rev-parse", "HEAD~")
    conflicting.sh("echo more >> new")
    for name in ("main", "bad..name", "-x", ""):
        with pytest.raises(ContainmentError, match=r"exists already|cannot name"):
            conflicting.merge(mode=Mode.BRANCH, branch=name)
    conflicting.merge(mode=Mode.BRANCH, branch="agent/x")
    assert person.git("show", "agent/x:new") == "new\nmore"
    assert files_in(person.repository) == before


def test_a_conflict_can_be_synced_for_the_agent_to_resolve(person, conflicting):
    early = conflicting.store.latest().id
    person.commit({"theirs": "t\n", ".env": "KEY=1\n"})
    assert conflicting.workspace.sync() == ["text"]
    assert conflicting.sh("cat theirs; test ! -e .env; grep -c '^<<<<<<<' text") == "t\n1"
    assert [file.path for file in conflicting.store.review(early).files] == ["new", "text"]
    conflicting.sh("sed -i '/^[<=>]\\{7\\}/d' text")
    assert conflicting.merge().mode is Mode.COMMIT
    assert person.git("show", "--format=", "--numstat") == "1\t0\tnew\n1\t0\ttext"


def test_conflicts_that_markers_cannot_show_change_nothing(person, start):
    person.commit({"binary": b"\0a"})
    bench = start()
    bench.sh("echo more >> text; printf '\\0b' > binary; echo file > both")
    (person.repository / "text").unlink()
    person.commit({"binary": b"\0c", "both/inner": "x"})
    before = files_in(person.repository)
    expected = {"text": ConflictReason.DELETED, "binary": ConflictReason.WHOLE, "both": ConflictReason.FOLDER}
    assert reasons(bench.merge(markers=True)) == expected
    assert files_in(person.repository) == before


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("echo fake > .env", ".env"),
        ("echo fake > tracked.env", "tracked.env"),
        ("echo file > data", "data"),
        ("mkdir data; echo x > data/rows", "data/rows"),
        ("mkdir cache; echo x > cache/x", "cache/x"),
        ("mkdir out; echo x > out/x", "out/x"),
        ("rm -r src; echo x > src", "src"),
    ],
)
def test_an_ignored_or_hidden_file_is_never_overwritten(person, start, script, path):
    person.commit({".gitignore": ".env\n/data\n/cache\n/out\n*.o\n", "tracked.env": "real", "src/a.c": "a"})
    person.write({".env": "real", "data/rows": "real", "cache": "real", "src/a.o": "real"})
    (person.repository / "out").symlink_to(person.home)
    before = files_in(person.repository)
    bench = start()
    bench.sh(f"rm .gitignore; {script}")
    assert reasons(bench.merge(markers=True)) == {path: ConflictReason.IN_THE_WAY}
    assert files_in(person.repository) == before
    assert not (person.home / "x").exists()


def test_a_secret_file_that_the_agent_made_and_the_person_filled_in_stays_theirs(person, start):
    bench = start()
    bench.sh("echo KEY=todo > .env")
    bench.merge(mode=Mode.APPLY)
    person.write({".env": "KEY=real\n"})
    bench.workspace.sync()
    assert bench.sh("cat .env; echo MORE=1 >> .env") == "KEY=todo"
    assert reasons(bench.merge()) == {".env": ConflictReason.IN_THE_WAY}


def test_a_file_and_a_folder_can_swap_places_but_not_by_halves(person, start):
    person.commit({"folder/inner": "i\n"})
    bench = start()
    bench.sh("rm -r folder text; echo f > folder; mkdir text; echo t > text/inner")
    with pytest.raises(ContainmentError, match="whose removal you rejected"):
        bench.merge(Selection(frozenset({"text"})))
    bench.merge()
    assert files_in(person.repository) == files_in(bench.workspace.worktree)
    assert person.git("status", "--short") == ""


def test_rebuilt_commits_leave_out_the_persons_work_and_show_what_the_diff_does_not(person, start):
    person.write({"mine": "private\n", "README.md": "private\n"})
    bench = start()
    bench.sh("""echo one >> text; echo smuggled > gone; git add -A; git commit -qm One
        echo two >> text; git rm -q gone; git commit -qam Two; echo rest > rest""")
    with bench.review() as review:
        assert [file.path for file in review.files] == ["rest", "text"]
        assert [(each.commit.subject, review.new_bytes(each.file)) for each in review.intermediate] == [
            ("One", b"smuggled\n")
        ]
        with pytest.raises(ContainmentError, match="does not show: gone"):
            merge(review, mode=Mode.COMMITS)
        with pytest.raises(ContainmentError, match="that you rejected"):
            merge(review, Selection(frozenset({"rest"})), mode=Mode.COMMITS, accept_intermediate=True)
        merge(review, mode=Mode.COMMITS, accept_intermediate=True)
    assert (
        person.git("log", "-3", "--format=%s %an") == "Add rest Test Person\nTwo Test Person\nOne Test Person"
    )
    assert "private" not in person.git("log", "--patch")
    assert person.git("status", "--short") == "M README.md\n?? mine"
    assert bench.review().commits == ()


def test_rebuilt_commits_do_not_undo_what_a_sync_brought(person, start):
    bench = start()
    bench.sh("sed -i 's/^line 2$/agent/' text; git commit -qam One")
    person.commit({"text": LINES + "person\n"})
    bench.workspace.sync()
    bench.sh("echo x > x; git add -A; git commit -qm Two")
    bench.merge(mode=Mode.COMMITS)
    assert person.git("log", "-2", "--format=%s", "--numstat") == "Two\n\n1\t0\tx\nOne\n\n1\t1\ttext"


def test_the_default_merge_leaves_none_of_the_agents_objects(person, start):
    bench = start()
    bench.sh("echo smuggled > gone; git add -A; git commit -qm One; git rm -q gone; echo x > x")
    bench.merge()
    assert (
        b"smuggled" not in person.call("git", "cat-file", "--batch-all-objects", "--batch", input=b"").stdout
    )


def test_no_hook_runs_and_the_person_is_told(person, start):
    hook = "#!/bin/sh\ntouch ran\n"
    names = ("pre-commit", "reference-transaction", "post-index-change")
    person.write({f".husky/{name}": hook for name in names})
    for name in names:
        (person.repository / ".husky" / name).chmod(0o755)
    person.commit({})
    person.git("config", "core.hooksPath", ".husky")
    bench = start()
    bench.sh("echo '{}' > package-lock.json")
    hooks, lockfile = bench.merge().notices
    assert "did not run (pre-commit)" in hooks
    assert "package-lock.json" in lockfile
    assert not (person.repository / "ran").exists()
    person.git("commit", "--allow-empty", "-m", "control")
    assert (person.repository / "ran").exists()


def test_the_persons_signing_applies_and_a_failure_changes_nothing(person, start):
    key = person.home / "key"
    for name, value in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        person.git("config", name, value)
    bench = start()
    bench.sh("echo x > x")
    with pytest.raises(ContainmentError, match="commit-tree failed"):
        bench.merge()
    assert person.git("status", "--short") == ""
    program = person.home / "sign"
    program.write_text(
        '#!/bin/sh\nfor last; do :; done\necho "-----BEGIN SSH SIGNATURE-----" > "$last.sig"\n'
    )
    program.chmod(0o755)
    person.git("config", "gpg.ssh.program", program)
    bench.merge()
    assert "gpgsig -----BEGIN SSH SIGNATURE-----" in person.git("cat-file", "commit", "HEAD")


def test_a_missing_identity_and_a_locked_index_name_their_fix(person, start):
    bench = start()
    bench.sh("echo x > x")
    lock = person.repository / ".git/index.lock"
    lock.touch()
    with pytest.raises(ContainmentError, match="Another git command"):
        bench.merge()
    lock.unlink()
    (person.home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    with pytest.raises(ContainmentError, match=r"user\.name"):
        bench.merge()
    assert person.git("status", "--short", "--ignored") == ""


def test_a_private_files_permissions_survive(person, start):
    (person.repository / "text").chmod(0o600)
    bench = start()
    bench.sh("echo more >> text; chmod +x text")
    bench.merge()
    assert (person.repository / "text").stat().st_mode & 0o777 == 0o700


def test_sessions_merge_in_any_order_even_at_once(person, start):
    benches = [start(f"s{number}") for number in (3, 15, 27)]
    for bench in benches:
        bench.sh(f"sed -i 's/^line {bench.name[1:]}$/{bench.name}/' text")
    threads = [threading.Thread(target=bench.merge) for bench in reversed(benches)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {"s3", "s15", "s27"} < set(person.git("show", "HEAD:text").split("\n"))
    assert person.git("status", "--short") == ""
    assert person.git("rev-list", "--count", "HEAD") == "5"
