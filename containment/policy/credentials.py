"""Credentials: secrets that stay on the host, while the sandbox holds placeholders for them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from containment.policy.hosts import HostPattern, Target
from containment.policy.urlpaths import path_matches

_SECRET_WORDS = (
    r"authorization|authentication|auth|bearer|jwt|secret|password|passwd|credentials?|token|"
    r"(?:api|access|auth|secret|session|subscription|private|license|master|admin)[-_]?key"
)
_CREDENTIAL_HEADER = rf"(?:{_SECRET_WORDS}|cookie2?|^x-key|^key|x-jfrog-art-api)$"
_CREDENTIAL_PARAMETER = rf"(?:{_SECRET_WORDS}|^\$?key|^client_assertion|^x-\w+-signature)(?:\[\w*\])?$"
# These end in "token" and are only pagination cursors.
_CURSOR = r"(?:page|next|pagination|continuation|sync|idempotency)[-_]?token$"


def is_credential_header(name: str) -> bool:
    """Whether such a header carries a secret. `name` is in lower case, here and for a parameter."""
    return bool(re.search(_CREDENTIAL_HEADER, name)) and not re.search(_CURSOR, name)


def is_credential_parameter(name: str) -> bool:
    return bool(re.search(_CREDENTIAL_PARAMETER, name)) and not re.search(_CURSOR, name)


@dataclass(frozen=True)
class Credential:
    """A secret, its placeholder, and the requests in which the gateway swaps one for the other."""

    name: str
    placeholder: str
    # Called in a worker thread for each burst of requests. It may run a command or refresh a login, caches
    # as it sees fit, and raises ContainmentError when there is no secret to be had.
    secret: Callable[[], str] = field(repr=False, compare=False)
    hosts: tuple[HostPattern, ...]
    headers: tuple[str, ...] = ("authorization",)  # lower case; Basic authorization is decoded first
    # Each is "METHOD PATH", or a path alone for every method. A `*` is as in `path_matches`.
    paths: tuple[str, ...] = ("/*",)
    plain_http: bool = False  # the person set an http:// endpoint of their own
    needs_grant: bool = False  # it works only while a `credential` grant for it lasts
    variables: tuple[str, ...] = ()  # the variables that hold the placeholder inside
    # Paths on its hosts that hand out new secrets, beside the usual OAuth ones. They are never forwarded.
    token_paths: tuple[str, ...] = ()
    is_for_model: bool = False
    own_paths: tuple[str, ...] = ()  # those of `paths` that the person's settings list
    public_keys: tuple[str, ...] = ()  # fixed words that its hosts take in place of a key, and that pass
    is_subscription: bool = False  # calls with it have no price of their own

    def is_for(self, target: Target) -> bool:
        return any(pattern.matches(target) for pattern in self.hosts)

    def allows_path(self, path: str, method: str | None = "GET") -> bool:
        """Whether the secret may be sent with such a request. A `method` of None could be any."""
        entries = (("", "", it) if it.startswith("/") else it.partition(" ") for it in self.paths)
        return any(bound in ("", method) and path_matches(pattern, path) for bound, _, pattern in entries)
