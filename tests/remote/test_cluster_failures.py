"""Each way in which a cluster fails a session is named with its fix, and leaves no pod."""

import json
import socket
import sys

import pytest

from containment.errors import ContainmentError
from containment.policy.ceiling_values import read_ceiling
from containment.policy.plan import Limits
from containment.policy.stack import Layer, SettingsStack
from containment.sandbox.kubernetes import kubectl, pod, starting, status
from containment.sandbox.kubernetes.backend import Kubernetes
from containment.sandbox.kubernetes.permissions import NEEDED
from containment.sandbox.storage import RemoteOutOfMemory, Unreachable
from tests.remote.pods import edit_kubeconfig, give_role, new_pod, small_layout
from tests.support.cluster import KUBECTL, give_cluster
from tests.support.person import IMAGE, eventually

pytestmark = pytest.mark.heavy


@pytest.fixture
def member(person, request):
    give_cluster(person, request)
    return person


def failed_start(person, *flags, **options):
    said = person.sh("true", "--backend", "kubernetes", *flags, status=125, **options).stderr
    assert "Traceback" not in said and not list(person.state.glob("remote/*"))
    if hasattr(person, "namespace"):
        assert all(it["metadata"].get("deletionTimestamp") for it in person.namespace.pods())
    return said


def own_kubectl(person, script):
    """The variables that put a script of this name first."""
    person.write({"own/kubectl": script}, person.root)
    (person.root / "own/kubectl").chmod(0o755)
    return {"PATH": f"{person.root}/own:{person.environment['PATH']}"}


def test_no_kubectl_is_not_made_up_for_by_the_projects(person):
    person.commit({"kubectl": "#!/bin/sh\ntouch ran\n"})
    (person.repository / "kubectl").chmod(0o755)
    (person.root / "bin").mkdir()
    (person.root / "bin/git").symlink_to("/usr/bin/git")
    assert "kubectl is not installed" in failed_start(person, env={"PATH": f".:{person.root}/bin"})


def test_what_the_settings_lack(person):
    person.environment["PATH"] = f"{KUBECTL.parent}:{person.environment['PATH']}"
    assert "kubectl has no current context" in failed_start(person)
    person.write({".kube/config": "{"}, person.home)
    assert f"kubectl cannot use {person.home}/.kube/config" in failed_start(person)
    (person.home / ".kube/config").unlink()
    person.call("kubectl", "config", "set-cluster", "far", "--server=https://127.0.0.1:1")
    person.call("kubectl", "config", "set-context", "far", "--cluster=far")
    person.call("kubectl", "config", "use-context", "far")
    assert "docker push" in failed_start(person)
    assert "context far cannot be reached" in failed_start(person, "--image", "x")
    person.containment("config", "set", "runtime", "runsc")
    assert "set kubernetes.runtime_class" in failed_start(person, "--image", "x")
    person.containment("config", "set", "kubernetes.context", "other")
    assert "no context called other" in failed_start(person)


def test_a_teams_runtime_class_is_the_only_one(member, monkeypatch):
    new_pod(member, monkeypatch)
    ceiling = read_ceiling({"kubernetes": {"runtime_class": "gvisor"}}, "policy.toml")

    def probe(own):
        return Kubernetes(SettingsStack([Layer("own", {"image": IMAGE} | own)], ceiling).policy({})).probe()

    assert "runtime class gvisor" in probe({}).enforced
    with pytest.raises(ContainmentError, match=r"allows only the kubernetes.runtime_class gvisor"):
        probe({"kubernetes.runtime_class": "runc"})


def test_an_expired_login_and_a_plugin_that_would_prompt(member):
    edit_kubeconfig(member, "users", user={"token": "expired"})
    assert "has expired" in (said := failed_start(member)) and "Log in again" in said
    script = r"printf 'sign in \033[2J' >&2; exit 1"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    edit_kubeconfig(member, "users", user={"exec": plugin | {"interactiveMode": "IfAvailable"}})
    assert r"sign in \x1b[2J" in (said := failed_start(member)) and "Log in again" in said
    edit_kubeconfig(member, "users", user={"exec": plugin | {"interactiveMode": "Always"}})
    assert "Log in again" in failed_start(member)


def test_a_server_that_never_answers(member, monkeypatch):
    monkeypatch.setattr(kubectl, "TIMEOUT", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        edit_kubeconfig(member, "clusters", cluster={"server": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        monkeypatch.setattr(pod, "check_permissions_once", lambda _: None)
        with pytest.raises(Unreachable, match="did not answer"):
            (unknown := new_pod(member, monkeypatch)).start_helper_container(small_layout())
    with pytest.raises(Unreachable, match="did not answer"):  # it does not ask again, and keeps the claim
        unknown.remove()
    own_limit = kubectl.Kubectl("", "", "").failure("net/http: TLS handshake timeout")
    assert isinstance(own_limit, kubectl.ClusterSilence)


@pytest.mark.parametrize("permission", NEEDED)
def test_each_missing_verb_is_named_before_a_pod_is_made(member, permission):
    give_role(member, without=permission)
    assert f"you may not {permission}." in failed_start(member) and not member.namespace.pods()


def test_a_verb_that_is_taken_away_later(member, monkeypatch):
    give_role(member, without="get pods")
    with pytest.raises(Unreachable, match="you may not get pods"):
        new_pod(member, monkeypatch).why_ended("sandbox")


def test_what_admission_refuses(member):
    def limit(kind, spec):
        member.namespace.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "it"}, "spec": spec})

    def once_known(words, *flags):  # admission reads from a cache
        eventually(lambda: words in failed_start(member, "--image", "Never Pulled", *flags))

    member.containment("config", "set", "kubernetes.runtime_class", "nothing")
    assert "kubectl get runtimeclasses" in failed_start(member)
    member.containment("config", "unset", "kubernetes.runtime_class")
    limit("ResourceQuota", {"hard": {"limits.cpu": "1"}})
    once_known("quota needs these limits")
    once_known("have the quota raised", "--cpus", "1")
    limit("LimitRange", {"limits": [{"type": "Container", "max": {"memory": "300Mi"}}]})
    once_known("Keep within the namespace's LimitRange")


def test_no_such_namespace(member, monkeypatch):
    member.containment("config", "set", "kubernetes.namespace", "nowhere")
    assert "In the namespace nowhere" in failed_start(member)
    edit_kubeconfig(member, "users", user={"token": member.cluster.tokens["admin"]})
    assert "Choose a namespace that exists" in failed_start(member)


def test_a_pod_with_a_sidecar_is_deleted(member):
    # It stands in for a mesh's webhook.
    script = f"""#!{sys.executable}
import json, os, subprocess, sys
if "create" not in sys.argv or "--output=json" not in sys.argv:
    os.execv("{KUBECTL}", sys.argv)
pod = json.load(sys.stdin)
pod["spec"]["containers"].append(pod["spec"]["containers"][0] | {{"name": "mesh"}})
sys.exit(subprocess.run(["{KUBECTL}", *sys.argv[1:]], input=json.dumps(pod).encode()).returncode)
"""
    assert "It added the container mesh" in failed_start(member, env=own_kubectl(member, script))


def test_an_image_that_cannot_be_pulled(member):
    said = failed_start(member, "--image", "127.0.0.1:1/nothing:1")
    assert "cannot pull the image 127.0.0.1:1/nothing:1" in said and "imagePullSecrets" in said


def test_an_image_without_python(member):
    assert "no-python:latest lacks python3" in failed_start(member, "--image", "localhost/no-python:latest")


def test_no_node_has_room_unless_one_is_being_added(member, monkeypatch):
    monkeypatch.setattr(starting, "_SLOW", 0.3)
    monkeypatch.setattr(starting, "_PATIENCE", 0)
    huge = small_layout(Limits(memory=1 << 50))
    with pytest.raises(ContainmentError, match=r"No node can take .* Insufficient memory"):
        new_pod(member, monkeypatch).start_helper_container(huge)

    monkeypatch.setattr(starting, "_PATIENCE", 60)  # the event needs a moment to be seen
    awaited, shown = new_pod(member, monkeypatch), []
    about = {"kind": "Pod", "name": awaited.address["name"], "namespace": member.namespace.name}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "more"}, "involvedObject": about}
    member.namespace.apply(event | {"reason": "TriggeredScaleUp", "message": "0->1", "type": "Normal"})

    def give_up(text):
        if "0->1" in text:
            shown.append(text)
            awaited.remove()

    awaited.progress = give_up
    with pytest.raises(ContainmentError, match="was deleted"):
        awaited.start_helper_container(huge)
    assert shown[0] == "Waiting for the pod: 0->1."
    unplaced = {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}
    assert not starting._delay(unplaced, [{"reason": "Nominated"}], "pod x").is_fault


def test_a_watch_that_the_server_ends_is_made_again_and_needs_no_events(member, monkeypatch):
    give_role(member, without="watch events")
    once = f'case "$*" in *" pod "*--watch*) mkdir {member.root}/ended 2>/dev/null && exit;; esac'
    member.environment |= own_kubectl(member, f'#!/bin/sh\n{once}\nexec {KUBECTL} "$@"\n')
    new_pod(member, monkeypatch).start_helper_container(small_layout())
    assert (member.root / "ended").exists()


def test_a_start_that_waits_can_be_given_up(member):
    waiting = member.start("run", *member.flags, "--memory", "900T", "--", "true")
    eventually(member.namespace.pods)
    waiting.terminate()
    assert "No node" not in waiting.communicate(timeout=60)[1]
    eventually(lambda: not member.namespace.pods() and not list(member.state.glob("remote/*")))


def test_a_node_that_cannot_set_the_pod_up(member, monkeypatch):
    monkeypatch.setattr(starting, "_SLOW", 0.3)
    monkeypatch.setattr(starting, "_PATIENCE", 0)
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    member.namespace.apply(kind | {"metadata": {"name": "uninstalled"}, "handler": "uninstalled"})
    with pytest.raises(ContainmentError, match=r'does not start: .* "uninstalled"'):
        new_pod(member, monkeypatch, "uninstalled").start_helper_container(small_layout())


def test_out_of_memory_then_evicted_then_gone(member, monkeypatch):
    running = new_pod(member, monkeypatch)
    layout = small_layout(Limits(memory=64 << 20))
    hungry = [
        "python3",
        "-c",
        "import os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(.1)\nb'x' * (1 << 28)",
    ]
    monkeypatch.setattr(type(layout), "sandbox_command", hungry)
    running.start_helper_container(layout)
    name = running.address["name"]
    assert running.why_ended("sandbox") is None
    member.namespace.kubectl("exec", name, "-c", "sandbox", "--", "touch", "/tmp/go", check=False)
    assert isinstance(eventually(lambda: running.why_ended("sandbox")), RemoteOutOfMemory)
    assert running.why_ended("helper") is None

    def hold(*finalizers):
        member.namespace.kubectl(
            "patch", "pod", name, "-p", json.dumps({"metadata": {"finalizers": finalizers or None}})
        )

    hold("tests.test/hold")
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/{member.namespace.name}/pods/{name}/eviction"
    member.namespace.kubectl("create", "--raw", path, "--filename=-", input=eviction)
    assert "was evicted" in running.why_ended("helper").cause
    hold()
    eventually(lambda: "was deleted" in running.why_ended("helper").cause)
    running.remove()


def test_an_eviction_for_disk_names_the_limit():
    said = "Pod ephemeral local storage usage exceeds the total limit of containers 2Gi. "
    evicted = {"metadata": {}, "status": {"phase": "Failed", "reason": "Evicted", "message": said}}
    ended = status.why_ended(evicted, "sandbox", "pod x")
    assert "was evicted: Pod ephemeral" in ended.cause and "--disk" in ended.fix


@pytest.mark.parametrize("answer", ["[1]", "{", '{"status": 1}', '{"status": {"containerStatuses": [1]}}'])
def test_an_answer_that_makes_no_sense(person, monkeypatch, answer):
    monkeypatch.setenv("PATH", own_kubectl(person, f"#!/bin/sh\necho '{answer}'\n")["PATH"])
    with pytest.raises(Unreachable, match="cannot read"):
        pod.Pod.new(kubectl.Kubectl("", "a", "b"), "name", None).why_ended("sandbox")
