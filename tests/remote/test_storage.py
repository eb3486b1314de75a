"""The files that no checkpoint has, on their way to another machine and back.

The real remote helper runs on folders that stand for that machine.
"""

import contextlib
import errno
import itertools
import os
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import threading
import time
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

import containment.inside
from containment.errors import ContainmentError
from containment.inside.messages import BadMessage
from containment.inside.workspace import deltas, inventory, parcels, protocol
from containment.inside.workspace.inventory import INVENTORY, Inventory
from containment.inside.workspace.parcels import FileBegins, FileEnds, FilePart
from containment.sandbox.storage import RemoteEnded, Storage, Unreachable
from containment.workspace.git import Git
from containment.workspace.helper import HelperLost
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote import changed_files, connection, copying, files, returning
from containment.workspace.remote.connection import RemoteHelperClient
from containment.workspace.remote.copying import AreaFetcher
from tests.support.bench import Bench, files_in
from tests.support.person import eventually

PROGRAMS = Path(containment.inside.__file__).parent


class FolderStorage(Storage):
    key, where = "key", "the far folder"

    def __init__(self, root):
        self.root, self.helpers, self.error, self.is_released = root, [], None, False
        for area in ("tree", "git", "own", "history", "home", "output"):
            self.place(area).mkdir(parents=True)
        (root / "tree/.git").touch()
        self.mount_points = [root / "tree/.git"]

    def place(self, area):
        return self.root / area

    def start_helper(self):
        if self.error:
            raise self.error
        command = [sys.executable, "-I", "-S", PROGRAMS, "remote_helper", self.root / "contact", self.root]
        self.helpers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return self.helpers[-1]

    def cut(self, error):
        self.error = error
        for helper in self.helpers:
            helper.kill()
            helper.wait()

    def release(self):
        self.is_released = True
        return True

    def close(self):
        pass


class Away(Bench):
    """A bench whose shell runs on the storage while the files are there."""

    storage = None

    def open(self):
        workspace = super().open()
        self.told, self.here, self.layout = [], self.root / "home", WorkspaceLayout(self.folder)
        workspace.notify = self.told.append
        return workspace

    def send(self):
        self.storage = FolderStorage(self.root / f"far-{os.urandom(3).hex()}")
        self.notices = self.workspace.send_to(self.storage)
        self.home, self.output = self.storage.place("home"), self.storage.place("output")
        return self

    def mounts(self):
        mounts = super().mounts()
        if self.home == self.here:
            return mounts
        return [replace(it, source=self.storage.place(it.area)) if it.area else it for it in mounts]

    def come_back(self):
        self.workspace.bring_back()
        self.home, self.output = self.here, self.root / "output"

    def lose(self):
        self.storage.cut(RemoteEnded("It was deleted."))
        self.come_back()

    def crash(self):
        self.home, self.output = self.here, self.root / "output"
        self.reopen()


@pytest.fixture
def start(as_person):
    benches = []
    as_person.commit({".gitignore": "out/\nnode_modules/\n*.log\n", "old/file": "old\n"})

    def start(name="work", **options):
        benches.append(bench := Away(as_person, name))
        bench.create(**options)
        return bench

    yield start
    for bench in benches:
        bench.workspace.close()
        if bench.storage:
            bench.storage.cut(RemoteEnded("The test is over."))


def described(folder):
    """Each path with its mode, and a file's time and content."""
    statuses = {str(path.relative_to(folder)): path.lstat() for path in folder.rglob("*")}
    times = {path: it.st_mtime_ns for path, it in statuses.items() if stat.S_ISREG(it.st_mode)}
    return {path: it.st_mode for path, it in statuses.items()}, times, files_in(folder)


AWKWARD = r"""
mkdir -p empty private 'a b'; chmod 700 private; echo key > private/key; chmod 400 private/key
printf x > "$(printf 'a b/line\nbreak \377')"; echo '#!/bin/sh' > run; chmod 755 run
ln -s /etc/passwd link; head -c 5000000 /dev/urandom > large; : > nothing
"""


def test_home_and_the_output_travel_both_ways_as_they_are(start):
    far = start()
    far.sh(f"cd; {AWKWARD} cd /output; {AWKWARD}")
    far.send()
    assert described(far.home) == described(far.here)
    far.sh(
        "cd; rm -r link run 'a b' empty; mkdir link; echo x > link/passwd; ln -s private 'a b';"
        "echo y > empty; echo more >> large; chmod 600 private/key;"
        "mv /output/large /output/moved; truncate -s 5000 /output/moved"
    )
    there = described(far.home), described(far.output)
    far.come_back()
    assert (described(far.home), described(far.output)) == there
    assert far.storage.is_released and far.told == []


@pytest.mark.slow
def test_shut_folders_pipes_and_deep_paths_do_not_stop_the_return(start):
    far = start().send()
    far.sh(
        "cd; mkdir shut; echo in > shut/file; chmod 0 shut/file shut; mkfifo pipe;"
        "echo s > set; chmod 4755 set; mkdir .containment-draft;"
        "for _ in $(seq 201); do mkdir d; cd d; done; echo deep > file"
    )
    far.come_back()
    assert far.sh("cd; ls; chmod 600 shut/file; cat shut/file; stat -c %a set") == "d\nset\nshut\nin\n755"
    (told,) = far.told
    assert "~/d/d/d" in told and "too deep" in told


def test_a_worktree_that_the_agent_added_is_applied_here(start):
    far = start().send()
    far.sh("git worktree add -q ~/other; cd ~/other; echo new | tee new a.o; git add .; git commit -qm x")
    far.come_back()
    far.workspace.checkpoint("end")
    assert far.workspace.apply_worktrees()
    assert far.changes().keys() == {"new", "a.o"}


def test_ignored_work_and_the_git_directory_come_back_and_go_again_without_caches(start):
    far = start().send()
    far.sh(
        "mkdir -p out node_modules/a ~/.cache ~/.npm;"
        "echo 1 | tee out/data node_modules/a/b ~/.cache/c ~/.npm/d;"
        "git rm -qr old; echo file > old; git add old; git commit -qm one; git config my.name value;"
        "echo staged > README.md; git add README.md; echo newer > README.md;"
        "git init -q out/nested; mkdir out/nested/vendor; touch out/nested/Gemfile out/nested/vendor/a.o"
    )
    look = "git status --short; git show :README.md; git config my.name; git log --format=%s;"
    look += "find out ! -path '*.git/*' | sort"
    seen = far.sh(look)
    far.come_back()
    assert far.sh(look) == seen
    assert far.changes().keys() == {"README.md", "old", "old/file"}
    assert far.store.unsaved().keys() == {"ignored", "staged"}
    (told,) = far.told
    assert "node_modules, ~/.cache, ~/.npm (caches" in told
    assert not (far.layout.tree / "node_modules").exists() and not (far.here / ".cache").exists()
    far.crash()
    far.workspace.prepare()
    assert far.send().sh(look) == seen


def test_neither_a_plain_index_nor_saved_commits_travel_again(start, monkeypatch):
    far, arrived, note = start().send(), [], AreaFetcher._note
    monkeypatch.setattr(
        AreaFetcher, "_note", lambda self, file: arrived.append(file.path) or note(self, file)
    )
    far.sh("echo new > new; git add new; git commit -qm new")
    far.come_back()
    assert "COMMIT_EDITMSG" in arrived and "index" not in arrived
    assert not [path for path in arrived if path.startswith("objects/") and len(path) > 40]
    assert far.sh("git status --short; git log -1 --format=%s") == "new"


def test_carried_and_injected_files_go_over_and_only_a_change_to_them_is_work(as_person, start):
    as_person.write({"node_modules/a/index.js": "a\n", "node_modules/b.js": "b\n"})
    far = start(carry=["node_modules"])
    far.workspace.prepare(home_files={".cache/tool/given": b"1\n"}, injected={"my.log": ("100644", b"2\n")})
    far.send()
    assert far.sh("cat node_modules/a/index.js ~/.cache/tool/given my.log") == "a\n1\n2"
    assert far.changes() == {} and far.store.unsaved() == {}
    far.sh("cp -p node_modules/b.js ~/b; echo c > node_modules/b.js; touch -r ~/b node_modules/b.js")
    far.come_back()
    assert far.changes() == {} and far.store.unsaved() == {"carried": ["node_modules/b.js"]}
    assert far.sh("cat node_modules/b.js") == "c"


def fetcher_of(far):
    fetcher = AreaFetcher(far.here, protocol.FileSelection("home", [], []), threading.Lock())
    return lambda **options: fetcher.fetch(far.workspace.remote.connection.helper(60), **options)


def test_a_growing_log_is_not_sent_again_even_to_a_new_helper(start):
    far = start().send()
    fetch, log = fetcher_of(far), far.home / "log"
    log.write_bytes(os.urandom(3_000_000))
    assert fetch(largest_new=1000) < 1000 and os.listdir(far.here) == []
    assert fetch() > 3_000_000
    for _ in range(2):
        with log.open("ab") as file:
            file.write(b"one more line\n")
        assert 0 < fetch(largest_new=1000) < 1000
        assert (far.here / "log").read_bytes() == log.read_bytes()
        helper = far.workspace.remote.connection.helper()
        far.storage.cut(None)
        eventually(lambda: not helper.is_usable)  # noqa: B023
    eventually(lambda: fetch() == 0)


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_an_open_database_comes_back_whole_in_one_file(start, journal):
    far = start()

    def rows(folder):
        shutil.copytree(folder, copy := far.root / os.urandom(4).hex())
        with contextlib.closing(sqlite3.connect(copy / "talk.db")) as database:
            assert database.execute("pragma integrity_check").fetchone() == ("ok",)
            return database.execute("select count(*) from said").fetchone()[0]

    with contextlib.closing(sqlite3.connect(far.here / "talk.db", isolation_level=None)) as earlier:
        earlier.executescript(
            f"pragma journal_mode={journal}; create table said(a); insert into said values(1)"
        )
        left = files_in(far.here)  # as a kill leaves them
    far.person.write(left, far.here)
    fetch = fetcher_of(far.send())
    fetch()
    assert rows(far.here) == 1
    with contextlib.closing(sqlite3.connect(far.home / "talk.db", isolation_level=None)) as database:
        database.executemany("insert into said values(?)", [(os.urandom(50_000),) for _ in range(19)])
        fetch()
        database.execute("insert into said values(2)")
        database.executescript("pragma cache_size=1; begin; delete from said where rowid < 5")
        assert fetch() < 200_000
        assert os.listdir(far.here) == ["talk.db"] and rows(far.here) == 21


def test_a_lost_storage_leaves_the_last_checkpoint_and_never_the_old_worktree(start):
    far = start()
    far.sh("mkdir out; echo earlier > out/data")
    far.send()
    far.sh(
        "git rm -qr old; echo new > new; git add new; git commit -qm one;"
        "echo 'node_modules/\n*.log' > .gitignore;"
        "rm -r out; echo forced > a.log; git add -f a.log"
    )
    saved = far.workspace.checkpoint("test")
    far.sh("echo late > late")
    far.lose()
    assert far.workspace.checkpoint("again") == saved
    assert far.sh("git log -1 --format=%s; cat a.log new; ls") == "one\nforced\nnew\nREADME.md\na.log\nnew"
    assert files_in(far.layout.private / "replaced") == {"unsaved/out/data": b"earlier\n"}
    (told,) = far.told
    assert "It was deleted." in told and f"checkpoint {saved.id}" in told and "may be lost" in told
    assert far.workspace.take_notices() == [told] and far.workspace.take_notices() == []


@pytest.mark.parametrize("mark", ["whole", "damaged", "with the worktree deleted"])
def test_after_a_crash_nothing_scans_the_old_worktree(start, mark):
    far = start().send()
    far.sh("echo new > README.md; rm -r old")
    saved = far.workspace.checkpoint("test")
    far.crash()
    if mark == "damaged":
        far.layout.away.write_text("{")
    elif mark != "whole":
        shutil.rmtree(far.layout.tree)
    assert far.workspace.checkpoint("again") == saved
    assert "may be lost" in far.told[0] and not far.layout.away.exists()
    assert far.sh("cat README.md; ls") == "new\nREADME.md"


def test_a_return_that_fails_here_keeps_the_storage_for_the_next_command(start, monkeypatch):
    far = start().send()
    far.sh("echo new > new; echo talk > ~/talk")
    monkeypatch.setattr(returning, "find_storage", lambda key: far.storage)

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(parcels.Unpacker, "_put_in_place", fail)
        patch.setattr(returning, "_NEARLY_FULL", 1 << 80)
        with pytest.raises(ContainmentError, match="No space"):
            far.workspace.bring_back()
    assert not far.storage.is_released and os.listdir(far.here) == []
    far.crash()
    assert far.changes().keys() == {"new"} and files_in(far.here) == {"talk": b"talk\n"}
    assert far.storage.is_released and far.told == []


def test_during_a_cut_a_review_has_the_last_checkpoint_and_says_so(start):
    far = start().send()
    far.sh("echo one > one")
    assert far.changes().keys() == {"one"}
    far.storage.cut(Unreachable("No route."))
    far.sh("echo two > two")
    assert far.changes().keys() == {"one"}
    assert "cannot be reached" in far.layout.read_remote_notices()[0]
    with pytest.raises(Unreachable):
        far.workspace.rollback("c1")
    far.storage.error = None
    eventually(lambda: far.changes().keys() == {"one", "two"})
    assert far.layout.read_remote_notices() == []
    far.storage.cut(Unreachable("No route."))
    far.come_back()
    assert not far.storage.is_released


@pytest.mark.parametrize("meanwhile", ["nothing", "a rollback"])
def test_work_that_could_not_be_reached_is_fetched_later_unless_the_session_went_on(
    start, monkeypatch, meanwhile
):
    far = start().send()
    monkeypatch.setattr(returning, "find_storage", lambda key: far.storage)
    far.sh("echo one > one")
    far.workspace.checkpoint("test")
    far.sh("echo late | tee late a.log ~/talk")
    far.storage.cut(Unreachable("No route."))
    far.come_back()
    assert "Once the connection is back" in far.told[0]
    far.crash()
    assert far.changes().keys() == {"one"} and far.told == [] and far.workspace.has_left_work
    if meanwhile == "a rollback":
        far.workspace.rollback("c1")
    far.storage.error = None
    far.crash()
    if meanwhile == "a rollback":
        assert far.changes() == {} and "Once the" not in far.layout.read_remote_notices()[0]
    else:
        assert far.changes().keys() == {"one", "late"} and far.sh("cat a.log ~/talk") == "late\nlate"
        assert far.storage.is_released and far.layout.read_remote_notices() == []
    assert not far.workspace.has_left_work


@pytest.mark.parametrize("largest_index", [100, 0])
def test_ignored_and_staged_work_comes_home_during_the_run(start, monkeypatch, largest_index):
    monkeypatch.setattr(files, "_LARGEST_FOLLOWED_INDEX", largest_index)
    far = start().send()
    look = far.workspace.remote._fetch_followed
    far.sh("mkdir out new; echo 1 | tee out/data out/gone new/early")
    look("tree")  # before any checkpoint has the new file
    far.sh("git add new; git commit -qm one; rm out/gone; git rm -qr old; echo file > old")
    far.sh("echo staged > README.md; git add README.md; echo newer > README.md")
    saved = far.workspace.checkpoint("test")
    helper = far.workspace.remote.connection.helper()
    far.storage.cut(None)
    eventually(lambda: not helper.is_usable)
    far.workspace.remote.connection.helper(60)
    look("tree")
    assert look("tree") == 0 and far.workspace.remote._fetchers["tree"]._ours.keys() == {"out", "out/data"}
    far.lose()
    assert far.workspace.checkpoint("again") == saved and not (far.layout.private / "replaced").exists()
    assert far.sh("cat out/* new/early old; git log -1 --format=%s") == "1\n1\nfile\none"
    assert far.sh("git cat-file blob $(echo staged | git hash-object --stdin)") == "staged"
    assert (far.sh("git show :README.md") == "staged") == bool(largest_index)


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_fault_at_any_request_of_the_return_loses_nothing(start, monkeypatch, fault):
    """The first try fails at its first request, the next at its second, and so on, until one succeeds."""
    far, stream, counts = start().send(), RemoteHelperClient.stream, {"tries": 0, "requests": 0}
    monkeypatch.setattr(returning, "find_storage", lambda key: far.storage)
    monkeypatch.setattr(returning, "_TRIES", 1)
    far.sh("echo new > new; git add new; git commit -qm one; git rm -qr old; echo file > old")
    far.sh("echo staged > new; git add new; echo newer > new; head -c 3000000 /dev/urandom | tee a.log > ~/b")
    look = "git status -s; git show :new; git log --format=%s; cksum a.log ~/b new old; ls -A . ~"
    seen = far.sh(look)

    def failing(self, request, payload=b""):
        counts["requests"] += 1
        for frame in stream(self, request, payload):  # so the helper has done it
            if counts["requests"] == counts["tries"]:
                raise Killed if fault == "kill" else HelperLost
            yield frame

    monkeypatch.setattr(RemoteHelperClient, "stream", failing)
    while not far.storage.is_released:
        counts.update(tries=counts["tries"] + 1, requests=0)
        far.crash()
        with contextlib.suppress(Killed):
            far.workspace.bring_back()
    assert counts["tries"] > 5 and far.sh(look) == seen
    assert far.changes().keys() == {"new", "old", "old/file"}


def test_a_cut_while_sending_leaves_the_session_as_it_was(start, monkeypatch):
    far = start()
    far.sh("echo new | tee new a.log ~/talk")

    def lose(*_):
        raise HelperLost

    with monkeypatch.context() as patch, pytest.raises(Unreachable, match="before the session's files"):
        patch.setattr(files, "send_files", lose)
        far.send()
    far.storage.cut(RemoteEnded("It was deleted."))
    far.crash()
    assert far.changes().keys() == {"new"} and far.told == []
    assert far.send().sh("cat new a.log ~/talk") == "new\nnew\nnew"


@pytest.mark.parametrize(
    "repack", ["git repack -qad", "git pack-objects --all --stdout </dev/null >$packs/tmp_pack_a"]
)
def test_a_secret_that_git_repacked_in_a_run_here_does_not_go_over(as_person, start, repack):
    as_person.commit({".env": "KEY=hunter2\n"})
    far, packs = start(), "packs=$(git rev-parse --git-dir)/objects/pack; mkdir -p $packs"
    count = f"""{packs}; cd; rm -rf read; git init -q read; cd read
        for pack in $packs/*; do git unpack-objects <$pack 2>/dev/null || true; done
        git cat-file --batch-all-objects --batch | grep -ac hunter2 || true; cd; rm -rf read"""
    far.sh(
        f"echo one > one; git add one; git commit -qm one; echo staged > one; git add one; {packs}; {repack}"
    )
    far.sh("echo newer > one")
    assert far.sh(count) == "1"
    far.reopen()
    assert far.send().sh(f"git show :one HEAD:one; {count}") == "staged\none\n0"


def test_a_slow_search_of_the_history_is_shown(start, monkeypatch):
    far, told = start(), []
    monkeypatch.setattr(files, "_WORTH_TELLING", 0)
    monkeypatch.setattr(files.LentHistory, "withheld", property(lambda _: eventually(lambda: told)))
    files.searched_history(far.layout, told.append)
    assert "Searching the git history" in told[0]


def test_a_line_of_a_large_file_travels_alone_both_ways(as_person, start, monkeypatch):
    text = "".join(
        f'  "p{number}": {{\n    "hash": "{os.urandom(20).hex()}"\n  }},\n' for number in range(8000)
    )
    as_person.commit({"lock": text})
    far, moved, stream = start().send(), [], RemoteHelperClient.stream

    def counted(self, request, payload=b""):
        moved.append(len(payload))
        for frame in stream(self, request, payload):
            moved.append(len(frame[1]))
            yield frame

    monkeypatch.setattr(RemoteHelperClient, "stream", counted)
    for script in ("sed -i '2s/$/ a/' lock", "sed -i '20000s/$/ b/;9d' lock; git commit -qam b"):
        far.sh(script)
        far.workspace.checkpoint("test")
    as_person.write({"lock": text.replace('"p4000"', '"mine"')})
    assert far.workspace.sync() == []
    far.sh("echo c >> lock")
    seen = far.sh("cksum lock; grep -c mine lock")
    far.come_back()
    assert far.sh("cksum lock; grep -c mine lock") == seen
    assert sum(moved) < 10_000


@pytest.mark.parametrize("steps", [(0, 0, 1 << 20), (0, 5, 2), (9, 0, 0), (0, 0, 1), (0, 0)], ids=str)
def test_a_delta_reaches_nothing_but_its_own_file(as_person, start, steps):
    as_person.commit({".env": "KEY=hunter2\n"})
    far = start()
    git, tree = Git.isolated(far.layout.store), far.store.latest().tree

    def expanded(path, *steps):
        delta = zlib.compress(b"".join(number.to_bytes(4) for number in steps))
        return list(
            changed_files.expand_deltas(git, tree, [(protocol.SentDelta(path, "100644", True), delta)])
        )

    assert expanded("old/file", 0, 0, 3)[0][1] == b"old"
    with pytest.raises(ContainmentError, match="must not"):
        expanded(".env" if steps == (0, 0, 1) else "old/file", *steps)


def test_a_delta_gives_the_file_back_and_no_more_than_fits_in_memory():
    lines = [os.urandom(size % 40) + b"\n" for size in range(500)]
    forms = [b"", b"x", b"".join(lines), b"".join(lines[::-1]), b"".join(lines[::2] * 3), b"\n" * 99]
    for old, new in itertools.product(forms, forms):
        assert deltas.decode(old, deltas.encode(old, new)) == new
    with pytest.raises(BadMessage):
        deltas.decode(b"", deltas.encode(b"", b"cut short")[:-1])
    with pytest.raises(BadMessage):
        deltas.decode(bytes(1 << 20), zlib.compress((bytes(8) + (1 << 20).to_bytes(4)) * 17))


def test_what_passes_the_limit_is_named_and_cannot_start(start):
    far = start()
    far.sh("echo older > ~/huge")
    far.send().sh(f"echo small > ~/small; truncate -s {inventory.MAX_BYTES + 1} ~/huge")
    far.come_back()
    assert files_in(far.here) == {"small": b"small\n", "huge": b"older\n"}
    assert "~/huge (past the limit of 100,000 files" in far.told[0]
    far.sh(f"truncate -s {inventory.MAX_BYTES + 1} ~/huge")
    with pytest.raises(ContainmentError, match="At ~/huge, the files"):
        far.send()


def test_the_helper_ends_the_one_before_and_has_no_network(tmp_path):
    storage = FolderStorage(tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(storage.cut, None)
        for _ in range(2):
            client = stack.enter_context(contextlib.closing(RemoteHelperClient(storage)))
            client.ask(protocol.MeasureDisk())
        assert storage.helpers[0].wait(60) == -9
        os.utime(contact := tmp_path / "contact", (1, 1))
        threading.Thread(target=client.keep_alive, args=(threading.Event(),), daemon=True).start()
        eventually(lambda: contact.stat().st_mtime > 1)
        assert client.ask(protocol.MeasureDisk())
        assert "Seccomp:\t2" in Path(f"/proc/{storage.helpers[1].pid}/status").read_text()
    program = "from containment.inside.remote_helper import *; import socket; socket.socket(); print('can')"
    program += "; give_up_network(); socket.socket()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "can\n" and "PermissionError" in result.stderr


class Talker(FolderStorage):
    """A storage whose helper is the test, at `far`."""

    def start_helper(self):
        near, self.far = socket.socketpair()
        self.stdin, self.stdout = near.makefile("wb"), near.makefile("rb")
        self.kill = lambda: near.shutdown(socket.SHUT_RDWR)
        return self

    def say(self, *frames):
        eventually(lambda: hasattr(self, "far"))
        with contextlib.suppress(OSError), self.far.makefile("wb") as stream:
            for frame in frames:
                protocol.send(stream, protocol.FROM_HELPER, *frame)


def test_part_of_a_frame_counts_as_a_heartbeat(tmp_path):
    storage = Talker(tmp_path)
    with contextlib.closing(RemoteHelperClient(storage)) as client:
        storage.say()
        assert client._missed < 0
        storage.far.send(b"{")
        eventually(client._heard.is_set)
        assert client._missed >= 0 and client.is_usable


@pytest.mark.parametrize("frames", [40, 0], ids=["without end", "never"])
def test_a_helper_that_answers_without_end_or_never_is_given_up(tmp_path, monkeypatch, frames):
    monkeypatch.setattr(connection, "_HELD_IN_MEMORY", 100_000)
    monkeypatch.setattr(connection, "_LONGEST_WAIT", 600 if frames else 0)
    storage = Talker(tmp_path)
    with contextlib.closing(RemoteHelperClient(storage)) as client:
        reply = [(protocol.FileChunk(), b"x")] * frames + [(protocol.RequestDone(),)] * bool(frames)
        storage.say((protocol.RequestDone(),), *reply)
        threading.Thread(target=client.keep_alive, args=(threading.Event(),), daemon=True).start()
        with pytest.raises(HelperLost):
            client.ask(protocol.ReadMemory("memory"))


def test_a_reply_that_trickles_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_HEARTBEAT_INTERVAL", 0.01)
    monkeypatch.setattr(connection, "_LONGEST_WAIT", 0.2)
    storage = Talker(tmp_path)
    with contextlib.closing(RemoteHelperClient(storage)) as client, pytest.raises(HelperLost):
        storage.say((protocol.RequestDone(),), (protocol.FileChunk(), b"x"))
        threading.Thread(target=client.keep_alive, args=(threading.Event(),), daemon=True).start()
        for _ in itertools.islice(client.stream(protocol.ReadMemory("memory")), 3000):
            time.sleep(0.01)
            storage.say((protocol.FileChunk(), b"x"))


FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777


class Liar:
    """Stands for a helper's client. It lists `files`, and sends `frames` whatever is asked for."""

    def __init__(self, files, frames, is_last=True):
        self.files, self.frames, self.is_last = files, frames, is_last

    def stream(self, request):
        if isinstance(request, protocol.TakeInventory):
            listed = Inventory({path: (mode, 1, 1, 1) for path, mode in self.files.items()}, {})
            return [
                (protocol.FileChunk(), zlib.compress(INVENTORY.encode(listed))),
                (protocol.RequestDone(), b""),
            ]
        assert request.wanted or self.is_last, "it asks for more after a small parcel"
        parcel = self.frames if isinstance(self.frames, bytes) else next(parcels.pack(self.frames))[0]
        return [(protocol.FileChunk(), parcel), (protocol.ParcelPacked(self.is_last), b"")]


def sent(path, mode=FILE, size=1, offset=0, area="tree"):
    return [(FileBegins(area, path, mode, size, 1), b""), (FilePart(offset), b"x"), (FileEnds(True), b"")]


def link(path, text):
    return [(FileBegins("tree", path, LINK, 1, 0), text)]


LIES = {
    "a path upwards": Liar({"../outside/a": FILE}, sent("../outside/a")),
    "a full path": Liar({"/a": FILE}, sent("/a")),
    "the gitfile": Liar({"a": FILE, ".git": FILE}, sent(".git")),
    "the gitfile in capitals": Liar({"a": FILE, ".GIT": FILE}, sent(".GIT")),
    "a mount point": Liar({"a": FILE, "point": FILE}, sent("point")),
    "a checkpoint's folder": Liar({"a": FILE, "saved": FILE}, sent("saved")),
    "the helper's git config": Liar({"carried": FILE, "config": FILE}, sent("config", area="own")),
    "behind a link": Liar({"a": LINK, "a/b": FILE}, link("a", b"../outside") + sent("a/b")),
    "a link for a folder": Liar({"a": FOLDER, "a/b": FILE}, link("a", b"../outside") + sent("a/b")),
    "a link to nothing": Liar({"a": LINK}, link("a", b"\0")),
    "set-id": Liar({"a": FILE}, sent("a", FILE | stat.S_ISUID)),
    "a device": Liar({"a": FILE}, sent("a", stat.S_IFCHR | 0o644)),
    "another area": Liar({"a": FILE}, sent("a", area="home")),
    "twice": Liar({"a": LINK}, link("a", b"b") * 2),
    "past its end": Liar({"a": FILE}, sent("a", offset=1)),
    "too large": Liar({"a": FILE}, sent("a", size=inventory.MAX_BYTES + 1)),
    "too large together": Liar({"a": FILE}, sent("a", size=2001)),
    "too many": Liar(dict.fromkeys("abcd", FILE), sent("a")),
    "out of order": Liar({"a": FILE}, sent("a")[1:]),
    "a bomb": Liar({"a": FILE}, zlib.compress(bytes(20 << 20))),
    "empty parcels": Liar({"a": FILE}, [], is_last=False),
}


@pytest.mark.parametrize("lie", [None, *LIES])
def test_what_comes_back_is_checked(tmp_path, monkeypatch, lie):
    monkeypatch.setattr(copying, "MAX_BYTES", 1000)
    monkeypatch.setattr(copying, "MAX_FILES", 3)
    for name in ("tree", "outside"):
        (tmp_path / name).mkdir()
    selection = protocol.FileSelection("own" if "helper" in str(lie) else "tree", [".git", "point"], [])
    fetcher = AreaFetcher(tmp_path / "tree", selection, threading.Lock())
    fetcher.list_here(selection, ["saved/file"])
    if lie:
        with pytest.raises(ContainmentError, match="sent what it must not"):
            fetcher.fetch(LIES[lie])
        assert b"x" not in files_in(tmp_path).values() and not (tmp_path / "tree/.git").exists()
    else:
        fetcher.fetch(Liar({"a": FILE}, sent("a")))
        assert files_in(tmp_path) == {"tree/a": b"x"}


def test_a_file_that_was_rewritten_while_it_was_read_does_not_replace_the_older_one(tmp_path):
    (tmp_path / "a").write_text("older")
    fetcher = AreaFetcher(tmp_path, protocol.FileSelection("tree", [], []), threading.Lock())
    fetcher.fetch(Liar({"a": FILE}, [*sent("a")[:2], (FileEnds(False), b"")]))
    assert files_in(tmp_path) == {"a": b"older"} and fetcher.left == {"a": "unusable"}


def test_what_is_sent_as_work_counts_towards_the_limit_even_if_it_is_a_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "MAX_BYTES", 1)
    fetcher = AreaFetcher(tmp_path, selection := protocol.FileSelection("tree", [], []), threading.Lock())
    with pytest.raises(ContainmentError, match="pass the limit"):
        for path in ("a.pyc", "b.pyc"):
            fetcher.list_here(selection)
            fetcher.fetch(Liar({path: FILE}, sent(path, size=1 if path == "a.pyc" else 2)))
    assert os.listdir(tmp_path) == ["a.pyc"]
