"""Sessions and TUIs that are suspended, upgraded or flooded."""

import os
import signal

import pytest

from containment.inside import procfs
from containment.session.handle import Session
from tests.support.installation import Installation
from tests.support.person import eventually, listener_of
from tests.support.terminal import Terminal


def is_gone(pid):
    return (found := procfs.stat(pid)) is None or found.state in "ZX"


def suspend(terminal):
    terminal.process.kill(signal.SIGTSTP)
    eventually(lambda: procfs.stat(terminal.process.pid).state == "T")


@pytest.mark.parametrize("process", ["host", "supervisor"])
def test_q_stops_a_session_of_which_a_process_is_suspended(person, probe, process):
    with Terminal(person, "attach", "probe") as terminal:
        terminal.wait_for("ready", "bwrap")
        os.kill(getattr(probe, process), signal.SIGSTOP)
        terminal.quit()
        assert terminal.wait_for_exit() == 128 + signal.SIGHUP


def test_stop_leaves_no_suspended_host_behind(person, probe):
    os.kill(host := probe.host, signal.SIGSTOP)
    person.containment("stop", "probe")
    eventually(lambda: is_gone(host))


def test_sigterm_stops_the_session_behind_a_paste_that_is_on_its_way(person, probe):
    with Terminal(person, "attach", "probe") as terminal:
        terminal.wait_for("ready", "bwrap")
        os.kill(probe.host, signal.SIGSTOP)
        terminal.paste("x" * 2_000_000)
        terminal.command("?")
        terminal.wait_for("Esc close")
        terminal.process.kill(signal.SIGTERM)
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
    eventually(lambda: person.states()["probe"] != "running")


def test_a_suspended_tui_is_out_of_view_and_sigterm_still_stops_its_session(person, probe):
    with Terminal(person, "attach", "probe") as terminal:
        terminal.wait_for("ready", "bwrap")
        suspend(terminal)
        asking = person.start("exec", "probe", "--", "containment", "request", "net", "a.test")
        eventually(lambda: person.log("probe", "alert"))
        for number in (signal.SIGTERM, signal.SIGCONT):  # as a shell's `kill %1` does
            terminal.process.kill(number)
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
    assert asking.wait(60)
    eventually(lambda: person.states()["probe"] != "running")


@pytest.mark.slow
def test_an_attached_tui_outlasts_its_installation(person):
    installed = Installation(person)
    person.detach("box", "sh", "-c", "read _; echo 'made = 1' > made.py")
    with installed.in_use(), Terminal(person, "attach", "box", program=installed.command) as terminal:
        terminal.wait_for("bwrap")
        eventually(lambda: len([it for it in person.state.glob("code/*") if "draft" not in it.name]) == 2)
        installed.delete(installed.package)
        terminal.type("\r")
        terminal.wait_for("keep for later", "made = 1")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0


def test_a_later_run_without_a_terminal_has_no_socket_for_one(person, probe):
    person.containment("stop", "probe")
    person.inside("probe", "true")
    assert not (probe.folder / "terminal.sock").exists()


@pytest.mark.slow
def test_wait_ends_for_a_frozen_session_and_for_a_suspended_host(as_person):
    as_person.detach("box", "sh", "-c", "stty raw; yes")
    session = Session("box")
    session.freeze(by="test")
    assert as_person.wait("box") == "needs-you"
    session.thaw(by="test")
    eventually(lambda: session.status()["activity"] == "working")
    os.kill(listener_of(session.folder.terminal), signal.SIGSTOP)
    assert "terminal host is suspended" in as_person.containment("wait", "box", status=125).stderr


@pytest.mark.slow
def test_a_terminal_that_stops_answering_is_out_of_view_until_it_answers_again(person):
    lost, back = "\x1b[O", "\x1b[I"
    script = r"stty raw -echo; printf '\033[?1004h'; while sleep 0.2; do date +%N; done & exec cat > heard"
    person.detach("box", "sh", "-c", script)

    def heard():
        return person.inside("box", "cat heard").stdout

    with Terminal(person, "attach", "box") as terminal:
        terminal.wait_until(lambda: terminal.output.count(b"\x1b[c") > 1, "a question after the first")
        assert lost not in heard()
        terminal.is_mute = True
        eventually(lambda: heard().endswith(lost))
        asking = person.start("exec", "box", "--", "containment", "request", "net", "a.test")
        eventually(lambda: person.log("box", "alert"))
        person.containment("deny", "box", person.json("requests", "box")[0]["id"])
        asking.wait(60)
        terminal.is_mute = False
        eventually(lambda: heard().endswith(lost + back))
