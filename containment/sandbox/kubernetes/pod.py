"""One run's pod: makes it, runs commands in it and deletes it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from threading import Lock

from containment.errors import ContainmentError
from containment.sandbox.kubernetes import status
from containment.sandbox.kubernetes.kubectl import ClusterRefusal, Kubectl, quoted, understanding
from containment.sandbox.kubernetes.manifest import additions, pod_manifest
from containment.sandbox.kubernetes.permissions import check_permissions_once
from containment.sandbox.kubernetes.starting import await_start
from containment.sandbox.remote.containers import ContainerName, RemoteContainers, RemoteStream
from containment.sandbox.remote.layout import RemoteLayout
from containment.sandbox.storage import RemoteEnded
from containment.text import plain


class Pod(RemoteContainers):
    def __init__(self, address: Mapping[str, str]) -> None:
        self.address, self._name = address, address["name"]
        self._kubectl = Kubectl(*(address[field] for field in Kubectl._fields))
        self.where = plain(f"pod {self._name} of namespace {address['namespace']}")
        self.progress: Callable[[str], None] = lambda text: None
        self._changing = Lock()  # a removal must not overtake the creation
        self._may_exist, self._is_removed = True, False

    @classmethod
    def new(cls, kubectl: Kubectl, session: str, runtime_class: str | None) -> "Pod":
        words = re.findall("[a-z0-9]+", session.lower()[:40])
        name = "-".join(["containment", *words, os.urandom(4).hex()])
        pod = cls({"kind": "kubernetes", "name": name, "runtime": runtime_class or "", **kubectl._asdict()})
        pod._may_exist = False
        return pod

    def start_helper_container(self, layout: RemoteLayout) -> None:
        check_permissions_once(self._kubectl)
        self.create(layout)
        await_start(self._kubectl, self._name, layout.image, self.where, self.progress)

    def start_sandbox_container(self, layout: RemoteLayout) -> None:
        """It has started with the helper's, and waits for the upload."""

    def create(self, layout: RemoteLayout, *, dry_run: bool = False) -> None:
        manifest = pod_manifest(self._name, layout, self.address["runtime"])
        with self._changing:
            if self._is_removed:
                raise RemoteEnded(f"The start of {self.where} was called off.")
            self._may_exist = not dry_run
            try:
                admitted = self._kubectl.ask("create", *["--dry-run=server"] * dry_run, document=manifest)
            except ClusterRefusal as refusal:
                self._may_exist = False
                raise status.refused(self.where, refusal.cause) from None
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
        return self._kubectl.start("exec", "--stdin", f"--container={container}", self._name, "--", *command)

    def why_ended(self, container: ContainerName) -> RemoteEnded | None:
        with understanding():
            return status.why_ended(self._kubectl.pod(self._name), container, self.where)

    def remove(self) -> None:
        with self._changing:
            self._is_removed = True
            if self._may_exist:
                # A kuberc file can make it ask first, and with no answer it would succeed without deleting.
                flags = ("--ignore-not-found", "--wait=false", "--interactive=false")
                self._kubectl.call("delete", "pod", self._name, *flags)
