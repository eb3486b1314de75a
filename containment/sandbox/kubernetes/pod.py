"""One run's pod: makes it, runs commands in it and deletes it."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from threading import Lock

from containment.errors import ContainmentError
from containment.sandbox.kubernetes import status
from containment.sandbox.kubernetes.kubectl import (
    ClusterRefusal,
    ClusterSilence,
    Kubectl,
    quoted,
    understanding,
)
from containment.sandbox.kubernetes.manifest import additions, pod_manifest
from containment.sandbox.kubernetes.permissions import check_permissions_once
from containment.sandbox.kubernetes.starting import PodStart
from containment.sandbox.remote.containers import ContainerName, RemoteContainers, RemoteStream
from containment.sandbox.remote.layout import PYTHON, RemoteLayout
from containment.sandbox.storage import RemoteEnded
from containment.text import plain

# For the upload, the helper and the wire. Each `kubectl exec` takes about eight round trips, so they are
# opened as soon as their container runs, and are told their commands later.
_STREAMS_OF_A_START = {"helper": 2, "sandbox": 1}
_RUN_WHEN_TOLD = """
import os
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(1)
    return data
command = read(int(read(8))).split(b"\\0")
os.execvp(command[0], command)
"""


class Pod(RemoteContainers):
    def __init__(self, address: Mapping[str, str]) -> None:
        self.address, self._name = address, address["name"]
        self._kubectl = Kubectl(*(address[field] for field in Kubectl._fields))
        self.where = f"pod {plain(self._name)} in {self._kubectl.place}"
        self.progress: Callable[[str], None] = lambda text: None
        self._opened_ahead: dict[ContainerName, list[RemoteStream]] = {"helper": [], "sandbox": []}
        self._changing = Lock()  # a removal must not overtake the creation
        self._may_exist, self._is_removed = True, False
        self._silence: ClusterSilence | None = None  # of the creation

    @classmethod
    def new(cls, kubectl: Kubectl, session: str, runtime_class: str | None) -> "Pod":
        words = re.findall("[a-z0-9]+", session.lower()[:40])
        name = "-".join(["containment", *words, os.urandom(4).hex()])
        pod = cls({"kind": "kubernetes", "name": name, "runtime": runtime_class or "", **kubectl._asdict()})
        pod._may_exist = False
        return pod

    def start_helper_container(self, layout: RemoteLayout) -> None:
        check_permissions_once(self._kubectl)
        self._create(layout)
        start = PodStart(self._kubectl, self._name, self.where)
        for container in start.running_containers(layout.image, self.progress):
            with self._changing:
                for _ in range(0 if self._is_removed else _STREAMS_OF_A_START[container]):
                    stream = self._exec(container, [*PYTHON, "-c", _RUN_WHEN_TOLD])
                    self._opened_ahead[container].append(stream)

    def start_sandbox_container(self, layout: RemoteLayout) -> None:
        """It has started with the helper's, and waits for the upload."""

    def _create(self, layout: RemoteLayout) -> None:
        manifest = pod_manifest(self._name, layout, self.address["runtime"])
        with self._changing:
            if self._is_removed:
                raise RemoteEnded(f"The start of {self.where} was called off.")
            self._may_exist = True
            try:
                admitted = self._kubectl.ask("create", document=manifest)
            except ClusterRefusal as refusal:
                self._may_exist = False
                raise status.refused(self.where, refusal.cause) from None
            except ClusterSilence as silence:
                self._silence = silence
                raise
        with understanding():
            added = ", ".join(dict.fromkeys(additions(manifest, admitted)))
        if added:
            raise ContainmentError(
                f"The cluster's admission has changed {self.where}, which could give the agent a secret or a "
                f"way out. It added {quoted(added)}",
                "Use another namespace, or ask the cluster's administrator to exempt pods with the label "
                "app.kubernetes.io/name=containment.",
            )

    def run(self, container: ContainerName, command: Sequence[str]) -> RemoteStream:
        try:
            stream = self._opened_ahead[container].pop(0)
        except IndexError:
            return self._exec(container, command)
        told = "\0".join(command).encode()
        with contextlib.suppress(OSError):  # it has ended, which its reader will find
            stream.socket.sendall(b"%8d%s" % (len(told), told))
        return stream

    def _exec(self, container: ContainerName, command: Sequence[str]) -> RemoteStream:
        return self._kubectl.start("exec", "--stdin", f"--container={container}", self._name, "--", *command)

    def why_ended(self, container: ContainerName) -> RemoteEnded | None:
        with understanding():
            return status.why_ended(self._kubectl.pod(self._name), container, self.where)

    def remove(self) -> None:
        with self._changing:
            self._is_removed = True
            for stream in (*self._opened_ahead["helper"], *self._opened_ahead["sandbox"]):
                stream.close()
            if self._silence:  # a deletion would wait as long again, so it is left to `prune`
                raise self._silence
            if self._may_exist:
                # A kuberc file can make it ask first, and with no answer it would succeed without deleting.
                flags = ("--ignore-not-found", "--wait=false", "--interactive=false")
                self._kubectl.call("delete", "pod", self._name, *flags)
