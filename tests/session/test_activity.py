"""Activity, `wait` and alerts, with a shell and with a scripted agent that has signs of its own."""

import asyncio
import json
import os
import signal

import pytest

from containment.events import Event
from containment.gateway.model_calls import CallUsage, ModelCalls
from containment.policy.policy import Policy
from containment.session.activity import notifiers
from containment.session.activity.alerts import Alerts
from containment.session.activity.tracker import ActivityTracker
from containment.session.handle import Session
from containment.session.messages import ScreenReport
from tests.support.box import Box, odd_number, processes_with
from tests.support.person import eventually, listener_of
from tests.support.terminal import Terminal

ASK = "containment request net docs.test"
PROFILE = """
signs = [
    { activity = "needs-you", screen = '^Sure\\?\\Z' },
    { activity = "working", title = '^busy' },
    { activity = "idle", title = '^ready' },
]
"""
# It throws away what is typed while it loads, and its title alone shows that it works.
AGENT = """#!/bin/bash
read -t 2 -d '' lost
while printf '\\e]0;ready\\a> ' && read task; do
    printf '\\e]0;busy\\a'; sleep 2.5
    printf 'Sure?'; read; echo "did $task"
done
"""


def put_on_path(person, name, script):
    person.write({f"bin/{name}": script}, person.root)
    (person.root / "bin" / name).chmod(0o755)
    person.environment["PATH"] = f"{person.root}/bin:{person.environment['PATH']}"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def alerts(person, name="s"):
    return [entry["kind"] for entry in person.log(name, "alert")]


@pytest.mark.slow
def test_signs_in_the_persons_own_profile(person):
    put_on_path(person, "helper", AGENT)
    person.write({"profiles/helper.toml": PROFILE}, person.config)
    person.detach("s", "helper")
    person.containment("send", "s", "one")
    assert person.wait("s") == "needs-you"
    assert "asking a question" in person.containment("send", "s", "no", status=125).stderr
    person.containment("send", "s", "")
    assert person.wait("s") == "idle"
    assert "did one" in person.peek("s")
    assert alerts(person) == ["needs-you", "finished"]

    for bad, complaint in (("'^busy'", "not a regular expression"), ('"working"', "must be one of")):
        person.write({"profiles/helper.toml": PROFILE.replace(bad, "'('")}, person.config)
        assert complaint in person.containment("--detach", "helper", status=125).stderr


@pytest.mark.slow
def test_a_shell_through_a_silent_command_a_request_and_its_end(person):
    told = person.root / "told"
    command = ["sh", "-c", f"cat >> {told}; pwd > {told}.folder"]
    person.write({"config.toml": f"alerts.command = {json.dumps(command)}\n"}, person.config)
    person.detach("s", "--title", "$(a) title", "sh")
    assert person.wait("s") == "idle"
    assert not alerts(person)

    person.containment("send", "s", "sleep 3; echo $((6 * 7))")
    assert person.wait("s") == "idle"
    assert "\n42\n" in person.peek("s")

    person.containment("send", "s", f"{ASK}; echo $((7 * 7))")
    assert person.wait("s") == person.json("status", "s")["activity"] == "needs-you"
    person.containment("deny", "s", person.json("requests", "s")[0]["id"])
    assert person.wait("s") == "idle"
    assert "\n49\n" in person.peek("s")

    person.containment("send", "s", "exit 3")
    assert person.wait("s") == person.wait("s") == "ended"
    events = list(map(json.loads, eventually(lambda: lines_of(told)[3:] and lines_of(told))))
    assert (
        [event["kind"] for event in events]
        == alerts(person)
        == ["finished", "needs-you", "finished", "ended"]
    )
    assert events[1]["text"] == "A request is waiting: net docs.test"
    assert {"v": 1, "session": "s", "title": "$(a) title", "agent": "sh"}.items() <= events[3].items()
    assert eventually(lambda: lines_of(person.root / "told.folder")) == ["/"]


@pytest.mark.slow
def test_a_silent_program_and_a_shell_within_a_shell_are_idle(person):
    person.detach("silent", "sleep", "600")
    person.detach("nested", "bash", "--norc")
    person.containment("send", "nested", "sh")
    assert person.wait("silent") == person.wait("nested") == "idle"


def test_wait_on_a_run_times_out_outlasts_no_stuck_supervisor_and_sees_a_kill(person):
    box = Box(person)
    assert person.json("status", "box")["activity"] == "working"
    timed_out = box.host("wait", "--timeout", "0.3s", status=124)
    assert not timed_out.stdout and "containment peek box" in timed_out.stderr
    assert "not a length of time" in box.host("wait", "--timeout", "soon", status=125).stderr

    supervisor = listener_of(person.state / "sessions/box/control.sock")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        box.host("wait", "--timeout", "0.3s", status=124)
        waiting = person.start("wait", "box")
    finally:
        os.kill(supervisor, signal.SIGKILL)
    assert (waiting.stdout.read(), waiting.wait()) == ("ended\n", 0)


@pytest.mark.slow
def test_the_desktop_is_told_as_text_unless_that_is_turned_off(person):
    shown = person.root / "shown"
    put_on_path(person, "notify-send", f'#!/bin/sh\nprintf "%s\\n" "$@" >> {shown}\n')
    person.write({"config.toml": "alerts.desktop = false\nalerts.command = ['false']\n"}, person.config)
    person.detach("off", "true")
    assert person.wait("off") == "ended"
    eventually(lambda: "failed with status 1" in str(person.log("off", "notice")))
    assert alerts(person, "off") == ["ended"]

    person.write({"config.toml": ""}, person.config)
    person.write({".containment.toml": f"alerts.command = ['touch', '{person.root}/planted']\n"})
    person.detach("s", "sh", "-c", r"containment request command echo '<b>\a'")
    eventually(lambda: len(lines_of(shown)) >= 4)
    person.containment("stop", "s")
    *options, text = lines_of(shown)
    assert options == ["--app-name=containment", "--", "containment: s"]
    assert text == r"A request is waiting: command echo '&lt;b&gt;\\a'"
    assert not (person.root / "planted").exists()


@pytest.mark.slow
def test_a_session_in_view_raises_no_alert(as_person):
    person = as_person
    with Terminal(person, "--name", "s", "sh", "-c", f"echo ready; read _; {ASK}; read _; {ASK}") as terminal:
        terminal.wait_for("ready")
        terminal.type("\r")
        (request,) = eventually(Session("s").requests)
        assert person.wait("s") == "needs-you"
        assert not alerts(person) and Session("s").claim_alert() is None
    eventually(lambda: not Session("s").status()["attached"])
    person.containment("deny", "s", request["id"])
    person.containment("send", "s", "")
    eventually(lambda: "needs-you" in alerts(person))


class Tracked:
    """A tracker and its alerts, with the journal in a list."""

    def __init__(self, **policy):
        self.events, self.calls = [], ModelCalls()
        self.alerts = Alerts("s", Policy(desktop_alerts=False, **policy), self.emit, dict)
        self.tracker = ActivityTracker(
            self.emit, self.alerts, self.calls, has_tui=True, is_headless=False, is_seen=False
        )
        self.tracker.start()

    def emit(self, event, **fields):
        self.events.append({"event": event, **fields})

    def of(self, event):
        return [entry for entry in self.events if entry["event"] == event]


@pytest.mark.parametrize(("is_reliable", "during_call"), [(False, "working"), (True, "idle")])
def test_a_model_call_is_work_unless_the_signs_are_known_to_show_that(is_reliable, during_call):
    async def play():
        it = Tracked()
        it.tracker.set_screen(ScreenReport("idle", is_reliable, 0))
        assert await it.tracker.wait_until_not_working() == "idle"
        it.calls.begin(usage := CallUsage("model.test"))
        assert it.tracker.activity == during_call
        it.calls.end(usage, was_served=True, with_tool_call=True)
        assert it.tracker.activity == during_call

    asyncio.run(play())


def test_a_flood_is_bounded_and_an_alert_has_one_taker():
    class Asked:
        proposal = type("Proposal", (), {"kind": "net", "target": "a.test"})

    async def play():
        it = Tracked()
        for _ in range(5000):
            it.tracker.set_requests([Asked])
            it.tracker.set_requests([])
        assert 1000 <= len(it.of(Event.ACTIVITY)) < 1100
        assert 10 <= len(it.of(Event.ALERT)) < 20 and len(it.of(Event.LIMIT)) == 1
        it.alerts.raise_alert("ended", "Over.")
        assert (it.alerts.claim(), it.alerts.claim()) == (
            {"session": "s", "kind": "ended", "text": "Over."},
            None,
        )

    asyncio.run(play())


def test_a_command_that_hangs_or_is_missing_is_journalled(monkeypatch):
    monkeypatch.setattr(notifiers, "_TIME_LIMIT", 0.3)
    seconds = odd_number()

    async def notice_of(*command):
        it = Tracked(alert_command=command)
        it.alerts.raise_alert("ended", "Over.")
        await it.alerts.close(may_be_claimed=False)
        return it.of(Event.NOTICE)[0]["text"]

    assert "was killed after" in asyncio.run(notice_of("sh", "-c", f"sleep {seconds} & wait"))
    eventually(lambda: not processes_with(seconds))
    assert "did not start: No such file" in asyncio.run(notice_of("/no/such/program"))
