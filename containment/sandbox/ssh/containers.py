"""One run's two containers on a Docker engine that is reached over SSH."""

import contextlib
import dataclasses
import email.utils
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import docker.errors

from containment.policy.plan import Limits, Mount
from containment.sandbox.base import Unavailable
from containment.sandbox.containers.attached import OutputSplitter
from containment.sandbox.containers.config import STREAM_SETTINGS, ConfigRenderer
from containment.sandbox.containers.container import remove_container
from containment.sandbox.containers.roots import image_root
from containment.sandbox.remote.containers import ContainerName, RemoteContainers, RemoteStream, StreamReader
from containment.sandbox.remote.layout import PYTHON, VOLUME, RemoteLayout
from containment.sandbox.remote.upload import lacking
from containment.sandbox.ssh.channels import SshChannel
from containment.sandbox.ssh.destination import SshDestination
from containment.sandbox.ssh.engine import SshEngine
from containment.sandbox.storage import RemoteEnded, RemoteOutOfMemory
from containment.text import plain

_EXEC_TIMEOUT = 30
_KILLED, _ABANDONED = "137", "124"  # exit statuses; the second is the relay's
_VOLUME_LABEL = "containment.container"
_RECENT_SECONDS = 15
# A new volume is root's. This is the only command that runs as root, and it has no capability.
_OPEN_VOLUME = (*PYTHON, "-c", f"import os; os.chmod('{VOLUME}', 0o1777); print('done')")


class _ExecStream(RemoteStream):
    def __init__(self, channel: SshChannel) -> None:
        self._channel, self.socket = channel, channel.socket
        self._splitter = self.unwrap = OutputSplitter()
        self.refusal = ""

    def stderr(self) -> str:
        return self.refusal + self._splitter.stderr + self._channel.stderr

    def close(self) -> None:
        self._channel.close()


class SshContainers(RemoteContainers):
    """The helper's container has an anonymous volume, and the sandbox's binds parts of it.

    The engine removes each when it ends, so nothing stays of a run that nobody comes back to.
    """

    def __init__(self, address: Mapping[str, str], engine: SshEngine | None = None) -> None:
        self.address, self._connected = address, engine
        self.where = f"container {address['name']} on {SshDestination.of(address['engine']).host}"
        self._names = {"sandbox": address["name"], "helper": f"{address['name']}-helper"}
        self._changing, self._is_removed = threading.Lock(), False

    @property
    def _engine(self) -> SshEngine:
        self._connected = self._connected or SshEngine(self.address["engine"])
        return self._connected

    def start_helper_container(self, layout: RemoteLayout) -> None:
        self._engine.channels.open_ahead()
        config = self._config(layout, [], layout.helper_command, Limits())
        config["HostConfig"]["Tmpfs"].pop(str(VOLUME), None)
        volume = {"NoCopy": True, "Labels": {_VOLUME_LABEL: self._names["helper"]}}
        config["HostConfig"]["Mounts"] = [{"Type": "volume", "Target": str(VOLUME), "VolumeOptions": volume}]
        self._start("helper", config, layout)
        with contextlib.closing(self._exec("helper", _OPEN_VOLUME, "0:0")) as stream:
            self._engine.channels.open_ahead()
            with self._engine.translating_errors():
                stream.socket.settimeout(_EXEC_TIMEOUT)
                if StreamReader(stream).readline(8) != b"done\n":
                    raise self._engine.failure(stream.stderr() or "its python3 does not work")

    def start_sandbox_container(self, layout: RemoteLayout) -> None:
        with self._engine.translating_errors():
            given = self._engine.api.inspect_container(self._names["helper"])["Mounts"]
            source = Path({each["Destination"]: each["Source"] for each in given}[str(VOLUME)])
        self._engine.channels.open_ahead()
        mounts = [
            dataclasses.replace(each, source=source / each.source.relative_to(VOLUME))
            for each in layout.mounts
        ]
        self._start("sandbox", self._config(layout, mounts, layout.sandbox_command, layout.limits), layout)

    def _config(
        self, layout: RemoteLayout, mounts: Sequence[Mount], command: Sequence[str], limits: Limits
    ) -> dict[str, Any]:
        with self._engine.translating_errors():
            root = image_root(self._engine, layout.image, mounts)
        config = ConfigRenderer(self._engine, self.address["runtime"]).config(root, command, limits)
        # With no variables of ours, the upload reads the image's own.
        own = {"User": f"{layout.uid}:{layout.uid}", "Env": []}
        return config | dict.fromkeys(STREAM_SETTINGS, False) | own

    def _start(self, container: ContainerName, config: Mapping[str, Any], layout: RemoteLayout) -> None:
        try:
            with self._changing, self._engine.translating_errors():
                if self._is_removed:  # a start has failed meanwhile
                    raise RemoteEnded(f"The {self.where} has been removed.")
                self._engine.api.create_container_from_config(config, self._names[container])
                self._engine.api.start(self._names[container])
        except Unavailable as error:
            if PYTHON[0] in error.cause and "not found" in error.cause:
                raise lacking(layout.image, PYTHON[0]) from None
            raise

    def run(self, container: ContainerName, command: Sequence[str]) -> RemoteStream:
        return self._exec(container, command, "")

    def _exec(self, container: ContainerName, command: Sequence[str], user: str) -> _ExecStream:
        api, made, refusal = self._engine.api, "", ""
        # inotify does not cross kernels.
        variables = ["CONTAINMENT_POLL=1"] if self.address["runtime"] and container == "helper" else None
        options = {"stdin": True, "user": user, "environment": variables}
        with self._engine.translating_errors():
            try:
                made = api.exec_create(self._names[container], list(command), **options)["Id"]
                if not (made.isascii() and made.isalnum()):
                    raise ValueError
            except docker.errors.APIError as error:
                refusal = str(error.explanation)
        stream = _ExecStream(channel := self._engine.channels.take())
        try:
            stream.refusal = refusal or _attach(channel, f"/v{api.api_version}/exec/{made}/start")
        except OSError as error:
            raise channel.failure(error) from None
        channel.socket.settimeout(None)
        if stream.refusal:
            channel.end()
        return stream

    def why_ended(self, container: ContainerName) -> RemoteEnded | None:
        api, name = self._engine.api, self._names[container]
        with self._engine.translating_errors():
            answer = api.get(f"{api.base_url}/v{api.api_version}/containers/{name}/json", timeout=api.timeout)
            if answer.status_code != 404 and answer.json()["State"]["Running"]:
                return None
            # A removed container has left only its events. The other machine's clock may differ.
            now = email.utils.parsedate_to_datetime(answer.headers["Date"]).timestamp()
            wanted = {"container": [name], "event": ["oom", "kill", "die"]}
            asked = {"since": 1, "until": int(now) + 1, "filters": json.dumps(wanted)}
            told = api.get(f"{api.base_url}/v{api.api_version}/events", params=asked, timeout=api.timeout)
            events = map(json.loads, told.content.splitlines())
            return self._ending({e["Action"]: e for e in events if e["Actor"]["Attributes"]["name"] == name})

    def _ending(self, last: Mapping[str, Any]) -> RemoteEnded:
        """Word the end from the last event of each kind."""
        if "die" not in last:
            return RemoteEnded(f"The {self.where} is gone: nobody came back in time, or Docker restarted.")
        status = str(last["die"]["Actor"]["Attributes"]["exitCode"])
        if "kill" in last:
            return RemoteEnded(f"The {self.where} was stopped or removed from outside.")
        if (
            "oom" in last
            and status == _KILLED
            and last["die"]["time"] - last["oom"]["time"] < _RECENT_SECONDS
        ):
            return RemoteOutOfMemory(f"The {self.where} ran out of memory.", "Raise the limit with --memory.")
        if status == _ABANDONED:
            return RemoteEnded(
                f"The {self.where} has ended, since nobody reconnected in time.",
                "remote.reconnect_timeout says how long it waits.",
            )
        return RemoteEnded(f"The {self.where} has ended, with status {plain(status, limit=10)}.")

    def remove(self) -> None:
        with self._changing:
            self._is_removed = True
        for name in self._names.values():  # the sandbox's first, since it uses the volume
            remove_container(self._engine, name)
        api, label = self._engine.api, f"{_VOLUME_LABEL}={self._names['helper']}"
        with self._engine.translating_errors(), contextlib.suppress(docker.errors.NotFound):
            for volume in api.volumes({"label": label})["Volumes"] or ():  # as `docker rm` leaves it
                api.remove_volume(volume["Name"])


def _attach(channel: SshChannel, path: str) -> str:
    """Make the channel an exec's streams, or say why not. The SDK would lose what follows the answer."""
    channel.socket.sendall(
        f"POST {path} HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
        "Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{}".encode()
    )
    status = channel.read_head(_EXEC_TIMEOUT).partition(b"\r\n")[0].decode(errors="replace")
    return "" if status.split()[1] == "101" else f"Docker answered {status}"
