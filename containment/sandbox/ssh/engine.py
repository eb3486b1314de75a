"""An engine on another machine: the Docker SDK over ssh channels, with limits on what it answers."""

import contextlib
import http.client
import io
import math
import os
import shlex
import socket
import time
from collections.abc import Iterator
from typing import Any

import docker
import urllib3
from docker.errors import StreamParseError
from docker.transport.basehttpadapter import BaseHTTPAdapter

from containment.sandbox.base import Unavailable
from containment.sandbox.containers.engine import Engine, EngineFacts
from containment.sandbox.ssh.channels import SshChannels, channels_to
from containment.sandbox.ssh.destination import SshFailure

_TIMEOUT, _LONGEST_SILENCE = 60, 3600  # a build may be quiet for long
_MAX_ANSWER = 32 << 20
# With each build the SDK sends all of the person's registry logins.
_NOT_SENT = ("x-registry-config", "x-registry-auth", "authorization", "accept-encoding")
_NONSENSE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, MemoryError)
_NOT_TAKEN = ("content-encoding", "content-length", "location", "set-cookie")


class _LimitedSocket(socket.socket):
    """A copy of a channel's socket for one answer, which may neither flood it nor trickle for ever."""

    def __init__(self, original: socket.socket, timeout: float | None, *, is_stream: bool) -> None:
        super().__init__(fileno=os.dup(original.fileno()))
        self.settimeout(timeout or _LONGEST_SILENCE)
        self._left = _MAX_ANSWER
        self._deadline = time.monotonic() + (math.inf if is_stream else timeout or _TIMEOUT)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        if self._left < 0 or time.monotonic() > self._deadline:
            raise ConnectionAbortedError
        self._left -= (count := super().recv_into(*arguments, **options))
        return count


class _ChannelAdapter(BaseHTTPAdapter):
    def __init__(self, channels: SshChannels) -> None:
        super().__init__()
        self._channels = channels

    def send(self, request: Any, stream: bool = False, timeout: Any = None, *_: Any, **__: Any) -> Any:
        channel = self._channels.take()
        sent = {name: value for name, value in request.headers.items() if name.lower() not in _NOT_SENT}
        try:
            connection = http.client.HTTPConnection("docker")
            connection.sock = _LimitedSocket(channel.socket, timeout, is_stream=stream)
            with connection.sock:  # a streamed answer keeps it open
                connection.request(request.method, request.path_url, request.body, sent)
                answer = connection.getresponse()
            body = answer if stream else io.BytesIO(answer.read(_MAX_ANSWER))
        except (OSError, http.client.HTTPException) as error:
            raise channel.failure(error) from None
        if stream:
            channel.socket.close()
        elif answer.isclosed() and not answer.will_close:
            self._channels.give_back(channel)
        else:
            channel.close()
        taken = {name: value for name, value in answer.getheaders() if name.lower() not in _NOT_TAKEN}
        raw = urllib3.HTTPResponse(body, taken, answer.status, preload_content=False)
        return self.build_response(request, raw)


class SshEngine(Engine):
    is_remote = True

    def __init__(self, address: str) -> None:
        self.channels = channels_to(address)
        self.host = self.channels.destination.host
        self._images: dict[str, dict[str, Any] | None] = {}
        super().__init__("docker", address)
        self.title, self.command = f"docker on {self.host}", f"docker --host {shlex.quote(address)}"
        if self.is_podman:
            raise Unavailable(
                f"The engine on {self.host} is Podman, which is not supported over SSH.", "Use Docker there."
            )

    def _client(self, version: str) -> docker.APIClient:
        client = docker.APIClient("unix:///dev/null", version=version, timeout=_TIMEOUT)
        client.trust_env = False
        client.mount("http+docker://", _ChannelAdapter(self.channels))
        return client

    def _ask_docker(self) -> EngineFacts:
        return super()._ask_docker()._replace(shares_host=False)  # even if its kernel has our release

    def image(self, reference: str) -> dict[str, Any] | None:
        """Asked once, which saves round trips, and gives both containers the same."""
        self._images[reference] = self._images.get(reference) or super().image(reference)
        return self._images[reference]

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            with super().translating_errors():
                yield
        except (*_NONSENSE, http.client.HTTPException, urllib3.exceptions.HTTPError, StreamParseError):
            raise self._unreachable("") from None

    def _unreachable(self, why: str) -> SshFailure:
        return self.channels.destination.failure("its answer broke off, or is not Docker's")
