"""A start from a spare worktree gives what a start without one gives, and spares keep to their limits."""

import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from containment.errors import ContainmentError
from containment.workspace import creation, secret_files, snapshot, spares
from containment.workspace.git import Git
from tests.support.bench import files_in
from tests.support.person import eventually

KEY = "-----BEGIN PRIVATE KEY-----\n"
FILES = {f"src/{name}": f"{name[0]}\n" for name in ("a", "b", "c", "deep/d", "[odd] *", "caf\udce9\n")}
FILES |= {"still/file": "never changes\n", ".env": "TOKEN=1\n", "tests/test.pem": KEY, "cert.pem": "public\n"}
FILES |= {".gitignore": "*.log\n", "data.big": "under a filter\n", ".gitattributes": "*.big filter=big\n"}


def ready(person):
    return [path for path in person.state.glob("spares/*/") if path.name != "draft"]


@pytest.fixture
def project(as_person, monkeypatch):
    """A small project that counts as large. An order is only noted, until `make_spare`."""
    monkeypatch.setattr(creation, "_MANY_FILES", 0)
    monkeypatch.setattr(spares, "MIN_FILES", 0)
    monkeypatch.setattr(spares, "MIN_FREE", 0)
    orders = []

    def order(layout, checkout, commit):
        objects = checkout.common_directory / "objects"
        orders.append((spares._place_for(layout, checkout), checkout.root, objects, commit))

    monkeypatch.setattr(spares, "order", order)
    (as_person.repository / "link").symlink_to("/etc/passwd")
    as_person.commit(FILES)
    as_person.git("branch", "first")
    as_person.orders = orders
    return as_person


@pytest.fixture
def make_spare(project, start):
    def make_spare():
        if not project.orders:
            start("ordering", use_spare=True)
        project.write({"spares/wanted": ""}, under=project.state)
        spares.make(*project.orders[-1])
        return project.orders[-1][0]

    return make_spare


def outcome(bench):
    """All that the agent and the person can see of a new session."""
    tree, state = bench.workspace.worktree, bench.store.state
    return {
        "files": files_in(tree),
        "modes": {str(path.relative_to(tree)): path.lstat().st_mode for path in tree.rglob("*")},
        "git": bench.sh("git ls-files -v --stage; git status --porcelain --ignored; git fsck 2>&1"),
        "state": (state.base, state.origin, state.carried, state.omitted),
        "absent": set((bench.folder / "absent").read_bytes().split(b"\0")),
        "changes": bench.changes(),
        "rest": sorted(os.listdir(bench.folder)),
    }


def identity(file):
    return file.stat().st_ino, file.stat().st_ctime_ns


CHANGES = {
    "a dirty checkout": (
        "echo B > src/b; rm src/c; echo new > new; echo log > a.log; echo staged > src/a; git add src/a;"
        "echo more >> tests/test.pem; touch data.big; mv src/deep other; ln -s ../other src/deep;"
        "git rm -q --cached 'src/[[]odd*'; echo '*odd*' >> .gitignore; git init -q nested; echo x > nested/x",
        {"carry": ["a.log"]},
    ),
    "nothing": ("true", {}),
    "new commits": (
        "git rm -qr src/deep; echo file > src/deep; git rm -q src/a; mkdir src/a; echo in > src/a/file;"
        f"chmod +x src/b; echo '{KEY}' > cert.pem; git add -A; git commit -qm next; git gc -q --prune=now",
        {},
    ),
    "changes that git does not report": (
        "git update-index --assume-unchanged src/a; echo A > src/a; git config core.autocrlf true;"
        "rm src/b; git checkout -q src/b; git update-index --skip-worktree src/c; rm src/c;"
        "touch tests/test.pem; git config core.filemode false; git update-index --chmod=+x src/deep/d",
        {},
    ),
    "a conflict on another branch": (
        "echo ours > src/a; git commit -qam ours; git checkout -qb other first; echo theirs > src/a;"
        "git commit -qam theirs; ! git merge -q main",
        {},
    ),
    "a folder that is now ignored": (
        "git rm -qr --cached src/deep; echo deep >> .gitignore; git commit -qam ignored",
        {},
    ),
    "--from": (
        "git checkout -qb other; echo 2 > src/a; git commit -qam 2; git checkout -q main",
        {"from_ref": "other"},
    ),
    "revealed and newly hidden": (
        "echo 'src/b filter=git-crypt' > .git/info/attributes",
        {"reveal": [".env"], "full_history": False},
    ),
    "a rewritten history": (
        "git branch -qD first; git rm -q src/a; git commit -q --amend -m again;"
        "git reflog expire --expire=now --all; git gc -q --prune=now",
        {},
    ),
    "another repository in its place": (
        "rm -rf .git src; git init -q; mkdir lib; echo other > lib/a; git add -A; git commit -qm other",
        {},
    ),
    "a submodule, and an unreadable folder": (
        "git init -q sub; echo s > sub/s; git -C sub add s; git -C sub commit -qm s; git add sub 2>&1;"
        "git commit -qm sub; echo dirty > sub/s; chmod 0 src/deep",
        {},
    ),
}


@pytest.mark.slow_variants
@pytest.mark.parametrize("change", CHANGES)
def test_a_session_gets_the_same_with_a_spare_as_without(project, make_spare, start, change, monkeypatch):
    spare, (script, options) = make_spare(), CHANGES[change]
    before = identity(spare / "tree/still/file")
    project.call("sh", "-ec", script)
    expected = outcome(start("fresh", **options))
    shutil.copytree(spare, copy := project.root / "copy")
    assert outcome(bench := start("quick", use_spare=True, **options)) == expected
    assert identity(bench.workspace.worktree / "still/file") == before and not ready(project)
    assert expected["changes"] == {}
    # Many paths are asked of git in another way.
    monkeypatch.setattr(snapshot, "_MAX_PATHSPECS", 0)
    monkeypatch.setattr(spares, "_change_times", lambda _, recorded: recorded)
    copy.rename(spare)
    assert outcome(start("many", use_spare=True, **options)) == expected
    project.call("chmod", "-R", "u+rwX", ".")


def test_a_spare_holds_only_committed_files_that_no_policy_hides(project, make_spare):
    project.write({"src/a": "not committed\n", "new": "untracked\n"})
    held = {name: text.encode() for name, text in FILES.items()}
    for name in (".env", "tests/test.pem", "cert.pem"):
        del held[name]
    assert files_in(make_spare() / "tree") == held | {"README.md": b"hello\n"}


def test_a_name_that_an_upgrade_makes_secret_is_hidden(project, make_spare, start, monkeypatch):
    project.commit({"new.json": "TOKEN=1\n"})
    make_spare()
    monkeypatch.setattr(secret_files, "_NAME", re.compile(r"(?P<always>new\.json)"))
    monkeypatch.setattr(spares, "__version__", "later")
    assert "new.json" not in files_in(start(use_spare=True).workspace.worktree)
    assert not ready(project)


def test_no_file_is_older_than_a_build_that_the_person_made_from_other_content(project, make_spare, start):
    make_spare()
    project.call("sh", "-ec", "echo other > src/a; cp src/a built.log; git checkout -q src/a")
    tree = start(use_spare=True, carry=["built.log"]).workspace.worktree
    times = [(tree / name).stat().st_mtime_ns for name in ("src/b", "built.log", "src/a")]
    assert times == sorted(times)


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "damage",
    [
        "cp -p tree/src/a was; echo A > tree/src/a; touch -r was tree/src/a; chmod +x tree/src/b",
        "rm tree/src/c; echo planted > tree/src/deep/new; mkdir tree/src/.git",
        "echo garbage > seed",
        ": > spare.json",
    ],
)
def test_no_damage_to_a_spare_reaches_a_session(project, make_spare, start, damage):
    project.call("sh", "-ec", damage, cwd=make_spare())
    assert outcome(start("quick", use_spare=True)) == outcome(start("fresh"))
    assert not ready(project)


def test_a_spare_is_for_one_checkout_and_one_umask_and_goes_to_one_start(project, make_spare, start):
    before = identity(make_spare() / "tree/still/file")
    umask = os.umask(0o077)
    try:
        start("private", use_spare=True)
    finally:
        os.umask(umask)
    start("moved", cwd=project.repository.rename(moved := project.home / "moved"), use_spare=True)
    moved.rename(project.repository)
    start("off")
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda name: start(name, use_spare=True), ("one", "two")))
    assert [identity(each.workspace.worktree / "still/file") for each in both].count(before) == 1
    assert outcome(both[0]) == outcome(both[1])


def test_a_commit_that_names_a_path_outside_deletes_nothing(project, make_spare, start):
    make_spare()
    (victim := project.root / "sessions/victim").touch()
    entry = f"100644 blob {project.git('rev-parse', 'HEAD:src/a')}\tvictim"
    for _ in range(5):
        tree = project.call("git", "mktree", input=entry).stdout.strip()
        entry = f"040000 tree {tree}\t.."
    with pytest.raises(ContainmentError):
        start(use_spare=True, from_ref=project.git("commit-tree", "-m", "up", tree))
    assert victim.exists()


def test_a_spare_that_is_killed_or_pruned_half_made_is_never_used(project, make_spare, monkeypatch):
    draft, stage = project.state / "spares/draft", Git.stage
    project.write({"tree/left-by-a-kill": ""}, under=draft)
    assert spares.prune_spares(keep_recent=True) == 0 and not draft.exists()
    project.write({"tree/left-by-a-kill": ""}, under=draft)
    assert "left-by-a-kill" not in files_in(make_spare() / "tree")
    assert spares.prune_spares(keep_recent=False) == 1

    def prune_and_stage(*arguments):
        spares.prune_spares(keep_recent=False)
        stage(*arguments)

    monkeypatch.setattr(Git, "stage", prune_and_stage)
    make_spare()
    assert os.listdir(draft.parent) == ["lock"]


def test_spares_keep_to_their_limits(project, make_spare, monkeypatch):
    folder, now = project.state / "spares", time.time()
    for name, value in (("MAX_BYTES", 10_000), ("MIN_FREE", 1 << 60)):
        with monkeypatch.context() as patch:
            patch.setattr(spares, name, value)
            make_spare()
        assert not any(folder.glob("*/"))
    for days in (1, 8, 9):
        (folder / f"{days}-days").mkdir()
        os.utime(folder / f"{days}-days", (now, now - days * 86400))
    new = make_spare()
    assert {path.name for path in ready(project)} == {new.name, "1-days", "8-days"}
    assert spares.prune_spares(keep_recent=True) == 1
    assert {path.name for path in ready(project)} == {new.name, "1-days"}
    monkeypatch.setattr(spares, "MIN_FREE", 1 << 60)
    assert spares.prune_spares(keep_recent=True) == 2


def test_folders_count_towards_the_size_of_a_spare(project, make_spare, start, monkeypatch):
    monkeypatch.setattr(spares, "MAX_BYTES", 200_000)
    assert make_spare().exists()
    project.commit({"in/" * 100 + "file": ""})
    start(use_spare=True)
    assert not make_spare().exists()


@pytest.mark.slow
def test_a_run_leaves_a_spare_that_no_sandbox_reaches_and_that_prune_deletes(person):
    deep = "/".join(["long" * 60] * 6)  # a large index, from few files
    person.commit({f"{deep}/{number}": "" for number in range(320)} | {"still/file": "secret plans\n"})
    person.configure("spare_worktree = false")
    person.sh("true")
    assert not (person.state / "spares").exists()

    (person.config / "config.toml").unlink()
    gate = person.root / "gate"  # holds up the making of the spare, but not the run or its pipes
    wait = f"for n in $(seq 1500); do [ -e {gate} ] && break; sleep 0.1; done"
    person.sh("true", env=person.git_that(before=wait, on="checkout-index"))
    assert not ready(person)
    gate.touch()
    eventually(lambda: ready(person))
    file = ready(person)[0] / "tree/still/file"
    inode = file.stat().st_ino

    project, person.repository = person.repository, person.home / "other"
    person.call("git", "init", "-q", person.repository, cwd=project)
    for backend in ("bwrap", "landlock"):
        script = f"echo can > own; cat own; cat {file}; echo x > {file}; ls {file.parents[3]}; true"
        assert person.sh(script, "--backend", backend).stdout == "can\n"
    assert "containment" in person.sh("true", "--mount", f"{file.parent}:rw", status=125).stderr

    person.repository = project
    assert person.sh("stat -c %i still/file; cat still/file").stdout == f"{inode}\nsecret plans\n"
    eventually(lambda: ready(person))
    assert "1 spare worktree" in person.containment("prune").stdout
    assert os.listdir(person.state / "spares") == ["lock"]
