"""Chooses the parts of /etc to mount. Never all of it: a sandbox started by root could read every secret."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from containment.host import certificates, overrides
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains.result_cache import CachedResult
from containment.host.toolchains.script_scanner import ScriptScanner, mount_around_withheld
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount

# Not searched for secrets: tables, certificates, and Chromium's flags with Debian's public API key.
_DATA = [
    *"""
    /etc/ld.so.conf /etc/ld.so.conf.d /etc/localtime /etc/timezone /etc/locale.alias
    /etc/os-release /etc/debian_version /etc/fedora-release /etc/redhat-release /etc/lsb-release
    /etc/services /etc/protocols /etc/mime.types /etc/terminfo /etc/fonts /etc/papersize /etc/chromium.d
    /etc/crypto-policies /etc/pki/ca-trust/source/bl*list /sys/devices/system/cpu
    """.split(),  # noqa: SIM905
    *certificates.FOLDERS,
]
# Not here, since they would undo the sandbox's own: the shells' profiles, which set PATH anew, and the
# settings of git, Maven, npm and pip, which come merged into the person's.
_SETTINGS = """
    /etc/ssl/openssl.cnf /etc/pki/tls/*.cnf /etc/pki/tls/openssl.d /etc/gnutls/config /etc/wgetrc
    /etc/java /etc/java-* /etc/m2.conf /etc/maven/m2.conf /etc/maven/logging /etc/pki/java/cacerts
    /etc/python3.* /etc/perl /etc/php /etc/php.ini /etc/php.d /etc/R /etc/mono /etc/dotnet
    /etc/ant.conf /etc/ant.d /etc/ocamlfind.conf*
    /etc/clang /etc/gdb /etc/gdbinit* /etc/chromium/chromium.conf /etc/ImageMagick-* /etc/texmf
    /etc/inputrc /etc/vim /etc/vimrc /etc/virc /etc/xdg/nvim /etc/nanorc /etc/emacs
    /etc/manpath.config /etc/man_db.conf /etc/xml
""".split()  # noqa: SIM905
# Installs whose links into /etc are followed, and the folders of theirs that hold such links.
_INSTALLS = """
    /usr/lib*/jvm/* /usr/lib*/R /usr/lib*/erlang /usr/lib*/ghc
    /usr/share/gradle* /usr/share/groovy* /usr/share/sbt /usr/share/scala* /usr/share/groff
""".split()  # noqa: SIM905
_WITH_LINKS = ("", "bin", "conf", "conf/*", "etc", "lib", "lib/security", "jre/lib", "jre/lib/*")
_OWN_PROXY = rb"(?im)^\s*(https?|use)[_-]?proxy\s*="
_MAX_FILES = 2000  # in one folder


class _EtcSearch:
    def __init__(self, replaced: Iterable[Path]) -> None:
        self.watched: set[Path] = set()
        self.found = Provisions()
        self._scanner = ScriptScanner()
        self._seen = {Path("/etc/alternatives"), *replaced}

    def answer(self) -> tuple[dict[str, Any], set[Path]]:
        for patterns, is_searched in ((_DATA, False), (_SETTINGS, True)):
            for pattern in patterns:
                for path in self._matches(pattern):
                    self._show(path, is_searched)
        for install in {path.resolve() for pattern in _INSTALLS for path in self._matches(pattern)}:
            for part in _WITH_LINKS:
                for folder in self._matches(os.path.join(glob.escape(str(install)), part, "")):
                    self.watched.add(folder)
                    with contextlib.suppress(OSError):
                        for link in filter(os.DirEntry.is_symlink, list(os.scandir(folder))):
                            self._follow(Path(link.path))
        self._scanner.save()
        found, targets = self.found, {mount.target for mount in self.found.mounts}
        found.mounts = [mount for mount in found.mounts if targets.isdisjoint(mount.target.parents)]
        taken = {*targets, *found.links}
        found.links = {link: to for link, to in found.links.items() if taken.isdisjoint(link.parents)}
        with contextlib.suppress(OSError):  # a folder that cannot be listed ends it; the rest is then absent
            mount_around_withheld(found)
        answer = {
            "mounts": {str(mount.target): str(mount.source) for mount in found.mounts},
            "links": {str(link): target for link, target in found.links.items()},
            "withheld": {str(file): why for file, why in found.withheld.items() if os.access(file, os.R_OK)},
        }
        return answer, self.watched

    def _matches(self, pattern: str) -> list[Path]:
        """The paths that match. It watches the nearest existing folder, which a new match would change."""
        parents = (folder for folder in Path(pattern).parents if os.path.isdir(folder))
        self.watched.update([] if pattern.startswith("/sys") else [next(parents)])
        return [Path(name) for name in sorted(glob.glob(pattern))]

    def _follow(self, link: Path) -> None:
        target = Path(os.path.normpath(link.parent.resolve() / os.readlink(link)))
        if Path("/etc") in target.parents:
            self._show(target, is_searched=True)

    def _show(self, path: Path, is_searched: bool) -> None:
        if not self._seen.isdisjoint([path, *path.parents]) or not os.path.exists(path):
            return
        self._seen.add(path)
        real = Path(os.path.realpath(path))
        self.watched.update([] if path.is_relative_to("/sys") else [path])
        if real != path and (is_system(real) or Path("/etc") in real.parents):
            self.found.links[path] = str(real)
            if not is_system(real):
                self._show(real, is_searched)
        elif not is_searched or self._may_show(real):
            self.found.mounts.append(Mount(real, path))

    def _may_show(self, real: Path) -> bool:
        if real in (Path("/"), Path("/etc")) or not all(map(_is_public, (real, *real.parents))):
            self.found.withheld[real] = "Not every user of this machine may read it."
            return False
        self.watched.add(real)
        paths = [real]
        for entry in overrides.walk(real, self.watched):
            if len(paths) > _MAX_FILES:
                self.found.withheld[real] = f"It has more than {_MAX_FILES:,} files to search for secrets."
                return False
            paths.append(Path(entry.path))
        for path in paths:
            if path.is_symlink():
                self._follow(path)
            elif self.found.withheld.keys().isdisjoint(path.parents) and (why := self._objection(path)):
                self.found.withheld[path] = why
        return True

    def _objection(self, path: Path) -> str:
        if not _is_public(path):
            return "Not every user of this machine may read it."
        if path.suffix in (".jks", ".keystore", ".p12", ".pfx"):
            return "It is a keystore, which may hold a private key."
        if secret := self._scanner.secret_in(path):
            return f"It holds what looks like {secret}."
        if path.name == "wgetrc" and re.search(_OWN_PROXY, path.read_bytes()):
            return "It sets a proxy, and inside only the gateway can be reached."
        return ""


def _is_public(path: Path) -> bool:
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return bool(mode & stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_ISREG(mode) and mode & stat.S_IROTH)


def etc_settings(replaced: Iterable[Path]) -> Provisions:
    """The mounts and links of /etc, less the `replaced` files, for which the sandbox has its own."""
    answer = CachedResult("etc", [_DATA, _SETTINGS, _INSTALLS]).get(lambda: _EtcSearch(replaced).answer())
    return Provisions(
        mounts=[Mount(Path(real), Path(path), origin="system") for path, real in answer["mounts"].items()],
        links={Path(link): target for link, target in answer["links"].items()},
        left_out=[LeftOut(file, why, "mounts", (file,)) for file, why in answer["withheld"].items()],
    )
