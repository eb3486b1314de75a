"""Turns, in real sessions whose shell calls a model with curl."""

import json
import os
import signal

import pytest

from tests.support.box import Box
from tests.support.person import eventually
from tests.support.terminal import ENTER, ESCAPE, YES

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def changed(person, turn, name="box"):
    rows = person.containment("diff", name, "--turn", str(turn), "--stat").stdout.splitlines()
    return [row.split()[-1] for row in rows]


def stored(person, name="box"):
    return json.loads((person.state / f"sessions/{name}/turns.json").read_text())["turns"]


@pytest.mark.slow
def test_each_turn_has_its_own_changes_and_can_be_rolled_back(person, ask):
    hostile = f"Use {SECRET}\n\x1b[2J[b]now\ud800"
    script = f"touch before; {ask(hostile)}; touch a; {ask('only talk')}; {ask('third')}; echo c > c"
    person.sh(f"set -e; {script}", "--name", "box")
    person.inside("box", f"touch between; {ask('fourth')}; echo d > d")
    assert [changed(person, turn) for turn in (1, 2, 3, 4)] == [["a"], [], ["c"], ["d"]]
    assert stored(person)[0]["prompt"] == "Use withheld-by-containment\n\x1b[2J[b]now\ud800"
    assert [(it["number"], it["phase"]) for it in person.log("box", "turn")] == [
        (number, phase) for number in (1, 2, 3, 4) for phase in ("start", "end")
    ]

    lines = person.containment("checkpoints", "box").stdout.splitlines()
    assert [line.partition(": ")[2] or line for line in lines if not line.startswith(" ")] == [
        "Use withheld-by-containment \\x1b[2J[b]now<U+D800>",
        *("only talk", "third", "Outside a turn", "fourth"),
    ]
    listed = person.json("checkpoints", "box")
    assert (listed[0]["turn"], listed[-1]["turn"], listed[-1]["prompt"]) == (None, 4, "fourth")

    said = person.containment("rollback", "box", "--turn", "3").stdout
    assert "before turn 3, and so before 1 later turn" in said
    assert person.inside("box", "echo *").stdout.split() == ["README.md", "a", "before"]
    person.containment("rollback", "box", said.split()[-1])
    assert "between" in person.inside("box", "echo *").stdout
    person.containment("merge", "box")
    assert "+c\n" in person.containment("diff", "box", "--turn", "3").stdout


def test_calls_beside_a_turn_begin_none(person, ask):
    calls = [
        ask("Name this conversation", earlier=(), tools=False),
        ask("the task", earlier=()),
        "touch a",
        ask("the task", earlier=()),  # a retry
        ask("a subagent's task", earlier=()),
        ask("Summarise this", tools=False),
        "touch b",
    ]
    person.sh("; ".join(["set -e", *calls]), "--name", "box")
    assert [turn["prompt"] for turn in stored(person)] == ["the task"]
    assert changed(person, 1) == ["a", "b"]


@pytest.mark.slow
def test_a_turn_ends_when_the_session_is_idle(person, ask):
    person.write({"turn.sh": f"{ask('work')} && touch made"})
    person.detach("box", "sh")
    person.containment("send", "box", "sh turn.sh")
    eventually(lambda: person.log("box", "turn"))
    assert person.wait("box") == "idle"
    person.containment("exec", "box", "--", "touch", "later")
    assert changed(person, 1) == ["made"]


@pytest.mark.slow
def test_an_open_turn_leaves_a_sync_out_and_ends_after_a_kill(person, ask):
    box = Box(person)
    box.ok(f"{ask('work')} && touch a")
    person.commit({"yours": "y\n"})
    box.host("sync")
    assert changed(person, 1) == ["a"] and "(open)" in box.host("diff", "--turn", "1").stderr
    box.ok("touch b")
    os.kill(box.supervisor(), signal.SIGKILL)
    box.process.wait()
    person.containment("rollback", "box", "c1")
    assert changed(person, 1) == ["a", "b"]
    person.inside("box", f"{ask('more')} && touch c")
    assert changed(person, 2) == ["c"]


@pytest.mark.slow
def test_a_turns_checkpoints_are_not_thinned(person, ask):
    box, rewrite = Box(person), "head -c 600000 /dev/urandom > big; git hash-object big"
    blobs = []
    for number in range(5):
        count = len(person.log("box", "checkpoint"))
        box.ok(f"{ask(f'task {number}')}; {rewrite}")
        eventually(lambda count=count: len(person.log("box", "checkpoint")) > count)
        blobs.append(box.ok(rewrite))
    box.finish()
    assert len(person.json("checkpoints", "box")) < 1 + len(person.log("box", "checkpoint"))
    for number, blob in enumerate(blobs, 1):
        assert f"..{blob}" in box.host("diff", "--turn", str(number)).stdout


@pytest.mark.slow
def test_bad_input_and_a_damaged_list_name_the_way_on(person, ask):
    def refusal(*words):
        return person.containment(*words, status=125).stderr

    person.sh("touch a", "--name", "box")
    assert "has no turns" in refusal("diff", "box", "--turn", "1")
    person.inside("box", ask("work"))
    assert "has no turn 0. Its last is 1" in refusal("rollback", "box", "--turn", "0")
    assert "either" in refusal("rollback", "box") and "either" in refusal(
        "rollback", "box", "c1", "--turn", "1"
    )
    assert "cannot go with" in refusal("diff", "box", "--turn", "1", "--unreviewed")

    (file := person.state / "sessions/box/turns.json").write_text('{"format": 1, "turns": [{}]}')
    assert "cannot be read" in refusal("diff", "box", "--turn", "1")
    assert "c2" in person.containment("checkpoints", "box").stdout
    person.inside("box", f"{ask('again')}; touch b")
    assert changed(person, 1) == ["b"] and list(file.parent.glob("turns-unread-*"))


@pytest.mark.slow
def test_a_fork_gets_the_marks_and_the_turns_up_to_its_checkpoint(person, ask):
    person.sh(f"{ask('one')}; touch a; {ask('two')}; touch b", "--name", "box")
    (person.state / "sessions/box/seen.json").write_text("marks")
    person.containment("fork", "box", "--name", "whole")
    person.containment("fork", "box", "--name", "early", "--checkpoint", stored(person)[1]["start"])
    person.inside("early", f"{ask('another way')}; touch c")
    assert [changed(person, turn, "whole") for turn in (1, 2)] == [["a"], ["b"]]
    assert [changed(person, turn, "early") for turn in (1, 2)] == [["a"], ["c"]]
    assert (person.state / "sessions/early/seen.json").read_text() == "marks"


@pytest.mark.slow
def test_the_review_shows_a_turn_and_rolls_it_back(person, ask, terminal):
    person.sh(f"{ask('[b]first')}; echo alpha > a; {ask('second')}; echo beta > b", "--name", "box")
    screen = terminal("review", size=(80, 24))
    screen.wait_for("2 files", "2 second", "1 [b]first")
    screen.type("j \tj")  # this rejects b
    screen.wait_for("> [b]first", "+ alpha")
    screen.type("U")
    screen.wait_for("Roll back to before turn 1?", "1 later turn")
    screen.type(ENTER)
    screen.wait_for_absence("Roll back to before")
    screen.type("k")
    screen.wait_for("> second", "+ beta")
    screen.type("U")
    screen.wait_for("Roll back to before turn 2?", "A b")
    screen.type(YES)
    screen.wait_for("Rolled back to before turn 2", "containment rollback box c")
    screen.type(ESCAPE)
    screen.wait_for_absence("2 files")
    assert [file.split()[-1] for file in person.containment("diff", "--stat").stdout.splitlines()] == ["a"]
    person.containment("rollback", "box", stored(person)[1]["end"])
    assert "what you rejected in: b" in person.containment("diff").stderr


@pytest.mark.slow
def test_the_rollback_dialog_is_grouped_by_turn(person, ask, terminal):
    person.write({"turns.sh": f"{ask('first')}; touch a; {ask('second')}; touch b; echo done $((1))"})
    screen = terminal("--name", "box", "sh", "-c", "sh turns.sh; cat", size=(80, 24))
    screen.wait_for("done 1")
    assert person.wait("box") == "idle"
    screen.command("u")
    screen.wait_for("▌ Before turn 2  second", "Before turn 1  first", "A b")
    screen.type(ENTER)
    screen.wait_for("Roll back to before turn 2?")
    screen.type(YES)
    screen.wait_for("Rolled back to before turn 2", "and choose c")
    assert person.inside("box", "echo ?").stdout == "a\n"
