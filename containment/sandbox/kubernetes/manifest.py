"""Turns a layout into a pod's manifest, and checks what the cluster's admission has made of it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from containment.host.system import HOSTNAME
from containment.policy.plan import Access, Limits
from containment.sandbox.filesystem import tmpfs_size
from containment.sandbox.remote.layout import VOLUME, RemoteLayout

Manifest = dict[str, Any]

_MIB, _GIB = 1 << 20, 1 << 30
_IN_MEMORY = {"tmp": "/tmp", "var-tmp": "/var/tmp", "shm": "/dev/shm"}
_ROOTS_HOME = Path("/root")
# For the proof that the sandbox reaches neither.
_ADDRESSES = (("KUBERNETES_NODE_IP", "status.hostIP"), ("KUBERNETES_POD_IPS", "status.podIPs"))
_LABELS = {
    "app.kubernetes.io/name": "containment",
    # These, and the first annotations, ask meshes and agents to add nothing.
    "sidecar.istio.io/inject": "false",
    "istio.io/dataplane-mode": "none",
    "kuma.io/sidecar-injection": "disabled",
    "admission.datadoghq.com/enabled": "false",
}
_ANNOTATIONS = {
    "linkerd.io/inject": "disabled",
    "consul.hashicorp.com/connect-inject": "false",
    "eks.amazonaws.com/skip-containers": "helper,sandbox",
    # No controller would replace it, so an autoscaler must not end it to save a node.
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def pod_manifest(name: str, layout: RemoteLayout, runtime_class: str | None) -> Manifest:
    whole = {"name": "storage", "mountPath": str(VOLUME)}
    helper = _container("helper", layout, layout.helper_command, _helpers_limits(layout.limits), [whole])
    # A kubelet makes a missing subPath as a folder of root's. It starts the containers in order, and waits
    # for this hook. If it did not, the hook fails on such a folder where a file belongs, and ends the helper.
    helper["lifecycle"] = {"postStart": {"exec": {"command": layout.make_points_command}}}
    helper["volumeMounts"].append({"name": "helper-tmp", "mountPath": "/tmp"})
    helper["env"] = [
        {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}} for variable, field in _ADDRESSES
    ]
    in_memory = dict(_IN_MEMORY)
    if any(_ROOTS_HOME in mount.target.parents for mount in layout.mounts):
        in_memory["root"] = str(_ROOTS_HOME)  # only root may enter the image's
    mounts: list[Manifest] = [{"name": volume, "mountPath": path} for volume, path in in_memory.items()]
    mounts += (
        {
            "name": "storage",
            "subPath": str(mount.source.relative_to(VOLUME)),
            "mountPath": str(mount.target),
            **({} if mount.access is Access.WRITE else {"readOnly": True}),
        }
        for mount in layout.mounts
    )
    tmpfs = {"medium": "Memory", "sizeLimit": str(tmpfs_size(layout.limits))}
    spec = {
        "containers": [helper, _container("sandbox", layout, layout.sandbox_command, layout.limits, mounts)],
        "volumes": [
            *({"name": volume, "emptyDir": {}} for volume in ("storage", "helper-tmp")),
            *({"name": volume, "emptyDir": tmpfs} for volume in in_memory),
        ],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": layout.uid,
            "runAsGroup": layout.uid,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
        },
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "hostname": HOSTNAME,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        **({"runtimeClassName": runtime_class} if runtime_class else {}),
    }
    metadata = {"name": name, "labels": _LABELS, "annotations": _ANNOTATIONS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(
    name: str, layout: RemoteLayout, command: Sequence[str], limits: Limits, mounts: list[Manifest]
) -> Manifest:
    return {
        "name": name,
        "image": layout.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [word.replace("$", "$$") for word in command],  # a kubelet would expand $(NAME)
        "workingDir": "/",
        "volumeMounts": mounts,
        "resources": _resources(limits),
        # What is written there is shown in the pod's status. In /dev, the agent could write it.
        "terminationMessagePath": "/run/termination-log",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _helpers_limits(limits: Limits) -> Limits:
    """A quota needs a limit on both containers. The helper's disk is room for the history and the upload."""
    return Limits(
        memory=limits.memory and min(max(limits.memory, 256 * _MIB), _GIB),
        cpus=limits.cpus and min(limits.cpus, 1),
        disk=limits.disk and min(max(limits.disk, _GIB), 4 * _GIB),
    )


def _resources(limits: Limits) -> Manifest:
    """An agent mostly waits for its model, so only a small part of each limit is reserved."""
    memory, disk, millicores = limits.memory, limits.disk, round((limits.cpus or 0) * 1000)
    most = {"memory": memory, "cpu": millicores and f"{millicores}m", "ephemeral-storage": disk}
    reserved = {
        "memory": _mebibytes(memory // 10 if memory else 256 * _MIB),
        "cpu": f"{millicores // 10 or 50}m",
        "ephemeral-storage": _mebibytes(min(disk // 10 if disk else _GIB, _GIB)),
    }
    limited = {name: _mebibytes(it) if isinstance(it, int) else it for name, it in most.items() if it}
    return {"requests": reserved, "limits": limited}


def _mebibytes(size: int) -> str:
    return f"{max(size // _MIB, 1)}Mi"


def additions(asked: Manifest, admitted: Manifest) -> Iterator[str]:
    """What admission has added or changed that could give the agent a secret or a way out."""
    ours, theirs = asked["spec"], admitted["spec"]
    containers = {container["name"]: container for container in ours["containers"]}
    for container in (*theirs.get("initContainers", ()), *theirs["containers"]):
        if original := containers.get(container["name"]):
            yield from _added_to_container(original, container)
        else:
            yield f"the container {container['name']}"
    volumes = {volume["name"] for volume in ours["volumes"]}
    for volume in theirs["volumes"]:
        if volume["name"] not in volumes or "emptyDir" not in volume:
            yield f"the volume {volume['name']}"
    shared = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
    yield from filter(theirs.get, shared)
    if ours.get("runtimeClassName") not in (None, theirs.get("runtimeClassName")):
        yield "another runtime class"
    if not _keeps(ours, theirs):
        yield "another securityContext"


def _added_to_container(ours: Manifest, theirs: Manifest) -> Iterator[str]:
    for mount in theirs["volumeMounts"]:
        if not any(own.items() <= mount.items() for own in ours["volumeMounts"]):
            yield f"a mount at {mount['mountPath']}"
    if theirs.get("envFrom") or any(
        "secretKeyRef" in it.get("valueFrom", ()) for it in theirs.get("env", ())
    ):
        yield "variables from a secret"
    if not _keeps(ours, theirs):
        yield "another securityContext"


def _keeps(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    return bool(ours["securityContext"].items() <= theirs["securityContext"].items())
