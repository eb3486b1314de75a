"""Swaps placeholders for real keys in a request, and refuses requests that carry any other key."""

import base64
import json
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote_plus

from containment.gateway.connection import TargetConnection
from containment.gateway.heads import Headers
from containment.gateway.messages import ECHOING_METHODS, HttpRequest
from containment.gateway.refusals import Refused, how_to_ask
from containment.gateway.routes import overrides_method
from containment.gateway.scrubber import Scrubber
from containment.policy.credentials import Credential, is_credential_header, is_credential_parameter
from containment.policy.hatches import Kind
from containment.policy.rules import Reason
from containment.policy.urlpaths import loosest_reading, path_matches

_CREDENTIAL_SUBPROTOCOL = re.compile(r"key|token|bearer|auth", re.IGNORECASE)
_SCHEME = re.compile(r"(?:bearer|token|basic|key|api-?key)(?: +|$)", re.IGNORECASE)
_TOKEN_ENDPOINT = re.compile(r"/(?:oauth2?|oidc|copilot_internal)/(?:.*/)?(?:access_)?token$")
_TOKEN_MAKER = re.compile(r"/(?:(?:access_|registration-)?tokens?|(?:create_)?api_keys?|keys)$")
# The agent chose it, so it is offered for the settings only if it is no pattern and needs no quoting.
_PLAIN_ACTION = re.compile(r"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /[\w.@:~%/+=,-]{0,300}", re.ASCII)
_MAX_USER_NAME = 31  # a longer one may be a token, which some servers take in that place


class _AuthValue(NamedTuple):
    """A parsed credential header: `token` is the credential, and the rest is how it is wrapped."""

    scheme: str
    token: str
    basic: tuple[str, str] | None = None  # what stands before and after it in a Basic login

    def wrap(self, token: str) -> str:
        return base64.b64encode(token.join(self.basic).encode("latin-1")).decode() if self.basic else token


def _parse_auth(value: str, placeholders: set[str]) -> _AuthValue:
    scheme = match[0] if value not in placeholders and (match := _SCHEME.match(value)) else ""
    token = value[len(scheme) :]
    if scheme.lower().startswith("basic") and token not in placeholders:
        try:
            user, _, password = base64.b64decode(token, validate=True).decode("latin-1").partition(":")
        except ValueError:
            return _AuthValue(scheme, token)
        if password in placeholders and (len(user) <= _MAX_USER_NAME or "@" in user):
            return _AuthValue(scheme, password, (f"{user}:", ""))
        if user in placeholders and password in ("", "x-oauth-basic"):
            return _AuthValue(scheme, user, ("", f":{password}"))
    return _AuthValue(scheme, token)


def _how_to_allow(credential: Credential, method: str, path: str) -> str:
    """Advice with the setting that allows this call. It gives the whole list: TOML takes a key only once."""
    if not _PLAIN_ACTION.fullmatch(action := f"{method} {path}") or not path_matches(path, path):
        return ""
    section = f'"{credential.name}"' if "." in credential.name else credential.name
    return (
        f" To allow it from the next start, the person can put this under [credentials.{section}] in their "
        f"settings: paths = {json.dumps([*credential.own_paths, action], ensure_ascii=False)}"
    )


class Broker:
    """Handles the credentials of one request to a host that has some, or that takes a public key."""

    def __init__(self, conn: TargetConnection, request: HttpRequest, *, tls: bool) -> None:
        self.scrubber = Scrubber()
        self._conn = conn
        self._request = request
        self._tls = tls
        self._credentials = conn.credentials
        self._placeholders = {credential.placeholder for credential in self._credentials}
        self._swaps: dict[tuple[bytes, bytes], tuple[_AuthValue, Credential]] = {}

    @property
    def keys(self) -> list[Credential]:
        """Those that the request will get, as `check` found them."""
        return [credential for _, credential in self._swaps.values()]

    def check(self) -> None:
        """Refuse foreign credentials and token endpoints, and note which headers will get a key."""
        request = self._request
        if self._is_token_endpoint():
            text = (
                f"{request.action} hands out secrets, so it is not forwarded. Logins are renewed on the host."
            )
            raise Refused(Reason.TOKEN_ENDPOINT, text)
        if request.query:
            self.check_parameters(re.split("[&;]", request.query[1:]), "its query")
        if _CREDENTIAL_SUBPROTOCOL.search(request.header(b"sec-websocket-protocol")):
            raise self._foreign("its WebSocket protocol")
        listed = {name for credential in self._credentials for name in credential.headers}
        public = {key for credential in self._credentials for key in credential.public_keys}
        public.update(self._conn.verdict.public_keys)
        for header in request.end_to_end():
            name = header[0].decode().lower()
            if name not in listed and not is_credential_header(name):
                continue
            auth = _parse_auth(header[1].decode("latin-1"), self._placeholders)
            if auth.token and auth.token not in self._placeholders and auth.token not in public:
                raise self._foreign(f"its {name[:60]} header")
            if owners := [c for c in self._credentials if c.placeholder == auth.token and name in c.headers]:
                self._swaps[header] = auth, self._choose(owners)

    def check_parameters(self, parameters: Iterable[str], place: str) -> None:
        for parameter in parameters:
            name, _, value = parameter.partition("=")
            name, value = unquote_plus(name).strip().lower()[-100:], unquote_plus(value)
            if is_credential_parameter(name) and value and value not in self._placeholders:
                raise self._foreign(place)

    async def add_keys(self, headers: Headers) -> Headers:
        swapped = {}
        for header, (auth, credential) in self._swaps.items():
            secret = await self._conn.context.secrets.of(credential)
            self.scrubber.add(secret, credential.placeholder)
            if auth.basic:
                self.scrubber.add(auth.wrap(secret), auth.wrap(credential.placeholder), whole=True)
            swapped[header] = header[0], (auth.scheme + auth.wrap(secret)).encode()
        return [swapped.get(header, header) for header in headers]

    def _is_token_endpoint(self) -> bool:
        path = loosest_reading(self._request.path)
        listed = (pattern.lower() for each in self._credentials for pattern in each.token_paths)
        return bool(
            _TOKEN_ENDPOINT.search(path)
            or (self._request.method.upper() == "POST" and _TOKEN_MAKER.search(path))
            or any(path_matches(pattern, path) for pattern in listed)
        )

    def _choose(self, owners: list[Credential]) -> Credential:
        request, name = self._request, owners[0].name
        method = None if overrides_method(request) else request.method
        credential = next((each for each in owners if each.allows_path(request.path, method)), None)
        if not credential or request.method.upper() in ECHOING_METHODS:
            action = request.action if method else f"{request.action} with a method override"
            text = f"The credential {name} is not for {action}."
            if method and (owners[0].is_for_model or owners[0].own_paths):
                text += _how_to_allow(owners[0], method, request.path)
            raise Refused(Reason.SIDE_PATH, text)
        if not self._tls and not credential.plain_http:
            raise Refused(Reason.NEEDS_HTTPS, f"The credential {name} goes only over HTTPS.")
        if credential.needs_grant and not self._conn.is_granted(credential):
            text = f"The credential {name} works only while it is granted."
            advice = how_to_ask(Kind.CREDENTIAL, name, self._conn.context.doors.kinds)
            raise Refused(Reason.CREDENTIAL_NOT_GRANTED, f"{text} {advice}")
        return credential

    def _foreign(self, place: str) -> Refused:
        return Refused(
            Reason.FOREIGN_CREDENTIAL,
            f"This request carries a credential of its own in {place}. "
            f"{self._conn.target.host} takes only the placeholder that this session was given.",
        )
