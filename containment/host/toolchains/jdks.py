"""Mounts the person's JDKs, each set up to use the gateway and to trust the session's CA.

Java announces JAVA_TOOL_OPTIONS at every start. So the settings go where a JDK keeps its own: in overrides
of its `net.properties` and its keystore.
"""

import base64
import os
import re
from pathlib import Path

from containment.host import certificates, keystores, overrides
from containment.host.agents.redaction import redact
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains.programs import InstallCollector, read_head
from containment.host.toolchains.result_cache import CachedResult, cached_installs
from containment.policy.plan import PROXY_PORT, Mount

PROXY = {
    **{f"{scheme}.proxyHost": "127.0.0.1" for scheme in ("http", "https")},
    **{f"{scheme}.proxyPort": str(PROXY_PORT) for scheme in ("http", "https")},
    "http.nonProxyHosts": "localhost|127.*|[::1]",
}
_MAX_KEYSTORE_SIZE = 1 << 22
_KEYS = r"(?i)jssecacerts|cacerts.+|.*\.(jks|p12|pfx|keystore|key|pem)"
_OLD_PARTS = ("bin", "lib", "jre", "include", "release")  # of Java 8


def is_jdk(home: Path) -> bool:
    """Whether `home` really is a JDK or a JRE. Check this before mounting a path that a setting names."""
    marks = ("lib/modules", "lib/rt.jar", "jre/lib/rt.jar")
    return os.path.isfile(home / "bin/java") and any(os.path.isfile(home / mark) for mark in marks)


def _part(home: Path, *names: str) -> Path | None:
    return next((Path(os.path.realpath(home / name)) for name in names if os.path.exists(home / name)), None)


def _overrides_of(home: Path, watched: set[Path]) -> dict[Path, Path]:
    made = {}
    if settings := _part(home, "conf/net.properties", "jre/lib/net.properties", "lib/net.properties"):
        watched.add(settings)
        own = re.sub(r"(?im)^.*(proxy|password).*=.*$", "", read_head(settings, 1 << 20).decode("latin-1"))
        text = "".join([redact(own), *(f"\n{name}={value}" for name, value in PROXY.items()), "\n"])
        made[settings] = overrides.store({settings.name: text.encode("latin-1")}) / settings.name
    if folder := _part(home, "jre/lib/security", "lib/security"):
        watched.add(folder)
        is_systems = os.path.realpath(folder / "cacerts").startswith(certificates.FOLDERS)
        if not is_systems or os.path.exists(folder / "jssecacerts"):
            entries = overrides.entries_of(folder, lambda file: read_head(file, _MAX_KEYSTORE_SIZE), watched)
            kept = {name: it for name, it in entries.items() if not re.fullmatch(_KEYS, name)}
            made[folder] = overrides.store(kept | {"cacerts": certificates.KEYSTORE})
    return made


def _search(homes: list[Path], with_overrides: bool) -> tuple[Provisions, set[Path]]:
    installs = InstallCollector()
    old: list[Path] = []
    made: dict[Path, Path] = {}
    for home in homes:
        real = installs.follow(home)
        if not is_system(real) and not (os.path.isfile(real / "lib/modules") and installs.add_prefix(real)):
            old += (real / name for name in _OLD_PARTS if os.path.exists(real / name))
        made |= _overrides_of(home, installs.watched) if with_overrides else {}
    tools = installs.provisions()
    mounts = {it.source: it.origin for it in tools.mounts} | dict.fromkeys(old, "Java 8")
    found = Provisions([Mount(path, path, origin=why) for path, why in mounts.items()], links=tools.links)
    found.overrides = [Mount(source, at, origin="Java's way to the gateway") for at, source in made.items()]
    found.withheld = {file: secret for file, secret in tools.withheld.items() if file not in made}
    return found, {*installs.watched, *made.values()}


def provide_jdks(homes: list[Path], *, with_overrides: bool) -> Provisions:
    return cached_installs("jdks", [*map(str, homes), with_overrides], lambda: _search(homes, with_overrides))


def keystore_of(home: Path) -> Path | None:
    """The keystore that this JDK trusts by default."""
    names = (f"{jre}lib/security/{name}" for jre in ("jre/", "") for name in ("jssecacerts", "cacerts"))
    return _part(home, *names)


def roots_in(keystore: Path, password: str) -> dict[bytes, str]:
    """The trusted certificates in a keystore, as DER, with their aliases. Empty if it cannot be read."""

    cached = CachedResult("keystore", str(keystore))
    if answer := cached.load():
        return {base64.b64decode(root): alias for root, alias in answer.items()}
    try:
        roots = keystores.trusted_certificates(read_head(keystore, _MAX_KEYSTORE_SIZE), password)
    except ValueError:  # not cached, since the password may be put right
        return {}
    cached.store({base64.b64encode(root).decode(): alias for root, alias in roots.items()}, [keystore])
    return roots
