"""Runs an install of npm, pnpm, Yarn or Bun, and then deals with the scripts that it skipped."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from . import node_packages
from .node_packages import MODULES, install_commands, manifest, scripts_of, table, target_of
from .notes import ScriptNote, ScriptNotes
from .programs import StandIn, call, say, subcommand
from .requests import ask_for, is_allowed, run_script

_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd", "--modules-folder")


def _folders(words: Sequence[str]) -> list[Path]:
    """The folders in which the command works."""
    parts = [part for word in words for part in word.split("=", 1)]
    named = [Path(value) for key, value in zip(parts, parts[1:], strict=False) if key in _FOLDER_OPTIONS]  # noqa: RUF007
    return [folder.resolve() for folder in (*named, Path(), *(it / "lib" for it in named))]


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
    if own and all(word.startswith("-") for word in words[1:]):
        say(f"The project's own {', '.join(own)} did not run. If you need it: npm run {own[0]}")
    if (project / ".pnp.cjs").exists() and "unplug" not in words:
        say("If Yarn has named a disabled build script that is not named here, ask for it: yarn unplug NAME")


def _take_notes(notes: ScriptNotes, fresh: Sequence[Path]) -> None:
    for package in fresh:
        if MODULES in package.parts and install_commands(package, document := manifest(package)):
            note = ScriptNote(target_of(document), "node", str(package))
            with notes.locked(note) as old:
                note = old if old.target == note.target else note
                note.status, note.directory, note.search_path = None, os.getcwd(), os.environ.get("PATH", "")
                notes.save(note)


def _dependencies_first(notes: Sequence[ScriptNote]) -> list[ScriptNote]:
    ordered: list[ScriptNote] = []
    seen: set[str] = set()

    def visit(note: ScriptNote) -> None:
        if note.path not in seen:
            seen.add(note.path)
            needs = table(manifest(Path(note.path)), "dependencies")
            for other in notes:
                if other.target.rpartition("@")[0] in needs:
                    visit(other)
            ordered.append(note)

    for note in notes:
        visit(note)
    return ordered


def _is_optional(note: ScriptNote, packages: Sequence[Path]) -> bool:
    name = note.target.rpartition("@")[0]
    return any(name in table(manifest(package), "optionalDependencies") for package in packages)


def _run_or_ask(stand_in: StandIn, packages: Sequence[Path]) -> int:
    """Deal with the scripts of these packages that have not run. Returns the status of one that failed."""
    notes, present, skipped, status = ScriptNotes(stand_in.notes), set(packages), [], 0
    for note in _dependencies_first([it for it in notes if Path(it.path) in present and it.status is None]):
        if target_of(manifest(Path(note.path))) != note.target:
            continue  # a version with no script has taken its place
        if not is_allowed(note):
            skipped.append(note)
        elif (failure := run_script(notes, note)) and not _is_optional(note, packages):
            status = failure
    ask_for(stand_in, skipped)
    return status


def install(stand_in: StandIn, program: str, words: list[str]) -> int:
    """Returns the install's status, or else that of an allowed script which failed."""
    folders = _folders(words)
    before = _stamps(folders)  # what is there already was built outside, or has its note
    status, _ = call([program, *words])
    after = _stamps(folders)
    fresh = [package for package, stamp in after.items() if before.get(package) != stamp]
    try:
        _take_notes(ScriptNotes(stand_in.notes), [*fresh, *_to_rebuild(words, list(after))])
        if not status and not {"-v", "--version", "-h", "--help", "--dry-run"} & set(words):
            status = _run_or_ask(stand_in, [*folders, *after])
            _name_own_scripts(folders, words)
    except OSError as error:
        say(f"Install scripts are off, and those that were skipped cannot be listed: {error}")
    return status
