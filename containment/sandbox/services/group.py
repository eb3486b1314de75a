"""Makes the containers and volumes of one session's services, all under one claim. Every method blocks."""

import contextlib
import dataclasses
import functools
import itertools
import os
import socket
from collections.abc import Sequence
from typing import Any

from containment.host import system
from containment.host.config import BUILT_IMAGE
from containment.host.provisions import Provisions
from containment.policy.plan import Limits, Mount
from containment.sandbox.base import Unavailable
from containment.sandbox.containers.attached import take_socket
from containment.sandbox.containers.claims import GroupClaim, remove_all
from containment.sandbox.containers.config import LABEL, ConfigRenderer
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.roots import RootFilesystem, root_for
from containment.sandbox.filesystem import helper_plan

_HELPER_LIMITS = Limits(memory=1 << 30, pids=64)


class ContainerGroup:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._prefix = f"containment-services-{os.urandom(6).hex()}-"
        self._numbers = itertools.count(1)
        self._root = _helper_root(engine)
        self._claim = GroupClaim(engine, self._prefix)

    def new_prefix(self) -> str:
        """The beginning of the names of things that are removed together."""
        return f"{self._prefix}{next(self._numbers)}-"

    @functools.cached_property
    def links(self) -> str:
        """The volume in which the holders find each other."""
        return self.create_volume(f"{self._prefix}links")

    def create_volume(self, name: str) -> str:
        with self._claim.creating(), self.engine.translating_errors():
            self.engine.api.create_volume(name, "local", labels={LABEL: "1"})
        return name

    def create(self, name: str, config: dict[str, Any]) -> None:
        with self._claim.creating(), self.engine.translating_errors():
            self.engine.api.create_container_from_config(config, name)

    def start(self, name: str, *, stdin: bool) -> socket.socket:
        """Start a container, and return its attached streams."""
        streams = {"stdin": int(stdin), "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
        with self.engine.translating_errors(), contextlib.ExitStack() as undo:
            stream = undo.enter_context(take_socket(self.engine.api.attach_socket(name, streams)))
            self.engine.api.start(name)
            undo.pop_all()
        return stream

    def helper_config(
        self, command: Sequence[str], capabilities: Sequence[str], volume: tuple[str, str], *mounts: Mount
    ) -> dict[str, Any]:
        """A container for one of containment's programs, with a volume (its name and its place)."""
        root = dataclasses.replace(self._root, mounts=[*self._root.mounts, *mounts])
        argv = [*root.inside_command(command[0]), *command[1:]]
        config = ConfigRenderer(self.engine, None).config(root, argv, _HELPER_LIMITS)
        config["HostConfig"] |= {"CapAdd": list(capabilities), "UsernsMode": self.user_namespace}
        config["HostConfig"]["Init"] = False  # whatever the engine's default, a holder must be process 1
        config["HostConfig"]["Mounts"].append({"Type": "volume", "Source": volume[0], "Target": volume[1]})
        return config | {"User": "0:0"}

    @property
    def user_namespace(self) -> str:
        """The engine's own, for all of them: a link cannot be made from one user namespace into another."""
        return "" if self.engine.facts.is_rootless and not self.engine.is_podman else "host"

    def remove(self, prefix: str) -> bool:
        """False if the engine fails. `close` then tries again."""
        with contextlib.suppress(Unavailable):
            remove_all(self.engine, prefix)
            return True
        return False

    def close(self) -> None:
        self._claim.release(is_gone=self.remove(self._prefix))


def _helper_root(engine: Engine) -> RootFilesystem:
    if engine.facts.shares_host:
        return root_for(engine, helper_plan(system.system(bare=True), (), (), git=False))
    if not engine.image(BUILT_IMAGE):
        raise Unavailable(
            f"{engine.name} runs in a virtual machine, where services need an image with Python beside them.",
            "Make it: containment image build AGENT",
        )
    plan = helper_plan(Provisions(), (), (), git=False)
    return root_for(engine, dataclasses.replace(plan, image=BUILT_IMAGE))
