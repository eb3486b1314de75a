"""The Kubernetes backend."""

import contextlib
import functools
from pathlib import Path

from containment.policy.plan import Plan
from containment.sandbox.base import Strength, Unavailable
from containment.sandbox.kubernetes.kubectl import Kubectl
from containment.sandbox.kubernetes.permissions import HELPFUL, NEEDED, missing_permissions
from containment.sandbox.kubernetes.pod import Pod
from containment.sandbox.kubernetes.status import PUSH_AN_IMAGE
from containment.sandbox.remote.backend import REMOTE_LACKS, RemoteBackend
from containment.sandbox.remote.claims import RemoteClaim
from containment.sandbox.remote.layout import lay_out
from containment.sandbox.remote.upload import Upload
from containment.text import plain

_TRIAL_TIMEOUT = 60  # seconds after which a trial pod ends by itself


class Kubernetes(RemoteBackend):
    name = "kubernetes"
    has_network = True

    @functools.cached_property
    def _kubectl(self) -> Kubectl:
        return Kubectl.configured(self.policy.kubernetes)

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
        missing = missing_permissions(kubectl, NEEDED + HELPFUL)
        if needed := [permission for permission in missing if permission in NEEDED]:
            raise kubectl.lacks(needed)
        place = plain(f"context {kubectl.context}, namespace {kubectl.namespace}")
        unexplained = tuple(f"you may not {it}, so a start is slower and says less" for it in missing)
        strength = Strength((place,), unexplained) + self.probe()
        plan = Plan("doctor", (), Path("/"), {}, limits=policy.limits, image=policy.image)
        pod, layout = self.new_containers(plan.name), lay_out(plan, _TRIAL_TIMEOUT)
        if policy.backend != self.name and not any(policy.kubernetes):
            pod.create(layout, dry_run=True)  # the current context may be one that is not meant for this
            return strength
        with contextlib.ExitStack() as undo:
            undo.callback(RemoteClaim.make(pod, plan.name).remove_containers)
            pod.start_helper_container(layout)
            Upload(pod, layout.image).finish()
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
