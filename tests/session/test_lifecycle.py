import json
import os
import tarfile

import pytest

from tests.support.box import Box
from tests.support.person import CONTAINMENT, eventually
from tests.support.terminal import Terminal


def test_a_session_runs_is_kept_and_is_merged(person):
    box = Box(person, name="feature")
    box.ok("echo one > file; echo remembered > ~/conversation")
    assert person.states() == {"feature": "running"}
    person.containment("stop")
    assert "containment review feature" in box.finish()
    assert person.states() == {"feature": "kept"}

    resumed = person.containment("resume", "fea", input="cat file ~/conversation; echo two >> file")
    assert resumed.stdout == "one\nremembered\n"
    person.containment("merge")
    assert person.states() == {"feature": "merged"}
    assert (person.repository / "file").read_text() == "one\ntwo\n"
    events = [entry["event"] for entry in person.log("feature")]
    assert events.count("start") == 2 and events[-1] == "merge"


def test_a_session_that_made_nothing_drops_its_worktree_and_keeps_its_conversation(person):
    quiet = person.sh("echo said > ~/conversation", "--name", "idle")
    assert quiet.stderr == "" and person.states() == {"idle": "discarded"}
    assert not list(person.state.rglob("README.md"))
    person.commit({"later": "newer\n"})
    assert (
        person.containment("exec", "idle", "--", "sh", "-c", "cat ~/conversation later").stdout
        == "said\nnewer\n"
    )


@pytest.mark.slow
def test_pruning_never_takes_unmerged_work(person):
    person.sh("echo a > committed; git add .; git commit -qm a; echo b > untracked", "--name", "work")
    person.containment("exec", "work", "--", "true")
    person.sh("echo c > file", "--name", "dropped")
    person.containment("discard", "dropped", "--yes")
    person.sh("true", "--name", "idle")
    person.sh("echo d > file", "--name", "undone")
    person.containment("exec", "undone", "--", "rm", "file")
    person.age("work", 400)

    person.containment("prune")
    assert person.states() == {"work": "kept", "dropped": "discarded", "undone": "discarded"}
    assert "+c" in person.containment("diff", "dropped").stdout

    person.age("dropped", 8)
    person.age("undone", 8)
    os.utime(person.state / "pruned", (0, 0))
    person.sh("true", "--name", "any")
    eventually(lambda: person.states() == {"work": "kept", "any": "discarded"})
    patch = person.containment("diff", "work").stdout
    assert "+a" in patch and "+b" in patch


def test_names_match_by_prefix_and_several_give_a_list(person):
    for name in ("fix-one", "fix-two"):
        person.sh("touch file", "--name", name)
    assert person.json("status", "fix-o")["name"] == "fix-one"
    for words in (["status", "fix"], ["status"]):
        said = person.containment(*words, status=125).stderr
        assert "fix-one" in said and "fix-two" in said


def test_it_starts_in_the_same_subfolder_and_from_another_commit(person):
    person.commit({"sub/file": "old\n"})
    person.commit({"sub/file": "new\n"})
    result = person.sh("pwd; cat file", "--from", "HEAD~", cwd=person.repository / "sub")
    assert result.stdout == f"{person.repository}/sub\nold\n"


def test_values_of_variables_are_never_stored(person):
    result = person.sh("touch file; echo $TOKEN | rev", "--name", "box", "--env", "TOKEN=made-up-value")
    assert result.stdout == "eulav-pu-edam\n"
    assert "TOKEN" in person.log("box", "plan")[0]["environment"]
    assert not [
        path for path in person.state.rglob("*") if path.is_file() and b"made-up-value" in path.read_bytes()
    ]


def test_a_closed_pipe_ends_the_command(person):
    assert person.call("sh", "-c", '"$@" run -- yes | head -1', "sh", *CONTAINMENT).stdout == "y\n"


def test_a_deep_state_folder_still_has_a_control_socket(person):
    person.environment["XDG_STATE_HOME"] = str(person.home / ("deep" * 40))
    Box(person).host("stop")


@pytest.mark.both_users
def test_a_read_only_project_has_its_results_collected(person):
    script = "! touch file 2>/dev/null && cd /output && echo result > report && ln -s /etc link; chmod 0 ."
    said = person.sh(script, "--read-only", "--name", "box").stderr
    collected = person.state / "sessions/box/collected"
    assert str(collected) in said and person.states() == {"box": "kept"}
    assert {path.name for path in collected.iterdir()} == {"report", "NOT-COPIED.txt"}
    assert "link" in (collected / "NOT-COPIED.txt").read_text()


def test_held_output_is_scanned_and_waits_for_the_person(person):
    person.write({"config.toml": "hold_output = true\n"}, under=person.config)
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    held = person.sh(f"echo {key}; exit 3", "--name", "box", status=3)
    assert held.stdout == "" and "stdout, line 1" in held.stderr and key not in held.stderr
    person.containment("prune")
    assert person.containment("release", "box", status=125).stdout == ""
    assert person.containment("release", "box", "--yes").stdout == f"{key}\n"


def test_log_filters_and_follows_and_export_packs_it_all(person):
    box = Box(person)
    follower = person.start("log", "box", "--follow", "--json", "--host", "b.test")
    box.ok("curl -s http://a.test/; curl -s 'http://www.b.test/?token=hidden'; echo work > file")
    assert json.loads(follower.stdout.readline())["host"] == "www.b.test"
    box.finish()
    assert follower.wait() == 0 and "a.test" not in follower.stdout.read()

    box.host("export", "-o", person.root / "out.tar.gz")
    with tarfile.open(person.root / "out.tar.gz") as archive:
        assert b"+work" in archive.extractfile("box/changes.patch").read()
        journal = archive.extractfile("box/journal.jsonl").read()
    assert b"www.b.test" in journal and b"hidden" not in journal
    box.host("log", "--verify")
    path = person.state / "sessions/box/journal.jsonl"
    path.write_bytes(journal.replace(b"a.test", b"c.test"))
    assert "edited" in box.host("log", "--verify", status=1).stderr


def test_a_resume_never_claims_to_hide_history_that_is_there(person):
    person.sh("touch file", "--name", "box")
    assert (
        "whole git history" in person.containment("resume", "box", "--level", "hardened", status=125).stderr
    )
    person.containment("resume", "box", "--offline")


def test_a_resume_is_never_weaker_unasked(person):
    person.write({".containment.toml": 'level = "hardened"\n'})
    person.sh("touch /output/file", "--name", "box")
    (person.repository / ".containment.toml").unlink()
    person.containment("resume", "box")
    assert [start["level"] for start in person.log("box", "start")] == ["hardened", "hardened"]


def test_on_a_terminal_one_yes_releases_held_output(person):
    person.write({"config.toml": "hold_output = true\n"}, under=person.config)
    with Terminal(person, "run", "--", "expr", "6", "*", "7000") as terminal:
        terminal.wait_for("Release it?")
        assert "42000" not in terminal.screen
        terminal.type("y\r")
        terminal.wait_for("42000")
