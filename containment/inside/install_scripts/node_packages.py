"""Reads the packages in `node_modules`: which have an install script, and what that would run."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .protocol import ScriptDescription
from .shown_files import ShownFiles
from .skipped_scripts import SkippedScript

MODULES = "node_modules"
_UNPLUGGED = ".yarn/unplugged"  # where Plug'n'Play keeps the packages that are not in archives
_EVENTS = ("preinstall", "install", "postinstall")
_ENDINGS = ("", ".js", ".cjs", ".mjs", "/index.js")
_WORD = re.compile(r"[\w@:+./-]+")
_RELATIVE_NAME = re.compile(r"""["'`](\.\.?/[\w@+./-]+|[\w./-]+\.(?:[cm]?js|sh|py|gypi?))["'`]""")
_MAX_FOLLOWED = 200
_MAX_MANIFEST = 16 << 20


def manifest(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        file = folder / "package.json"
        if file.is_file() and file.stat().st_size < _MAX_MANIFEST:
            return table({"": json.loads(file.read_bytes())}, "")
    return {}


def table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := document.get(key), dict) else {}


def target_of(document: dict[str, Any]) -> str:
    return f"{document.get('name')}@{document.get('version')}"


def scripts_of(document: dict[str, Any]) -> dict[str, str]:
    return {name: it for name, it in table(document, "scripts").items() if isinstance(it, str) and it.strip()}


def install_commands(folder: Path, document: dict[str, Any]) -> list[tuple[str, str]]:
    """What npm runs when it installs this package, in order."""
    scripts = scripts_of(document)
    is_implied = not {"preinstall", "install"} & set(scripts) and document.get("gypfile") is not False
    if is_implied and (folder / "binding.gyp").is_file():
        scripts["install"] = "node-gyp rebuild"
    return [(event, scripts[event]) for event in _EVENTS if event in scripts]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def installed(roots: Iterable[Path]) -> Iterator[Path]:
    """The real folder of each package below these `node_modules`, and of each workspace that they link to."""
    pending, seen = list(roots), set()
    for modules in pending:
        for entry in _entries(modules):
            if entry.name in (".pnpm", ".store", ".bun"):  # each package there has a node_modules of its own
                pending += (each / MODULES for each in _entries(entry))
            elif entry.name[0] == "@":
                pending.append(entry)
            elif entry.name[0] != "." and (real := Path(os.path.realpath(entry))) not in seen:
                seen.add(real)
                pending.append(real / MODULES)
                yield real


def roots_around(folders: Iterable[Path]) -> list[Path]:
    """Each `node_modules` that a command in one of these folders may install into."""
    places = [above for folder in folders for above in (folder, *folder.parents)]
    home = Path.home()
    places += [it for above in places for it in _entries(above / _UNPLUGGED)]
    places += [Path(os.environ.get("npm_config_prefix", home / ".local"), "lib")]  # noqa: SIM112
    places += [home / ".config/yarn/global", home / ".bun/install/global"]
    places += _entries(home / ".local/share/pnpm/global")
    return [place / MODULES for place in dict.fromkeys(places)]


def _programs(folder: Path) -> dict[str, Path]:
    """The programs of a package and of its dependencies. In `.bin`, any package can take any name."""
    document, packages = manifest(folder), [folder]
    places = [above if above.name == MODULES else above / MODULES for above in (folder, *folder.parents)]
    for key in ("dependencies", "optionalDependencies", "peerDependencies"):
        for name in table(document, key):
            packages += [place / name for place in places if os.path.isdir(place / name)][:1]
    programs: dict[str, Path] = {}
    for package in packages:
        own = manifest(package)
        for name, file in (table(own, "bin") or {str(own.get("name")): own.get("bin")}).items():
            path = os.path.normpath(f"{package}/{file}")
            if re.fullmatch(r"\w[\w.+-]{0,99}", name := os.path.basename(name)) and os.path.isfile(path):
                programs.setdefault(name, Path(os.path.realpath(path)))
    return programs


def _files_named(name: str, base: Path) -> Iterator[Path]:
    if not os.path.isabs(name):
        paths = (os.path.realpath(f"{base}/{name}{ending}") for ending in _ENDINGS)
        yield from map(Path, filter(os.path.isfile, paths))


def _commands_and_files(folder: Path) -> tuple[list[tuple[str, str]], list[Path]]:
    """The install commands with the other scripts that they call, and the files that all these name."""
    document = manifest(folder)
    commands, scripts = install_commands(folder, document), scripts_of(document)
    files: list[Path] = []
    programs = _programs(folder)
    for _, command in commands:
        words = _WORD.findall(command)
        calls_scripts = {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all", "--run"} & set(words)
        for word in words:
            if calls_scripts and word in scripts and word not in dict(commands):
                commands.append((word, scripts[word]))
            files += _files_named("binding.gyp" if "gyp" in word and "." not in word else word, folder)
            files += [programs[word]] if word in programs else []
    return commands, list(dict.fromkeys(files))


def _hash_file(path: Path) -> bytes:
    if path.is_symlink():
        return hashlib.sha256(b"link " + os.fsencode(os.readlink(path))).digest()
    if not path.is_file():
        return bytes(32)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def own_files(folder: Path) -> dict[str, bytes]:
    """The hash of each file of a package. Its `node_modules` is the manager's work, unless it is bundled."""
    document, files = manifest(folder), []
    skipped = "" if document.get("bundleDependencies") or document.get("bundledDependencies") else MODULES
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != skipped or parent != str(folder))
        links = (name for name in folders if os.path.islink(f"{parent}/{name}"))
        files += [Path(parent, name) for name in sorted([*names, *links])]
    return {str(file.relative_to(folder)): _hash_file(file) for file in files}


def describe(script: SkippedScript) -> ScriptDescription:
    """The digest covers every file of the package, and the files of other packages that are shown."""
    folder, shown, digest = Path(script.path), ShownFiles(), hashlib.sha256()
    for name, hashed in own_files(folder).items():
        digest.update(os.fsencode(name) + b"\0" + hashed)
    commands, files = _commands_and_files(folder)
    for file in files:
        if not file.is_relative_to(folder) and MODULES not in file.parts:
            continue
        if not file.is_relative_to(folder) or MODULES in file.relative_to(folder).parts:
            digest.update(_hash_file(file))
        with file.open("rb") as stream:
            text = shown.add(os.path.relpath(file, folder), file.stat().st_size, stream)
        for name in _RELATIVE_NAME.findall(text):
            for more in _files_named(name, file.parent):
                if more not in files and more.name != "package.json" and len(files) < _MAX_FOLLOWED:
                    files.append(more)
    is_named = script.path.endswith(f"/{MODULES}/{script.target.rpartition('@')[0]}")
    origin = script.path if is_named else f"a package that is installed under ANOTHER NAME: {script.path}"
    return ScriptDescription(digest.hexdigest(), origin, commands, shown.files, shown.more)


def steps(script: SkippedScript) -> Iterator[tuple[list[str], str, dict[str, str]]]:
    """Each command with its folder and the variables that npm would give it."""
    folder = Path(script.path)
    document, places = manifest(folder), (script.search_path or os.environ.get("PATH", "")).split(os.pathsep)
    places = [it for it in places if not it.endswith(f"{MODULES}/.bin")]  # which `npm run` has added
    variables = {f"npm_package_config_{key}": str(it) for key, it in table(document, "config").items()}
    variables |= {f"npm_package_{key}": str(document.get(key)) for key in ("name", "version")}
    variables |= {
        "npm_package_json": str(folder / "package.json"),
        "INIT_CWD": script.directory or script.path,
    }
    if node := shutil.which("node", path=os.pathsep.join(places)):
        variables |= {"NODE": node, "npm_node_execpath": node}
    for place in places:  # npm brings node-gyp along
        npm = Path(os.path.realpath(f"{place}/npm"))
        if (gyp := npm.parent.parent / MODULES / "node-gyp/bin/node-gyp.js").is_file():
            places.insert(0, str(npm.parent.parent / MODULES / "@npmcli/run-script/lib/node-gyp-bin"))
            variables |= {"npm_config_node_gyp": str(gyp), "npm_execpath": str(npm)}
            break
    shell = ["yarn", "exec"] if f"/{_UNPLUGGED}/" in script.path else ["/bin/sh", "-c"]
    words = {word for _, command in _commands_and_files(folder)[0] for word in _WORD.findall(command)}
    with tempfile.TemporaryDirectory() as links:
        for name, file in _programs(folder).items():
            # Only a program that was shown may take the place of the system's.
            if name in words or not shutil.which(name, path=os.pathsep.join(places)):
                Path(links, name).symlink_to(file)
        variables["PATH"] = os.pathsep.join([links, *places])
        for event, command in install_commands(folder, document):
            named = {"npm_lifecycle_event": event, "npm_lifecycle_script": command}
            yield [*shell, command], script.path, variables | named
