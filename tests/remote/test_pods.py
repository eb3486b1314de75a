"""The pod of a session on Kubernetes: what it asks for, what it refuses, and the manual's Role."""

import copy
import json
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.policy.plan import Limits, Mount
from containment.sandbox.kubernetes import pod
from containment.sandbox.kubernetes.manifest import additions, pod_manifest
from containment.sandbox.remote.containers import StreamReader
from tests.remote.pods import from_manual, give_role, new_pod, small_layout
from tests.support.cluster import give_cluster
from tests.support.person import eventually


@pytest.fixture
def member(person, request):
    give_cluster(person, request)
    return person


@pytest.mark.heavy
def test_a_whole_session_needs_only_the_manuals_role_and_stays_with_its_context(member):
    give_role(member)
    member.namespace.apply(from_manual("NetworkPolicy"))
    # With this, an unguarded `kubectl delete` would ask, get no answer, and do nothing.
    asking = {"command": "delete", "options": [{"name": "interactive", "default": "true"}]}
    kuberc = {"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference", "defaults": [asking]}
    member.write({".kube/kuberc": json.dumps(kuberc)}, member.home)
    script = "echo said-inside; echo also-said >&2; read line; echo $line > new.txt"
    flags = [*member.flags, "--name", "least", "--env", "GIVEN=given-value", "--memory", "500M"]
    running = member.start("run", *flags, "--", "sh", "-c", script)
    assert running.stdout.readline() == "said-inside\n", running.stderr.read()

    (made,) = eventually(lambda: [it for it in member.namespace.pods() if it["status"]["phase"] == "Running"])
    assert not any(words in json.dumps(made) for words in ("said-inside", "given-value", "serviceaccount"))
    assert not member.namespace.kubectl("logs", made["metadata"]["name"], "--all-containers")
    assert made["spec"]["containers"][1]["resources"]["limits"]["memory"] == "500Mi"
    selected = from_manual("NetworkPolicy")["spec"]["podSelector"]["matchLabels"]
    assert selected.items() <= made["metadata"]["labels"].items()

    member.call("kubectl", "config", "set-context", "--current", "--namespace=elsewhere")
    member.call("kubectl", "config", "unset", "current-context")
    said = running.communicate("work\n", timeout=120)[1]
    assert running.returncode == 0, said
    eventually(lambda: not member.namespace.pods())
    member.containment("merge", "least")
    assert (member.repository / "new.txt").read_text() == "work\n"


@pytest.mark.heavy
def test_awkward_paths_and_arguments_arrive_as_they_are(member, monkeypatch):
    odd = Path("/root/a $(HOSTNAME) $$:b")
    tree = Mount(member.repository, odd, area="tree")
    layout = small_layout(mounts=(tree,), files={odd / "$(HOME)": b""})
    command = ["python3", "-c", "import time; time.sleep(600)", "$(KUBERNETES_PORT) $$"]
    monkeypatch.setattr(type(layout), "sandbox_command", command)
    (running := new_pod(member, monkeypatch)).start_helper_container(layout)
    script = 'stat -c %u,%F "$0" "$0"/*; tr "\\0" "\\n" < /proc/1/cmdline | tail -1; ls /dev | grep termin'
    stream = running.run("sandbox", ["sh", "-c", f"{script}; echo end; read _", str(odd)])
    lines = iter(StreamReader(stream).readline, b"end\n")
    found = [line.decode().strip() for line, _ in zip(lines, range(9), strict=False)]
    stream.close()
    assert found == [f"{layout.uid},directory", f"{layout.uid},regular empty file", command[-1]]


@pytest.mark.heavy
def test_it_fails_closed_if_the_containers_start_in_another_order(member, monkeypatch):
    def reversed_manifest(*arguments):
        (manifest := pod_manifest(*arguments))["spec"]["containers"].reverse()
        return manifest

    monkeypatch.setattr(pod, "pod_manifest", reversed_manifest)
    with pytest.raises(ContainmentError, match="did not start"):
        new_pod(member, monkeypatch).start_helper_container(small_layout(files={Path("/opt/file"): b""}))


@pytest.mark.heavy
def test_doctor_contacts_only_a_cluster_that_is_meant_for_it(member):
    def examined():
        found = json.loads(member.containment("doctor", "--json", status=None).stdout)
        return next(it for it in found["checks"] if it["name"] == "kubernetes")

    fix = examined()["fix"]
    assert not member.link.connections
    member.containment(*fix.split()[1:])
    assert f"namespace {member.namespace.name} of context tests, restricted pod" in examined()["detail"]
    assert member.namespace.kubectl("get", "events", "--field-selector=reason=Scheduled", "-o", "name")
    assert not list(member.state.glob("remote/*"))
    give_role(member, without="delete pods")
    assert "you may not delete pods" in examined()["detail"]


def test_a_request_is_never_above_its_limit_and_a_quota_finds_both():
    def resources(limits):
        return [it["resources"] for it in pod_manifest("x", small_layout(limits), None)["spec"]["containers"]]

    helper, sandbox = resources(Limits(memory=10 << 30, cpus=4, disk=100 << 30))
    assert sandbox["limits"] == {"memory": "10240Mi", "cpu": "4000m", "ephemeral-storage": "102400Mi"}
    assert sandbox["requests"] == {"memory": "1024Mi", "cpu": "400m", "ephemeral-storage": "1024Mi"}
    assert helper["limits"] == {"memory": "1024Mi", "cpu": "1000m", "ephemeral-storage": "4096Mi"}
    least = resources(Limits(memory=1 << 20, cpus=0.01, disk=1 << 20))[1]
    assert least["requests"] == {"memory": "1Mi", "cpu": "1m", "ephemeral-storage": "1Mi"}
    assert [it["limits"] for it in resources(Limits())] == [{}, {}]


@pytest.mark.parametrize(
    ("part", "change", "named"),
    [
        ("pod", {"initContainers": [{"name": "proxy"}]}, "the container proxy"),
        ("pod", {"volumes": [{"name": "token", "projected": {}}]}, "the volume token"),
        ("pod", {"volumes": [{"name": "tmp", "hostPath": {}}]}, "the volume tmp"),
        ("pod", {"shareProcessNamespace": True}, "shareProcessNamespace"),
        ("pod", {"runtimeClassName": "runc"}, "another runtime class"),
        ("pod", {"securityContext": {"runAsUser": 0}}, "another securityContext"),
        ("sandbox", {"volumeMounts": [{"name": "storage", "mountPath": "/all"}]}, "a mount at /all"),
        ("sandbox", {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {}}}]}, "variables from a secret"),
        ("sandbox", {"securityContext": {"privileged": True}}, "another securityContext"),
        ("sandbox", {"image": "mirror.test/x", "env": [{"name": "TZ", "value": "UTC"}]}, None),
        ("pod", {"tolerations": [{}], "imagePullSecrets": [{}]}, None),
    ],
)
def test_what_admission_may_not_add(part, change, named):
    admitted = copy.deepcopy(asked := pod_manifest("x", small_layout(), "gvisor"))
    (admitted["spec"] if part == "pod" else admitted["spec"]["containers"][1]).update(change)
    assert list(additions(asked, admitted)) == [named] * bool(named)
