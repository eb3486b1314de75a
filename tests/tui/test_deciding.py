"""Only the person opens a door, and only the one that they chose."""

from types import SimpleNamespace

import pytest

from containment.events import Event
from containment.terminal.keys import Key
from containment.tui.feed import SessionSnapshot
from containment.tui.keyboard import TypingBurst
from containment.tui.panels import approvals
from tests.support.person import eventually
from tests.support.terminal import DOWN, ESCAPE, HOME, UP


def approval(request, seconds, once=False, confirmed=False):
    return "approve", {"request": request, "seconds": seconds, "once": once, "confirmed": confirmed}


def arrive(stage, id, **fields):
    stage.ask(id, f"{id}.test", **fields)
    stage.terminal.wait_for(f"{id}.test")


@pytest.mark.slow
def test_each_answer_has_its_keys_and_none_reaches_the_agent(stage):
    terminal = stage.open_probe()
    denial = {"note": "", "for_session": False}
    answers = {
        "1": ("approve", {"seconds": 300, "once": True}),
        "2222": ("approve", {"seconds": 300, "once": False}),  # a key that is held down
        "3": ("approve", {"seconds": 900}),
        "4": ("approve", {"seconds": 3600}),
        "9": ("approve", {"seconds": None}),
        "tsoon\r\x151h30m\r": ("approve", {"seconds": 5400}),
        "x": ("deny", denial),
        "X": ("deny", denial | {"for_session": True}),
        "mtry the mirror\r": ("deny", denial | {"note": "try the mirror"}),
        "A\x04": ("always_allow", {"downloads_only": True}),
        "A\x19": ("always_allow", {"downloads_only": False}),
    }
    for number, (keys, (method, expected)) in enumerate(answers.items()):
        arrive(stage, id := f"r{number}")
        terminal.command("a" + HOME + keys)
        called, params = stage.next_call()
        assert called == method and params.items() >= expected.items()
        assert params.get("request", params.get("target")) in (id, f"{id}.test")
        assert stage.take_heard() == b""
        stage.withdraw(id)
        terminal.wait_for_absence("1 waiting")


def test_a_request_rings_and_shows_when_zoomed_and_takes_no_key(stage):
    terminal = stage.open_probe(size=(80, 24))
    terminal.type("12")
    stage.ask("r1", "a.test")
    terminal.wait_for("1 waiting")
    terminal.type("349y\r")
    assert stage.take_heard() == b"12349y\r" and not stage.calls
    assert b"\a\x1b]9;[staged] The agent asks for net a.test" in terminal.output


def test_typing_and_pasting_into_the_panel_approve_nothing(stage):
    terminal = stage.open_probe()
    arrive(stage, "r1")
    for typed in (
        "run 2 jobs",
        "A 2",
        "ADD 1 YES\r",
        "j2",
        "? 2",
        "the 9\r\x03",
        "\x1b[200~2\x1b[201~2",
        "\x1b[O2",
    ):
        terminal.command("a" + typed)
    terminal.command("a\x03")
    assert stage.take_heard() == b""
    terminal.paste("\x1ca2")
    assert stage.take_heard() == b"\x1ca2" and not stage.calls
    terminal.command("a3")
    assert stage.next_call() == approval("r1", 900)


def test_a_list_that_shifts_never_changes_what_is_approved(stage):
    terminal = stage.open_probe()
    for id in ("r1", "r2", "r3", "r4"):
        arrive(stage, id)
    terminal.command("a" + DOWN)
    terminal.wait_for("▌? net r2.test")
    stage.withdraw("r1")
    terminal.wait_for_absence("r1.test")
    terminal.type("22")
    assert stage.next_call() == approval("r2", 300)
    terminal.wait_for_absence("r2.test")
    terminal.type(DOWN)
    terminal.wait_for("▌? net r3.test")
    stage.withdraw("r3")
    terminal.wait_for_absence("r3.test")
    terminal.type("2" + DOWN + "4")
    assert stage.next_call() == approval("r4", 3600) and not stage.calls


def test_a_warning_needs_a_second_yes_after_the_whole_text(stage):
    terminal = stage.open_probe(size=(80, 24))
    stage.ask("r1", "echo " + "word " * 400 + "; the-end", kind="command", warnings=["It runs on the host."])
    terminal.wait_for("1 waiting")
    terminal.command("a2y")
    terminal.wait_for("Are you sure?", "more")
    terminal.type("\x1b[6~" * 3)
    terminal.wait_for("the-end", "It runs on the host.", "yes, grant it for 5m")
    assert not stage.calls
    terminal.type("y")
    assert stage.next_call() == approval("r1", 300, confirmed=True)


def test_grants_count_down_extend_and_revoke_and_the_mouse_does_it_too(stage):
    terminal = stage.open_probe()
    stage.open_door("g1", "a.test")
    eventually(lambda: "a.test 4m50s" in terminal.lines[-1])
    stage.grants[0]["remaining"] = 42
    eventually(lambda: "a.test 42s" in terminal.lines[-1])
    terminal.command("a3")
    assert stage.next_call() == ("extend", {"grant": "g1", "seconds": 900})
    terminal.click("revoke")
    assert stage.next_call() == ("revoke", {"grant": "g1"})
    terminal.click("ready")
    assert stage.take_heard() == b""
    stage.ask("r1", "b.test")
    terminal.click("1 waiting ·")
    terminal.wait_for("Esc back")
    terminal.click("? net b.test")
    terminal.click("60 min")
    assert stage.next_call() == approval("r1", 3600)


def test_a_host_is_opened_filtered_allowed_revoked_and_denied_from_its_row(stage):
    terminal, emit = stage.open_probe(size=(200, 50)), stage.journal.emit
    emit(Event.CONNECTION, id=1, host="a.test", port=443, verdict="hold", reason="unlisted", request="r1")
    emit(Event.CONNECTION, id=1, host="a.test", port=443, verdict="allow", reason="grant", grant="g1")
    emit(Event.TRAFFIC, id=1, host="a.test", port=443, sent=1024, received=2048, closed=True)
    emit(Event.TOOL, name="bash", summary="curl b.test:8080")
    emit(Event.CONNECTION, id=2, host="b.test", port=8080, verdict="deny", reason="no-answer")
    stage.open_door("g1", "a.test")
    terminal.wait_for("✓ a.test", "1×     3 KiB", "$ bash curl b.test:8080", "✗ b.test", "1 denied", "1 open")
    terminal.command("na")
    terminal.wait_for("Allow this host?")
    terminal.type("3")
    assert stage.next_call()[1].items() >= {"kind": "net", "target": "b.test:8080", "seconds": 900}.items()
    terminal.type("/allowed\r\r" + DOWN)
    terminal.wait_for(":443 grant g1")
    assert "b.test" not in terminal.screen
    terminal.type(UP + "r")
    assert stage.next_call() == ("revoke", {"grant": "g1"})
    terminal.type("xy")
    assert stage.next_call() == ("block", {"target": "a.test"})
    terminal.type(ESCAPE)
    terminal.wait_for("✗ b.test")


def test_words_typed_into_the_network_panel_allow_nothing(stage):
    terminal = stage.open_probe()
    stage.journal.emit(Event.CONNECTION, id=1, host="a.test", port=443, verdict="deny", reason="unlisted")
    terminal.wait_for("✗ a.test")
    for words in ("sha256", "look at 5m\r", "ana2", "ska2", "\x1b[Oa2"):
        terminal.command("n" + HOME)
        for key in words if words[0] != ESCAPE else (words[:3], *words[3:]):
            terminal.type(key)
            terminal.wait_until_read()
    terminal.type(HOME + "a")
    terminal.wait_for("Allow this host?")
    terminal.type("3")
    assert stage.next_call()[1].items() >= {"target": "a.test:443", "seconds": 900}.items()
    assert not stage.calls


def test_a_request_that_has_just_pushed_a_grant_aside_is_not_chosen(monkeypatch):
    clock, door = [100.0], {"id": "g1"}
    monkeypatch.setattr(approvals, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(approvals.ApprovalsPanel, "show", lambda self, rows, _: setattr(self, "rows", rows))
    owner = SimpleNamespace(session=None, snapshot=SessionSnapshot(grants=[door]))
    panel = approvals.ApprovalsPanel(owner)
    panel.update()
    assert panel.first_choice() == "g1"
    owner.snapshot = SessionSnapshot(requests=[{"id": "r1"}], grants=[door])
    panel.update()
    assert panel.first_choice() is None
    clock[0] += 2
    assert panel.first_choice() == "r1"


def test_the_agents_exit_waits_for_a_sentence_but_not_for_a_command():
    def remaining(*names, gap=0.25):
        burst = TypingBurst()
        for number, name in enumerate(names):
            burst.add(Key(name), number * gap)
        return burst.remaining(len(names) * gap)

    assert remaining("f", "i", "x", "space") == remaining("f", "backspace") == 0.75
    assert (
        remaining("q")
        == remaining(*"exit", "enter")
        == remaining("a", "b", "ctrl+d")
        == remaining("j", "q", gap=2)
        == 0
    )


def test_the_agent_can_draw_nothing_over_what_is_asked(stage):
    terminal = stage.open_probe(size=(140, 24))
    arrive(stage, "r1", warnings=["It is dangerous."])
    family = "\u200d".join("👩" * 15)
    stage.say(f"\x1b[?2027h\x1b[2;96H{family}\x1b[3;1Hdrawn")
    terminal.wait_for("drawn")
    assert "│ ! net r1.test" in terminal.lines[1]
    terminal.command("a2")
    terminal.wait_for("Are you sure?")
    stage.say("\x1b]52;c;aGk=\a\x1b[Hcopied")
    terminal.wait_for("copied")
    assert b"]52;" not in terminal.output
    terminal.type("n\x03")
    terminal.wait_for("The agent copied 2 characters")


def test_all_that_a_package_brings_is_seen_before_a_yes_counts(stage):
    terminal = stage.open_probe(size=(80, 24))
    contents = ["[red]first[/] \x1b[2J", *(f"lib{number}" for number in range(40)), "the last"]
    stage.ask("r1", "ffmpeg", kind="package", contents=contents)
    terminal.wait_for("1 waiting")
    terminal.command("a" + HOME + "9")
    terminal.wait_for("[red]first[/] \\x1b[2J")
    terminal.type("y" + DOWN * 60)
    terminal.wait_for("the last")
    assert not stage.calls
    terminal.type("y")
    called, params = stage.next_call()
    assert called == "approve" and params["seconds"] is None

    stage.withdraw("r1")
    stage.ask("r1", "ffmpeg", kind="package", contents=contents, preparing=True)
    terminal.wait_for_absence("1 waiting")
    terminal.wait_for("preparing ffmpeg")
