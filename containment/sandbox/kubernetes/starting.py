"""Waits for a new pod's containers, and says what holds them up."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.sandbox.kubernetes import status
from containment.sandbox.kubernetes.kubectl import Kubectl, quoted, understanding
from containment.sandbox.kubernetes.manifest import Manifest

# All in seconds.
_SLOW = 4  # without a change, after which the pod's events are read
_PATIENCE = 11  # from then on, with a fault that may pass. An autoscaler looks every 10
_LONGEST_START = 600
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")  # the events of the Cluster Autoscaler and Karpenter


class _Delay(NamedTuple):
    said: str
    is_fault: bool
    error: ContainmentError  # for when it has lasted too long


def await_start(kubectl: Kubectl, name: str, image: str, where: str, progress: Callable[[str], None]) -> None:
    end, faulty_since, pod = time.monotonic() + _LONGEST_START, None, None
    with understanding():
        for changed in _watch(kubectl, name):
            if not (pod := changed or pod or kubectl.pod(name)):
                break
            if error := status.why_not_started(pod, image, where):
                raise error
            if all("running" in status.state_of(pod, container) for container in ("helper", "sandbox")):
                return
            if changed and time.monotonic() < end:
                continue
            delay, now = _delay(pod, _events(kubectl, name), where), time.monotonic()
            faulty_since = (faulty_since or now) if delay.is_fault else None
            if now >= end or (faulty_since and now - faulty_since >= _PATIENCE):
                raise delay.error
            progress(f"Waiting for the pod: {delay.said}")
    raise status.deleted(where)


def _watch(kubectl: Kubectl, name: str) -> Iterator[Manifest | None]:
    """The pod at each change, and None whenever it is slow. It ends when the pod is gone."""
    arguments = ("get", "pod", name, "--watch", "--output-watch-events", "--output=json")
    while True:
        with contextlib.closing(kubectl.start(*arguments)) as stream:
            for line in stream.lines(_SLOW):
                event = json.loads(line) if line else {}
                if event.get("type") == "DELETED":
                    return
                yield event.get("object")
            said = stream.stderr()
        if not kubectl.pod(name):
            return
        if said:
            raise kubectl.failure(said)
        time.sleep(1)  # a server or a proxy may end any watch
        yield None


def _events(kubectl: Kubectl, name: str) -> list[Manifest]:
    """The pod's events, oldest first, if the person may list them."""
    with contextlib.suppress(ContainmentError):
        found = kubectl.ask("get", "events", f"--field-selector=involvedObject.name={name}")
        return sorted(found["items"], key=lambda event: event.get("lastTimestamp") or "")
    return []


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
    said = quoted(last.get("message", "no event that you may list says why"))
    error = ContainmentError(
        f"The {where} does not start: {said}",
        "Check kubernetes.runtime_class, if it is set, or show this to the cluster's administrator.",
    )
    return _Delay(said, last.get("type") == "Warning", error)
