"""Allows fetching from the repository's remotes, but not pushing. An SSH remote is fetched over HTTPS."""

import os
import re
import subprocess
from pathlib import Path

from containment.errors import ContainmentError
from containment.host.agents.secret_sources import COMMAND_TIMEOUT, CachedSecret, SecretSource
from containment.host.provisions import Provisions
from containment.host.toolchains.endpoints import HttpEndpoint, basic_login
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import read_head
from containment.policy.network_values import READ_METHODS
from containment.policy.rules import Route

_SSH = re.compile(
    r"(?:ssh|git\+ssh|git)://(?:[^@/]*@)?([^:/]+)(?::\d+)?/(.+)|(?:[^@/:]*@)?([^:/]+):(?!//|:)/?(.+)"
)
_QUOTABLE = re.compile(r"[!#-\[\]-~]+")
_LOGIN_LIFETIME = 600
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "false", "GCM_INTERACTIVE": "never"}


def web_address(remote: str) -> HttpEndpoint | None:
    if ssh := _SSH.fullmatch(remote):
        host = ssh[1] or ssh[3]
        remote = f"https://{host}/{ssh[2] or ssh[4]}" if "." in host else ""  # else it is an alias of ssh's
    endpoint = HttpEndpoint.parse(remote)
    return endpoint if endpoint and endpoint.path.strip("/") and "*" not in endpoint.path else None


def _fetch_routes(endpoint: HttpEndpoint) -> tuple[Route, ...]:
    name = endpoint.path.rstrip("/").removesuffix(".git")
    routes: list[Route] = []
    for base in (name, f"{name}.git"):
        routes += (Route(READ_METHODS, f"{base}/{it}", False) for it in ("info/refs", "HEAD", "objects/*"))
        routes.append(Route(frozenset({"POST"}), f"{base}/git-upload-pack"))
    return tuple(routes)


def _has_credential_helper(checkout: Path) -> bool:
    files = ("~/.gitconfig", "$CONFIG/git/config", "/etc/gitconfig", f"{checkout}/.git/config")
    return any(b"[credential" in read_head(Path(expand(name)), 1 << 20).lower() for name in files)


def _from_helper(url: str, endpoint: HttpEndpoint, checkout: Path) -> SecretSource:
    """A source for the login that the person's git would use. It is asked only if the remote demands one."""

    def ask() -> str:
        try:
            printed = subprocess.run(
                ["git", "-C", checkout, "credential", "fill"],
                input=os.fsencode(f"url={url}\n"),
                env=os.environ | _NO_PROMPT,
                capture_output=True,
                start_new_session=True,
                timeout=COMMAND_TIMEOUT,
            ).stdout
        except subprocess.TimeoutExpired:
            printed = b""
        fields = dict(line.partition("=")[::2] for line in os.fsdecode(printed).split("\n"))
        if "password" not in fields:
            raise ContainmentError(f"git has no login for {endpoint.url}.", "Fetch from it once on the host.")
        return basic_login(fields.get("username", ""), fields["password"])

    return CachedSecret(ask, _LOGIN_LIFETIME)


def _login_source(remote: str, endpoint: HttpEndpoint, checkout: Path) -> SecretSource | None:
    if _has_credential_helper(checkout) and not re.match(r"https?://[^/@]*:[^/]*@", remote):
        return _from_helper(remote if endpoint.login else endpoint.url, endpoint, checkout)
    return (lambda: endpoint.login) if endpoint.login else None


def provide_remotes(remotes: list[str], checkout: Path, others: dict[str, str] | None = None) -> Provisions:
    """Allow fetches from `remotes`, and from `others`: the repositories that tools use, each with a label."""
    found, lines = Provisions(), []
    for remote, origin in (dict.fromkeys(remotes, "this repository's remote") | (others or {})).items():
        if not _QUOTABLE.fullmatch(remote) or not (endpoint := web_address(remote)):
            continue
        remote = re.sub(r"(ssh://[^/:@]*):[^/]*@", r"\1@", remote)  # inside, it has no password
        routes = _fetch_routes(endpoint)
        found.rules.append(endpoint.rule(origin, routes, vouched=True))
        inside, fetched = remote if _SSH.fullmatch(remote) else endpoint.url, endpoint.url
        if source := _login_source(remote, endpoint, checkout):
            found.credentials.append(endpoint.credential("git", tuple(it.path for it in routes), source))
            fetched = endpoint.url_with_placeholder
        if fetched != inside:
            lines += [f'[url "{fetched}"]', f'\tinsteadOf = "{inside}"']
            lines += [f'[url "{endpoint.url}"]', f'\tpushInsteadOf = "{inside}"']
    if lines:
        found.home_files[".config/git/config"] = "".join(f"{line}\n" for line in lines).encode()
    return found
