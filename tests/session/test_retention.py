"""Promise 6: nothing of a session's is deleted before it is shown to be saved, lent or a cache."""

import shutil
import sys

import pytest

from tests.support.person import eventually

GIT = "/run/containment/git"
COMMIT = "echo W > w; git add w; git commit -qm Work"
INSTALL = "mkdir -p node_modules/new; echo x | tee node_modules/new/index.js node_modules/.package-lock.json"


@pytest.fixture
def person(person):
    person.commit({"a.txt": "one\n", ".gitignore": "data/\n*.log\nbuild/\nnode_modules/\n.coverage\n"})
    person.write({"data/old.csv": "old\n", "node_modules/left/index.js": "lent\n"})
    person.write({"config.toml": 'carry = ["data"]\n'}, under=person.config)
    return person


@pytest.mark.slow_variants
@pytest.mark.both_users
@pytest.mark.parametrize(
    ("script", "named", "reach"),
    [
        ("echo W > data/new.csv", "data/new.csv", "cat data/new.csv"),
        ("cp -p data/old.csv ~/t; echo W > data/old.csv; touch -r ~/t data/old.csv", "old.csv", "cat data/*"),
        ("echo W > a.txt; git add a.txt; echo one > a.txt", "a.txt (staged", "git show :a.txt"),
        (f"git worktree add -q --detach /tmp/w; cd /tmp/w; {COMMIT}", "detached/", "git log --all -p"),
        (f"git checkout -q --detach; {COMMIT}; git checkout -q -", "detached/", "git log -g -p"),
        ("git notes add -m W", "notes/commits", "git notes show"),
        ("echo W | git hash-object -w --stdin", "lost-found", "git show $(git fsck | cut -d' ' -f3)"),
        (f"mkdir {GIT}/hooks; echo W > {GIT}/hooks/pre-push", "hooks/pre-push", f"cat {GIT}/hooks/*"),
        ("echo W > notes.log", "notes.log", "cat notes.log"),
        ("mkdir -p build/__pycache__; echo W > build/plan.md", "build/", "cat build/plan.md"),
        ("mkdir __pycache__; echo W > __pycache__/notes", "__pycache__/", "cat __pycache__/notes"),
        ("echo W > node_modules/left/index.js", "node_modules/left/index.js", "cat node_modules/left/*"),
        (f"echo W > node_modules/left/index.js; {INSTALL}", "left/index.js", "cat node_modules/left/*"),
        (
            "mkdir build; cd build; echo W > a.py; touch pyvenv.cfg coverage-final.json",
            "build/",
            "cat build/*",
        ),
        ("git tag -a v1 -m W", "v1", "git cat-file tag v1"),
    ],
)
def test_what_the_agent_made_anywhere_is_kept_and_named(person, script, named, reach):
    assert named in person.sh(f"set -e; {script}", "--name", "s").stderr
    assert person.states() == {"s": "kept"}
    assert "unmerged work" in person.containment("discard", "s", status=125).stderr
    person.inside("s", "echo other > other")
    assert named in person.containment("merge", "s").stderr
    person.age("s", 6 if named == "lost-found" else 400)
    person.containment("prune")
    assert "W\n" in person.inside("s", reach).stdout


def test_a_session_that_only_ran_the_tests_ends_clean(person):
    tests = "import thing, unittest\nclass Test(unittest.TestCase):\n    def test(self): pass\n"
    person.commit({"thing.py": "", "test_thing.py": tests})
    person.write({"a.txt": "uncommitted\n"})
    script = """set -e; python3 -m unittest 2>/dev/null; test -d __pycache__; touch .coverage
        mkdir -p .pytest_cache/v node_modules/.cache/x; echo '*' > .pytest_cache/.gitignore
        echo x | tee .pytest_cache/v/lastfailed node_modules/.cache/x/y
        mkdir node_modules/new; echo x | tee node_modules/new/index.js node_modules/.package-lock.json
        git status; git stash -q; git stash pop -q; git add a.txt; git config user.name Agent"""
    assert person.sh(script, "--name", "s").stderr == ""
    assert person.states() == {"s": "discarded"}
    assert not (person.state / "sessions/s/workspace/tree").exists()


@pytest.mark.parametrize(
    "script", ["git reset -q --soft HEAD~; git commit -qm W", "git add -A; git commit -qm W"]
)
def test_commits_that_change_no_file_are_kept_and_named(person, script):
    person.write({"mine": "uncommitted\n"})
    assert "commits that change no file" in person.sh(script, "--name", "s").stderr
    person.age("s", 8)
    person.containment("prune")
    assert person.inside("s", "git log -1 --format=%s").stdout == "W\n"


def test_an_edit_that_was_named_stays_work_after_a_later_install(person):
    person.sh(
        f"{INSTALL}; touch -d '1 minute ago' node_modules/.p*; echo W > node_modules/new/a", "--name", "s"
    )
    person.inside("s", "echo y > node_modules/.package-lock.json")
    assert "node_modules/new/a" in person.containment("discard", "s", status=125).stderr


@pytest.mark.parametrize(
    ("package", "replace"),
    [
        ("node_modules/@a/b/index.js", "echo {} > node_modules/@a/b/package.json"),
        (".venv/lib/python3/site-packages/b.py", "rm -r .venv/lib/*/*/b-1.dist-info"),
    ],
)
def test_a_lent_package_that_an_installer_replaced_is_no_work_and_a_patched_one_is(person, package, replace):
    person.commit({".gitignore": "node_modules/\n.venv/\ndata/\n"})
    site = ".venv/lib/python3/site-packages"
    person.write({package: "lent\n", ".venv/pyvenv.cfg": "", f"{site}/b-1.dist-info/RECORD": "b.py,,\n"})
    install = f"{INSTALL}; mkdir {site}/c-1.dist-info; echo c.py,, > {site}/c-1.dist-info/RECORD"
    person.sh(f"set -e; echo W > {package}; {install}", "--name", "patched")
    person.sh(f"set -e; echo W > {package}; {replace}; {install}", "--name", "replaced")
    assert person.states() == {"patched": "kept", "replaced": "discarded"}


def test_what_git_holds_with_other_line_endings_is_saved(person):
    person.commit({".gitattributes": "*.txt text eol=crlf\n"})
    person.write({"a.txt": "mine\r\n"})
    person.sh("git stash; git stash pop", "--name", "idle")
    person.sh(r"printf 'b\r\n' > b.txt; git add b.txt", "--name", "s")
    person.containment("merge", "s")
    assert person.states() == {"idle": "discarded", "s": "merged"}


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("way", "undo", "is_lost"),
    [
        (["--apply"], "git restore .", True),
        (["--branch", "try"], "git branch -D try", True),
        (["--branch", "try"], "git branch -m try other", False),
        (["--branch", "try"], "git merge --squash try; git commit -m Take; git branch -D try", False),
        ([], "git switch -c older HEAD~", False),
    ],
)
def test_a_merge_counts_only_while_the_project_has_it(person, way, undo, is_lost):
    person.sh("echo W > a.txt", "--name", "s")
    person.containment("merge", "s", *way)
    person.call("sh", "-ec", undo)
    if is_lost:
        assert "unmerged work" in person.containment("discard", "s", "--now", status=125).stderr
    person.containment("prune")
    assert person.states() == {"s": "merged"}
    person.age("s", 8)
    person.containment("prune")
    assert person.states() == ({"s": "kept"} if is_lost else {})


@pytest.mark.slow
def test_what_was_staged_and_then_merged_is_saved(person):
    person.sh("echo first > a.txt; git add a.txt", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.inside("s", "echo second > a.txt; echo n > n; git add -N n")
    person.containment("merge", "s", "--branch", "try")
    assert person.states() == {"s": "merged"}


@pytest.mark.slow_variants
@pytest.mark.parametrize("ending", [("merge",), ("merge", "--branch", "b"), ("discard", "--yes")])
def test_after_any_ending_the_work_has_a_week(person, ending):
    person.sh("echo W > w; git add w; git commit -qm One; git commit -q --amend -m Two", "--name", "s")
    person.containment(*ending)
    person.age("s", 6)
    assert "discard NAME --now" in person.containment("prune").stderr
    assert person.states() == {"s": "discarded" if "discard" in ending else "merged"}
    person.age("s", 8)
    person.containment("prune")
    assert person.states() == {}


@pytest.mark.slow
def test_a_discard_keeps_what_no_checkpoint_holds_for_its_week(person):
    person.sh("echo W > data/new.csv; echo P > node_modules/left/index.js", "--name", "s")
    person.containment("discard", "s", "--yes")
    person.containment("prune")
    assert person.inside("s", "cat data/new.csv node_modules/left/index.js").stdout == "W\nP\n"


def test_held_output_outlasts_the_week_until_it_is_discarded(person):
    person.write({"config.toml": "hold_output = true\n"}, under=person.config)
    person.sh("echo result", "--name", "s")
    person.age("s", 30)
    person.containment("prune")
    assert person.containment("release", "s", "--yes").stdout == "result\n"


@pytest.mark.slow
def test_discard_now_deletes_for_good_and_asks_first(person):
    person.sh("echo W > w", "--name", "s")
    person.sh("true", "--name", "idle")
    assert "needs a session's name" in person.containment("discard", "--now", status=125).stderr
    assert "unmerged work" in person.containment("discard", "s", "--now", status=125).stderr
    person.containment("discard", "s", "--now", "--yes")
    person.containment("discard", "idle", "--now")
    running = person.start("run", "--name", "s", "--", "cat")
    eventually(lambda: person.states() == {"s": "running"})
    person.containment("discard", "s", "--now", "--yes")
    running.wait(60)
    assert not list((person.state / "sessions").iterdir())


@pytest.mark.slow_variants
@pytest.mark.both_users
@pytest.mark.parametrize("parts", [["tree"], ["tree", "git", "helper"], ["helper"]])
def test_a_worktree_that_was_deleted_on_the_host_is_rebuilt(person, parts):
    person.sh(f"{COMMIT}; echo more > more", "--name", "s")
    for part in parts:
        shutil.rmtree(person.state / "sessions/s/workspace" / part)
    assert person.inside("s", "git status --short; git log -1 --format=%s").stdout == "?? more\nWork\n"
    person.containment("merge", "s")
    assert person.git("ls-files").split() == [".gitignore", "README.md", "a.txt", "more", "w"]
    assert person.states() == {"s": "merged"}


@pytest.mark.slow
def test_with_a_full_disk_space_can_still_be_freed(person):
    disk = person.root / "disk"
    disk.mkdir()
    person.environment["XDG_STATE_HOME"] = str(disk)
    script = f"""
        c() {{ {sys.executable} -m containment "$@"; }}
        free() {{ df --output=avail {disk} | tail -1; }}
        fill() {{ cat /dev/zero >> {disk}/filler 2>/dev/null || test $(free) = 0; }}
        for name in big kept; do c run --name $name -- sh -c 'head -c 2000000 /dev/urandom > file'; done
        c run --name idle -- sh -c 'head -c 500000 /dev/urandom > ~/junk'
        head -c 500000 /dev/zero > {disk}/containment/sessions/kept/workspace/store/objects/pack/tmp_pack_x
        fill; c prune; test $(free) -gt 950; test -z "$(find {disk} -name tmp_pack_x -o -name junk)"
        fill; c discard big --yes && exit 1; c discard big --now --yes; test $(free) -gt 3900
        fill; c diff kept --stat; c ls
    """
    small = f"mount -t tmpfs -o size=24m tests {disk}\n{script}"
    result = person.call("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", small)
    assert "discard NAME --now" in result.stderr
    assert "added  binary  file" in result.stdout and "big" not in result.stdout.split("NAME")[-1]
