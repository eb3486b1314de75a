"""The project's way to another machine. A real helper on folders of its own stands for that machine."""

import os
import shutil
import subprocess
import threading
from dataclasses import replace

import pytest

from containment.directories import cache_directory
from containment.inside.workspace import protocol
from containment.sandbox.bwrap.backend import Bubblewrap
from containment.workspace import updates
from containment.workspace.checkpointing import take_checkpoint
from containment.workspace.helper import HelperClient
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote import withholding
from containment.workspace.remote.files import searched_history
from containment.workspace.remote.sending import send_project, try_thin_pack
from tests.support.bench import Bench, files_in
from tests.support.sshd import give_ssh_engine

SECRET = "".join(f"KEY_{number}=hunter{number * 7919}\n" for number in range(40))


class Far(Bench):
    """A bench whose agent and helper have only what was sent. `moved` counts the bytes both ways."""

    helper, moved = None, 0

    def send(self):
        self.layout, self.far = WorkspaceLayout(self.folder), self.root / "far"
        shutil.rmtree(self.far, ignore_errors=True)
        for name in ("tree", "git", "own", "history", "home", "output"):
            (self.far / name).mkdir(parents=True)
        (self.far / "tree/.git").touch()
        self.home = self.far / "home"
        self.connect()
        self.notices = send_project(self.helper, self.layout, searched_history(self.layout, str))
        without_index = shutil.ignore_patterns("index")
        shutil.copytree(self.layout.private, self.far / "git", ignore=without_index, dirs_exist_ok=True)
        return self

    def connect(self):
        def confine(program, readable, writable):
            return Bubblewrap().confine(program, readable=[], writable=[self.far])

        self.disconnect()
        folders = {name: self.far / name for name in ("tree", "git", "own", "home", "output")}
        self.helper = HelperClient(confine, folders, self.far / "history", threading.Event())
        self.helper.is_remote, stream = True, self.helper.stream

        def counted(request, payload=b""):
            self.moved += len(protocol.TO_HELPER.encode(request)) + len(payload)
            for message, content in stream(request, payload):
                self.moved += len(protocol.FROM_HELPER.encode(message)) + len(content)
                yield message, content

        self.helper.stream = counted

    def disconnect(self):
        if self.helper:
            self.helper.close()

    def mounts(self):
        mounts = super().mounts()
        return [replace(it, source=self.far / it.area) if it.area else it for it in mounts]

    def checkpoint(self):
        return take_checkpoint(self.helper, self.layout, "test")

    def review(self):
        return self.store.review(self.checkpoint().id)

    def holds(self, text):
        """Whether any object or file there has the text."""
        words = ["git", f"--git-dir={self.far}/own/trees", "cat-file", "--batch-all-objects", "--batch"]
        objects = subprocess.run(words, capture_output=True, check=True).stdout
        return any(text.encode() in os.fsencode(it) for it in (objects, *files_in(self.far).values()))


@pytest.fixture
def send(as_person):
    benches = []

    def send(name="work", **options):
        benches.append(bench := Far(as_person, name))
        bench.create(**options)
        return bench.send()

    yield send
    for bench in benches:
        bench.disconnect()
        bench.workspace.close()


def test_the_worktree_arrives_as_it_is_here(as_person, send):
    odd = {".gitattributes": "* text eol=crlf ident\n", "a b/é\n.txt": "$Id$\n", "run": "#!/bin/sh\n"}
    as_person.commit(odd | {"gone": "x"})
    (as_person.repository / "gone").unlink()
    (as_person.repository / "run").chmod(0o755)
    (as_person.repository / "link").symlink_to("/etc/passwd")
    (as_person.repository / "large").write_bytes(os.urandom(9 << 20))
    far = send()
    assert files_in(far.far / "tree") == files_in(far.layout.tree)
    assert far.sh("git status --short").strip() == as_person.git("status", "--short")
    assert far.sh("git diff-files --name-only").split() == ["gone", "run"]  # it does not refresh the index
    assert far.changes() == {} and far.notices == []


def test_commits_come_home_and_survive_the_agents_git_directory(as_person, send):
    as_person.write({"uncommitted": "only in the store\n"})
    far = send()
    far.sh("echo new > new; git add -A; git commit -qm first")
    first = far.checkpoint()
    far.sh("echo more >> new; git commit -qam second")
    assert far.checkpoint().git.commit == far.sh("git rev-parse HEAD") != first.git.commit
    far.sh("rm -r $(git rev-parse --git-dir)/objects/??")
    updates.rollback(far.helper, far.layout, first.id)
    assert far.sh("git status --short; git log -1 --format=%s; git show HEAD:new") == "first\nnew"


@pytest.mark.slow_variants
@pytest.mark.parametrize("kind", ["plain", "empty", "sha256", "shallow", "partial", "from", "one commit"])
def test_each_kind_of_project(as_person, send, kind):
    folder, options = as_person.root / "other", {}
    as_person.commit({"file": "old\n", ".env": SECRET + "1"})
    as_person.commit({"file": "one\n", ".env": SECRET})
    if kind in ("shallow", "partial"):
        as_person.git("config", "uploadpack.allowFilter", "true")
        how = "--depth=1" if kind == "shallow" else "--filter=blob:none"
        as_person.git("clone", "-q", how, f"file://{as_person.repository}", folder)
    elif kind in ("from", "one commit"):
        folder, options = None, {"from_ref": "HEAD"} if kind == "from" else {"full_history": False}
    else:
        as_person.write({"file": "one\n", ".env": SECRET}, under=folder)
        if kind != "plain":
            as_person.git("init", "-q", *["--object-format=sha256"] * (kind == "sha256"), cwd=folder)
        if kind == "sha256":
            as_person.git("add", "-A", cwd=folder)
            as_person.git("commit", "-qm", "first", cwd=folder)
    far = send(cwd=folder, **options)
    assert far.holds("one\n") and not far.holds("hunter")
    far.sh("echo two >> file; git add -A; git commit -qm work")
    assert far.changes() == {"file": "modified"}
    assert far.checkpoint().git.commit == far.sh("git rev-parse HEAD")


def test_no_version_of_a_hidden_file_leaves(as_person, send):
    def secret(name):
        return "".join(f"{name}_{number}=value{number}\n" for number in range(30))

    commit, git = as_person.commit, as_person.git
    commit({".env": secret("OLD"), "gone/id_rsa": secret("DELETED"), ".npmrc": "_authToken=EARLIER\n"})
    commit({"settings": secret("BEFORE") + "FIRST_NAME=1\n", "a.env": secret("AFTER"), "empty.env": ""})
    commit({"settings": secret("BEFORE"), ".gitattributes": "vault filter=git-crypt\n", "vault": "CIPHER"})
    git("mv", "settings", "prod.env")
    git("mv", "a.env", "notes")
    git("rm", "-q", "gone/id_rsa")
    commit({".env": secret("NOW"), ".npmrc": "fund=false\n", "tests/.env": "FIXTURE=1\n"})
    commit({"notes": secret("AFTER") + "SECOND_NAME=1\n", ".env.example": "EXAMPLE=\n"})
    git("rm", "-q", "notes")
    git("commit", "-qm", "tidy")
    git("checkout", "-qb", "side", "HEAD~1")
    commit({"side.env": secret("BRANCH")})
    git("checkout", "-q", "-")
    git("merge", "-q", "--no-commit", "side")
    commit({"merge.env": secret("MERGED")})
    as_person.write({"tagged.env": secret("TAGGED")})
    git("add", "tagged.env")
    git("tag", "a-tree", git("write-tree").strip())
    hidden = [
        "OLD",
        "NOW",
        "DELETED",
        "EARLIER",
        "BEFORE",
        "FIRST_NAME",
        "AFTER",
        "SECOND_NAME",
        "CIPHER",
        "BRANCH",
        "MERGED",
        "TAGGED",
    ]
    for name in ("first", "from-the-cache"):
        far = send(name)
        assert [word for word in hidden if far.holds(word)] == []
        assert all(map(far.holds, ("FIXTURE", "EXAMPLE", "fund=false")))
    assert ".env, .npmrc" in far.notices[0]
    assert all(map(send("revealed", reveal=["*"]).holds, hidden))


def test_a_damaged_cache_withholds_no_less(as_person, send):
    as_person.commit({".env": SECRET})
    send("first")
    for file in (cache_directory() / "history").rglob("*.json"):
        file.write_text("{")
    assert not send("second").holds("hunter")


def test_the_history_is_walked_once(as_person, send, monkeypatch):
    as_person.commit({".env": SECRET})
    send("first")
    monkeypatch.delattr(withholding, "objects_in")
    assert not send("second").holds("hunter")


def test_git_works_without_the_secrets(as_person, send):
    as_person.commit({".env": SECRET + "1", "file": "1\n"})
    as_person.git("branch", "old")
    as_person.commit({".env": SECRET, "other": "2\n"})
    far = send()
    assert far.sh("git status --short") == ""
    assert "is withheld" in far.sh("git log -p") and "is withheld" in far.sh("git diff old")
    far.sh("echo 3 >> file; git stash -q; git stash pop -q; git commit -qam work; git gc -q")
    far.sh("git checkout -q old; grep -q 'delete it' .env; rm .env; git checkout -q -; rm .env")
    far.sh("git rebase -q --force-rebase HEAD~1; git reset -q --hard")
    far.sh("git cat-file -p old:.env > .env")
    assert far.changes() == {"file": "modified"}
    commit = far.checkpoint().git.commit
    assert as_person.git(f"--git-dir={far.layout.store}", "show", f"{commit}:.env").strip() == SECRET.strip()


def test_a_stand_in_in_an_added_worktree_is_no_work(as_person, send):
    as_person.commit({".env": SECRET})
    far = send()
    far.sh("git worktree add -q ~/side; grep -q withheld ~/side/.env; echo work > ~/side/new")
    far.checkpoint()
    assert updates.apply_worktrees(far.helper, far.layout) == ["~/side"]
    assert far.changes() == {"new": "added"}


def test_a_reveal_replaces_the_stand_in_and_a_helper_cannot_ask_for_more(as_person, send):
    as_person.commit({".env": SECRET, "other.env": "OTHER=1\n"})
    far = send()
    updates.reveal(far.helper, far.layout, far.checkout, [".env"])
    assert far.sh("git status --short; rm .env; git checkout -q .env; cat .env") == SECRET.strip()
    assert not far.holds("OTHER")


def test_an_agents_commit_that_names_a_secret_does_not_fetch_it(as_person, send):
    as_person.commit({".env": SECRET})
    far = send()
    far.sh("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:.env),copy; git commit -qm copy")
    far.sh("git checkout -q copy")
    assert far.checkpoint().git.commit == far.sh("git rev-parse HEAD")
    assert not far.send().holds("hunter")


@pytest.mark.parametrize(("base", "is_taken"), [(".env", False), ("plain", True)])
def test_a_delta_from_a_secret_is_not_taken(as_person, send, base, is_taken):
    as_person.commit({".env": SECRET, "plain": SECRET.swapcase()})
    far, copy = send(), (as_person.repository / base).read_text() + "more\n"
    blob = as_person.call("git", "hash-object", "-w", "--stdin", input=copy).stdout.strip()
    question = f"-{as_person.git('rev-parse', 'HEAD')}\n{blob} {base}\n".encode()
    pack = as_person.call("git", "pack-objects", "--stdout", input=question).stdout
    assert len(pack) < 100

    def receive(git):
        git.run("index-pack", "--stdin", "--keep", "--fix-thin", input=pack)

    assert try_thin_pack(far.layout, receive) == is_taken
    assert far.send().holds(copy) == is_taken


def test_a_commit_that_resembles_a_stand_in_comes_home(as_person, send):
    as_person.commit({".env": SECRET})
    far = send()
    far.sh(
        "git update-index --no-skip-worktree .env; git checkout -q .env; echo x >> .env; git commit -qam x"
    )
    assert far.checkpoint().git.commit == far.sh("git rev-parse HEAD")


def test_a_file_that_is_a_mount_point_is_not_replaced(as_person, send):
    as_person.commit({"point": "content\n"})
    far = send()
    far.disconnect()
    for name in ("tree", "own", "history"):
        shutil.rmtree(far.far / name)
        (far.far / name).mkdir()
    with (far.far / "tree/point").open("w+") as point:
        far.connect()
        send_project(far.helper, far.layout, searched_history(far.layout, str))
        assert point.read() == "content\n"


@pytest.mark.slow
def test_only_changes_travel(as_person, send):
    as_person.commit({f"folder/file{number}": f"{number}\n" for number in range(2000)})
    tags = "".join(f"create refs/tags/v{number} HEAD\n" for number in range(300))
    as_person.call("git", "update-ref", "--stdin", input=tags)
    far = send()
    far.sh("git worktree add -q ~/side")
    start, far.moved = far.checkpoint(), 0
    far.sh("echo agent >> folder/file1; git commit -qam work")
    assert far.sh("git count-objects").startswith("4 objects")
    far.checkpoint()
    as_person.write({"folder/file2": "person\n"})
    assert updates.sync(far.helper, far.layout) == []
    far.connect()
    assert far.changes() == {"folder/file1": "modified"}
    assert far.moved < 15_000  # a listing has 140,000, the folder's tree 45,000, and the tags 18,000
    updates.rollback(far.helper, far.layout, start.id)
    assert far.sh("git status --short") == " M folder/file2"
    assert far.moved < 50_000  # the index has 160,000


@pytest.mark.heavy
def test_a_real_machine_gets_no_secret_read_only_after_a_local_run_or_for_a_check(person, request):
    person.commit({".env": SECRET, "file": "one\n"})
    look = "git cat-file --batch-all-objects --batch | grep -ac hunter; cat file; git status --short"
    work = f"{look}; echo two >> file; git commit -qam two; echo three >> file"
    local = person.containment("run", "--name", "work", "--", "sh", input=work)
    assert local.stdout == "40\none\n"
    give_ssh_engine(person, request)
    resumed = person.containment("resume", "work", *person.flags, input=look)
    assert resumed.stdout == "0\none\ntwo\nthree\n M file\n"
    assert "stand-in for: .env" in resumed.stderr
    checked = person.containment("check", "work", "--", "sh", "-c", look)
    assert "0\none\ntwo\nthree\n" in checked.stdout and "40" not in checked.stdout
    assert person.sh(look, *person.flags, "--read-only").stdout == "0\none\n"
