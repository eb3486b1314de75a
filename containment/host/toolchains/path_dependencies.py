"""Reports the packages that a project takes from folders outside it.

The project chooses these paths, so none is mounted. One is suggested only if such a package lies there.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from containment.host.agents.documents import find, parse
from containment.host.system_folders import is_system
from containment.host.toolchains.manifests import ManifestIndex
from containment.host.toolchains.programs import read_head
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount

_MAX_REPORTED = 50
_MAX_MANIFEST_SIZE = 1 << 20
_ARCHIVES = (".tgz", ".tar.gz", ".whl")
# Only a manifest that matches is parsed, which saves 20 ms of a 320 ms start with 50 of them.
_LEADS_OUT = rb"""\.\.[/"'\s]|["':=\s]~?/\w|file:"""
_DEEP_KEY = rb"(?:\.[^.\n]*+){64}"  # tomllib would take minutes over a long one
_NODE_TABLES = "dependencies devDependencies optionalDependencies overrides resolutions pnpm.overrides"
_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg")


def _paths_within(value: Any) -> Iterator[str]:
    """The value of every `path` key in a table, at any depth."""
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        yield value["path"]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _paths_within(inner)


def _node(text: str) -> Iterator[str]:
    manifest = parse(".json", text)
    for name in _NODE_TABLES.split():
        for _, value in find(manifest, (*name.split("."), "*")):
            if found := re.fullmatch(r"(?:file|link|portal):(?://)?(.+)|((?:\.\.|~)?/.*)", str(value)):
                yield found[1] or found[2]


def _cargo(text: str) -> Iterator[str]:
    return _paths_within(parse(".toml", text))


def _go(text: str) -> list[str]:
    text = re.sub(r"//.*", "", text)
    found = re.findall(r'(?m)(?:=>|^[ \t]*+(?:use\b)?)[ \t]*+(?:"([./][^"\n]*)"|([./]\S*))', text)
    return [quoted or bare for quoted, bare in found]


def _file_urls(text: str) -> list[str]:
    return [unquote(path) for path in re.findall(r"""file:(?://)?([./][^\s"'#;]*)""", text)]


def _python(text: str) -> list[str]:
    return [*_paths_within(parse(".toml", text).get("tool")), *_file_urls(text)]


def _requirements(text: str) -> list[str]:
    return re.findall(r"(?m)^(?:-e[ \t]*|--editable[ =])?((?:\.\.)?/[^\s\[;#]*)", text) + _file_urls(text)


class _Ecosystem(NamedTuple):
    manifests: tuple[str, ...]
    read: Callable[[str], Iterable[str]]
    marks: tuple[str, ...]  # a package of this kind has one of these files


_ECOSYSTEMS = (
    _Ecosystem(("package.json",), _node, ("package.json",)),
    _Ecosystem(("Cargo.toml",), _cargo, ("Cargo.toml",)),
    _Ecosystem(("go.mod", "go.work"), _go, ("go.mod",)),
    _Ecosystem(("pyproject.toml",), _python, _PYTHON),
    _Ecosystem(("requirements.txt", "requirements-dev.txt", "dev-requirements.txt"), _requirements, _PYTHON),
)


class _PathDependency(NamedTuple):
    path: str
    by: Path  # a relative path starts beside it
    marks: tuple[str, ...]


def _declared(manifest: Path, kind: _Ecosystem) -> list[_PathDependency]:
    content = b"" if os.path.islink(manifest) else read_head(manifest, _MAX_MANIFEST_SIZE)
    if manifest.suffix == ".toml" and re.search(_DEEP_KEY, content):
        return []
    try:
        paths = list(kind.read(content.decode("utf-8-sig"))) if re.search(_LEADS_OUT, content) else []
    except (ValueError, RecursionError):  # the tool says what is wrong with it
        return []
    return [_PathDependency(path, manifest, kind.marks) for path in paths]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _installed(folder: Path) -> Iterator[_PathDependency]:
    """The dependencies that `npm link` and `pip install -e` leave, which no manifest mentions."""
    if folder.name == "node_modules":
        entries = _entries(folder)
        entries += [inner for it in entries if it.name[0] == "@" for inner in _entries(it.path)]
        for entry in entries:
            if entry.is_symlink() and ".pnpm/" not in (target := os.readlink(entry.path)):
                yield _PathDependency(target, Path(entry.path), ("package.json",))
    elif os.path.isfile(folder / "pyvenv.cfg"):
        for entry in (it for packages in folder.glob("lib/*/site-packages") for it in _entries(packages)):
            if entry.name.endswith(".egg-link"):
                path = os.fsdecode(read_head(Path(entry.path))).partition("\n")[0]
                yield _PathDependency(path, folder, _PYTHON)
            elif entry.name.endswith(".dist-info") and os.path.exists(f"{entry.path}/direct_url.json"):
                text = read_head(Path(entry.path, "direct_url.json")).decode(errors="replace")
                if re.search(r'"editable":\s*true', text):
                    yield from (_PathDependency(path, folder, _PYTHON) for path in _file_urls(text))


def _package_at(path: Path, marks: tuple[str, ...], checkout: Path) -> Path | None:
    """The folder or archive to mount for a dependency. None if no package lies at `path`."""
    if Path.home().resolve().is_relative_to(os.path.realpath(path)):
        return None
    if path.name.endswith(_ARCHIVES) and os.path.isfile(path):
        return path
    if not any(os.path.isfile(path / mark) for mark in marks):
        return None
    if marks == ("Cargo.toml",):  # a crate inherits from its workspace
        above = (it for it in reversed(path.parents) if not checkout.is_relative_to(it))
        wide = (it for it in above if not Path.home().is_relative_to(it))
        return next((it for it in wide if os.path.isfile(it / "Cargo.toml")), path)
    return path


def report_path_dependencies(
    projects: ManifestIndex, folders: Iterable[Path], shown: Iterable[Mount]
) -> list[LeftOut]:
    """Report what the manifests and the dependency `folders` need, also by way of mounted packages."""
    checkout, mounted = projects.checkout, [mount.target for mount in shown]
    manifests = ((file, kind) for kind in _ECOSYSTEMS for file in projects.files(*kind.manifests))
    pending = [wanted for file, kind in manifests for wanted in _declared(file, kind)]
    pending += (wanted for folder in folders for wanted in _installed(folder))
    named: dict[Path, LeftOut] = {}
    seen = set()
    for wanted in pending:
        if not wanted.path.isprintable() or len(named) == _MAX_REPORTED:
            continue
        written = os.path.expanduser(wanted.path) if wanted.path.startswith("~/") else wanted.path
        path = Path(os.path.normpath(wanted.by.parent / written))
        if (path, wanted.marks) in seen or path.is_relative_to(checkout) or is_system(path):
            continue
        seen.add((path, wanted.marks))
        if any(map(path.is_relative_to, mounted)):
            for kind in (kind for kind in _ECOSYSTEMS if kind.marks == wanted.marks):
                pending += _declared(path / kind.manifests[0], kind)
        elif package := _package_at(path, wanted.marks, checkout):
            name = os.path.relpath(package, checkout)
            name = str(package) if name.startswith("../../../") else name
            source = os.path.relpath(wanted.by, checkout)
            reason = f"{source} depends on it, but a project cannot bring it in."
            named.setdefault(package, LeftOut(name, reason, "mounts", (name,)))
    return list(named.values())
