"""`containment fork`: what arrives, what does not, and that the two go their own ways."""

import json
import marshal
import os
import stat

import pytest

from containment.session.forking import copying, making
from containment.session.handle import Session
from tests.support.bench import files_in
from tests.support.box import Box
from tests.support.person import eventually

WORK = """
    set -e
    echo committed > a; git add a; git commit -qm 'Add a'
    echo stashed >> README.md; git stash -q
    echo staged > b; git add b; echo loose > c; mkdir -p build; echo built > build/out
    echo talk > ~/conversation; touch -d 2001-02-03 ~/conversation
"""
LOOK = """
    cat a b c build/out ~/conversation; date -r ~/conversation +%F
    git log --format=%s; git status --short; git stash list --format=%H
"""


@pytest.fixture(autouse=True)
def ignoring(person):
    person.commit({".gitignore": "build/\nnode_modules/\nlocal/\n"})


def fork(person, *words):
    return person.containment("fork", *words).stdout.removesuffix("\n")


def changed(person, name):
    return [line.split()[-1] for line in person.containment("diff", name, "--stat").stdout.splitlines()]


def folder(person, name):
    return person.state / "sessions" / name


def writable_inodes(root):
    found = (os.lstat(f"{top}/{name}") for top, _, names in os.walk(root) for name in names)
    return {it.st_ino for it in found if it.st_mode & 0o222}


@pytest.mark.slow
@pytest.mark.parametrize("state", ["kept", "running"])
def test_a_fork_has_the_same_files_and_outlives_its_original(person, state):
    box = Box(person, name="one")
    box.ok(WORK)
    seen = box.ok(LOOK)
    if state == "kept":
        box.finish()
    assert fork(person, "one") == "one-2"
    assert person.states() == {"one": state, "one-2": "kept"}
    assert not writable_inodes(folder(person, "one")) & writable_inodes(folder(person, "one-2"))
    assert person.containment("diff", "one-2").stdout == person.containment("diff", "one").stdout
    assert [it["fork"] for it in person.log("one", "fork")] == ["one-2"]

    person.inside("one-2", "echo more > only-here")
    assert changed(person, "one") == ["a", "b", "c"]
    person.containment("discard", "one", "--now", "--yes")
    assert person.inside("one-2", f"rm only-here; {LOOK}").stdout.strip() == seen
    said = person.inside("one-2", "git branch --format '%(HEAD)%(refname:short)'; git fsck --no-dangling")
    assert said.stdout.split() == ["*containment/one-2", "main"]
    person.containment("merge", "one-2", "--commits")
    assert "Add a" in person.git("log", "--format=%s")
    assert (person.repository / "c").read_text() == "loose\n"


@pytest.mark.slow
def test_odd_files_arrive_as_they_are_and_no_link_is_followed(person):
    person.write({"secret": "the host's"}, person.home)
    make = f"""
        set -e; cd; ln -s {person.home}/secret link; ln -s {person.home} folder-link; mkfifo pipe
        echo x > first; ln first second; truncate -s 50G sparse; echo end >> sparse
        head -c 3000000 /dev/urandom > large; printf x > "$(printf 'odd\\377\\nname')"
        mkdir -p shut/in; echo y > shut/in/file; chmod 0 shut/in/file shut/in; chmod 555 shut
        mkdir -p $(printf 'd/%.0s' $(seq 230))
    """
    look = """
        cd; stat -c '%N %A %h %Y %s' link folder-link first second sparse large odd*
        stat -c %A pipe shut shut/in
        tail -c 4 sparse; cksum large; chmod 700 shut/in; stat -c %A shut/in/file
        chmod 600 shut/in/file; cat shut/in/file
    """
    person.sh(f"touch work; {make}", "--name", "one")
    assert "Not copied, as too deep or another user's: ~/d/d/" in person.containment("fork", "one").stderr
    assert person.inside("one-2", look).stdout == person.inside("one", look).stdout
    home = folder(person, "one-2") / "home"
    assert (home / "link").is_symlink() and stat.S_ISFIFO((home / "pipe").lstat().st_mode)
    assert (home / "sparse").stat().st_blocks < 1000


@pytest.mark.slow
def test_what_was_done_to_a_dependency_folder_comes_along(person):
    names = ("kept/index.js", "gone/index.js", "replaced/old.js", "patched/index.js")
    person.write({"package.json": "{}"} | {f"node_modules/{name}": "theirs\n" for name in names})
    box = Box(person, name="one")
    box.ok("cd node_modules; rm -r gone replaced; mkdir replaced; echo new > replaced/new.js")
    box.ok("echo patch >> node_modules/patched/index.js")
    look = "find node_modules -type f | sort | xargs tail"
    fork(person, "one")
    seen = person.inside("one-2", look).stdout.strip()
    assert seen == box.ok(look) and "patch\n" in seen and "old.js" not in seen
    person.inside("one-2", "echo again >> node_modules/patched/index.js")
    assert box.ok(look) == seen
    assert "node_modules/patched/index.js" in person.containment("diff", "one-2").stderr


def test_only_the_carried_files_that_the_agent_changed_count_as_its_work(person):
    person.write({"local/same": "x", "local/edited": "x"})
    person.write({"config.toml": 'carry = ["local"]\n'}, person.config)
    person.sh("sleep 0.05; echo more >> local/edited", "--name", "one")
    fork(person, "one")
    person.inside("one-2", "cat local/same")
    said = person.containment("diff", "one-2").stderr
    assert "local/edited (changed in what was carried in)" in said and "local/same" not in said


def test_the_persons_ignored_agent_files_stay_out_of_the_diff_however_late_they_are_copied(
    as_person, monkeypatch
):
    as_person.write({"profiles/sh.toml": 'version = 1\nproject = ["NOTES.md"]\n'}, as_person.config)
    as_person.commit({".gitignore": "NOTES.md\n"})
    as_person.write({"NOTES.md": "private\n"})
    assert Box(as_person, name="one").ok("rm .gitignore; cat NOTES.md") == "private"
    Session("one").checkpoint()

    def copy_late(original, record, new, *arguments, **options):
        eventually(lambda: new.workspace._helper.expects)
        return copying.copy_session(original, record, new, *arguments, **options)

    monkeypatch.setattr(making, "copy_session", copy_late)
    assert changed(as_person, making.fork(Session("one")).name) == [".gitignore"]


@pytest.mark.slow
def test_grants_journal_and_the_sessions_own_records_stay_behind(person):
    box = Box(person, "--grant", "net=example.test", "--title", "A task", name="one")
    assert person.json("grants", "one")
    own = ("spend.json", "pull_request.json", "check.json", "mirror.json")
    box.ok("touch work")
    person.write(dict.fromkeys(own, "{}"), folder(person, "one"))
    fork(person, "one", "--name", "two")
    assert not [name for name in own if (folder(person, "two") / name).exists()]
    (event,) = person.log("two")
    assert (event["event"], event["original"], event["checkpoint"]) == ("fork", "one", None)
    person.containment("log", "two", "--verify")
    assert person.json("status", "two")["title"] == "A task"
    process = person.start("resume", "two")
    eventually(lambda: person.log("two", "start"))
    assert person.json("grants", "two") == []
    process.stdin.close()
    process.wait()


@pytest.mark.slow
def test_what_was_merged_is_not_proposed_again(person):
    person.sh("echo 1 > a; git add a; git commit -qm 'Add a'; echo talk > ~/conversation", "--name", "one")
    person.containment("merge", "one")
    assert person.states() == {"one": "merged"}
    fork(person, "one")
    assert person.states()["one-2"] == "kept" and changed(person, "one-2") == []
    assert person.inside("one-2", "cat a ~/conversation; git branch --show-current; echo 2 > b").stdout == (
        "1\ntalk\ncontainment/one-2\n"
    )
    assert changed(person, "one-2") == ["b"]
    person.containment("merge", "one-2", "--commits")
    assert person.git("log", "--format=%s").count("Add a") == 1


@pytest.mark.slow
def test_a_fork_from_a_checkpoint_has_its_files_and_commits(person):
    person.sh("echo 1 > a; git add a; git commit -qm first", "--name", "one")
    early = person.json("checkpoints", "one")[-1]["id"]
    person.inside(
        "one", "echo 2 > a; echo 2 > b; git add .; git commit -qm second; mkdir build; touch build/x"
    )
    said = person.containment("fork", "one", "--checkpoint", early).stderr
    assert "The conversation, the rest of HOME, ignored files" in said and "would undo" not in said
    listed = person.json("checkpoints", "one-2")
    assert (listed[-2]["id"], listed[-1]["label"]) == (early, f"fork of one at {early}")
    look = "cat a; ls . build; git log -1 --format=%s; git status --short --branch"
    assert person.inside("one-2", look).stdout.split() == (
        "1 .: README.md a build build: x first ## containment/one-2".split()  # noqa: SIM905
    )
    assert changed(person, "one") == ["a", "b"]

    person.containment("merge", "one")
    said = person.containment("fork", "one", "--checkpoint", early).stderr
    assert "You merged later work on a, b. Merging the fork would undo that." in said


@pytest.mark.slow
def test_the_work_in_another_worktree_of_a_running_agent_joins_the_forks_diff(person):
    box = Box(person, name="one")
    box.ok("git worktree add -q ~/side; echo x > ~/side/made; git pack-refs --all")
    fork(person, "one")
    assert changed(person, "one-2") == ["made"] and changed(person, "one") == []
    assert person.inside(
        "one-2", "git branch --show-current; git rev-parse -q --verify HEAD"
    ).stdout.startswith("containment/one-2\n")


def test_forks_are_numbered_within_their_family_even_when_made_at_once(person):
    person.sh("touch work", "--name", "issue-7")
    processes = [person.start("fork", "issue-7") for _ in range(2)]
    assert sorted(it.stdout.read() for it in processes) == ["issue-7-2\n", "issue-7-3\n"]
    assert fork(person, "issue-7-2") == "issue-7-4"
    stored = json.loads((folder(person, "issue-7-4") / "fork.json").read_text())
    assert (stored["format"], stored["original"], stored["family"]["name"]) == (1, "issue-7-2", "issue-7")


def test_bad_input_is_refused_and_leaves_nothing(person):
    person.sh("touch work", "--name", "one")
    for words, said in {
        ("nobody",): "No session is called 'nobody'",
        ("one", "--name", "one"): "There is a session called one already",
        ("one", "--name", "../x"): "cannot name a session",
        ("one", "--name", ""): "cannot name a session",
        ("one", "--checkpoint", "c99"): "has no checkpoint 'c99'",
    }.items():
        assert said in person.containment("fork", *words, status=125).stderr
    assert os.listdir(person.state / "sessions") == ["one"] and changed(person, "one") == ["work"]


@pytest.mark.slow
def test_a_killed_fork_leaves_no_session_and_can_be_repeated(person):
    person.sh("touch work", "--name", "one")
    killing = person.git_that(before="kill -9 $PPID", on="read-tree\\ --reset")
    person.inside("one", "git add work; git commit -qm work")
    person.containment("fork", "one", "--checkpoint", "c1", env=killing, status=-9)
    assert folder(person, "one-2").exists() and person.states() == {"one": "kept"}
    assert fork(person, "one") == "one-2" and changed(person, "one-2") == ["work"]


def test_a_worktree_that_was_deleted_on_the_host_is_not_taken_for_the_agents_doing(person):
    person.sh("touch work", "--name", "one")
    person.call("rm", "-r", folder(person, "one") / "workspace/tree")
    fork(person, "one")
    person.inside("one-2", "cat work README.md")
    assert changed(person, "one-2") == ["work"]


@pytest.mark.slow
def test_a_merge_without_a_terminal_names_the_command_that_discards_the_other(person):
    person.sh("touch work", "--name", "one")
    person.sh("touch other", "--name", "unrelated")
    fork(person, "one")
    said = person.containment("merge", "one-2").stderr
    assert "containment discard one\n" in said and "unrelated" not in said
    assert person.states()["one"] == "kept"


@pytest.mark.slow
def test_on_landlock_the_originals_paths_become_the_forks(person):
    make = "echo $PWD/x > ~/noted; ln -s ~/noted ~/link; git worktree add -q ~/side; echo $PWD > ~/side/made"
    box = Box(person, "--backend", "landlock", name="one")
    original = box.ok(f"{make}; pwd")
    assert "Make any virtual environment again" in person.containment("fork", "one").stderr
    person.containment("discard", "one", "--now", "--yes")
    look = "cat ~/link made; git -C ~/side status --short"
    assert person.inside("one-2", look).stdout.splitlines() == [
        f"{folder(person, 'one-2')}/workspace/tree/x",
        original,  # the work is not rewritten
        "?? made",
    ]


@pytest.mark.slow
def test_many_files_arrive_and_are_not_read_again_though_a_change_still_shows(person):
    person.commit({f"part{number % 40}/{number}": f"{number:04}" for number in range(2500)})
    box = Box(person, name="one")
    box.ok("mkdir build; for n in $(seq 9); do mkdir build/$n; ln part1/1 build/$n/link; done")
    box.ok("cp -p part2/2 ~/was; printf XXXX > part2/2; touch -r ~/was part2/2")  # the same size and time
    box.host("checkpoints")  # the original now lacks the hashes of 200 files at most
    fork(person, "one")
    assert changed(person, "one-2") == ["part2/2"]
    trees = (folder(person, name) / "workspace/tree" for name in ("one", "one-2"))
    assert files_in(next(trees)) == files_in(tree := next(trees))
    assert (tree / "part1/1").stat().st_nlink == 10
    assert len(marshal.loads((tree.parent / "helper/hashes").read_bytes())) > 2250


@pytest.mark.parametrize("meanwhile", ["sync", "rollback"])
def test_the_copy_starts_over_if_the_original_is_changed_from_outside_meanwhile(
    as_person, monkeypatch, meanwhile
):
    box = Box(as_person, name="one")
    box.ok("touch work")
    as_person.commit({"newer": "the person's\n"})
    ask, pending = copying._ask_helper, [(meanwhile, "c1") if meanwhile == "rollback" else (meanwhile,)]

    def ask_then_change(*arguments):
        answer = ask(*arguments)
        if pending:
            box.host(*pending.pop())
        return answer

    monkeypatch.setattr(copying, "_ask_helper", ask_then_change)
    assert making.fork(Session("one")).name == "one-2"
    assert changed(as_person, "one-2") == (["work"] if meanwhile == "sync" else [])


def test_the_results_of_a_read_only_session_come_along(person):
    person.sh("echo found > /output/report", "--read-only", "--name", "one")
    fork(person, "one")
    assert (folder(person, "one-2") / "collected/report").read_text() == "found\n"
