import re
import tracemalloc

import pytest

from containment.events import Event
from containment.terminal.outer import Traits
from containment.tui import status, themes, traffic
from containment.tui.feed import SessionSnapshot
from containment.tui.keymap import SESSION_ACTIONS, Keymap, parse_key
from containment.tui.layout import pane_size
from tests.support.person import eventually
from tests.support.terminal import DOWN, ESCAPE, HOME

HOSTILE = "[red]\x1b]2;x\a\u202e[/]"
SPELT = r"[red]\x1b]2;x\x07<U+202E>[/]"


def test_text_from_inside_is_plain_text_in_every_panel(stage):
    stage.notices.append(f"notice{HOSTILE}")
    stage.status["lacking"] = [f"gap{HOSTILE}"]
    terminal, emit = stage.open_probe(size=(200, 70)), stage.journal.emit
    fields = {name: name + HOSTILE for name in ("detail", "reason", "process")}
    stage.ask("r1", f"ask{HOSTILE}", warnings=[f"warning{HOSTILE}"], **fields)
    stage.open_door("g1", f"door{HOSTILE}", usage=f"usage{HOSTILE}")
    emit(Event.CONNECTION, id=1, host=f"host{HOSTILE}", port=1, verdict="deny", rule=f"rule{HOSTILE}")
    emit(Event.HTTP, id=1, host=f"host{HOSTILE}", port=1, method="GET", path=f"path{HOSTILE}")
    emit(Event.TOOL, name="bash", summary=f"tool{HOSTILE}")
    emit(Event.LIMIT, limit="memory", text=f"limit{HOSTILE}")
    stage.change((f"file{HOSTILE}", "added", 1, 0))
    for keys, names in (
        ("\x1c", "notice limit ask door host tool"),
        ("a" + HOME, "detail reason process warning"),
        ("a" + HOME + DOWN, "usage"),
        ("n" + DOWN + "\r" + DOWN, "rule path"),
        ("c", "file"),
        ("s", "gap"),
    ):
        terminal.command(keys)
        terminal.wait_for(*(name + SPELT for name in names.split()))
    assert "\u202e".encode() not in terminal.output and b"\x1b]2;x" not in terminal.output


def test_the_notices_of_a_start_wait_for_the_agent_and_the_person_and_can_be_read_again(stage):
    stage.notices.append("Hidden: .env")
    terminal = stage.open("sh", "-c", r"stty -echo; read _; printf '\033[?1049h\033[2Jdrawn'; read _")
    terminal.wait_for("Hidden: .env", "1 notice")
    terminal.type("\r")
    terminal.wait_for("drawn", "Hidden: .env")
    terminal.command("n")
    terminal.wait_for_absence("Hidden: .env")
    terminal.click("1 notice")
    terminal.wait_for("Session staged", "Hidden: .env")
    terminal.wait_for_absence("1 notice")
    terminal.type("\x03\x03\r")
    assert terminal.wait_for_exit() == 0 and "containment: Hidden: .env" in terminal.screen


def test_a_key_that_the_person_gave_to_another_action_stays_theirs():
    keymap = Keymap(keys={"diff": "l"})
    assert (keymap.key("diff"), keymap.key("left-out"), keymap.problems) == ("l", "L", [])


def test_use_limits_gaps_and_a_freeze_show_in_the_status_bar(stage):
    stage.status |= {
        "limits": {"memory": 1 << 30},
        "usage": {"memory": 1000 << 20},
        "lacking": ["no Landlock"],
    }
    terminal = stage.open_probe(size=(200, 50))
    terminal.wait_for("staged", "bwrap · standard", "! 1 gap", "mem 1000 MiB/1 GiB !")
    stage.journal.emit(Event.LIMIT, limit="budget", text="It is spent.")
    terminal.wait_for("budget limit hit")
    stage.journal.emit(Event.GRANT, id="g1", kind="budget")
    terminal.wait_for_absence("budget limit hit")
    stage.journal.emit(Event.LIMIT, limit="memory", text="A process was ended.")
    terminal.wait_for("memory limit hit", "A process was ended.")
    stage.status["frozen"] = True
    stage.journal.emit(Event.FREEZE)
    terminal.click("FROZEN")
    assert stage.next_call() == ("thaw", {})
    terminal.click("1 gap")
    terminal.wait_for("! no Landlock", "1000 MiB of 1 GiB")


def test_a_narrow_status_bar_keeps_what_is_urgent_and_counts_the_doors_it_hides():
    grants = [{"kind": "net", "target": f"host{n}.test", "remaining": 60, "once": False} for n in range(9)]
    snapshot = SessionSnapshot({"name": "n" * 48, "backend": "bwrap", "level": "standard"}, [{}], grants)
    for width in (40, 80, 200):
        bar = status.fit(status.bar_items(snapshot, Keymap(), status.ViewState()), width)
        hidden = re.search(r"\+(\d)✓", bar.plain)
        assert bar.cell_length == width and "1 waiting" in bar.plain
        assert bar.plain.count("1m") + int(hidden[1] if hidden else 0) == 9


def test_a_narrow_status_bar_names_the_grants_that_have_no_countdown():
    grants = [{"kind": "package", "target": it, "remaining": None, "once": False} for it in ("jq", "figlet")]
    items = status.bar_items(SessionSnapshot({}, [], grants), Keymap(), status.ViewState())
    assert "✓ jq  ✓ figlet " in status.fit(items, 32).plain


def connections(count, hosts):
    for id in range(count):
        place = {"id": id, "host": f"h{id % hosts}.test", "port": 443}
        yield place | {"event": "connection", "verdict": "allow", "reason": "rule"}
        yield place | {"event": "traffic", "sent": 512, "received": 512, "closed": id % 2}


@pytest.mark.slow
def test_a_hundred_thousand_events_are_all_counted_and_typing_goes_on(stage):
    lines = (str(entry).replace("'", '"') + "\n" for entry in connections(50_000, 2))
    stage.folder.journal.write_text("".join(lines))
    terminal = stage.open_probe()
    assert stage.take_heard() == b""
    terminal.wait_until(lambda: terminal.screen.count("25,000×  24.4 MiB") == 2)


def test_a_flood_of_hosts_takes_bounded_memory():
    summed, sizes = traffic.Traffic(), []
    tracemalloc.start()
    for number, entry in enumerate(connections(18_000, 18_000), 1):
        summed.take(entry)
        if number % 12_000 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(summed.hosts) == traffic.MAX_HOSTS and sizes[2] < 1.2 * sizes[1] < 15e6


def test_a_service_has_a_row_of_its_own_beside_a_port_of_the_host():
    summed = traffic.Traffic()
    for id, fields in enumerate([{"service": "db"}, {}]):
        summed.take({"event": "connection", "id": id, "host": "localhost", "verdict": "allow"} | fields)
        summed.take({"event": "traffic", "id": id, "host": "localhost", "sent": 10 + id, "closed": True})
    rows = [(host.name, host.sent, host.is_host) for host in summed.hosts.values()]
    assert rows == [("service db", 10, False), ("localhost", 11, True)]


def test_routine_refusals_and_failures_are_told_from_denials():
    summed = traffic.Traffic()
    for id, (host, fields) in enumerate(
        [
            ("model", {"verdict": "allow", "reason": "rule"}),
            ("model", {"verdict": "deny", "reason": "side-path"}),
            ("telemetry", {"verdict": "deny", "reason": "side-host"}),
            ("down", {"verdict": "allow", "reason": "rule", "error": "refused"}),
        ]
    ):
        summed.take({"event": "connection", "id": id, "host": host} | fields)
    assert [host.verdict for host in summed.hosts.values()] == ["allow", traffic.ROUTINE, traffic.FAILED]


def test_keys_are_remapped_and_help_and_the_palette_list_every_action(stage):
    settings = '[tui]\nprefix = "Ctrl+G"\n[tui.keys]\nhelp = "h"\nfreeze = "F5"\nquitt = "x"\n'
    stage.person.write({"config.toml": settings}, stage.person.config)
    terminal = stage.open_probe(size=(200, 80))
    terminal.wait_for("quitt: there is no such action", "Ctrl+G h help")
    terminal.type("\x1c\x07")
    terminal.wait_for("F5 freeze")
    terminal.type("h")
    terminal.wait_for(*(action.title for action in SESSION_ACTIONS))
    terminal.type("\x07p")
    terminal.wait_for("Search the actions")
    terminal.type("\x1b[<0;1;50M\x1b[<0;1;50m" * 2)
    terminal.wait_for_absence("Search the actions")
    terminal.type("\x07p")
    terminal.wait_for("Search the actions", "Ctrl+G F5", "Ctrl+G [")
    terminal.paste("freeze the")
    terminal.wait_for_absence("Zoom the agent")
    terminal.wait_for("Freeze the sandbox")
    terminal.type("\r")
    assert stage.next_call() == ("freeze", {})
    assert stage.take_heard() == b"\x1c"


def test_keys_are_read_as_people_write_them_and_bad_ones_are_named():
    assert {parse_key(it) for it in ("Ctrl+\\", "ctrl+backslash", "C-\\", "^\\")} == {"ctrl+\\"}
    assert [parse_key(it) for it in ("X", "shift+x", "+", "-", "hyper+x", "")] == [
        "X",
        "X",
        "+",
        "-",
        None,
        None,
    ]
    keymap = Keymap("a", {"zoom": "n", "diff": "nonsense", "quit": "c", "changes": "q"})
    assert [problem.partition(":")[0] for problem in keymap.problems] == [
        "tui.prefix",
        "tui.keys.diff",
        "tui.keys.zoom",
    ]
    assert [keymap.chord(it) for it in ("zoom", "quit")] == ["Ctrl+\\ z", "Ctrl+\\ c"]


def colours(terminal):
    styles = {run.style for row in terminal.rows[1:] for run in row}
    return {colour for style in styles for colour in (style.foreground, style.background)}


def test_an_own_theme_is_chosen_and_kept_and_a_bad_one_is_survived(stage):
    person = stage.person
    mine = 'primary = "#010203"\nbackground = "#040506"\n' + "".join(
        f'{name} = "white"\n' for name in ("success", "warning", "error", "foreground")
    )
    person.write({"themes/mine.toml": mine, "themes/bad.toml": 'primary = "bleu"'}, person.config)
    terminal = stage.open_probe(env={"COLORTERM": "truecolor"})
    terminal.wait_for("bad.toml", "not a colour")
    terminal.command("t")
    terminal.wait_for("high-contrast")
    terminal.paste("mine")
    terminal.wait_for_absence("high-contrast")
    terminal.wait_until(lambda: terminal.screen.count("mine") == 2)
    terminal.type("\r")
    eventually(lambda: {(1, 2, 3), (4, 5, 6)} <= colours(terminal))
    eventually(lambda: "mine" in "".join(it.read_text() for it in person.config.glob("managed.toml")))
    stage.say("\x1b[31mred")
    terminal.wait_until(lambda: terminal.rows[1][0].style[:2] == (1, None))  # the pane keeps the person's


def test_no_color_is_honoured(stage):
    terminal = stage.open_probe(env={"NO_COLOR": "1"})
    stage.ask("r1", "a.test")
    terminal.wait_for("a.test")
    terminal.command("a")
    terminal.wait_for("▌? net a.test", "5 min")
    assert colours(terminal) == {None}
    terminal.type(ESCAPE)


def test_the_shipped_themes_load_and_the_default_follows_the_terminal(as_person):
    found, problems = themes.load_themes()
    assert not problems and found.keys() > {"terminal", "dark", "light", "high-contrast"}
    fitted = themes.fit(
        found["terminal"], Traits((0, 0, 0), (255, 255, 255), {3: (255, 255, 0), 1: (170, 0, 0)})
    )
    assert (fitted.dark, fitted.error, fitted.warning) == (False, "ansi_red", "#B2B200")


@pytest.mark.parametrize(
    "stored", ["", "[]", '{"format": 9}', '{"format": 1, "zoomed": false, "width": -5e9}']
)
def test_a_damaged_layout_is_ignored(as_person, stored):
    as_person.write({"layout.json": stored}, as_person.state)
    assert (pane_size(200, 50), pane_size(80, 24), pane_size(0, 0)) == ((140, 49), (80, 23), (1, 1))


def test_a_window_of_any_size_is_survived(stage):
    terminal = stage.open_probe()
    stage.ask("r1", "世" * 90)
    terminal.wait_for("1 waiting")
    for columns, rows in ((1, 1), (9, 4), (121, 5)):
        terminal.resize(columns, rows)
        eventually(
            lambda columns=columns, rows=rows: stage.agent.getwinsize() == pane_size(columns, rows)[::-1]
        )
        for keys in ("a", "a2", "n", "?", "s"):
            terminal.command(keys)
            terminal.wait_until_read()
    terminal.resize(140, 40)
    terminal.wait_for("Session staged", "Esc close", "ready")
