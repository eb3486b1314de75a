"""Waits for a new pod's containers, and says what holds them up."""

import contextlib
import json
import selectors
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.sandbox.kubernetes import status
from containment.sandbox.kubernetes.kubectl import Kubectl, quoted, understanding
from containment.sandbox.kubernetes.manifest import Manifest
from containment.sandbox.remote.containers import ContainerName

# All in seconds.
_SLOW = 4  # between two looks at what holds it up
_PATIENCE = 11  # from then on, with a fault that may pass. An autoscaler looks every 10
_LONGEST_START = 600

_MAX_EVENTS = 50
_IN_ORDER: tuple[ContainerName, ...] = ("helper", "sandbox")
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # the events of the Cluster Autoscaler and Karpenter


class _Delay(NamedTuple):
    said: str
    is_fault: bool
    error: ContainmentError  # for when it has lasted too long


class PodStart:
    """Watches a new pod and its events. Without the permission for events, its status is enough."""

    def __init__(self, kubectl: Kubectl, name: str, where: str) -> None:
        self._kubectl, self._name, self._where = kubectl, name, where
        self._pod: Manifest | None = None
        self._events: deque[Manifest] = deque(maxlen=_MAX_EVENTS)
        self._watches = selectors.DefaultSelector()

    def running_containers(self, image: str, progress: Callable[[str], None]) -> Iterator[ContainerName]:
        """Yield each container as soon as it runs. Raises with the cause and the fix if one never will."""
        awaited, now = list(_IN_ORDER), time.monotonic()
        end, next_look, faulty_since = now + _LONGEST_START, now + _SLOW, None
        with contextlib.closing(self), understanding():
            self._watch("pod", self._name)
            self._watch("events", f"--field-selector=involvedObject.name={self._name}")
            while awaited:
                self._read(next_look - time.monotonic())
                if self._pod and (error := status.why_not_started(self._pod, image, self._where)):
                    raise error
                while awaited and self._runs(awaited[0]):
                    yield awaited.pop(0)
                if awaited and (now := time.monotonic()) >= next_look:
                    delay = _delay(self._pod or self._fetch(), list(self._events), self._where)
                    faulty_since, next_look = (faulty_since or now) if delay.is_fault else None, now + _SLOW
                    if now >= end or (faulty_since and now - faulty_since >= _PATIENCE):
                        raise delay.error
                    progress(f"Waiting for the pod: {delay.said}")

    def _runs(self, container: str) -> bool:
        """An event tells it up to a second before the status does. It counts only if all goes as planned."""
        if self._pod and "running" in status.state_of(self._pod, container):
            return True
        told = [
            (event["reason"], event["involvedObject"].get("fieldPath"))
            for event in self._events
            if event.get("reason") in ("Started", "FailedPostStartHook")
        ]
        expected = [("Started", f"spec.containers{{{name}}}") for name in _IN_ORDER]
        return told == expected[: len(told)] and container in _IN_ORDER[: len(told)]

    def _watch(self, kind: str, which: str) -> None:
        stream = self._kubectl.watch(kind, which)
        self._watches.register(stream.socket, selectors.EVENT_READ, (kind, stream))

    def _read(self, seconds: float) -> None:
        for ready, _ in self._watches.select(seconds):
            kind, stream = ready.data
            if (lines := stream.read_lines()) is None:
                self._watches.unregister(stream.socket)
                stream.close()
                if kind == "pod":
                    self._watch_again(stream.stderr())
            for change in map(json.loads, lines or ()):
                if change["type"] == "ERROR":  # the watch ends next
                    continue
                if kind == "events":
                    self._events.append(change["object"])
                elif change["type"] == "DELETED":
                    raise status.deleted(self._where)
                else:
                    self._pod = change["object"]

    def _watch_again(self, complaint: str) -> None:
        """A server or a proxy may end any watch."""
        self._pod = self._fetch()
        if complaint:
            raise self._kubectl.failure(complaint)
        time.sleep(1)
        self._watch("pod", self._name)

    def _fetch(self) -> Manifest:
        if not (pod := self._kubectl.pod(self._name)):
            raise status.deleted(self._where)
        return dict(pod)

    def close(self) -> None:
        for watched in list(self._watches.get_map().values()):
            watched.data[1].close()
        self._watches.close()


def _delay(pod: Manifest, events: list[Manifest], where: str) -> _Delay:
    if unplaced := status.condition_of(pod, "PodScheduled", "False"):
        said = quoted(unplaced.get("message", ""))
        error = ContainmentError(
            f"No node can take {where}: {said}",
            f"Ask for less with {status.SET_LIMITS}, or try again when the cluster has room.",
        )
        if coming := [event for event in events if event.get("reason") in _NODE_IS_COMING]:
            return _Delay(quoted(coming[-1].get("message", "")), False, error)
        is_queued = unplaced.get("reason") == "SchedulingGated" or pod["status"].get("nominatedNodeName")
        return _Delay(said, not is_queued, error)
    last = events[-1] if events else {}
    said = quoted(last.get("message", "no event that you may watch says why"))
    error = ContainmentError(
        f"The {where} does not start: {said}",
        "Check kubernetes.runtime_class, if it is set, or show this to the cluster's administrator.",
    )
    return _Delay(said, last.get("type") == "Warning", error)
