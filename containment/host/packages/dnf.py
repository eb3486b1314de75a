"""Looks up and downloads packages with this machine's dnf, which writes only to containment's cache."""

import contextlib
import fcntl
import hashlib
import json
import posixpath
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from containment.errors import ContainmentError
from containment.host.packages import cache, managers
from containment.host.packages.bundles import Bundle, PackageArchive
from containment.host.packages.managers import ListsAge, PackageSystem, SourceGate, brief, run_tool

_PYTHON = "/usr/bin/python3"
_STRONG = ("sha256", "sha384", "sha512")


class Dnf:
    def __init__(self, system: PackageSystem, gate: SourceGate) -> None:
        self._system, self._gate = system, gate
        key = hashlib.sha256(system.identity.encode()).hexdigest()[:32]
        self._folder = cache.packages_directory() / f"dnf-{key}"
        self._age = ListsAge(self._folder)

    def look_up(self, name: str) -> Bundle:
        with self._usable_sources() as sources:
            plan = self._plan(name, sources, refresh=self._age.is_due())
            if "names" in plan and self._age.is_due(after_miss=True):
                plan = self._plan(name, sources, refresh=True)
            self._gate.notes += self._age.notes
        if "names" in plan:
            raise self._gate.unknown(name, plan["names"], plan["providers"])
        archives = [PackageArchive.from_params(each) for each in plan["archives"]]
        if weak := [each.name for each in archives if each.digest.partition(":")[0] not in _STRONG]:
            raise ContainmentError(f"The list has no strong checksum for {weak[0]}.", "Check its source.")
        labels = [f"{managers.without_login(url)} {id}" for id, it in sources.items() for url in it["urls"]]
        return managers.bundle_of(name, self._system, archives, plan["conflicts"], labels, self._gate.notes)

    def _plan(self, name: str, sources: dict[str, Any], *, refresh: bool) -> dict[str, Any]:
        plan = self._run("plan", name=name, sources=list(sources), refresh=refresh)
        if "error" in plan:
            raise self._gate.error(
                f"dnf cannot install {name} on {self._system.name}: {brief(plan['error'])}",
                "Ask for another package, or have the system upgraded.",
            )
        if refresh or plan["trouble"]:
            self._age.note_fetched(brief(plan["trouble"]))
        return plan

    def download(self, archives: Sequence[PackageArchive], folder: Path) -> list[Path]:
        wanted = [[each.name, each.version, each.architecture, each.digest] for each in archives]
        with self._usable_sources() as sources:
            done = self._run(
                "download", archives=wanted, folder=str(folder), sources=list(sources), refresh=False
            )
            if "error" in done:
                self._age.expire()
                raise managers.not_fetched(done["error"])
        files = []
        for number, (archive, (path, _)) in enumerate(zip(archives, done["files"], strict=True)):
            move = shutil.move if Path(path).parent == folder else shutil.copy  # a local source's stays there
            files.append(Path(move(path, folder / f"{number}.checked.rpm")))
            if not managers.has_digest(files[-1], archive.digest):
                raise managers.not_fetched(f"{archive.name} is not the file that was shown.")
        keys = [*done["keys"], *self._key_files([sources[id] for id in {id for _, id in done["files"]}])]
        _check_signatures(dict(zip(files, archives, strict=True)), keys, folder / "keys")
        return files

    def _key_files(self, sources: Sequence[dict[str, Any]]) -> Iterator[str]:
        """The keys that the sources name as files. One on a server counts only once rpm has imported it."""
        for key in (urlsplit(key) for source in sources for key in source["keys"] if key.startswith("file:")):
            path = posixpath.normpath(f"/{unquote(key.path)}").lstrip("/")
            with contextlib.suppress(OSError):
                yield Path(self._system.files or "/", path).read_text(errors="replace")

    @contextlib.contextmanager
    def files_of(self, archive: Path) -> Iterator[IO[bytes]]:
        with archive.open("rb") as content, managers.output_of("rpm2archive", "-", stdin=content) as stream:
            yield stream

    def script_of(self, archive: Path) -> str:
        options = ("--nosignature", "--nomanifest", "--dbpath", archive.parent / "keys")
        return run_tool("rpm", "-qp", *options, "--qf", "%{POSTIN}\n%{POSTTRANS}", archive).stdout

    @contextlib.contextmanager
    def _usable_sources(self) -> Iterator[dict[str, Any]]:
        with cache.locked(self._folder, fcntl.LOCK_EX), contextlib.ExitStack() as ending:
            ending.callback(self._end_key_agents)
            if "error" in (found := self._run("sources")):
                raise ContainmentError(
                    f"dnf cannot read its settings: {brief(found['error'])}", "Correct them."
                )
            self._gate.note_own_sources(found["own_urls"])
            usable = {}
            for source in found["sources"]:
                if not source["is_signed"]:
                    self._gate.leave_out(source["id"], "Its signatures are not checked (gpgcheck=0).")
                elif source["urls"] and all(map(self._gate.admits, source["urls"])):
                    usable[source["id"]] = source
            if not usable:
                raise self._gate.no_source()
            yield usable

    def _end_key_agents(self) -> None:
        """dnf starts a gpg-agent to import the key of a source's lists, and leaves it running."""
        for keyring in self._folder.glob("*/pubring"):
            with contextlib.suppress(FileNotFoundError):  # a newer dnf needs no GnuPG
                run_tool("gpgconf", "--homedir", keyring, "--kill", "gpg-agent")

    def _run(self, job: str, **order: object) -> dict[str, Any]:
        order |= {"job": job, "cache": str(self._folder), "image": str(self._system.files or "")}
        result = run_tool(_PYTHON, "-I", Path(__file__).with_name("dnf_program.py"), input=json.dumps(order))
        if "ModuleNotFoundError" in result.stderr:
            raise ContainmentError(
                "Packages are chosen with dnf's Python library, which this machine lacks.",
                "Install it: sudo dnf install python3-dnf",
            )
        if result.returncode:
            return {"error": result.stderr.strip().rpartition("\n")[2]}
        answer: dict[str, Any] = json.loads(result.stdout.splitlines()[-1])
        return answer


def _check_signatures(files: dict[Path, PackageArchive], keys: Sequence[str], keyring: Path) -> None:
    """Use a keyring of their own. Lists are seldom signed, so each file's own name is checked too."""
    keyring.mkdir()
    for key in keys:
        (keyring / "key").write_text(key)
        run_tool("rpmkeys", "--dbpath", keyring, "--import", keyring / "key")
    options = ("--dbpath", keyring, "--define", "_pkgverify_level all", "--define", "_pkgverify_flags 0")
    for file, archive in files.items():
        checked = run_tool("rpmkeys", *options, "--checksig", file)
        if checked.returncode or "signatures OK" not in checked.stdout:
            raise ContainmentError(
                f"{archive.name} is not signed with a key that the system trusts.",
                "If the source's key is on a server, import it first: sudo rpm --import ADDRESS",
            )
        said = run_tool("rpm", "-qp", *options, "--qf", "%{NAME} %{EVR}", file).stdout
        if said.replace(" 0:", " ") != f"{archive.name} {archive.version}":
            raise managers.not_fetched(f"{archive.name} is not the package that was shown.")
