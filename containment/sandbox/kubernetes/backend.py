"""The Kubernetes backend."""

import functools
import shlex

from containment.sandbox.base import Strength, Unavailable
from containment.sandbox.kubernetes.kubectl import Kubectl
from containment.sandbox.kubernetes.permissions import HELPFUL, NEEDED, missing_permissions
from containment.sandbox.kubernetes.pod import Pod
from containment.sandbox.kubernetes.status import PUSH_AN_IMAGE
from containment.sandbox.remote.backend import REMOTE_LACKS, RemoteBackend
from containment.text import plain


class Kubernetes(RemoteBackend):
    name = "kubernetes"
    has_network = True

    @functools.cached_property
    def _kubectl(self) -> Kubectl:
        return Kubectl.configured(self.policy.kubernetes)

    @property
    def destination(self) -> str:
        return self._kubectl.place

    def probe(self) -> Strength:
        """Check the settings. Whatever the cluster may refuse, making the pod finds out."""
        policy, _ = self.policy, self._kubectl
        teams = policy.ceiling.limits.get("kubernetes.runtime_class")
        if teams and teams != policy.kubernetes.runtime_class:
            raise policy.ceiling.refusal(f"allows only the kubernetes.runtime_class {teams}")
        if policy.runtime:
            raise Unavailable(
                "A pod takes no `runtime`.", "Leave that setting out, and set kubernetes.runtime_class."
            )
        if not policy.image:
            raise Unavailable("A pod needs an image with python3, git and the agent.", PUSH_AN_IMAGE)
        return self.isolation() + REMOTE_LACKS

    def examine(self) -> Strength:
        """Also check the login and the permissions, and try a pod."""
        kubectl, policy = self._kubectl, self.policy
        if policy.backend != self.name and not any(policy.kubernetes):
            # It may be a production cluster, and its login may open a browser.
            raise Unavailable(
                f"The current context, {plain(kubectl.context)}, is not tried until you choose it.",
                f"containment config set kubernetes.context {plain(shlex.quote(kubectl.context))}",
            )
        missing = missing_permissions(kubectl, NEEDED + HELPFUL)
        if needed := [permission for permission in missing if permission in NEEDED]:
            raise kubectl.lacks(needed)
        unexplained = tuple(f"you may not {it}, so a start is slower and says less" for it in missing)
        strength = Strength((self.destination,), unexplained) + self.probe()
        self.try_image()
        return strength

    def new_containers(self, session: str) -> Pod:
        pod = Pod.new(self._kubectl, session, self.policy.kubernetes.runtime_class)
        pod.progress = self.progress
        return pod

    def isolation(self) -> Strength:
        limits, runtime_class = self.policy.limits, self.policy.kubernetes.runtime_class
        runtime = [f"runtime class {runtime_class}"] if runtime_class else []
        kept = " and ".join(name for name in ("memory", "cpus") if getattr(limits, name))
        return Strength(("restricted pod", *runtime, *([f"{kept} by cgroup"] if kept else ())))
