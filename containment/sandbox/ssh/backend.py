"""The docker backend, when the engine's address is ssh://."""

import dataclasses
import functools
import os
from pathlib import Path

from containment.errors import ContainmentError
from containment.host.config import BUILT_IMAGE
from containment.policy.plan import Plan
from containment.policy.policy import Policy
from containment.sandbox.base import Creating, Sandbox, Strength, TerminalSize, Unavailable
from containment.sandbox.containers.backend import fallback_notices
from containment.sandbox.containers.roots import image_root
from containment.sandbox.gaps import UNLIMITED
from containment.sandbox.remote.backend import REMOTE_LACKS, RemoteBackend
from containment.sandbox.remote.claims import RemoteClaim
from containment.sandbox.remote.layout import lay_out
from containment.sandbox.remote.upload import Upload
from containment.sandbox.ssh.containers import SshContainers
from containment.sandbox.ssh.engine import SshEngine

_TRIAL_TIMEOUT = 60


class DockerOverSsh(RemoteBackend):
    name = "docker"
    has_network = False

    def __init__(self, policy: Policy | None, address: str) -> None:
        policy = policy or Policy()
        super().__init__(dataclasses.replace(policy, image=policy.image or BUILT_IMAGE))
        self._address, self._asked = address, policy

    @functools.cached_property
    def engine(self) -> SshEngine:
        return SshEngine(self._address)

    def probe(self) -> Strength:
        self.engine.check_runtime(self.policy.runtime)
        try:
            with self.engine.translating_errors():
                image_root(self.engine, self.policy.image or BUILT_IMAGE, ())
        except Unavailable:
            raise
        except ContainmentError as error:
            raise Unavailable(error.cause, error.fix) from None
        return self.isolation() + REMOTE_LACKS

    def examine(self) -> Strength:
        """Also try a container, to see that the image has what is needed."""
        strength = self.probe()
        plan = Plan("doctor", (), Path("/"), {}, image=self.policy.image)
        layout = lay_out(plan, _TRIAL_TIMEOUT)
        claim = RemoteClaim.make(self.new_containers(plan.name), plan.name)
        try:
            claim.containers.start_helper_container(layout)
            upload = Upload(claim.containers, layout.image)
            upload.add_plan(plan, layout)
            upload.finish()
        finally:
            claim.remove_containers()
        return strength

    def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Creating:
        async def with_notices(creating: Creating) -> Sandbox:
            sandbox = await creating
            sandbox.notices += fallback_notices(self._asked, self.name, f" on {self.engine.host}")
            return sandbox

        return with_notices(super().create(plan, size, scratch))

    def new_containers(self, session: str) -> SshContainers:
        name = f"containment-{session}-{os.urandom(4).hex()}"
        address = {"kind": "ssh", "name": name, "engine": self._address, "runtime": self.policy.runtime or ""}
        return SshContainers(address, self.engine)

    def isolation(self) -> Strength:
        facts, runtime = self.engine.facts, self.policy.runtime
        asked = [name for name in UNLIMITED if getattr(self.policy.limits, name)]
        kept = " and ".join(name for name in asked if name in facts.limits)
        enforced = (
            f"{'rootless ' * facts.is_rootless}container on {self.engine.host}",
            runtime and f"runtime {runtime}",
            kept and f"{kept} by cgroup",
        )
        lacking = tuple(UNLIMITED[name] for name in asked if name not in facts.limits)
        return Strength(tuple(filter(None, enforced)), lacking)
