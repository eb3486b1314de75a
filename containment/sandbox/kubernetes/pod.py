"""One run's pod: makes it, waits for it, runs commands in it and deletes it."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from threading import Lock

from containment.errors import ContainmentError
from containment.sandbox.kubernetes import status
from containment.sandbox.kubernetes.kubectl import ClusterRefusal, Kubectl, quoted, understanding
from containment.sandbox.kubernetes.manifest import Manifest, additions, pod_manifest
from containment.sandbox.kubernetes.permissions import check_permissions_once
from containment.sandbox.remote.containers import ContainerName, RemoteContainers, RemoteStream
from containment.sandbox.remote.layout import RemoteLayout
from containment.sandbox.storage import RemoteEnded
from containment.text import plain
from containment.units import format_duration

_SLOW = 4  # seconds without a change, after which the pod's events are read
_PATIENCE = 15  # seconds, with a fault that may pass. An autoscaler looks every 10
_LONGEST_START = 600
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # the events of the Cluster Autoscaler and Karpenter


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
        with contextlib.closing(
            self._kubectl.start("get", "pod", self._name, "--watch", "--output-watch-events", "--output=json")
        ) as watch:
            began, pod = time.monotonic(), None
            for line in watch.lines(_SLOW):
                with understanding():
                    pod = json.loads(line)["object"] if line else pod
                    if pod and (error := status.why_not_started(pod, layout.image, self.where)):
                        raise error
                    if pod and all("running" in status.state_of(pod, it) for it in ("helper", "sandbox")):
                        return
                    if not line or time.monotonic() - began > _LONGEST_START:
                        self._look_into_delay(pod or self._get(), time.monotonic() - began)
            raise self.why_ended("helper") or self._kubectl.failure(watch.stderr())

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

    def _look_into_delay(self, pod: Manifest | None, waited: float) -> None:
        """Say what the pod waits for, or raise if it has waited long enough."""
        if not pod:
            raise status.deleted(self.where)
        events = self._events()
        last = events[-1] if events else {"message": "the cluster gives no reason"}
        unplaced = status.condition_of(pod, "PodScheduled", "False")
        is_coming = pod["status"].get("nominatedNodeName") or any(
            event.get("reason") in _NODE_IS_COMING for event in events
        )
        is_stuck = not is_coming if unplaced else last.get("type") == "Warning"
        said = quoted((unplaced if unplaced and is_stuck else last).get("message", ""))
        if waited < (_PATIENCE if is_stuck else _LONGEST_START):
            self.progress(f"Waiting for the pod: {said}")
        elif unplaced:
            raise ContainmentError(
                f"No node can take {self.where}: {quoted(unplaced.get('message', ''))}",
                f"Ask for less with {status.SET_LIMITS}, or try again when the cluster has room.",
            )
        else:
            raise ContainmentError(
                f"The {self.where} has not started in {format_duration(round(waited))}: {said}",
                "Check kubernetes.runtime_class, if it is set, or show this to the cluster's administrator.",
            )

    def _events(self) -> list[Manifest]:
        """The pod's events, oldest first, if the person may list them."""
        with contextlib.suppress(ContainmentError):
            found = self._kubectl.ask("get", "events", f"--field-selector=involvedObject.name={self._name}")
            return sorted(found["items"], key=lambda event: event.get("lastTimestamp") or "")
        return []

    def run(self, container: ContainerName, command: Sequence[str]) -> RemoteStream:
        return self._kubectl.start("exec", "--stdin", f"--container={container}", self._name, "--", *command)

    def _get(self) -> Manifest | None:
        found: Manifest | None = self._kubectl.ask("get", "pod", self._name, "--ignore-not-found")
        return found

    def why_ended(self, container: ContainerName) -> RemoteEnded | None:
        with understanding():
            return status.why_ended(self._get(), container, self.where)

    def remove(self) -> None:
        with self._changing:
            self._is_removed = True
            if self._may_exist:
                # A kuberc file can make it ask first, and with no answer it would succeed without deleting.
                flags = ("--ignore-not-found", "--wait=false", "--interactive=false")
                self._kubectl.call("delete", "pod", self._name, *flags)
