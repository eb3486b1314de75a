"""Has the engine run `inside.show_layers`, since nothing in the agent's container may mount."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from containment.inside.layer_change import LayerChange
from containment.inside.show_layers import DONE
from containment.policy.plan import RUNTIME, Mount
from containment.sandbox.containers.config import ConfigRenderer
from containment.sandbox.containers.container import Container, run_to_end
from containment.sandbox.containers.roots import RootFilesystem

# To mount, to join the container's mounts, and to find and end the processes that use a package.
_CAPABILITIES = ["SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE", "DAC_READ_SEARCH", "KILL"]
_NO_IMAGE_SETTINGS = ["LD_PRELOAD=", "LD_AUDIT=", "LD_LIBRARY_PATH="]


class LayerMounter(NamedTuple):
    """Changes one container's layers."""

    renderer: ConfigRenderer
    helper_root: Callable[[], RootFilesystem]
    command: Sequence[str]  # the program, as the container itself would run it
    is_gvisor: bool

    def apply(self, container: Container, token: str, change: LayerChange) -> None:
        """It blocks, and raises OSError with what the program said."""
        if self.is_gvisor:
            self._in_gvisor(container, change)
        else:
            self._by_helper(container, token, change)

    def _by_helper(self, container: Container, token: str, change: LayerChange) -> None:
        """In a container of the host's programs, which the agent cannot see, with none of its files."""
        engine, root = self.renderer.engine, self.helper_root()
        layers = [Mount(Path(it), RUNTIME / "layers" / str(n)) for n, it in enumerate(change.layers)]
        change = LayerChange([str(it.target) for it in layers], change.tops, change.closed, change.kept)
        root = RootFilesystem(root.image, [*root.mounts, *layers], root.python)
        arguments = [json.dumps(change.to_params()), str(container.first_process()), token]
        config = self.renderer.config(root, [*root.inside_command("show_layers"), *arguments])
        config["HostConfig"] |= {"CapAdd": _CAPABILITIES, "PidMode": "host", "Runtime": ""}
        config["HostConfig"]["SecurityOpt"] += ["seccomp=unconfined", "apparmor=unconfined"]
        if engine.is_podman:  # in the user namespace above the container's, not in one beside it
            config["HostConfig"]["UsernsMode"] = "host"
        _check(*run_to_end(engine, "mounter", config | {"User": "0:0"}))

    def _in_gvisor(self, container: Container, change: LayerChange) -> None:
        """As root of gVisor's kernel, which has no rights on the host."""
        _check(*container.run_as_root([*self.command, json.dumps(change.to_params())], _NO_IMAGE_SETTINGS))


def _check(output: bytes, stderr: str) -> None:
    if output.split() != [DONE.encode()]:
        raise OSError(" ".join(stderr.split()) or "the engine's helper ended without a word")
