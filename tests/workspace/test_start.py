"""What the agent finds at the start."""

import shutil
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.workspace.checkout import Checkout, NotARepository
from containment.workspace.history import prune_cache
from containment.workspace.secret_files import is_secret
from tests.support.bench import files_in


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.both_users
def test_the_agent_sees_what_the_person_sees_and_the_diff_starts_empty(as_person, start):
    as_person.commit({"edited": "1\n", "deleted": "1\n", ".gitignore": "*.log\n"})
    as_person.write({"edited": "2\n", "staged": "s\n", "new/untracked": "u\n", "build.log": "l\n"})
    as_person.git("add", "staged")
    (as_person.repository / "deleted").unlink()
    bench = start()
    expected = files_in(as_person.repository)
    del expected["build.log"]
    assert files_in(bench.workspace.worktree) == expected
    assert bench.sh("git status --short").split("\n") == [" D deleted", " M edited", "?? new/", "?? staged"]
    assert bench.sh("git branch --show-current; pwd") == f"containment/work\n{as_person.repository}"
    assert bench.workspace.checkpoint("end").id == "c1"
    assert not bench.store.has_unmerged_work()


def test_a_large_repository_starts_from_the_same_files(as_person, start):
    as_person.commit(
        {f"{'long-' * 40}/{n}": "same\n" for n in range(800)} | {"deep/.env": "KEY=1", "gone": ""}
    )
    as_person.write({"README.md": "edited\n", "untracked": "u\n"})
    (as_person.repository / "gone").unlink()
    steps = []
    bench = start(progress=steps.append)
    assert "Reading your checkout" in steps
    assert files_in(bench.workspace.worktree) | {"deep/.env": b"KEY=1"} == files_in(as_person.repository)
    assert bench.sh("test ! -e deep; git status --short") == " M README.md\n D gone\n?? untracked"
    assert bench.changes() == {}


def test_a_large_clean_repository_starts_with_a_git_that_notices_edits(as_person, start):
    as_person.commit({f"{'long-' * 40}/{n}": "same\n" for n in range(800)} | {"z": "1\n"})
    bench = start()
    assert bench.sh("echo 2 > z; git status --short") == " M z"
    assert bench.changes() == {"z": "modified"}


def test_the_worktree_belongs_to_the_store_and_the_repository_is_only_read(as_person, start):
    before = everything_in(as_person.repository)
    bench = start()
    bench.sh("echo x > x; git add -A; git commit -qm x; git branch other; git tag v1; git gc -q")
    bench.workspace.checkpoint("end")
    assert everything_in(as_person.repository) == before
    listed = as_person.git("--git-dir", bench.folder / "store", "worktree", "list", "--porcelain")
    assert f"worktree {bench.workspace.worktree}\n" in listed
    assert "branch refs/heads/containment/work" in listed


def test_git_also_works_where_the_worktree_lies(as_person, start):
    bench = start()
    bench.workspace.prepare(in_place=True)
    as_person.git("commit", "--allow-empty", "-qm", "In place", cwd=bench.workspace.worktree)
    assert [commit.subject for commit in bench.review().commits] == ["In place"]
    bench.workspace.prepare()
    assert bench.sh("git log --format=%s 2>&1") == "In place\nchange"


def test_the_gitfile_and_the_history_cannot_be_changed_inside(start):
    bench = start()
    bench.sh("rm README.md")
    bench.sh("rm .git", status=1)
    bench.sh("rm /run/containment/history/pack/*", status=1)


def test_a_secret_that_was_only_staged_or_was_amended_away_is_not_lent(as_person, start):
    as_person.write({"staged": "staged secret\n"})
    as_person.git("add", "staged")
    as_person.git("rm", "-qf", "staged")
    as_person.commit({"oops": "amended secret\n"})
    dump = "git cat-file --batch-all-objects --batch"
    first = start("first").sh(dump)
    assert "amended secret" in first
    assert "staged secret" not in first
    as_person.git("reset", "-q", "--hard", "HEAD~")
    assert "amended secret" not in start("second").sh(dump)


def test_a_later_start_packs_only_what_is_new(as_person, start):
    first = start("first")
    as_person.commit({"more": "more\n"})
    second = start("second")
    packs = [
        {pack.stat().st_ino for pack in (b.folder / "history/pack").glob("*.pack")} for b in (first, second)
    ]
    assert len(packs[1]) == 2
    assert packs[0] < packs[1]
    assert second.sh("git fsck; git log --format=%s | wc -l") == "2"


def test_a_session_outlives_its_repository_and_the_cache(as_person, start):
    bench = start()
    assert prune_cache() == 0
    assert prune_cache(unused_for=0) == 1
    shutil.rmtree(as_person.repository)
    assert bench.sh("echo more >> README.md; git commit -qam more; git log --format=%s") == "more\nchange"
    assert bench.changes() == {"README.md": "modified"}
    with pytest.raises(ContainmentError, match="no longer at"):
        bench.merge()


def test_without_full_history_only_the_current_commit_is_lent(as_person, start):
    as_person.commit({"README.md": "second\n"})
    as_person.git("branch", "other", "HEAD~")
    bench = start(full_history=False)
    assert bench.sh("git log --all --oneline | wc -l") == "1"
    assert "hello" not in bench.sh("git cat-file --batch-all-objects --batch")
    bench.sh("echo x > x; git add x; git commit -qm 'Add x'")
    assert [commit.subject for commit in bench.review().commits] == ["Add x"]


def test_hidden_files_are_absent_and_never_show_as_deleted(as_person, start):
    as_person.commit({".env": "KEY=1\n", ".env.example": "KEY=\n", ".gitignore": ".env.local\n"})
    as_person.write({".env.local": "KEY=2\n", "deploy/id_rsa": "key\n"})
    bench = start()
    assert bench.sh("ls -A").split() == [".env.example", ".git", ".gitignore", "README.md"]
    assert [each.what for each in bench.left_out()] == [".env", ".env.local", "deploy/id_rsa"]
    assert (
        bench.sh("git add -A; git stash -q; git reset -q --hard; git status --short; ls .env*")
        == ".env.example"
    )
    assert bench.changes() == {}
    bench.sh("echo x > x; git add -A; git commit -qm x; git cat-file -e HEAD:.env")
    bench.merge()
    assert as_person.git("show", "--format=", "--name-status") == "A\tx"


def test_revealed_and_carried_files_come_in_and_ignored_ones_never_merge(as_person, start):
    as_person.commit({".env": "KEY=1\n", ".gitignore": ".env.local\ndata/\nother\n"})
    as_person.write({".env.local": "KEY=2\n", "data/rows": "1\n", "data/.env": "KEY=3\n", "other": "o"})
    bench = start(reveal=["./.env", ".env.local"], carry=["data"])
    assert bench.sh("cat .env .env.local data/rows; ls -A data") == "KEY=1\nKEY=2\n1\nrows"
    bench.sh("test ! -e other; echo 2 > data/rows; echo > .env.local; rm .gitignore")
    assert bench.changes() == {".gitignore": "deleted"}


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("app/.env.production", b"", True),
        (".envrc", b"", True),
        (".env.local.example", b"", False),
        (".env.d.ts", b"", False),
        (".env/pyvenv.cfg", b"", False),
        ("id_ed25519.pub", b"", False),
        ("tls/server.pem", b"-----BEGIN RSA PRIVATE KEY-----", True),
        ("tls/ca.pem", b"-----BEGIN CERTIFICATE-----", False),
        ("talk.key", b"PK\x03\x04", False),
        ("client_secret.json", b'{"client_secret": "abc"}', True),
        (".npmrc", b"//example.test/:_authToken=abc\n", True),
        (".npmrc", b"//example.test/:_authToken=${TOKEN}\n", False),
        (".npmrc", b"save-exact=true\n", False),
    ],
)
def test_which_files_are_secrets(path, content, expected):
    assert is_secret(path, lambda _: content) is expected


def test_logins_in_remotes_and_the_persons_git_settings_stay_outside(as_person, start):
    as_person.git("remote", "add", "origin", "https://me:token@example.test/a.git")
    as_person.git("config", "http.extraHeader", "Authorization: token")
    as_person.git("update-ref", "refs/remotes/origin/main", "HEAD")
    bench = start()
    assert "token" not in bench.sh("git config --list")
    assert bench.sh("git remote get-url origin; git diff origin/main") == "https://example.test/a.git"


def test_from_starts_at_a_commit_without_uncommitted_work(as_person, start):
    as_person.git("tag", "old")
    as_person.commit({"later": "1\n"})
    as_person.write({"untracked": "1\n"})
    bench = start(from_ref="old")
    assert bench.sh("ls; git status --short; echo x > x") == "README.md"
    bench.merge()
    assert set(files_in(as_person.repository)) == {"README.md", "later", "untracked", "x"}
    with pytest.raises(ContainmentError, match="names no commit"):
        start("other", from_ref="--all")


def test_the_command_can_start_in_an_ignored_subfolder(as_person, start):
    as_person.commit({".gitignore": "build/\n"})
    as_person.write({"build/deep/x": "x"})
    assert start(cwd=as_person.repository / "build/deep").sh("pwd").endswith("/build/deep")


def test_ignored_lists_the_top_most_paths(as_person):
    as_person.commit({".gitignore": "node_modules\n*.log\n", "app/a": "a"})
    as_person.write({"app/node_modules/x/y": "", "only/node_modules/z": "", "a.log": ""})
    assert Checkout.find(Path.cwd()).ignored() == ["a.log", "app/node_modules/", "only/node_modules/"]


def test_home_and_a_repository_of_dotfiles_are_refused(as_person):
    as_person.git("init", "-q", cwd=as_person.home)
    (as_person.home / "notes").mkdir()
    with pytest.raises(NotARepository):
        Checkout.find(as_person.home / "notes")
    assert not Checkout.find(as_person.home / "notes", allow_plain=True).is_repository
    for folder in (as_person.home, as_person.home.parent):
        with pytest.raises(ContainmentError, match="your home folder"):
            Checkout.find(folder, allow_plain=True)
    assert Checkout.find(as_person.repository).is_repository


def test_a_bare_repository_is_refused_with_the_cause(as_person):
    as_person.git("init", "-q", "--bare", as_person.home / "rare")
    with pytest.raises(ContainmentError, match="bare repository"):
        Checkout.find(as_person.home / "rare", allow_plain=True)


def test_git_variables_in_the_shell_do_not_redirect_anything(as_person, start, monkeypatch):
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(as_person.root / "nowhere"))
    bench = start()
    bench.sh("echo x > x; git add x; git commit -qm 'Add x'")
    assert bench.merge().commit == as_person.git("rev-parse", "HEAD")
    assert not (as_person.root / "nowhere").exists()


@pytest.mark.parametrize("slow", ["untracked", "tracked", "carried", "another commit", None])
def test_each_step_that_may_be_slow_is_announced(as_person, start, slow):
    """That is also where a start waits to learn whether any backend works."""
    as_person.commit({".gitignore": "local\n", "tracked": bytes(9 << 20 if slow == "tracked" else 1)})
    as_person.write({"local": "x", "untracked": bytes(9 << 20 if slow == "untracked" else 1)})
    steps, from_ref = [], "HEAD" if slow == "another commit" else None
    start(progress=steps.append, from_ref=from_ref, carry=["local"] * (slow == "carried"))
    assert (steps != ["Packing the history"]) == bool(slow)
