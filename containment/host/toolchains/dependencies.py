"""The checkout's ignored dependency folders and the caches that they lean on, copy-on-write."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from containment.host.agents.secrets import redact
from containment.host.provisions import Provisions
from containment.host.toolchains.managers import expand
from containment.host.toolchains.programs import Installs, head_of
from containment.policy.plan import HOME, Access, Mount

# A folder's name, and the file beside it that makes it one of dependencies.
_BESIDE = {
    "node_modules": ["."],
    "target": ["Cargo.toml", "pom.xml", "build.sbt"],
    "vendor": ["composer.json", "go.mod", "Gemfile", "Cargo.toml"],
    "deps": ["mix.exs"],
    "_build": ["mix.exs", "dune-project"],
}


def is_dependency_folder(path: Path) -> bool:
    beside = any(os.path.exists(path.parent / name) for name in _BESIDE.get(path.name, ()))
    return (beside or os.path.isfile(path / "pyvenv.cfg")) and path.is_dir() and path.resolve() == path


def dependency_folders(checkout: Path, ignored: Iterable[str]) -> list[Path]:
    found: dict[Path, None] = {}
    for name in sorted(ignored):
        # A virtual environment ignores itself from within, and git may then list what it holds.
        folder, _, last = name.rstrip("/").rpartition("/")
        path = checkout / (folder if last == "pyvenv.cfg" and folder else name)
        if (name.endswith("/") or last in _BESIDE or "env" in last) and is_dependency_folder(path):
            found[path] = None
    return [path for path in found if not any(parent in found for parent in path.parents)]


def _copy_on_write(found: Provisions, folder: Path, origin: str, target: Path | None = None) -> bool:
    real = folder.resolve()
    if not real.is_dir() or Path.home().resolve().is_relative_to(real):
        return False
    found.mounts.append(Mount(real, target or real, Access.COPY_ON_WRITE, origin))
    return True


def _share(found: Provisions, variable: str, default: str, origin: str) -> None:
    folder = os.environ.get(variable) or expand(default)
    if os.path.isabs(folder) and _copy_on_write(found, Path(folder), origin):
        found.environment[variable] = os.path.realpath(folder)


def _add_pnpm_store(found: Provisions, installs: Installs, modules: Path) -> None:
    """pnpm works only with the store that it noted in the folder. That is believed only of a real one."""
    notes = os.fsdecode(head_of(modules / ".modules.yaml", 1 << 22))
    noted = re.search(r"""^ *"?storeDir"?: *["']?(/[^"'\n\0]*/v[0-9]+)["']?,?$""", notes, re.MULTILINE)
    store = Path(os.path.normpath(noted[1])) if noted else None
    if store and os.path.isdir(store / "files/00") and _copy_on_write(found, store, "pnpm's store"):
        installs.follow(store)
        for prefix in ("npm", "pnpm"):  # pnpm 11 reads only its own variables
            found.environment[f"{prefix}_config_store_dir"] = str(store.parent)
        _copy_on_write(found, Path(expand("$CACHE/pnpm")), "pnpm's metadata", HOME / ".cache/pnpm")


def _add_python(installs: Installs, environment: Path, checkout: Path) -> None:
    """The project says where its Python is, so that is believed only of a real one that it did not make."""
    python = Path(os.path.realpath(environment / "bin/python"))
    if python.is_relative_to(checkout):
        return
    if python.name.startswith(("python", "pypy")) and glob.glob("../lib/py*/os.py", root_dir=python.parent):
        installs.add_program(environment / "bin/python")


def _has_playwright(folder: Path) -> bool:
    places = ("playwright-core", ".pnpm/node_modules/playwright-core", "lib/*/site-packages/playwright")
    return any(glob.glob(place, root_dir=folder) for place in places)


def _file_with_secret(folder: Path) -> Path | None:
    """People write logins and keys into these two files of a virtual environment."""
    texts = {folder / name: os.fsdecode(head_of(folder / name)) for name in ("pip.conf", "bin/activate")}
    return next((path for path, text in texts.items() if redact(text) != text), None)


def provide_dependencies(checkout: Path, ignored: Iterable[str]) -> Provisions:
    folders = dependency_folders(checkout, ignored)
    found, installs = Provisions(), Installs()
    for folder in folders:
        if file := _file_with_secret(folder):
            found.notices.append(
                f"{folder.relative_to(checkout)} is left out, since {file.relative_to(checkout)} seems to "
                "hold a secret. Move that elsewhere to bring it along."
            )
            continue
        _copy_on_write(found, folder, "the project's dependencies")
        if folder.name == "node_modules":
            _add_pnpm_store(found, installs, folder)
        elif os.path.islink(folder / "bin/python"):
            _add_python(installs, folder, checkout)
    projects = {checkout, *(folder.parent for folder in folders)}

    def uses(name: str) -> bool:
        return any(os.path.exists(project / name) for project in projects)

    if uses("uv.lock") or any(b"\nuv = " in head_of(folder / "pyvenv.cfg") for folder in folders):
        _share(found, "UV_CACHE_DIR", "$CACHE/uv", "uv's cache")
        _share(found, "UV_PYTHON_INSTALL_DIR", "$DATA/uv/python", "uv's Pythons")
    if any(map(_has_playwright, folders)):
        _share(found, "PLAYWRIGHT_BROWSERS_PATH", "$CACHE/ms-playwright", "Playwright's browsers")
    if uses("go.mod"):
        _share(found, "GOMODCACHE", "~/go/pkg/mod", "Go's modules")
    if uses("Cargo.toml"):
        cargo = Path(os.environ.get("CARGO_HOME") or expand("~/.cargo"))
        _copy_on_write(found, cargo / "registry", "Cargo's crates", HOME / ".cargo/registry")
    found.add(installs.provisions())
    return found
