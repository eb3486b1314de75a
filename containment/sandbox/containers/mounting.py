"""Has the engine run `inside.show_layers`, since nothing in the agent's container may mount."""

import io
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.layer_change import LayerChange
from containment.inside.show_layers import DONE
from containment.policy.plan import RUNTIME, Mount, Plan
from containment.sandbox.containers.attached import OutputSplitter, StdoutReader
from containment.sandbox.containers.config import ConfigRenderer
from containment.sandbox.containers.container import Container, run_to_end
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.python_guard import way_into_python
from containment.sandbox.containers.roots import RootFilesystem

# To mount, to join the container's mounts, and to find and end the processes that use a package.
_CAPABILITIES = ["SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE", "DAC_READ_SEARCH", "KILL"]
_CHANGE_TIMEOUT = 120


class HelperMounter(NamedTuple):
    """Makes each change from a container of the host's programs, which the agent cannot see."""

    container: Container
    token: str
    renderer: ConfigRenderer
    helper_root: Callable[[], RootFilesystem]

    def apply(self, change: LayerChange) -> None:
        """It blocks, and raises OSError with what the program said."""
        engine, root = self.renderer.engine, self.helper_root()
        layers = [Mount(Path(it), RUNTIME / "layers" / str(n)) for n, it in enumerate(change.layers)]
        change = LayerChange([str(it.target) for it in layers], change.tops, change.closed, change.kept)
        root = RootFilesystem(root.image, [*root.mounts, *layers], root.python)
        arguments = [json.dumps(change.to_params()), str(self.container.first_process()), self.token]
        config = self.renderer.config(root, [*root.inside_command("show_layers"), *arguments])
        config["HostConfig"] |= {"CapAdd": _CAPABILITIES, "PidMode": "host", "Runtime": ""}
        config["HostConfig"]["SecurityOpt"].append("apparmor=unconfined")  # the engine's forbids mounting
        if engine.is_podman:  # in the user namespace above the container's, not in one beside it
            config["HostConfig"]["UsernsMode"] = "host"
        _check(*run_to_end(engine, "mounter", config | {"User": "0:0"}))


class GvisorMounter:
    """Makes the changes as root of gVisor's kernel, among the sandbox's own files.

    That root could leave a set-id file in the worktree, so it must run no code of a package or of the image.
    One process makes every change, and it starts before the first package is shown.
    """

    def __init__(self, container: Container, engine: Engine, plan: Plan, root: RootFilesystem) -> None:
        self._container, self._engine, self._plan, self._root = container, engine, plan, root
        self._stream: socket.socket | None = None
        self._splitter = OutputSplitter()

    def apply(self, change: LayerChange) -> None:
        """It blocks, and raises OSError with what the program said."""
        stream = self._stream = self._stream or self._start()
        try:
            stream.settimeout(_CHANGE_TIMEOUT)
            stream.sendall(f"{json.dumps(change.to_params())}\n".encode())
            with io.BufferedReader(StdoutReader(stream.dup(), self._splitter)) as output:
                answer = output.readline()
        except OSError:
            stream.close()  # a late answer would pass for the next one
            raise
        _check(answer, self._splitter.stderr)

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _start(self) -> socket.socket:
        if why := way_into_python(self._engine, self._plan, self._root):
            raise ContainmentError(
                f"gVisor cannot add a package safely, since {why}.",
                "Add the package to the image or install it on this machine, or use --backend docker.",
            )
        variables = dict.fromkeys(self._root.environment, "") | {"LC_ALL": "C"}  # a locale can load code
        command = self._root.inside_command("show_layers")
        return self._container.start_as_root(command, list(map("=".join, variables.items())))


def _check(answer: bytes, stderr: str) -> None:
    if (text := answer.decode(errors="replace").strip()) != DONE:
        raise OSError(text or " ".join(stderr.split()) or "the process that mounts them has ended")
