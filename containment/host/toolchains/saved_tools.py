"""Saves the tools that were installed in a session, for the later sessions of the same repository.

Each save is a folder of its own, and none is ever merged into another: an agent wrote what is in them.
"""

import glob
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from containment.directories import data_directory
from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.host.provisions import Provisions
from containment.host.toolchains.programs import site_dir_line
from containment.host.toolchains.script_scanner import ScriptScanner
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount
from containment.text import plain

INSIDE = Path("/opt/saved-tools")
_SITE_PACKAGES = ".local/lib/python3*/site-packages"
_PATHS = (".local/bin", ".local/lib")


def _saves_folder(repository: Path) -> Path:
    return data_directory() / "tools-1" / hashlib.sha256(os.fsencode(repository)).hexdigest()[:24]


def _real_folders(save: Path, pattern: str) -> list[str]:
    """The folders in `save` that match `pattern`, and whose paths have no link in them."""
    real, names = save.resolve(), sorted(glob.glob(pattern, root_dir=save))
    return [it for it in names if os.path.realpath(real / it) == f"{real}/{it}" and (real / it).is_dir()]


def _saves(repository: Path) -> list[Path]:
    return sorted(_saves_folder(repository).glob("[!.]*"), key=lambda save: -save.stat().st_mtime_ns)


def _programs(save: Path) -> list[str]:
    return sorted(os.listdir(save / ".local/bin")) if _real_folders(save, ".local/bin") else []


def _secret_in(save: Path) -> str:
    """Describe a secret in a save's scripts, so that one session's key does not reach later ones."""
    scanner = ScriptScanner()
    secrets = [(name, scanner.secret_in(save / ".local/bin" / name)) for name in _programs(save)]
    scanner.save()
    return next((f"{plain(name, limit=40)} holds what looks like {it}" for name, it in secrets if it), "")


def save_tools(
    repository: Path, session: str, export: Callable[[list[str], Path], object]
) -> list[str] | None:
    """Save a session's tools, which `export` copies from its HOME. Returns their programs, or None."""
    store_folder = _saves_folder(repository)
    draft, old = (store_folder / f".{os.urandom(6).hex()}" for _ in range(2))
    draft.mkdir(mode=0o700, parents=True)
    try:
        export(list(_PATHS), draft)
        for folder in _real_folders(draft, _SITE_PACKAGES):
            for ours in ("host.pth", "saved.pth"):
                remove_tree(draft / folder / ours)
        contents = (".local/bin", ".local/lib/node_modules", _SITE_PACKAGES)
        if not any(os.listdir(draft / folder) for it in contents for folder in _real_folders(draft, it)):
            return None
        if secret := _secret_in(draft):
            raise ContainmentError(
                f"Nothing was saved: ~/.local/bin/{secret}.",
                f"Correct or remove that script with `containment exec {session}`, then save again.",
            )
        os.utime(draft)
        if (store_folder / session).exists():
            (store_folder / session).rename(old)
        return _programs(draft.rename(store_folder / session))
    finally:
        remove_tree(draft)
        remove_tree(old)


def forget_tools(repository: Path) -> list[str]:
    """Delete a repository's saved tools. Returns the names of the sessions that they came from."""
    names = [save.name for save in _saves(repository)]
    remove_tree(_saves_folder(repository))
    return names


def is_saved_tool(repository: Path, program: str) -> bool:
    return any(program in _programs(save) for save in _saves(repository))


def provide_saved_tools(repository: Path) -> Provisions:
    found = Provisions()
    for save in _saves(repository):
        if secret := _secret_in(save):
            what = f"the tools saved from {save.name}"
            advice = f"Correct or remove it in {save / '.local/bin'}."
            found.left_out.append(LeftOut(what, f"The script {secret}.", advice=advice))
            continue
        inside = INSIDE / save.name
        found.mounts.append(Mount(save, inside, origin=f"save-tools {save.name}"))
        found.path.append(str(inside / ".local/bin"))
        for folder in _real_folders(save, _SITE_PACKAGES):
            line = site_dir_line(inside / folder)
            found.home_files[f"{folder}/saved.pth"] = found.home_files.get(f"{folder}/saved.pth", b"") + line
    return found
