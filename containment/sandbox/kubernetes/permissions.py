"""Asks the cluster whether the person may do all that a session needs."""

import contextlib
import hashlib
import json
from collections.abc import Sequence

from containment.directories import cache_directory
from containment.sandbox.kubernetes.kubectl import ClusterRefusal, Kubectl, understanding

NEEDED = ("create pods", "get pods", "watch pods", "delete pods", "create pods/exec")
# Without these, a start is slower, its delays are not explained, and no autoscaler is waited for.
HELPFUL = ("list events", "watch events")


def missing_permissions(kubectl: Kubectl, wanted: Sequence[str]) -> list[str]:
    reviews = []
    for permission in wanted:
        parts = zip(("verb", "resource", "subresource"), permission.replace("/", " ").split(), strict=False)
        attributes = dict(parts, namespace=kubectl.namespace)
        kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
        reviews.append(kind | {"spec": {"resourceAttributes": attributes}})
    given = "\n".join(map(json.dumps, reviews)).encode()
    flags = ("--filename=-", "--validate=false", r'--output=jsonpath={.status.allowed}{"\n"}')
    try:
        answers = kubectl.call("create", *flags, given=given).split()
    except ClusterRefusal:  # a proxy may not pass the question on. Each call still names a verb that it lacks
        return []
    with understanding():
        return [permission for permission, it in zip(wanted, answers, strict=True) if it != b"true"]


def check_permissions_once(kubectl: Kubectl) -> None:
    """Check before the first pod in a namespace, so that none is made that could not be deleted."""
    passed = cache_directory() / "kubernetes" / hashlib.sha256(ascii(kubectl).encode()).hexdigest()
    if passed.exists():
        return
    if missing := missing_permissions(kubectl, NEEDED):
        raise kubectl.lacks(missing)
    with contextlib.suppress(OSError):
        passed.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        passed.touch()
