"""Keeps a copy of the code that a session started with, so that it survives an upgrade or an uninstall.

Sandboxes and helpers run `inside` from the copy. Host processes import a file from the installation, which
has its bytecode, while it is unchanged there, and otherwise from the copy. Sessions of one installation
share a copy. Each holds a lock on it, and a start deletes the copies that nobody has locked.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import marshal
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType

from containment.directories import PACKAGE, state_directory
from containment.files import lock_folder, remove_tree

# Libraries that may first be imported after the start. pipx deletes them along with the package.
LATE_LIBRARIES = """
    cryptography dnslib git gitdb h11 idna pexpect ptyprocess pyseccomp smmap tomli_w urllib3 yaml
""".split()  # noqa: SIM905
_MANIFEST = "manifest"  # in a copy: the installed files that it was made from


_InstalledFile = tuple[str, int, int]  # its path, its size, and its ctime, which no installer can set back


def _installed_at(path: str) -> _InstalledFile:
    status = os.stat(path)
    return path, status.st_size, status.st_ctime_ns


class _InstalledLoader(SourceFileLoader):
    """Loads an installed file, or its copy if the file goes between being found and being read."""

    def __init__(self, name: str, installed: str, copy: str) -> None:
        super().__init__(name, installed)
        self._copy = copy

    def get_code(self, fullname: str | None = None) -> CodeType | None:
        try:
            return super().get_code(self.name)
        except FileNotFoundError:
            return SourceFileLoader(self.name, self._copy).get_code(self.name)


class _SnapshotFinder:
    """Imports each module from the installation, or from the copy if it has changed since."""

    def __init__(self, folder: Path, files: dict[str, _InstalledFile]) -> None:
        self.folder = folder
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if file := self._files.get(path):
                with contextlib.suppress(OSError):
                    if _installed_at(installed := file[0]) == file:
                        loader = _InstalledLoader(name, installed, f"{self.folder}/{path}")
                        return importlib.util.spec_from_file_location(name, installed, loader=loader)
                return importlib.util.spec_from_file_location(name, self.folder / path)
        return None


_current: _SnapshotFinder | None = None


def copies_directory() -> Path:
    """Where the copies are. Not in the cache folder, which a person may empty at any time."""
    return state_directory() / "code"


def package() -> Path:
    """The package's folder to start programs from: the copy's, once `pin` has been called."""
    # `doctor` goes on after it has deleted the state folder of its trial session.
    return _current.folder / "containment" if _current and _current.folder.exists() else PACKAGE


def python_command(module: str, call: str = "main()") -> list[str]:
    """The command that makes a call in a module of the copy, `it`. Further arguments are `sys.argv[1:]`."""
    code = f"import sys; sys.path.insert(0, sys.argv.pop(1)); import {module} as it; it.{call}"
    return [sys.executable, "-P", "-c", code, str(package().parent)]


def pin() -> Path:
    """Make this process, and those that it forks, keep using the code that is installed now.

    Returns the copy's folder.
    """
    if _current and _current.folder.parent == copies_directory() and _current.folder.exists():
        return _current.folder
    _use(None)
    files = dict(sorted(_installed_files()))
    manifest = marshal.dumps(files, 2)  # later versions give other bytes for the same value
    key = hashlib.sha256(manifest).hexdigest()[:16]
    copies_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    matching = (each for each in copies_directory().glob(f"{key}-*") if _is_complete(each, files, manifest))
    folder = next((each for each in matching if lock_folder(each, fcntl.LOCK_SH) is not None), None)
    folder = folder or _copy(files, manifest, key)
    _use(_SnapshotFinder(folder, files))
    delete_unused()
    return folder


def pin_to(folder: Path) -> None:
    """Like `pin`, with the copy that another process has just pinned. If that has gone, it pins anew."""
    if lock_folder(folder, fcntl.LOCK_SH) is None:
        pin()
    else:
        _use(_SnapshotFinder(folder, marshal.loads((folder / _MANIFEST).read_bytes())))


def _use(finder: _SnapshotFinder | None) -> None:
    global _current
    sys.meta_path[:] = [each for each in (finder, *sys.meta_path) if each and each is not _current]
    _current = finder


def _installed_files() -> Iterator[tuple[str, _InstalledFile]]:
    yield from _files_in(str(PACKAGE), "containment", "")
    for name in LATE_LIBRARIES:
        if (spec := importlib.util.find_spec(name)) and spec.origin and os.path.isfile(spec.origin):
            if spec.submodule_search_locations:
                yield from _files_in(os.path.dirname(spec.origin), name, ".py")
            else:
                yield f"{name}.py", _installed_at(spec.origin)


def _files_in(folder: str, name: str, ending: str) -> Iterator[tuple[str, _InstalledFile]]:
    for entry in list(os.scandir(folder)):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _files_in(entry.path, f"{name}/{entry.name}", ending)
        elif entry.name.endswith(ending):
            yield f"{name}/{entry.name}", _installed_at(entry.path)


def _is_complete(folder: Path, files: dict[str, _InstalledFile], manifest: bytes) -> bool:
    """Whether every file has its size. A copy is not flushed, so a power cut can leave some empty."""
    top = str(folder)
    try:
        has_sizes = all(os.stat(f"{top}/{path}").st_size == size for path, (_, size, _) in files.items())
        return has_sizes and (folder / _MANIFEST).read_bytes() == manifest
    except OSError:
        return False


def _copy(files: dict[str, _InstalledFile], manifest: bytes, key: str) -> Path:
    while True:  # another start may take a draft for unused before it is locked
        draft = copies_directory() / f"draft-{os.urandom(4).hex()}"
        draft.mkdir(mode=0o700)
        if lock_folder(draft, fcntl.LOCK_SH) is not None:
            break
    import compileall  # late: only the first start of an installation copies it

    try:
        (draft / _MANIFEST).write_bytes(manifest)
        for parent in sorted({os.path.dirname(path) for path in files}):
            (draft / parent).mkdir(parents=True, exist_ok=True)
        for path, (installed, _, _) in files.items():
            shutil.copyfile(installed, draft / path)
        # A sandbox cannot write bytecode.
        compileall.compile_dir(draft / "containment/inside", quiet=2, optimize=0)
    except BaseException:
        remove_tree(draft)
        raise
    return draft.rename(draft.with_name(draft.name.replace("draft", key)))


def delete_unused() -> None:
    for folder in set(copies_directory().glob("*")) - {_current and _current.folder}:
        with contextlib.suppress(OSError):  # the next start tries again
            if (lock := lock_folder(folder, fcntl.LOCK_EX)) is not None:
                with open(lock):
                    remove_tree(folder.rename(folder.with_name(f"unused-{os.urandom(4).hex()}")))
