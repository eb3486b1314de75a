"""Creates, attaches to and removes containers."""

import contextlib
import io
import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import docker.errors

from containment.inside.wire import READY
from containment.sandbox.base import Unavailable
from containment.sandbox.containers.attached import OutputSplitter, StdoutReader, take_socket
from containment.sandbox.containers.claims import Claim, abandoned
from containment.sandbox.containers.engine import Engine, EngineDown
from containment.sandbox.pexpect_adapter import read_until

Config = Mapping[str, Any]

# Podman would take Ctrl+P, Ctrl+Q anywhere in the stream as a request to detach.
_ATTACH = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
# On a terminal Docker always has such keys. These bytes never occur in UTF-8, so they delay no keystroke.
_ATTACH_TERMINAL = _ATTACH | {"detachKeys": b",".join([b"\xff", b"\xfe"] * 8)}
_START_TIMEOUT, _REMOVAL_TIMEOUT = 120, 30
_RECENT_SECONDS = 15
_MAX_OUTPUT = 700


class Container:
    """A started container with its streams attached.

    `stream` carries the messages of its main program. With `passer`, the command line of
    `inside.stdio_passer`, its own streams are the agent's `terminal`, and `stream` is the passer's.
    `cleanup` configures a second container, which deletes leftover files once this one is removed.
    """

    terminal: socket.socket | None = None
    memory_kills = 0

    def __init__(
        self,
        engine: Engine,
        name: str,
        config: Config,
        cleanup: Config | None = None,
        passer: Sequence[str] = (),
    ) -> None:
        self.name = f"containment-{name}-{os.urandom(4).hex()}"
        self.splitter = OutputSplitter()
        self._engine, self._cleanup = engine, cleanup
        self._claim = Claim(engine, self.name)  # so that it is removed even if this process is killed
        with contextlib.ExitStack() as undo, engine.translating_errors():
            undo.callback(self.remove)
            engine.api.create_container_from_config({**config, "Tty": bool(passer)}, self.name)
            self._claim.note(cleanup)
            attached = engine.api.attach_socket(self.name, _ATTACH_TERMINAL if passer else _ATTACH)
            self.stream = undo.enter_context(take_socket(attached))
            engine.api.start(self.name)
            if passer:
                self.terminal = self.stream
                try:
                    self.stream = undo.enter_context(self._start_passer(passer))
                finally:  # if the relay has failed, its output says more than the engine's
                    is_ready, output = read_until(self.terminal.fileno(), _START_TIMEOUT, READY)
                    if not is_ready:
                        raise engine.failure(output[-_MAX_OUTPUT:])
            undo.pop_all()

    def _start_passer(self, command: Sequence[str]) -> socket.socket:
        """Run the passer, and return its stream. Podman insists on detach keys, so they are random."""
        api, keys = self._engine.api, ",".join(os.urandom(16).hex())
        made = api.exec_create(self.name, list(command), stdin=True, detach_keys=keys)
        stream = take_socket(api.exec_start(made, socket=True))
        with contextlib.suppress(OSError):
            stream.send(b"\0")  # see `Mux.ends_in_zero`
        return stream

    def first_process(self) -> int:
        """Its pid, as the engine sees it."""
        with self._engine.translating_errors():
            return int(self._engine.api.inspect_container(self.name)["State"]["Pid"])

    def start_as_root(self, command: Sequence[str], variables: Sequence[str]) -> socket.socket:
        """Run a command in it with every capability, and return its stream. Only for a kernel of its own."""
        api = self._engine.api
        with self._engine.translating_errors():
            made = api.exec_create(
                self.name, list(command), stdin=True, privileged=True, user="0:0", environment=variables
            )
            return take_socket(api.exec_start(made, socket=True))

    def pause(self) -> None:
        with self._engine.translating_errors():
            self._engine.api.pause(self.name)

    def unpause(self) -> None:
        with self._engine.translating_errors():
            self._engine.api.unpause(self.name)

    def ran_out_of_memory(self) -> bool:
        """Whether the engine's events show a recent OOM kill. Raises if the engine is down."""
        wanted, now = {"container": self.name, "event": "oom"}, int(time.time())
        with self._engine.translating_errors():
            events = self._engine.api.events(now - _RECENT_SECONDS, now + 1, wanted)
            with contextlib.closing(events):
                return any(events)

    def watch_memory_kills(self) -> None:
        """Count OOM events in `memory_kills`, on a thread, until the container ends."""

        def count() -> None:
            with contextlib.suppress(Unavailable), self._engine.translating_errors():
                events = self._engine.api.events(since, None, wanted, decode=True)
                with contextlib.closing(events):
                    for _ in itertools.takewhile(lambda event: event["Action"] == "oom", events):
                        self.memory_kills += 1

        wanted, since = {"container": self.name, "event": ["oom", "die"]}, int(time.time()) - _RECENT_SECONDS
        threading.Thread(target=count, daemon=True).start()

    def remove(self) -> bool:
        """Remove it. False if the engine fails; the next command that uses the engine then removes it."""
        is_gone = False
        with contextlib.suppress(Unavailable):
            remove_container(self._engine, self.name, self._cleanup)
            is_gone = True
        self._claim.release(is_gone=is_gone)
        return is_gone


class ContainerHelper:
    """A helper process in a container, as a `base.Helper`. `kill` ends its input, and `wait` removes it."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self.stdin: IO[bytes] = container.stream.makefile("wb")
        output = StdoutReader(container.stream.dup(), container.splitter)
        self.stdout: IO[bytes] = io.BufferedReader(output, 1 << 18)

    def kill(self) -> None:
        with contextlib.suppress(OSError), self._container.stream as stream:
            stream.shutdown(socket.SHUT_RDWR)

    def wait(self, timeout: float | None = None) -> int:
        self._container.remove()
        return 0


def remove_container(engine: Engine, name: str, cleanup: Config | None = None) -> None:
    with engine.translating_errors():
        try:
            engine.api.remove_container(name, v=True, force=True)
        except docker.errors.NotFound:
            pass
        except docker.errors.APIError:  # the engine is removing it already
            with contextlib.suppress(docker.errors.NotFound):
                engine.api.wait(name, _REMOVAL_TIMEOUT, "removed")
    if cleanup:
        run_to_end(engine, "sweeper", cleanup)


def run_to_end(engine: Engine, name: str, config: Config) -> tuple[bytes, str]:
    """Run a container with no input. Returns its stdout and the tail of its stderr."""
    container = Container(engine, name, config)
    try:
        with engine.translating_errors(), StdoutReader(container.stream, container.splitter) as output:
            container.stream.settimeout(_START_TIMEOUT)
            return output.read(), container.splitter.stderr
    finally:
        container.remove()


@contextlib.contextmanager
def unstarted_container(engine: Engine, image: str) -> Iterator[str]:
    """The name of a container in which to look at an image's files, with none of them run."""
    name, is_gone = f"containment-image-{os.urandom(4).hex()}", False
    claim = Claim(engine, name)
    try:
        with engine.translating_errors():
            config = {"Image": image, "Entrypoint": ["/none"], "HostConfig": {"NetworkMode": "none"}}
            engine.api.create_container_from_config(config, name)
            claim.note(None)
            try:
                yield name
            finally:
                engine.api.remove_container(name, v=True, force=True)
                is_gone = True
    finally:
        claim.release(is_gone=is_gone)


def clear_leftovers(engine: Engine) -> None:
    for name, cleanup in abandoned(engine):
        try:
            remove_container(engine, name, cleanup)
        except EngineDown:
            return
        except Unavailable:  # as when the folder to clean up has gone
            continue
