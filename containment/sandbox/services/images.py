"""Reads what a service's image declares, and pulls one. An image is as hostile as the Compose file."""

import contextlib
import threading
from typing import Any

import docker.auth
import docker.types
import docker.utils
from docker.utils.json_stream import json_stream

from containment.errors import ContainmentError
from containment.policy.compose.images import is_reference
from containment.sandbox.containers.engine import Engine
from containment.sandbox.services.messages import ServiceImage
from containment.text import plain


def describe(engine: Engine, reference: str) -> ServiceImage:
    found = inspect(engine, reference)
    return ServiceImage(found["Id"] if found else None, exposed_ports(found or {}), _registry(reference))


def inspect(engine: Engine, reference: str) -> dict[str, Any] | None:
    return engine.image(_checked(reference))


def exposed_ports(image: dict[str, Any]) -> tuple[int, ...]:
    exposed = (name.removesuffix("/tcp") for name in (image.get("Config") or {}).get("ExposedPorts") or ())
    numbers = {int(port) for port in exposed if port.isascii() and port.isdecimal() and len(port) < 6}
    return tuple(sorted(port for port in numbers if 0 < port < 1 << 16))


class ImagePull:
    """A pull without a login. `run` blocks, and `cancel` ends it from another thread."""

    def __init__(self, engine: Engine, reference: str) -> None:
        self._engine, self._reference = engine, _checked(reference)
        self._events: docker.types.CancellableStream[Any] | None = None
        self._is_cancelled = threading.Event()

    def run(self) -> None:
        with self._engine.translating_errors():
            failure = self._pull()
        if failure or not inspect(self._engine, self._reference):
            raise ContainmentError(
                f"{self._engine.name} could not pull {self._reference}: {plain(failure, limit=500)}",
                f"None of your logins is used. If it needs one: {self._engine.name} pull {self._reference}",
            )

    def cancel(self) -> None:
        self._is_cancelled.set()
        if self._events:
            with contextlib.suppress(OSError, AttributeError):  # it has just ended
                self._events.close()

    def _pull(self) -> str:
        api, registry = self._engine.api, _registry(self._reference)
        repository, tag = docker.utils.parse_repository_tag(self._reference)
        # In full, or Podman would try the registries of its search list.
        name = f"{registry}/{docker.auth.resolve_repository_name(repository)[1]}"
        answer = api.post(
            f"{api.base_url}/v{api.api_version}/images/create",
            params={"fromImage": name, "tag": tag or "latest"},
            headers={"X-Registry-Auth": docker.auth.encode_header(self._no_login())},
            stream=True,
            timeout=api.timeout * 5,
        )
        with answer:
            if not answer.ok:
                with contextlib.suppress(ValueError, LookupError):
                    return str(answer.json()["message"])
                return str(answer.text or answer.reason)
            self._events = docker.types.CancellableStream(json_stream(answer.iter_content(None)), answer)
            for event in () if self._is_cancelled.is_set() else self._events:
                if "error" in event:
                    return str(event["error"])
        return ""

    def _no_login(self) -> dict[str, str]:
        """Given no user, Podman takes a stored login. Given no password, it asks for an anonymous token."""
        return {"username": "anonymous", "password": ""} if self._engine.is_podman else {}


def _registry(reference: str) -> str:
    return str(docker.auth.resolve_repository_name(docker.utils.parse_repository_tag(reference)[0])[0])


def _checked(reference: str) -> str:
    if not is_reference(reference):
        raise ContainmentError(
            f"{plain(reference, limit=80)!r} is not an image's name.", "Write it as NAME or NAME:TAG."
        )
    return reference
