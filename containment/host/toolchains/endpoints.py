"""A URL to download from, with the rule that allows it and the credential that brokers its login."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from containment.errors import ContainmentError
from containment.host.agents.secret_sources import SecretSource
from containment.policy.credentials import Credential
from containment.policy.hosts import HostPattern, Target, canonical_host, is_address
from containment.policy.network_values import READ_METHODS
from containment.policy.rules import Route, Rule

DOWNLOAD = Route(READ_METHODS, body=False)


def basic_login(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()


@dataclass(frozen=True)
class HttpEndpoint:
    """The URL of a registry or a git remote, with its login kept apart from its address."""

    scheme: str
    netloc: str  # with no login in it
    path: str
    target: Target
    login: str = field(default="", repr=False)  # what follows the scheme in an Authorization header
    bearer: bool = False
    bare: bool = False  # the header is the login alone, with no scheme
    label: str = ""  # tells it from another login at the same URL

    @classmethod
    def parse(cls, url: str) -> "HttpEndpoint | None":
        """Parse a URL. None if it is not an http or https one."""
        try:
            parts = urlsplit(url.strip())
            usual_port = {"http": 80, "https": 443}[parts.scheme]
            target = Target(canonical_host(parts.hostname or ""), parts.port or usual_port)
        except (ValueError, KeyError, ContainmentError):
            return None
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = basic_login(user, password) if user or password else ""
        return cls(parts.scheme, parts.netloc.rpartition("@")[2], parts.path, target, login)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.netloc}{self.path}"

    @property
    def stand_in(self) -> tuple[str, str]:
        """The user name and password that the sandbox gets."""
        return "containment", f"{zlib.crc32(ascii(self.url + self.label).encode()):08x}-placeholder"

    @property
    def placeholder(self) -> str:
        """What replaces the whole login inside, since some servers take a token as the user's name."""
        return "-".join(self.stand_in) if self.bearer else basic_login(*self.stand_in)

    def header(self, login: str) -> str:
        return login if self.bare else f"{'Bearer' if self.bearer else 'Basic'} {login}"

    @property
    def url_with_placeholder(self) -> str:
        return f"{self.scheme}://{':'.join(self.stand_in)}@{self.netloc}{self.path}"

    @property
    def pattern(self) -> HostPattern:
        return HostPattern(self.target.host, ports=frozenset({self.target.port}))

    def rule(self, origin: str, routes: tuple[Route, ...], *, vouched: bool) -> Rule:
        mirrored = not vouched and self.scheme == "https" and not is_address(self.target.host)
        return Rule(self.pattern, True, origin, routes, vouched, mirrored)

    def credential(self, name: str, paths: tuple[str, ...], secret: SecretSource | None = None) -> Credential:
        """The credential for this login on `paths`. `secret` supplies another real login in its place."""
        return Credential(
            f"{name}:{self.netloc}",
            self.placeholder,
            secret or (lambda: self.login),
            (self.pattern,),
            paths=paths,
            plain_http=self.scheme == "http",
            token_paths=self._token_paths(),
        )

    def _token_paths(self) -> tuple[str, ...]:
        """The paths where Artifactory would reveal the caller's login, or issue an equivalent one."""
        base = self.path.rstrip("/")
        if base in ("", "/artifactory"):
            pages = ("security/*", "npm/auth", "npm/{name}/auth/*", "gems/{name}/api/v1/api_key*")
            return tuple(f"/artifactory/api/{page}" for page in pages)
        return (f"{base}/auth/*",) if "/api/npm/" in self.path else ()


def parse_endpoints(urls: Iterable[str]) -> list[HttpEndpoint]:
    """Parse the http and https URLs among these, and skip the rest."""
    return list(filter(None, map(HttpEndpoint.parse, urls)))
