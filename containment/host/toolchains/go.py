"""Go's settings, from its variables and from `go env -w`: proxies, the checksum database and the caches."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from containment.host.toolchains import defaults
from containment.host.toolchains.caches import Cache, at_own_path
from containment.host.toolchains.endpoints import Endpoint
from containment.host.toolchains.managers import expand
from containment.host.toolchains.preferences import pass_variables, sifted
from containment.host.toolchains.programs import head_of
from containment.host.toolchains.registries import Registries
from containment.policy.plan import HOME

_VARIABLES = (
    r"GO(PROXY|SUMDB|PRIVATE|NOPROXY|NOSUMDB|INSECURE|VCS|AUTH|FLAGS|TOOLCHAIN|EXPERIMENT|DEBUG|WORK|OS|ARCH"
    r"|AMD64|ARM|ARM64|386|111MODULE|FIPS140|PATH|BIN|ROOT|ENV|TMPDIR|MODCACHE|CACHE|CACHEPROG)|CGO_\w+"
)
_APART = r"GO(PROXY|SUMDB|AUTH|PATH|BIN|ROOT|ENV|TMPDIR|MODCACHE|CACHE|CACHEPROG)"
_COMPILERS = r"CC|CXX|CGO_\w*FLAGS\w*"  # an image has its own
_IS_MACOS = sys.platform == "darwin"


def _written(registries: Registries) -> dict[str, str]:
    usual = "~/Library/Application Support/go/env" if _IS_MACOS else "$CONFIG/go/env"
    path = Path(os.environ.get("GOENV") or expand(usual))
    lines = registries.read(path).splitlines() if path.is_absolute() else []
    return {found[1]: found[2] for line in lines if (found := re.fullmatch(r"([A-Z]\w*)=(.*)", line))}


def _admit(registries: Registries, place: str) -> str:
    """Allow one proxy. Returns what stands for it inside."""
    if place in ("", "direct", "off", "noproxy"):
        return place
    if place.startswith("file://"):
        registries.show_folder("Go's proxy folder", Path(place.removeprefix("file://")))
        return place
    url = place if "://" in place else f"https://{place}"
    if not (endpoint := registries.endpoint("Go", url)):
        if not Endpoint.parse(url):
            registries.leave_out("an entry of GOPROXY", "It is not a URL.", "Correct it.")
        return "off"  # going on to the next entry would fetch from somewhere else than outside
    is_tls = endpoint.scheme == "https"  # go sends no login otherwise
    login = endpoint.login or registries.netrc_login(endpoint.target.host)
    endpoint = replace(endpoint, login=login if is_tls else "")
    return endpoint.url_with_placeholder if registries.allow("Go", endpoint) else endpoint.url


def _checksum_database(registries: Registries, setting: str) -> str:
    """It is NAME, NAME+KEY or NAME+KEY URL, and the key is a public one."""
    name, *urls = setting.split() or ["off"]
    if urls:
        return f"{name} {_admit(registries, urls[0])}"
    _admit(registries, name.partition("+")[0])
    return name


def _allow_defaults(registries: Registries, settings: dict[str, str], folders: Sequence[str]) -> None:
    for name, questions in (("GOPROXY", defaults.GO_PROXY), ("GOSUMDB", defaults.GO_CHECKSUMS)):
        for place in () if settings.get(name) else defaults.default_registry(questions, folders):
            if endpoint := Endpoint.parse(place if "://" in place else f"https://{place}"):
                registries.allow("Go", endpoint, own=False)


def _name_private_modules(registries: Registries, settings: dict[str, str]) -> None:
    """go fetches these with git, and a login for that would open every repository of the person's."""
    patterns = (settings.get("GONOPROXY") or settings.get("GOPRIVATE", "")).split(",")
    patterns = [pattern.strip().rstrip("/") for pattern in patterns if pattern.strip()]
    for file in registries.projects.files("go.mod") if patterns else ():
        text = head_of(file, 1 << 20).decode(errors="replace")
        for module, version in re.findall(r"(?m)^(?:require)?[ \t]+(\S+)[ \t]+(v\S+)", text):
            is_private = any(fnmatchcase(module, it) or fnmatchcase(module, f"{it}/*") for it in patterns)
            cached = re.sub("[A-Z]", lambda big: f"!{big[0].lower()}", f"{module}/@v/{version}.mod")
            if is_private and not os.path.exists(f"{_module_cache(settings)}/cache/download/{cached}"):
                registries.leave_out(
                    "your git login, for Go's private modules",
                    "It would open more than this repository, and not all of them are in Go's cache.",
                    "Run `go mod download` on the host first.",
                )
                return


def _module_cache(settings: dict[str, str]) -> str:
    first = settings.get("GOPATH", "").split(os.pathsep)[0] or expand("~/go")
    return settings.get("GOMODCACHE") or f"{first}/pkg/mod"


def _caches(registries: Registries, settings: dict[str, str]) -> list[Cache]:
    modules = at_own_path("Go's modules", "GOMODCACHE", _module_cache(settings))
    modules = modules._replace(records="cache/vcs/*/FETCH_HEAD")
    if registries.policy.image:  # it has another compiler, and its engine may be unable to show a cache
        place = HOME / "go/pkg/mod"
        return [modules._replace(variables={"GOMODCACHE": str(place)}, target=place)]
    built = settings.get("GOCACHE") or expand("~/Library/Caches/go-build" if _IS_MACOS else "$CACHE/go-build")
    return [modules, at_own_path("Go's build cache", "GOCACHE", built)]


def add_go(registries: Registries, folders: Sequence[str]) -> None:
    written = _written(registries)
    exported = {name: os.environ[name] for name in filter(re.compile(_VARIABLES).fullmatch, os.environ)}
    settings = written | {name: value for name, value in exported.items() if value}
    apart = f"{_APART}|{_COMPILERS}" if registries.policy.image else _APART
    pass_variables(registries, _VARIABLES, apart)
    lines = sifted(registries, "`go env`", written, apart)
    inside = {}
    if proxies := settings.get("GOPROXY"):
        inside["GOPROXY"] = re.sub(r"[^,|]+", lambda entry: _admit(registries, entry[0].strip()), proxies)
    if checksums := settings.get("GOSUMDB"):
        inside["GOSUMDB"] = _checksum_database(registries, checksums)
    for name, value in inside.items():
        (registries.found.environment if exported.get(name) else lines)[name] = value
    if lines:
        text = "".join(f"{name}={value}\n" for name, value in lines.items())
        registries.found.home_files[".config/go/env"] = text.encode(errors="replace")
    if not registries.projects.uses("go.mod", "go.work"):
        return
    for name in ("GOAUTH", "GOCACHEPROG"):
        if settings.get(name, "") not in ("", "off", "netrc"):
            advice = "Put the proxy's login in ~/.netrc." if name == "GOAUTH" else "GOCACHE is used instead."
            registries.leave_out(name, "It runs a program of the host's.", advice)
    if registries.policy.downloads:
        _allow_defaults(registries, settings, folders)
    _name_private_modules(registries, settings)
    registries.caches += _caches(registries, settings)
    registries.found.path.append(str(HOME / "go/bin"))
