"""The docker backend, when the engine's address is ssh://."""

import dataclasses
import functools
import os

from containment.errors import ContainmentError
from containment.host.config import BUILT_IMAGE
from containment.policy.policy import Policy
from containment.sandbox.base import Backend, Strength, Unavailable
from containment.sandbox.containers.backend import LocalDocker
from containment.sandbox.containers.roots import image_root
from containment.sandbox.gaps import UNLIMITED
from containment.sandbox.remote.backend import REMOTE_LACKS, RemoteBackend
from containment.sandbox.ssh.containers import SshContainers
from containment.sandbox.ssh.destination import SshDestination
from containment.sandbox.ssh.engine import SshEngine


class DockerOverSsh(RemoteBackend):
    name = "docker"
    has_network = False

    def __init__(self, policy: Policy | None, address: str) -> None:
        policy = policy or Policy()
        super().__init__(dataclasses.replace(policy, image=policy.image or BUILT_IMAGE))
        self._address = address

    @property
    def destination(self) -> str:
        SshDestination.of(self._address)  # refuses one with a password
        return self._address.rstrip("/")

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
        strength = self.probe()
        self.try_image()
        return strength

    def on_this_machine(self) -> Backend:
        return LocalDocker()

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
