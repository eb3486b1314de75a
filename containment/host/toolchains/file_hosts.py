"""Discovers which hosts serve a registry's files, from the links on the page of its own client's package.

Any other package's links might be a publisher's choice. The answer is cached, and renewed in the background.
"""

import re
import threading
import time
from collections.abc import Iterator, Sequence

from containment.host.toolchains.endpoints import HttpEndpoint, parse_endpoints
from containment.host.toolchains.result_cache import CachedResult
from containment.policy.rules import Pin

FIRST_WAIT = 1.5  # for all registries together, and only the first time that one is seen
_RENEW_AFTER = 7 * 86400
_RETRY_AFTER = 120
_MAX_HOSTS = 3
_LINK = r"""(?:href=|"(?:tarball|url)":\s*)["'](https?:[^"'#?\s]+\.(?:whl|tgz|tar\.gz))["'#?]"""
# A Cargo index says it itself, in its config.json. What follows a brace depends on the crate.
_CRATES = r"""\s*\{[^{}]*"dl":\s*"(https?://[^"{?#*]+)"""


class FileHosts:
    """Asks registries in background threads. Call `ask` for each, and then `answers`."""

    def __init__(self, pins: Sequence[Pin], *, may_ask: bool) -> None:
        self._pins, self._may_ask = pins, may_ask
        self._known: dict[str, list[str]] = {}
        self._requests: list[tuple[str, HttpEndpoint, str]] = []
        self._awaited: list[threading.Thread] = []

    def ask(self, tool: str, registry: HttpEndpoint, client: str) -> None:
        page = f"{registry.url.rstrip('/')}/{client}"
        self._requests.append((tool, registry, page))
        if page in self._known:
            return
        pin = next((pin for pin in self._pins if pin.host == registry.target.host), None)
        cached = CachedResult("files", [page, str(pin)])
        kept = cached.load()
        origins = kept["origins"] if kept else []
        self._known[page] = origins
        if not self._may_ask or (kept and time.time() < kept["until"]):
            return

        def learn() -> None:
            if (content := _fetch(page, registry, pin)) is not None:
                linked = linked_origins(content, registry)
                cached.store({"origins": linked, "until": time.time() + _RENEW_AFTER})
                self._known[page] = linked

        cached.store({"origins": origins, "until": time.time() + _RETRY_AFTER})
        thread = threading.Thread(target=learn, daemon=True)
        thread.start()
        if not kept:
            self._awaited.append(thread)

    def answers(self) -> Iterator[tuple[str, HttpEndpoint, str]]:
        """Each tool and registry with a URL that its files come from."""
        deadline = time.monotonic() + FIRST_WAIT
        for thread in self._awaited:
            thread.join(max(0, deadline - time.monotonic()))
        return ((tool, registry, url) for tool, registry, page in self._requests for url in self._known[page])


def linked_origins(content: str, registry: HttpEndpoint) -> list[str]:
    if crates := re.match(_CRATES, content.replace("\\/", "/")):
        return [endpoint.url] if (endpoint := HttpEndpoint.parse(crates[1])) else []
    origins = {"/".join(url.split("/")[:3]) for url in re.findall(_LINK, content.replace("\\/", "/"))}
    others = {link.url for link in parse_endpoints(origins) if link.target != registry.target}
    return sorted(others)[:_MAX_HOSTS]


def _fetch(page: str, registry: HttpEndpoint, pin: Pin | None) -> str | None:
    """The page's text; empty if the registry has no such page, and None if it could not be asked."""
    from containment.host import http

    headers = {"Accept": "application/vnd.npm.install-v1+json, text/html, */*"}
    if registry.login:
        headers["Authorization"] = registry.header(registry.login)
    try:
        status, content = http.request(page, headers, pin)
    except (OSError, ValueError):
        return None
    return {200: content.decode(errors="replace"), 404: ""}.get(status)
