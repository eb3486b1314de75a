"""A real one-node Kubernetes (scripts/cluster.py), and a person who has a namespace in it.

CONTAINMENT_TEST_CLUSTER=FOLDER uses a cluster that is running, in place of a new one for each worker.
"""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support.engines import as_ordinary_user
from tests.support.forwarder import Forwarder
from tests.support.person import IMAGE, PROJECT, TOOLS

KUBECTL = TOOLS / "kubernetes/bin/kubectl"
NODE_ADDRESS, API_PORT = "10.88.0.1", 6443  # as pods see them
_UNUSED_SECONDS = 90  # after which a cluster is stopped. It starts again if a later test needs it
_RUNNING = object()


def _as_root():
    """For a child of a test that has become an ordinary user."""
    os.setresuid(0, 0, 0)


class Cluster:
    def __init__(self):
        assert os.getuid() == 0, "the cluster's tests need root"
        self._process = self._timer = None
        self.is_closed = False
        if shared := os.environ.get("CONTAINMENT_TEST_CLUSTER"):
            self.folder = Path(shared)
        else:
            self.folder = Path(tempfile.mkdtemp(prefix="cluster-", dir="/tmp"))
            # It ends when its stdin does, and then cleans up, even after a kill of the tests' process group.
            self._process = subprocess.Popen(
                [sys.executable, PROJECT / "scripts/cluster.py", TOOLS, self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            with self._process.stdout as said:
                assert said.readline(), "the cluster did not start: see stderr"
        self._pid = int((self.folder / "ready").read_text())
        self.network = f"/proc/{self._pid}/ns/net"
        self.tokens = {
            line.split(",")[1]: line.split(",")[0] for line in (self.folder / "tokens").read_text().split()
        }
        self._authority = base64.b64encode((self.folder / "apiserver.crt").read_bytes()).decode()

    def kubeconfig(self, link, namespace, user="person"):
        """For reaching the cluster through a forwarder."""
        server = {
            "server": f"https://127.0.0.1:{link.port}",
            "certificate-authority-data": self._authority,
            "tls-server-name": "kubernetes",
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [
                {"name": "tests", "context": {"cluster": "tests", "user": user, "namespace": namespace}}
            ],
            "current-context": "tests",
        }

    def on_node(self, *command, input="", check=True):
        """Run a command as the node's root, in the cluster's folder, and return its output."""
        spaces = ("--net", "--mount", "--uts", f"--pid=/proc/{self._pid}/ns/pid_for_children")
        result = subprocess.run(
            ["/usr/bin/nsenter", f"--target={self._pid}", *spaces, "env", "-C", "/run/cluster", *command],
            env={"PATH": "/run/tools/kubernetes/bin:/usr/sbin:/usr/bin", "HOME": "/run/cluster"},
            input=input,
            capture_output=True,
            errors="replace",
            timeout=180,
            preexec_fn=_as_root,
        )
        assert not (check and result.returncode), f"{command}: {result.stdout}{result.stderr}"
        return result.stdout

    def kubectl(self, *arguments, **options):
        """As the administrator, whom a cut of the person's link does not touch."""
        return self.on_node("kubectl", "--kubeconfig=admin", *arguments, **options)

    def hold(self):
        """Keep it for one more test. Returns whether it still runs."""
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        return not self.is_closed

    def let_go(self):
        self._timer = threading.Timer(_UNUSED_SECONDS, self._stop)
        self._timer.daemon = True
        self._timer.start()

    def _stop(self):
        self.is_closed = True
        if self._process:
            self._process.stdin.close()
            self._process.wait(120)

    def close(self):
        if self.hold():
            self._stop()


class Namespace:
    """A `restricted` namespace, as its administrator sees it. The RoleBinding `person` allows all in it."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "RoleBinding",
                "metadata": {"name": "person"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "User", "name": "person"}],
            },
        )

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def apply(self, *objects):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--server-side", "--validate=false", "--filename=-", input=listed)

    def pods(self):
        return json.loads(self.kubectl("get", "pods", "--output=json"))["items"]

    def remove(self):
        # The pods go first, to make room for the next test's.
        path = f"/api/v1/namespaces/{self.name}"
        self.kubectl("delete", "--raw", f"{path}/pods?gracePeriodSeconds=0")
        self.kubectl("delete", "--raw", path, check=False)


def give_cluster(person, request):
    """Make the person an ordinary user whose kubectl leads to a new namespace, for the rest of the test.

    Sets `cluster`, `namespace`, `link` (the person's own forwarder), `kubeconfig` (its path) and `flags`.
    """
    cluster = request.config.stash.get(_RUNNING, None)
    if not (cluster and cluster.hold()):
        cluster = request.config.stash[_RUNNING] = Cluster()
        request.config.add_cleanup(cluster.close)
    request.addfinalizer(cluster.let_go)
    person.cluster, person.namespace = cluster, Namespace(cluster)
    request.addfinalizer(person.namespace.remove)
    person.link = Forwarder(API_PORT, cluster.network)
    request.addfinalizer(person.link.close)

    person.kubeconfig = person.home / ".kube/config"
    kubeconfig = cluster.kubeconfig(person.link, person.namespace.name)
    person.write({".kube/config": json.dumps(kubeconfig)}, person.home)
    programs = person.root / "cluster-programs"
    programs.mkdir()
    (programs / "kubectl").symlink_to(KUBECTL)
    person.environment["PATH"] = f"{programs}:{person.environment['PATH']}"
    person.configure(f'image = "{IMAGE}"')
    person.flags = ["--backend", "kubernetes"]
    person.as_user = contextlib.ExitStack()
    request.addfinalizer(person.as_user.close)
    person.as_user.enter_context(as_ordinary_user(person.root))
    request.addfinalizer(person.leave)  # while their sessions can still reach the cluster
