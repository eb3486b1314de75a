"""Looks up and downloads packages with this machine's apt, which writes only to containment's cache."""

import contextlib
import fcntl
import hashlib
import io
import itertools
import posixpath
import re
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from containment.errors import ContainmentError
from containment.host.packages import cache, managers
from containment.host.packages.apt_sources import AptSource, paragraphs, read_sources
from containment.host.packages.bundles import Bundle, PackageArchive
from containment.host.packages.managers import ListsAge, PackageSystem, SourceGate, brief, run_tool

# Read after the person's settings. It switches off every hook, and every way around a signature.
# Root's apt stays root: its own user could not enter the cache, and may not exist in a user namespace.
_OVERRIDES = """
#clear APT::Update;
#clear APT::Install;
#clear APT::Get;
#clear AptCli::Hooks;
#clear DPkg;
#clear RootDir;
Acquire::AllowInsecureRepositories false;
Acquire::AllowWeakRepositories false;
Acquire::AllowDowngradeToInsecureRepositories false;
Acquire::AllowReleaseInfoChange::Suite true;
Acquire::Retries 1;
APT::Install-Recommends false;
APT::Install-Suggests false;
APT::Cmd::Pattern-Only true;
APT::Color false;
APT::Sandbox::User root;
Debug::NoLocking true;
"""
# A redirect or an SRV record would let an image choose a host that nobody has judged.
_FOR_AN_IMAGE = """
#clear Binary;
#clear APT::Default-Release;
#clear APT::Architectures;
Acquire::http::AllowRedirect false;
Acquire::https::AllowRedirect false;
Acquire::EnableSrvRecords false;
"""
_IMAGE_PATHS = {
    "Dir::State::status": "var/lib/dpkg/status",
    "Dir::Etc::trusted": "etc/apt/trusted.gpg",
    "Dir::Etc::trustedparts": "etc/apt/trusted.gpg.d",
    "Dir::Etc::preferences": "etc/apt/preferences",
    "Dir::Etc::preferencesparts": "etc/apt/preferences.d",
    **dict.fromkeys(("Dir::Etc::netrc", "Dir::Etc::netrcparts", "Dir::State::extended_states"), "none"),
}
_INSTALLS = re.compile(r"(?m)^Inst ([^\s:]+)\S* (?:\[(\S+)\] )?\((\S+) .*?\[([\w-]+)\]\)")
_MAX_SCRIPT = 1 << 20


def host_paths() -> dict[str, Path]:
    """Where this machine's apt has its `main` list of sources, the `parts`, and its downloaded `archives`."""
    wanted = {"main": "Dir::Etc::sourcelist/f", "parts": "Dir::Etc::sourceparts/d"}
    wanted |= {"archives": "Dir::Cache::archives/d"}
    said = run_tool("apt-config", "shell", *(word for pair in wanted.items() for word in pair)).stdout
    found = dict(word.split("=", 1) for word in shlex.split(said))
    return {name: Path(found.get(name, "/dev/null")) for name in wanted}


class Apt:
    def __init__(self, system: PackageSystem, gate: SourceGate) -> None:
        self._system, self._gate = system, gate
        paths = host_paths()
        self._archives = paths["archives"]
        self.sources = read_sources(paths["main"], paths["parts"])
        if files := system.files:
            gate.note_own_sources(source.url for source in self.sources)
            self.sources = read_sources(files / "etc/apt/sources.list", files / "etc/apt/sources.list.d")

    def look_up(self, name: str) -> Bundle:
        with self._lists() as lists:
            if name not in (names := lists.names()) and lists.age.is_due(after_miss=True):
                lists.update()
                names = lists.names()
            self._gate.notes += lists.age.notes
            if name not in names:
                raise self._gate.unknown(name, names, lists.providers_of(name))
            plan = lists.run("apt-get", "--simulate", "--no-upgrade", "install", "--", name)
            if plan.returncode:
                unmet = plan.stdout.partition("unmet dependencies:")[2]
                raise self._gate.error(
                    f"apt cannot install {name} on {self._system.name}: {brief(unmet or _errors(plan))}",
                    "Ask for another package, or have the system upgraded.",
                )
            archives = lists.describe(_INSTALLS.findall(plan.stdout))
        conflicts = re.findall(r"(?m)^(?:Remv|Purg) (\S+)", plan.stdout)
        labels = [source.label for source in lists.sources]
        return managers.bundle_of(name, self._system, archives, conflicts, labels, self._gate.notes)

    def download(self, archives: Sequence[PackageArchive], folder: Path) -> list[Path]:
        for each in archives:  # copied first, so that what is checked is what is unpacked
            with contextlib.suppress(OSError):
                copy = Path(shutil.copy(self._archives / _file_name(each), folder))
                if not managers.has_digest(copy, each.digest):
                    copy.unlink()
        if missing := [each for each in archives if not (folder / _file_name(each)).exists()]:
            with self._lists(may_be_old=True) as lists:
                wanted = (f"{each.name}:{each.architecture}={each.version}" for each in missing)
            # Without the lock, so that a long download holds up no look-up. apt replaces a list atomically.
            if (fetched := lists.run("apt-get", "download", "--", *wanted, cwd=folder)).returncode:
                lists.age.expire()
                raise managers.not_fetched(_errors(fetched))
        for each in missing:
            if not managers.has_digest(folder / _file_name(each), each.digest):
                raise managers.not_fetched(f"{each.name} is not the file that was shown.")
        return [folder / _file_name(each) for each in archives]

    def files_of(self, archive: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
        return managers.output_of("dpkg-deb", "--fsys-tarfile", archive)

    def script_of(self, archive: Path) -> str:
        with (
            managers.output_of("dpkg-deb", "--ctrl-tarfile", archive) as stream,
            tarfile.open(fileobj=stream, mode="r|") as control,
        ):
            for entry in control:
                if posixpath.normpath(entry.name) == "postinst" and entry.isreg():
                    return (
                        (control.extractfile(entry) or io.BytesIO())
                        .read(_MAX_SCRIPT)
                        .decode(errors="replace")
                    )
        return ""

    @contextlib.contextmanager
    def _lists(self, *, may_be_old: bool = False) -> Iterator["_AptLists"]:
        if not (sources := [usable for source in self.sources if (usable := self._usable(source))]):
            raise self._gate.no_source()
        lists = _AptLists(self._system, sources)
        with cache.locked(lists.folder, fcntl.LOCK_EX):
            lists.set_up()
            if lists.age.is_due() and not (may_be_old and lists.age.is_whole):
                lists.update()
            yield lists

    def _usable(self, source: AptSource) -> AptSource | None:
        if source.skips_signatures:
            self._gate.leave_out(source.url, "It is set to be trusted without a signature.")
            return None
        if not self._gate.admits(source.url):
            return None
        if not (files := self._system.files):
            return source
        keys = source.options.get("signed-by", "")
        if not keys.lstrip().startswith("-----BEGIN PGP PUBLIC KEY BLOCK-----"):
            words = keys.replace(",", " ").split()
            keys = " ".join(f"{files}{posixpath.normpath(f'/{it}')}" if "/" in it else it for it in words)
        # A snapshot is fetched from whichever host the source's own list names.
        return source._replace(options=source.options | {"signed-by": keys, "snapshot": ""})


class _AptLists:
    """A private copy of the lists of some sources, and apt's programs as they run on it."""

    def __init__(self, system: PackageSystem, sources: Sequence[AptSource]) -> None:
        self._system, self.sources = system, sources
        self._text = "\n".join(source.paragraph() for source in sources)
        key = hashlib.sha256(f"{system.identity}\n{self._text}".encode()).hexdigest()[:32]
        self.folder = cache.packages_directory() / f"apt-{key}"
        self.age = ListsAge(self.folder)

    def set_up(self) -> None:
        for name in ("lists/partial", "archives/partial", "sources", "none"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        settings = _OVERRIDES
        if self._system.files:
            hosts = sorted({f"::{urlsplit(source.url).hostname}" for source in self.sources})
            certificates = itertools.product(("http", "https"), ("", *hosts), ("::SslCert", "::SslKey"))
            settings += _FOR_AN_IMAGE + "".join(f"#clear Acquire::{''.join(it)};\n" for it in certificates)
        for name, text in (("sources/all.sources", self._text), ("apt.conf", settings)):
            # A newer file of sources would make apt build its index again, which takes a second or two.
            if not (path := self.folder / name).exists() or path.read_text() != text:
                path.write_text(text)

    def run(self, program: str, *arguments: str, cwd: Path | str = "/") -> subprocess.CompletedProcess[str]:
        own = {"Etc::sourcelist": "none/list", "Etc::sourceparts": "sources", "State::lists": "lists"}
        own |= {"Cache": "", "Cache::archives": "archives", "Log": ""}
        own |= {"Cache::pkgcache": "pkgcache.bin", "Cache::srcpkgcache": "srcpkgcache.bin"}
        paths = {f"Dir::{name}": self.folder / path for name, path in own.items()}
        if files := self._system.files:
            paths |= {name: files / path for name, path in _IMAGE_PATHS.items()}
        options = (f"-o{name}={path}" for name, path in paths.items())
        return run_tool(program, "-q", "-c", self.folder / "apt.conf", *options, *arguments, cwd=cwd)

    def update(self) -> None:
        self.age.note_fetched(brief(_errors(self.run("apt-get", "update"))))

    def names(self, *options: str) -> set[str]:
        listed = self.run("apt-cache", *options, "pkgnames")
        if listed.returncode:
            raise ContainmentError(
                f"apt cannot read its lists: {brief(_errors(listed))}", "Check its sources."
            )
        return set(listed.stdout.split())

    def providers_of(self, name: str) -> set[str]:
        if name not in self.names("--all-names"):  # apt-cache would take it for a pattern
            return set()
        listed = self.run("apt-cache", "showpkg", "--", name).stdout.partition("Reverse Provides:")[2]
        return {line.split()[0] for line in listed.splitlines() if line.strip()}

    def describe(self, planned: Sequence[tuple[str, str, str, str]]) -> list[PackageArchive]:
        """`planned` has each package's name, installed version, new version and architecture."""
        wanted = [f"{name}:{architecture}={version}" for name, _, version, architecture in planned]
        records: dict[tuple[str | None, ...], dict[str, str]] = {}
        for record in paragraphs(self.run("apt-cache", "show", "--", *wanted).stdout if wanted else ""):
            records.setdefault(tuple(map(record.get, ("package", "version", "architecture"))), record)
        archives = []
        for name, installed, version, architecture in planned:
            record = records.get((name, version, architecture), {})
            digest = next((f"{it}:{record[it].lower()}" for it in ("sha256", "sha512") if it in record), "")
            size, kilobytes = (_number(record.get(field, "")) for field in ("size", "installed-size"))
            if not (digest and size and re.fullmatch(r"[\w+.-]+ [\w+.:~-]+", f"{name} {version}")):
                raise ContainmentError(
                    f"The list lacks a strong checksum, a size or a valid name for {brief(name)}.",
                    "Check its source.",
                )
            summary = record.get("description", record.get("description-en", "")).partition("\n")[0]
            archives.append(
                PackageArchive(name, version, architecture, summary, size, kilobytes << 10, digest, installed)
            )
        return archives


def _number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0


def _file_name(archive: PackageArchive) -> str:
    name = f"{archive.name.replace('_', '%5f')}_{archive.version.replace('_', '%5f')}_{archive.architecture}"
    return f"{name.replace(':', '%3a').replace('/', '%2f')}.deb"


def _errors(result: subprocess.CompletedProcess[str]) -> str:
    """apt's own words on a failure. It calls a list that it could not fetch only a warning."""
    lines = re.findall(
        r"(?m)^(?:E: |W: (?=Failed to fetch|GPG error|.*signature verification))(.*)", result.stderr
    )
    reasons = dict.fromkeys(re.findall(r"(?m)^Err:.*\n +(.*)", result.stdout))  # some are told only there
    lines += [reason for reason in reasons if lines and reason not in result.stderr]
    return " ".join(lines) or (f"apt ended with status {result.returncode}." if result.returncode else "")
