"""Reads from the cluster's words why a pod was refused, does not start, or has ended."""

import re
from typing import Any

from containment.errors import TIMED_OUT, ContainmentError
from containment.sandbox.kubernetes.kubectl import quoted
from containment.sandbox.kubernetes.manifest import Manifest
from containment.sandbox.remote.upload import lacking
from containment.sandbox.storage import RemoteEnded, RemoteOutOfMemory
from containment.text import plain

SET_LIMITS = "--memory, --cpus and --disk (or limits.memory, limits.cpus and limits.disk)"
PUSH_AN_IMAGE = (
    "Make one with `containment image build AGENT --tag REGISTRY/NAME:TAG`, push it with "
    "`docker push REGISTRY/NAME:TAG`, and name it with --image."
)
# The first that fits the cluster's words is the fix.
_REFUSALS = {
    r'namespaces "[^"]*" not found|being terminated': (
        "Choose a namespace that exists: containment config set kubernetes.namespace NAME"
    ),
    "failed quota": f"The namespace's quota needs these limits. Set them with {SET_LIMITS}.",
    "exceeded quota": (
        f"Ask for less with {SET_LIMITS}, stop another session, or have the quota raised. "
        "`containment prune` removes pods that a crash has left."
    ),
    r"(usage|ratio) per (Container|Pod)|must be less than or equal to \S+ limit": (
        f"Keep within the namespace's LimitRange, with {SET_LIMITS}."
    ),
    "RuntimeClass": "Set kubernetes.runtime_class to one that `kubectl get runtimeclasses` lists.",
    "": "Show this to the cluster's administrator. docs/kubernetes.md says what the pod needs.",
}
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def refused(where: str, said: str) -> ContainmentError:
    fix = next(fix for words, fix in _REFUSALS.items() if re.search(words, said))
    return ContainmentError(f"The cluster refused {where}: {said}", fix)


def state_of(pod: Manifest, container: str) -> dict[str, Any]:
    """It has one of the keys "waiting", "running" and "terminated", or none as yet."""
    statuses = pod["status"].get("containerStatuses", ())
    return next((dict(it["state"]) for it in statuses if it["name"] == container), {})


def condition_of(pod: Manifest, condition: str, status: str) -> Manifest:
    """The pod's condition of that type, if it has that status."""
    found = pod["status"].get("conditions", ())
    return next((it for it in found if (it["type"], it["status"]) == (condition, status)), {})


def deleted(where: str) -> RemoteEnded:
    return RemoteEnded(f"The {where} was deleted.", "If you did not do that, its node may have been drained.")


def why_ended(pod: Manifest | None, container: str, where: str) -> RemoteEnded | None:
    if not pod:
        return deleted(where)
    status, ended = pod["status"], state_of(pod, container).get("terminated")
    disruption = condition_of(pod, "DisruptionTarget", "True")
    if status.get("reason") or (disruption and (ended or pod["metadata"].get("deletionTimestamp"))):
        said = quoted(status.get("message") or disruption.get("message") or status["reason"])
        verb = "evicted" if disruption or status["reason"] == "Evicted" else "turned away by its node"
        fix = "The cluster needed its node. Try again."
        if re.search("exceed|low on resource", said):
            fix = "A pod that passes its limit, or uses far more than it reserves, goes first. "
            fix += "Raise --disk or --memory."
        return RemoteEnded(f"The {where} was {verb}: {said}", fix)
    if pod["metadata"].get("deletionTimestamp"):
        return deleted(where)
    if not ended:
        is_over = status.get("phase") in ("Failed", "Succeeded")
        return RemoteEnded(f"The {where} has ended.", "Try again.") if is_over else None
    if ended.get("reason") == "OOMKilled":
        return RemoteOutOfMemory(
            f"The {container} in {where} ran out of memory.", "Raise the limit with --memory."
        )
    said = f": {quoted(ended['message'])}" if ended.get("message") else "."
    if ended["exitCode"] == TIMED_OUT or (container, ended["exitCode"]) == ("helper", 0):
        return RemoteEnded(
            f"The {where} has ended by itself, since nobody was connected to it.",
            "remote.reconnect_timeout sets how long it waits.",
        )
    return RemoteEnded(f"The {container} in {where} has ended with status {int(ended['exitCode'])}{said}")


def why_not_started(pod: Manifest, image: str, where: str) -> ContainmentError | None:
    """Why a new pod's containers will never both run, if that is known."""
    for container in ("helper", "sandbox"):
        state = state_of(pod, container)
        stopped = state.get("waiting") or state.get("terminated") or {}
        reason, said = stopped.get("reason", ""), quoted(stopped.get("message", ""))
        if reason in _PULL_FAILURES:
            return ContainmentError(
                f"The cluster cannot pull the image {plain(image)}: {said}",
                "Check its name. It must be in a registry that the nodes reach; for a private one, the "
                f"namespace's default service account needs imagePullSecrets.\n{PUSH_AN_IMAGE}",
            )
        if re.search("python3.* not found", said):
            return lacking(image, "python3")
        ended = why_ended(pod, container, where)
        if ended and ("terminated" not in state or reason in ("OOMKilled", "ContainerStatusUnknown")):
            return ended
        if ended or reason.endswith("Error"):
            return ContainmentError(
                f"The {container} in {where} did not start: {quoted(stopped.get('message') or reason)}",
                f"Check that python3 runs in {plain(image)} as any user, and on the node's processor.",
            )
    return None
