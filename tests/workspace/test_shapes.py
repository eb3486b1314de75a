"""The shapes and states that real repositories are in."""

import os
import shutil

import pytest

from containment.errors import ContainmentError
from containment.workspace.merge import Mode
from containment.workspace.threeway import ConflictReason
from tests.support.bench import files_in

ROT13 = "tr a-z n-za-m"


def clone(person, *options):
    """Replace the person's repository with a clone of it."""
    origin = person.repository.rename(person.root / "origin")
    person.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    person.git("clone", "-q", *options, f"file://{origin}", person.repository, cwd=person.home)
    os.chdir(person.repository)
    shutil.rmtree(origin)


def commits_and_merges(person, bench, mode=Mode.COMMITS):
    assert bench.sh("git status --short") == ""
    bench.sh("echo agent >> README.md; git add -A; git commit -qm Agent")
    assert bench.changes().keys() == {"README.md"}
    assert bench.store.latest().skipped == []
    assert bench.merge(mode=mode).commit
    assert person.git("log", "-1", "--format=%s", "--name-only") == "Agent\n\nREADME.md"
    assert person.git("status", "--short") == ""


def test_a_repository_with_no_commit(as_person, start):
    shutil.rmtree(as_person.repository / ".git")
    (as_person.repository / "README.md").unlink()
    as_person.git("init", "-q")
    commits_and_merges(as_person, start())


def test_a_detached_head(as_person, start):
    as_person.git("checkout", "-q", "--detach")
    commits_and_merges(as_person, start())
    assert as_person.git("log", "--format=%s", "main") == "change"


def test_a_linked_worktree(as_person, start):
    as_person.git("worktree", "add", "-q", as_person.home / "linked")
    as_person.repository = as_person.home / "linked"
    commits_and_merges(as_person, start())


def test_a_shallow_clone(as_person, start):
    as_person.commit({"README.md": "second\n"})
    clone(as_person, "--depth=1")
    commits_and_merges(as_person, start())


@pytest.mark.parametrize("partial", [(), ("--filter=blob:none",), ("--filter=tree:0",)])
def test_a_sparse_clone_whose_remote_is_out_of_reach(as_person, start, partial):
    as_person.commit({"away/file": "1\n", "README.md": "second\n"})
    clone(as_person, "--sparse", *partial)
    as_person.git("config", "index.sparse", "true")
    bench = start()
    assert bench.sh("ls") == "README.md"
    commits_and_merges(as_person, bench)
    assert as_person.git("ls-files", "-t", "away") == "S away/file"
    bench.sh("mkdir away; echo blind > away/file")
    assert [conflict.reason for conflict in bench.merge().conflicts] == [ConflictReason.SPARSE]


def test_a_branch_called_containment_and_a_split_index(as_person, start):
    as_person.git("branch", "containment")
    as_person.git("tag", "-am", "annotated", "v1")
    as_person.git("config", "core.splitIndex", "true")
    as_person.git("update-index", "--split-index")
    commits_and_merges(as_person, start())


def test_a_rebase_under_way(as_person, start):
    as_person.commit({"README.md": "main\n"})
    as_person.git("checkout", "-qb", "topic", "HEAD~")
    as_person.commit({"README.md": "topic\n"})
    as_person.call("git", "rebase", "main", status=1)
    bench = start()
    assert "middle of a rebase" in bench.notices[0]
    bench.sh("grep -q '<<<<<<<' README.md; echo resolved > README.md")
    assert bench.merge().mode is Mode.APPLY
    as_person.git("add", "README.md")
    as_person.call("git", "rebase", "--continue", env={"GIT_EDITOR": "true"})
    assert as_person.git("show", "topic:README.md") == "resolved"


def test_an_edit_that_git_was_told_not_to_notice_is_seen_and_never_committed(as_person, start):
    as_person.git("update-index", "--assume-unchanged", "README.md")
    as_person.write({"README.md": "local\n"})
    bench = start()
    assert bench.sh("cat README.md; echo more >> README.md") == "local"
    assert bench.merge().mode is Mode.APPLY


def test_an_edit_in_a_submodule_is_reviewed_and_applied_there(as_person, start):
    shutil.copytree(as_person.repository, as_person.root / "library")
    for name in ("lib", "unused"):
        as_person.git(
            "-c", "protocol.file.allow=always", "submodule", "add", "-q", as_person.root / "library", name
        )
    as_person.commit({})
    as_person.git("submodule", "deinit", "-f", "unused")
    bench = start()
    commits_and_merges(as_person, bench)
    bench.sh("echo edit >> lib/README.md")
    assert bench.changes() == {"lib/README.md": "modified"}
    assert "submodule" in bench.merge().notices[0]
    assert as_person.git("status", "--short", cwd=as_person.repository / "lib") == "M README.md"


@pytest.mark.parametrize("how", ["autocrlf", "attribute"])
@pytest.mark.parametrize("mode", [Mode.COMMIT, Mode.COMMITS, Mode.BRANCH])
def test_crlf_on_disk_stays_lf_in_the_repository(as_person, start, how, mode):
    if how == "autocrlf":
        as_person.git("config", "core.autocrlf", "true")
    as_person.commit({"a.txt": "one\r\n", ".gitattributes": "*.txt eol=crlf\r\n" * (how == "attribute")})
    bench = start()
    assert bench.sh("git status --short a.txt; wc -c < a.txt") == "5"
    bench.sh("printf 'two\\r\\n' >> a.txt; git commit -qm Two a.txt")
    assert [(file.added, file.removed) for file in bench.review().files] == [(1, 0)]
    commit = bench.merge(mode=mode).commit
    assert as_person.call("git", "cat-file", "blob", f"{commit}:a.txt", input=b"").stdout == b"one\ntwo\n"
    assert as_person.git("rev-list", "--count", commit) == "3"
    assert as_person.git("status", "--short") == ""
    assert (as_person.repository / "a.txt").read_bytes() == b"one\r\n" + b"two\r\n" * (
        mode is not Mode.BRANCH
    )


def test_a_file_that_was_committed_with_crlf_keeps_it(as_person, start):
    as_person.commit({"a.txt": "one\r\n"})
    as_person.commit({".gitattributes": "* text=auto\n"})
    bench = start()
    bench.sh("printf 'two\\r\\n' >> a.txt")
    bench.merge()
    assert as_person.git("show", "--format=", "--numstat") == "1\t0\ta.txt"


def use_filter(person, name):
    for side in ("clean", "smudge"):
        person.git("config", f"filter.{name}.{side}", ROT13)
    person.commit({".gitattributes": f"*.dat filter={name}\n", "a.dat": "plain\n"})


@pytest.mark.parametrize("mode", [Mode.COMMIT, Mode.COMMITS, Mode.BRANCH])
def test_a_filtered_file_is_seen_as_on_disk_and_committed_through_the_filter(as_person, start, mode):
    use_filter(as_person, "rot")
    bench = start()
    assert bench.sh("git status --short; git reset -q --hard; cat a.dat") == "plain"
    bench.sh("echo more >> a.dat; echo new > b.dat; rm .gitattributes; git add -A; git commit -qm Edit")
    commit = bench.merge(mode=mode).commit
    assert as_person.git("show", f"{commit}:a.dat", f"{commit}:b.dat") == "cynva\nzber\narj"
    assert "+new" not in as_person.git("log", "--patch", commit)


@pytest.mark.parametrize("clean", [None, "false", "cat"])
def test_plaintext_never_lands_where_a_filter_encrypts(as_person, start, clean):
    use_filter(as_person, "git-crypt")
    bench = start()
    assert [each.what for each in bench.left_out()] == ["a.dat"]
    bench.sh("test ! -e a.dat; echo plaintext > b.dat")
    as_person.git(
        "config", *(["filter.git-crypt.clean", clean] if clean else ["--remove-section", "filter.git-crypt"])
    )
    with pytest.raises(ContainmentError, match="filter"):
        bench.merge()
    assert not (as_person.repository / "b.dat").exists()
    as_person.git("config", "filter.git-crypt.clean", ROT13)
    bench.merge()
    assert as_person.git("show", "HEAD:b.dat") == "cynvagrkg"


def test_a_file_that_arrives_with_the_rule_that_encrypts_it_is_encrypted(as_person, start):
    use_filter(as_person, "git-crypt")
    bench = start()
    bench.sh("mkdir d; echo 'new filter=git-crypt' > d/.gitattributes; echo plaintext > d/new")
    bench.merge()
    assert as_person.git("show", "HEAD:d/new") == "cynvagrkg"
    assert as_person.git("status", "--short") == ""


def test_unusual_names_pass_through_start_patch_and_merge(as_person, start):
    names = [
        "a b",
        "-rf",
        ":(glob)*",
        "tab\there",
        "new\nline",
        'quo"te',
        "back\\slash",
        "é☃",
        "\udcff",
        "[x]",
        "@@",
    ]
    as_person.commit(dict.fromkeys(names[::2], "old\n"))
    as_person.write(dict.fromkeys(names[1::2], "old\n"))
    bench = start()
    bench.sh('mkdir .new; for name in *; do echo more >> "./$name"; echo n > ".new/$name"; done')
    assert len(bench.changes()) == 2 * len(names) + 2
    copy = shutil.copytree(as_person.repository, as_person.root / "copy")
    as_person.call("git", "apply", input=bench.store.review().patch(), cwd=copy)
    as_person.commit({})
    assert bench.merge().commit
    assert files_in(as_person.repository) == files_in(bench.workspace.worktree) == files_in(copy)
    assert as_person.git("status", "--short") == ""


def test_a_tracked_folder_that_became_a_link_lends_nothing_from_behind_it(as_person, start):
    as_person.commit({"docs/file": "public\n"})
    as_person.write({"outside/file": "secret\n"}, under=as_person.home)
    shutil.rmtree(as_person.repository / "docs")
    (as_person.repository / "docs").symlink_to(as_person.home / "outside")
    assert files_in(start().workspace.worktree) == {
        "README.md": b"hello\n",
        "docs": f"{as_person.home}/outside",
    }


def test_a_plain_folder_gets_the_same_review_and_no_git_folder(as_person, start):
    shutil.rmtree(as_person.repository / ".git")
    as_person.write({".gitignore": "*.log\n", "a.log": "l", ".env": "KEY=1", "inner/file": "f\n"})
    as_person.git("init", "-q", "inner")
    bench = start()
    assert bench.sh("ls -A; echo more >> README.md; echo more >> inner/file").split() == [
        ".git", ".gitignore", "README.md", "inner"
    ]  # fmt: skip
    as_person.write({"later": "1\n"})
    assert bench.workspace.sync() == []
    assert bench.merge().mode is Mode.APPLY
    assert sorted(os.listdir(as_person.repository)) == [
        ".env",
        ".gitignore",
        "README.md",
        "a.log",
        "inner",
        "later",
    ]
    assert (as_person.repository / "inner/file").read_text() == "f\nmore\n"
