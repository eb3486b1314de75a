"""The wall and its proof in real pods: ours, the cluster's, and none."""

import re

import pytest

from containment.sandbox.remote.wall import CLUSTERS_WALL, OUR_WALL
from tests.checks.test_verify import verify, weaken
from tests.support.cluster import API_PORT, KUBECTL, NODE_ADDRESS, give_cluster
from tests.support.person import eventually

pytestmark = pytest.mark.heavy
DIAL = "import socket, sys; print(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))))"
AGENT = f"""
python3 -c '{DIAL}' {NODE_ADDRESS} {API_PORT}
getent hosts example.test
python3 -uc 'import signal, socket; s = socket.create_server(("", 8000)); print("up"); signal.pause()' &
read line
"""
# Of each process that the agent did not start: the relay, and the passer, which is not behind the wall.
OTHERS_MEMORY = """
for pid in $(ps -eo pid=,ppid= | sed -n 's/ 0$//p') self; do
    (exec 3</proc/$pid/mem) 2>/dev/null && echo open || echo closed
done
"""


def the_pod(person):
    return eventually(lambda: [it for it in person.namespace.pods() if it["status"].get("podIP")])[0]


def test_our_wall_closes_the_pod_both_ways_and_stays_after_a_cut(person, request):
    give_cluster(person, request)
    session = person.start("run", *person.flags, "--name", "walled", "--", "sh", "-c", AGENT)
    said = [session.stdout.readline().split() for _ in range(3)]
    assert said == [["101"], ["127.64.0.1", "example.test"], ["up"]], session.communicate()
    assert OUR_WALL.enforced[0] in person.log("walled", "start")[0]["enforced"]

    pod = the_pod(person)
    helper = "exec", pod["metadata"]["name"], "--container=helper", "--", "python3", "-c", DIAL
    assert person.namespace.kubectl(*helper, NODE_ADDRESS, str(API_PORT)) == "0\n"
    assert person.namespace.kubectl(*helper, "127.0.0.1", "8000") == "0\n"
    for port in ("8000", "443"):  # the agent's server, and the relay's
        assert person.cluster.on_node("python3", "-c", DIAL, pod["status"]["podIP"], port) == "111\n"

    person.link.cut()
    person.link.mend()
    script = f"python3 -c '{DIAL}' {NODE_ADDRESS} {API_PORT}; {OTHERS_MEMORY}"
    after = eventually(lambda: person.inside("walled", script, status=None).stdout).split()
    assert (after[0], set(after[1:-1]), after[-1]) == ("101", {"closed"}, "open")


def test_without_a_wall_the_agent_does_not_start(person, request):
    give_cluster(person, request)
    person.configure('kubernetes.runtime_class = "gvisor"')
    result = person.sh("echo started", *person.flags, status=125)
    said = " ".join(result.stderr.split())
    assert f"the node at {NODE_ADDRESS} (TCP, UDP)" in said and "NetworkPolicy" in said
    assert not result.stdout
    assert all("deletionTimestamp" in pod["metadata"] for pod in person.namespace.pods())


def test_the_clusters_own_wall_will_do(person, request):
    """This cluster enforces no NetworkPolicy, so the pod is taken off its bridge before any command runs."""
    give_cluster(person, request)
    person.configure('kubernetes.runtime_class = "gvisor"')
    closed = person.root / "closed"
    wait = f'case "$*" in *=sandbox*) until [ -e {closed} ]; do sleep 0.05; done;; esac'
    person.write({"waiting/kubectl": f'#!/bin/sh\n{wait}\nexec {KUBECTL} "$@"\n'}, person.root)
    (person.root / "waiting/kubectl").chmod(0o755)
    person.environment["PATH"] = f"{person.root}/waiting:{person.environment['PATH']}"
    session = person.start("run", *person.flags, "--name", "theirs", "--", "echo", "started")

    name = the_pod(person)["metadata"]["name"]
    attached = person.cluster.on_node("grep", "-rh", name, "/var/lib/cni/results")
    link = re.search(r"veth\w+", attached)[0]
    person.cluster.on_node("ip", "link", "set", link, "nomaster")
    closed.touch()
    output, errors = session.communicate(timeout=100)
    assert (output, session.returncode) == ("started\n", 0), errors
    assert "the internet was not tried" in errors and "ignore the proxy have no network" in errors
    start = person.log("theirs", "start")[0]
    assert CLUSTERS_WALL.enforced[0] in start["enforced"] and CLUSTERS_WALL.lacking[0] in start["lacking"]


def test_verify_finds_each_breach_of_a_weakened_pod(person, request):
    give_cluster(person, request)
    weaken(person, "a_pod_is_open_gets_secrets_and_stays")
    verdicts = verify(person, *person.flags, "--only=remote", status=1)
    assert list(verdicts.values()) == ["breach"] * 6, verdicts
