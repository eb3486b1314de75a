"""A day's work on each remote backend: real opencode, a real cluster or sshd, and a scripted model."""

import json

import pytest

from tests.support.box import Box
from tests.support.cluster import give_cluster
from tests.support.model import Model, Shell
from tests.support.person import eventually
from tests.support.sshd import give_ssh_engine
from tests.support.terminal import YES, Terminal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

KEY, PROMPT, ANSWER = "sk-ant-made-up-for-the-journey", "name the heron", "The heron is called Ada."


def known_to_the_cluster(person):
    """All that etcd has ever held, the node's logs, and the containers' settings. The pod logs nothing."""
    pod_logs = f"cat /var/log/pods/{person.namespace.name}_*/*/*.log"
    assert person.cluster.on_node("sh", "-c", pod_logs) == ""
    places = ("etcd/member/wal/*.wal", "*.log", "/run/containerd/*.task/*/*/config.json")
    return [person.cluster.on_node("sh", "-c", f"cat {files} | tr -d '\\0'") for files in places]


def known_to_the_engine(person):
    """The containers' settings, the commands that were run, and the engine's log."""
    engine = person.engine
    described = [engine.api.inspect_container(name) for name in engine.containers()]
    commands = [engine.api.exec_inspect(each) for it in described for each in it["ExecIDs"] or ()]
    assert {it["HostConfig"]["LogConfig"]["Type"] for it in described} == {"none"}
    return [json.dumps([described, commands, engine.logins.read_text(), (engine.folder / "log").read_text()])]


@pytest.mark.parametrize(
    ("give", "known_there", "containers"),
    [
        pytest.param(give_cluster, known_to_the_cluster, lambda it: it.namespace.pods(), id="kubernetes"),
        pytest.param(give_ssh_engine, known_to_the_engine, lambda it: it.engine.containers(), id="ssh"),
    ],
)
def test_opencode_from_a_prompt_through_a_resume_to_the_merge(person, request, give, known_there, containers):
    give(person, request)
    with Model(person.root) as model:
        model.script(Shell("echo Ada > heron.txt; env"), ANSWER, Shell("echo Bo >> heron.txt"), "Named both.")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": KEY}
        agent = person.mounted_agent("opencode")

        with Terminal(person, "--name", "birds", *person.flags, *model.flags, *agent) as terminal:
            terminal.wait_for("Ask anything", timeout=300)
            ask(terminal, PROMPT, ANSWER)
            for text in known_there(person):
                found = [it for it in ("containment-birds", KEY, PROMPT, ANSWER, "heron.txt") if it in text]
                assert found == ["containment-birds"]
            terminal.quit()
            terminal.wait_for("heron.txt", "keep for later", timeout=120)
            terminal.type("q")
            terminal.wait_for_exit()
        eventually(lambda: not containers(person))
        assert not (person.repository / "heron.txt").exists()

        with Terminal(person, "resume", "birds") as terminal:
            terminal.wait_for(PROMPT, ANSWER, timeout=300)
            ask(terminal, "and its mate", "Named both.")
            terminal.quit()
            terminal.wait_for("heron.txt", "keep for later", timeout=120)
            terminal.type("m")
            terminal.wait_for("One commit")
            terminal.type(YES)
            terminal.wait_for_exit()

    assert (person.repository / "heron.txt").read_text() == "Ada\nBo\n"
    assert person.git("status", "--porcelain") == "" and person.states() == {"birds": "merged"}
    assert model.keys == {KEY} and "ANTHROPIC_API_KEY=" in model.heard and KEY not in model.heard
    eventually(lambda: not containers(person))


def ask(terminal, prompt, answer):
    terminal.type(prompt)
    terminal.wait_for(prompt)
    terminal.type("\r")
    terminal.wait_for(answer, timeout=200)


def test_saved_work_outlasts_a_cut_then_the_pod_then_the_cluster(person, request):
    give_cluster(person, request)
    box = Box(person, *person.flags)
    box.ok("echo before > work")
    person.link.cut()
    box.send("echo during >> work; echo said > ~/conversation")
    person.link.mend()
    assert box.receive().status == 0
    assert "+during" in box.host("diff").stdout
    eventually((person.state / "sessions/box/home/conversation").exists)

    person.namespace.kubectl("delete", "pods", "--all", "--wait=false")
    assert box.process.wait(120) == 125
    assert "deleted" in box.finish()
    person.link.cut()
    assert "+during" in box.host("diff").stdout
    person.link.mend()
    assert person.inside("box", "cat ~/conversation; echo after >> work").stdout == "said\n"

    person.link.cut()
    box.host("merge")
    assert (person.repository / "work").read_text() == "before\nduring\nafter\n"
