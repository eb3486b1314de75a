"""Mounts the checkout's ignored dependency folders, such as node_modules, and their caches, copy-on-write."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.toolchains.caches import SharedCache, at_home, at_own_path, provide_caches
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import InstallCollector, read_head
from containment.host.toolchains.script_scanner import ScriptScanner, settings_within
from containment.policy.left_out import LeftOut
from containment.policy.plan import Access, Mount
from containment.policy.policy import Policy

# A folder with this name holds dependencies if one of these files lies beside it.
MANIFESTS_BESIDE = {
    "node_modules": ["."],
    "target": ["Cargo.toml", "pom.xml", "build.sbt"],
    "vendor": ["composer.json", "go.mod", "Gemfile", "Cargo.toml"],
    "deps": ["mix.exs"],
    "_build": ["mix.exs", "dune-project"],
}
# Where people write logins and keys, right in a dependency folder.
_SETTINGS = (".env", ".envrc", ".npmrc", ".yarnrc", ".yarnrc.yml", "auth.json", "pip.conf", "uv.toml")
ORIGIN = "the project's dependencies"
_MOVE_IT = "Better, move the secret elsewhere."


def is_dependency_folder(path: Path) -> bool:
    beside = any(os.path.exists(path.parent / name) for name in MANIFESTS_BESIDE.get(path.name, ()))
    return (beside or os.path.isfile(path / "pyvenv.cfg")) and path.is_dir() and path.resolve() == path


def dependency_folders(checkout: Path, ignored: Iterable[str]) -> list[Path]:
    found: dict[Path, None] = {}
    for name in sorted(ignored):
        # A virtual environment ignores itself from within, and git may then list what it holds.
        folder, _, last = name.rstrip("/").rpartition("/")
        path = checkout / (folder if last == "pyvenv.cfg" and folder else name)
        if (name.endswith("/") or last in MANIFESTS_BESIDE or "env" in last) and is_dependency_folder(path):
            found[path] = None
    return [path for path in found if not any(parent in found for parent in path.parents)]


def _pnpm_caches(modules: Path) -> list[SharedCache]:
    """The store that `modules` records, since pnpm works with no other; but only if it is a real store."""
    notes = os.fsdecode(read_head(modules / ".modules.yaml", 1 << 22))
    noted = re.search(r"""^ *"?storeDir"?: *["']?(/[^"'\n\0]*/v[0-9]+)["']?,?$""", notes, re.MULTILINE)
    store = Path(os.path.normpath(noted[1])) if noted else None
    if not store or not os.path.isdir(store / "files/00"):
        return []
    # pnpm 11 reads only its own variables.
    variables = {f"{prefix}_config_store_dir": str(store.parent) for prefix in ("npm", "pnpm")}
    metadata = at_home("pnpm's metadata", "$CACHE/pnpm", ".cache/pnpm")
    return [SharedCache("pnpm's store", store, variables), metadata]


def _add_python(installs: InstallCollector, environment: Path, checkout: Path) -> None:
    """Add a virtual environment's Python. The project names it, so it must be a real one outside it."""
    python = Path(os.path.realpath(environment / "bin/python"))
    if python.is_relative_to(checkout):
        return
    if python.name.startswith(("python", "pypy")) and glob.glob("../lib/py*/os.py", root_dir=python.parent):
        installs.add_program(environment / "bin/python")


def _has_playwright(folder: Path) -> bool:
    places = ("playwright-core", ".pnpm/node_modules/playwright-core", "lib/*/site-packages/playwright")
    return any(glob.glob(place, root_dir=folder) for place in places)


def _scripts_and_settings(folder: Path) -> list[Path]:
    files = [folder / name for name in _SETTINGS]
    if (folder / "pyvenv.cfg").exists():
        files += (folder / "bin" / name for name in sorted(glob.glob("*", root_dir=folder / "bin")))
        files += (folder / "pyvenv.cfg", *settings_within(folder))
    return files


def _why_left_out(folder: Path, checkout: Path, policy: Policy, scanner: ScriptScanner) -> LeftOut | None:
    """Report a folder that holds a secret. A copy-on-write folder comes whole or not at all."""
    for file in _scripts_and_settings(folder):
        secret, name = scanner.secret_in(file), os.path.relpath(file, checkout)
        if secret and name not in policy.reveal:
            reason = f"{name} holds what looks like {secret}."
            if not folder.is_relative_to(checkout):
                return LeftOut(str(folder), reason, advice="Move the secret elsewhere.")
            return LeftOut(str(folder.relative_to(checkout)), reason, "reveal", (name,), _MOVE_IT)
    return None


def _caches(folders: list[Path]) -> list[SharedCache]:
    """The caches that the dependency folders need."""
    caches = [cache for folder in folders if folder.name == "node_modules" for cache in _pnpm_caches(folder)]
    if any(map(_has_playwright, folders)):
        variable = "PLAYWRIGHT_BROWSERS_PATH"
        browsers = os.environ.get(variable) or expand("$CACHE/ms-playwright")
        caches.append(at_own_path("Playwright's browsers", variable, browsers, must_write=False))
    return caches


def provide_dependencies(
    checkout: Path,
    ignored: Iterable[str],
    policy: Policy | None = None,
    caches: Iterable[SharedCache] = (),
    environments: Iterable[Path] = (),
) -> Provisions:
    """Mount the dependency folders, and the `caches` and `environments` that the tools' settings name."""
    policy = policy or Policy()
    found, installs, scanner, folders = Provisions(), InstallCollector(), ScriptScanner(), []
    for folder in (*dependency_folders(checkout, ignored), *filter(is_dependency_folder, environments)):
        if held := _why_left_out(folder, checkout, policy, scanner):
            found.left_out.append(held)
        elif not Path.home().resolve().is_relative_to(folder):
            folders.append(folder)
            found.mounts.append(Mount(folder, folder, Access.COPY_ON_WRITE, ORIGIN))
    scanner.save()
    for folder in folders:
        if os.path.islink(folder / "bin/python"):
            _add_python(installs, folder, checkout)
    found.add(provide_caches([*_caches(folders), *caches], checkout, policy, installs))
    found.add(installs.provisions())
    return found
