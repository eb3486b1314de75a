"""Runs an install of npm, pnpm, Yarn or Bun, and then deals with the scripts that it skipped."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import node_packages
from .asking import ask_for
from .manager_process import call
from .node_packages import MODULES, install_commands, manifest, scripts_of, table, target_of
from .real_manager import StandIn, become, say, subcommand
from .running import is_allowed, run_script
from .skipped_scripts import SkippedScript, SkippedScripts

_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd", "--modules-folder")


def _folders(words: Sequence[str]) -> list[Path]:
    """The folders in which the command works."""
    parts = [part for word in words for part in word.split("=", 1)]
    named = [Path(value) for key, value in zip(parts, parts[1:], strict=False) if key in _FOLDER_OPTIONS]  # noqa: RUF007
    return [Path(os.path.realpath(folder)) for folder in (*named, Path(), *(it / "lib" for it in named))]


def _stamps(folders: Sequence[Path]) -> dict[Path, object]:
    """For each installed package, a value that changes when it is installed anew."""
    stamps: dict[Path, object] = {}
    for package in node_packages.installed(node_packages.roots_around(folders)):
        with contextlib.suppress(OSError):
            file = (package / "package.json").stat()
            stamps[package] = package.stat().st_ctime_ns, file.st_mtime_ns, file.st_size
    return stamps


def _to_rebuild(words: Sequence[str], packages: Sequence[Path]) -> list[Path]:
    if not (word := subcommand(words, "rebuild rb")):
        return []
    names = [it[0] + it[1:].partition("@")[0] for it in words[words.index(word) + 1 :] if it[:1] not in "-"]
    return [it for it in packages if not names or any(str(it).endswith(f"/{name}") for name in names)]


def _name_own_scripts(folders: Sequence[Path], words: Sequence[str]) -> None:
    """Name what is skipped and never becomes a request."""
    projects = (it for folder in folders for it in (folder, *folder.parents) if manifest(it))
    if not (project := next(projects, None)):
        return
    own = [
        it
        for it in ("preinstall", "install", "postinstall", "prepare")
        if it in scripts_of(manifest(project))
    ]
    if own and [it for it in words if not it.startswith("-")] in ([], ["install"], ["i"], ["ci"]):
        say(f"The project's own {', '.join(own)} did not run. If you need it: npm run {own[0]}")
    if (project / ".pnp.cjs").exists() and "unplug" not in words:
        say("If Yarn has named a disabled build script that is not named here, ask for it: yarn unplug NAME")


def _remember(scripts: SkippedScripts, fresh: Sequence[Path]) -> None:
    for package in fresh:
        if MODULES in package.parts and install_commands(package, document := manifest(package)):
            script = SkippedScript(target_of(document), "node", str(package))
            with scripts.locked(script) as old:
                script = old if old.target == script.target else script
                script.status, script.directory, script.search_path = (
                    None,
                    os.getcwd(),
                    os.environ.get("PATH", ""),
                )
                scripts.save(script)


def _dependencies_first(scripts: Sequence[SkippedScript]) -> list[SkippedScript]:
    ordered: list[SkippedScript] = []
    seen: set[str] = set()

    def visit(script: SkippedScript) -> None:
        if script.path not in seen:
            seen.add(script.path)
            needs = table(manifest(Path(script.path)), "dependencies")
            for other in scripts:
                if other.target.rpartition("@")[0] in needs:
                    visit(other)
            ordered.append(script)

    for script in scripts:
        visit(script)
    return ordered


def _is_optional(script: SkippedScript, packages: Sequence[Path]) -> bool:
    name = script.target.rpartition("@")[0]
    return any(name in table(manifest(package), "optionalDependencies") for package in packages)


def _run_or_ask(stand_in: StandIn, packages: Sequence[Path]) -> int:
    """Deal with the scripts of these packages that have not run. Returns the status of one that failed."""
    scripts, present, skipped, status = SkippedScripts(stand_in.folder), set(packages), [], 0
    for script in _dependencies_first(
        [it for it in scripts if Path(it.path) in present and it.status is None]
    ):
        if target_of(manifest(Path(script.path))) != script.target:
            continue  # a version with no script has taken its place
        if not is_allowed(script):
            skipped.append(script)
        elif (failure := run_script(scripts, script)) and not _is_optional(script, packages):
            status = failure
    ask_for(stand_in, skipped)
    return status


@contextlib.contextmanager
def _keeping_status() -> Iterator[None]:
    """A package that cannot be read must not fail an install that worked."""
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        say(f"Install scripts are off, and those that were skipped cannot be listed: {error}")


def install(stand_in: StandIn, program: str, words: list[str]) -> int:
    """Returns the install's status, or else that of an allowed script which failed."""
    try:
        folders = _folders(words)
    except OSError:  # the current folder is gone, which is for the manager to say
        become([program, *words])
    before = _stamps(folders)  # what is there already was built outside, or is remembered
    try:
        status, _ = call([program, *words])
    finally:  # also after Ctrl-C, or the next install would take these packages for built
        after = _stamps(folders)
        fresh = [package for package, stamp in after.items() if before.get(package) != stamp]
        with _keeping_status():
            _remember(SkippedScripts(stand_in.folder), [*fresh, *_to_rebuild(words, list(after))])
    if not status and not {"-v", "--version", "-h", "--help", "--dry-run"} & set(words):
        with _keeping_status():
            status = _run_or_ask(stand_in, [*folders, *after])
            _name_own_scripts(folders, words)
    return status
