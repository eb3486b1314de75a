"""Provides Go's settings, from its variables and `go env -w`: proxies, the checksum database and caches."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from containment.host.toolchains import default_urls
from containment.host.toolchains.caches import SharedCache, at_own_path
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import read_head
from containment.host.toolchains.settings_filter import filter_settings, pass_variables
from containment.policy.plan import HOME

_VARIABLES = (
    r"GO(PROXY|SUMDB|PRIVATE|NOPROXY|NOSUMDB|INSECURE|VCS|AUTH|FLAGS|TOOLCHAIN|EXPERIMENT|DEBUG|WORK|OS|ARCH"
    r"|AMD64|ARM|ARM64|386|111MODULE|FIPS140|PATH|BIN|ROOT|ENV|TMPDIR|MODCACHE|CACHE|CACHEPROG)|CGO_\w+"
)
_HANDLED = r"GO(PROXY|SUMDB|AUTH|PATH|BIN|ROOT|ENV|TMPDIR|MODCACHE|CACHE|CACHEPROG)"
_COMPILERS = r"CC|CXX|CGO_\w*FLAGS\w*"  # an image has its own
_IS_MACOS = sys.platform == "darwin"


def _written(context: ToolContext) -> dict[str, str]:
    usual = "~/Library/Application Support/go/env" if _IS_MACOS else "$CONFIG/go/env"
    path = Path(os.environ.get("GOENV") or expand(usual))
    lines = context.read(path).splitlines() if path.is_absolute() else []
    return {found[1]: found[2] for line in lines if (found := re.fullmatch(r"([A-Z]\w*)=(.*)", line))}


def _allow_registry(context: ToolContext, place: str) -> str:
    """Allow one entry of GOPROXY. Returns the entry for use inside."""
    if place in ("", "direct", "off", "noproxy"):
        return place
    if place.startswith("file://"):
        context.show_folder("Go's proxy folder", Path(place.removeprefix("file://")))
        return place
    url = place if "://" in place else f"https://{place}"
    if not (endpoint := context.endpoint("Go", url)):
        if not HttpEndpoint.parse(url):
            context.leave_out("an entry of GOPROXY", "It is not a URL.", "Correct it.")
        return "off"  # going on to the next entry would fetch from somewhere else than outside
    is_tls = endpoint.scheme == "https"  # go sends no login otherwise
    login = endpoint.login or context.netrc_login(endpoint.target.host)
    endpoint = replace(endpoint, login=login if is_tls else "")
    return endpoint.url_with_placeholder if context.allow("Go", endpoint) else endpoint.url


def _checksum_database(context: ToolContext, setting: str) -> str:
    """Allow the database in GOSUMDB, which is NAME, NAME+KEY or NAME+KEY URL. The key is a public one."""
    name, *urls = setting.split() or ["off"]
    if urls:
        return f"{name} {_allow_registry(context, urls[0])}"
    _allow_registry(context, name.partition("+")[0])
    return name


def _allow_defaults(context: ToolContext, settings: dict[str, str], folders: Sequence[str]) -> None:
    for name, probes in (("GOPROXY", default_urls.GO_PROXY), ("GOSUMDB", default_urls.GO_CHECKSUMS)):
        for place in () if settings.get(name) else default_urls.lookup(probes, folders):
            if endpoint := HttpEndpoint.parse(place if "://" in place else f"https://{place}"):
                context.allow("Go", endpoint, own=False)


def _report_private_modules(context: ToolContext, settings: dict[str, str]) -> None:
    """Report uncached private modules: go fetches them with git, whose login opens every repository."""
    patterns = (settings.get("GONOPROXY") or settings.get("GOPRIVATE", "")).split(",")
    patterns = [pattern.strip().rstrip("/") for pattern in patterns if pattern.strip()]
    for file in context.projects.files("go.mod") if patterns else ():
        text = read_head(file, 1 << 20).decode(errors="replace")
        for module, version in re.findall(r"(?m)^(?:require)?[ \t]+(\S+)[ \t]+(v\S+)", text):
            is_private = any(fnmatchcase(module, it) or fnmatchcase(module, f"{it}/*") for it in patterns)
            cached = re.sub("[A-Z]", lambda big: f"!{big[0].lower()}", f"{module}/@v/{version}.mod")
            if is_private and not os.path.exists(f"{_module_cache(settings)}/cache/download/{cached}"):
                advice = "Run `go mod download` on the host first."
                reason = "It would open more than this repository, and not all of them are in Go's cache."
                context.leave_out("your git login, for Go's private modules", reason, advice)
                return


def _module_cache(settings: dict[str, str]) -> str:
    first = settings.get("GOPATH", "").split(os.pathsep)[0] or expand("~/go")
    return settings.get("GOMODCACHE") or f"{first}/pkg/mod"


def _caches(context: ToolContext, settings: dict[str, str]) -> list[SharedCache]:
    modules = at_own_path("Go's modules", "GOMODCACHE", _module_cache(settings))
    modules = modules._replace(records="cache/vcs/*/FETCH_HEAD")
    if context.policy.image:  # it has another compiler, and its engine may be unable to show a cache
        place = HOME / "go/pkg/mod"
        return [modules._replace(variables={"GOMODCACHE": str(place)}, target=place)]
    built = settings.get("GOCACHE") or expand("~/Library/Caches/go-build" if _IS_MACOS else "$CACHE/go-build")
    return [modules, at_own_path("Go's build cache", "GOCACHE", built)]


def add_go(context: ToolContext, folders: Sequence[str]) -> None:
    written = _written(context)
    exported = {name: os.environ[name] for name in filter(re.compile(_VARIABLES).fullmatch, os.environ)}
    settings = written | {name: value for name, value in exported.items() if value}
    handled = f"{_HANDLED}|{_COMPILERS}" if context.policy.image else _HANDLED
    pass_variables(context, _VARIABLES, handled)
    lines = filter_settings(context, "`go env`", written, handled)
    inside = {}
    if proxies := settings.get("GOPROXY"):
        inside["GOPROXY"] = re.sub(r"[^,|]+", lambda it: _allow_registry(context, it[0].strip()), proxies)
    if checksums := settings.get("GOSUMDB"):
        inside["GOSUMDB"] = _checksum_database(context, checksums)
    for name, value in inside.items():
        (context.provisions.environment if exported.get(name) else lines)[name] = value
    if lines:
        text = "".join(f"{name}={value}\n" for name, value in lines.items())
        context.provisions.home_files[".config/go/env"] = text.encode(errors="replace")
    if not context.projects.uses("go.mod", "go.work"):
        return
    for name in ("GOAUTH", "GOCACHEPROG"):
        if settings.get(name, "") not in ("", "off", "netrc"):
            advice = "Put the proxy's login in ~/.netrc." if name == "GOAUTH" else "GOCACHE is used instead."
            context.leave_out(name, "It runs a program of the host's.", advice)
    if context.policy.downloads:
        _allow_defaults(context, settings, folders)
    _report_private_modules(context, settings)
    context.caches += _caches(context, settings)
    context.provisions.path.append(str(HOME / "go/bin"))
