"""Writes, deletes and locks files in ways that are safe to repeat after a kill."""

import contextlib
import fcntl
import os
import stat
from pathlib import Path


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace a file, so that even a power cut leaves either its old content or all of the new."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(path: Path) -> None:
    """Delete a file or folder, if it exists. Links are not followed, and depth or permissions do not stop it.

    Nothing else may be writing to it.
    """
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(stat.S_IRWXU)
    # Subfolders are moved up to the top as they are met, so no path grows with the depth.
    pending = [path]
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            child = Path(entry.path)
            child.chmod(stat.S_IRWXU)
            pending.append(child if folder == path else child.rename(path / os.urandom(12).hex()))
        if folder != path:
            folder.rmdir()
    path.rmdir()


def lock_folder(folder: Path, operation: int) -> int | None:
    """Take a `flock` on the file `lock` in a folder. Returns its descriptor, or None if busy or deleted."""
    with contextlib.suppress(BlockingIOError, FileNotFoundError), contextlib.ExitStack() as undo:
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        undo.callback(os.close, descriptor)
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        os.stat(folder / "lock")  # raises if the folder was deleted before the lock was taken
        undo.pop_all()
        return descriptor
    return None
