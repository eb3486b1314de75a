"""The cache of layers, package lists and images' settings, which sessions share.

Each entry is a folder with a `lock`, which whoever uses it holds. A layer is made as a draft and renamed, so
it is whole or absent, and it never changes.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from containment.directories import cache_directory
from containment.errors import ContainmentError
from containment.files import lock_folder, remove_tree

_LOCK_TIMEOUT = 600


class HeldLayer(NamedTuple):
    """A layer that nothing deletes until `lock` is closed."""

    files: Path
    lock: int
    left_out: list[str]  # the folders of the packages that no layer can hold


def packages_directory() -> Path:
    return cache_directory() / "packages" / "1"


def layer_folder(key: str) -> Path:
    return packages_directory() / f"layer-{key}"


def hold_layer(key: str) -> HeldLayer | None:
    """Lock a layer for use, if it is there and whole. It reads every folder, so it blocks."""
    folder = layer_folder(key)
    if (lock := lock_folder(folder, fcntl.LOCK_SH)) is None:
        return None
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
        facts = json.loads((folder / "layer.json").read_bytes())
        # A layer is not flushed, so a power cut can leave files empty; and cache cleaners delete some.
        if facts["measure"] == _measure(folder / "files"):
            os.utime(lock)
            return HeldLayer(folder / "files", lock, facts["left_out"])
    os.close(lock)
    if not delete_if_unused(folder):
        raise ContainmentError(
            f"Files are missing from {folder}, which a running session uses.",
            "Revoke the package there, or stop that session, and grant it again.",
        )
    return None


def publish_layer(draft: Path, key: str, left_out: Sequence[str]) -> None:
    """Turn a draft with `files` into a layer."""
    facts = {"format": 1, "measure": _measure(draft / "files"), "left_out": left_out}
    (draft / "layer.json").write_text(json.dumps(facts))
    publish(draft, layer_folder(key))


def publish(draft: Path, folder: Path) -> None:
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # otherwise another session was quicker
            raise


def _measure(top: Path) -> list[int]:
    """The number of entries below a folder, and the size of its files."""
    count, size, pending = 0, 0, [str(top)]
    for folder in pending:
        for entry in list(os.scandir(folder)):
            count += 1
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                size += entry.stat(follow_symlinks=False).st_size
    return [count, size]


@contextlib.contextmanager
def new_draft() -> Iterator[Path]:
    """A folder to work in. It is deleted afterwards, unless it was published."""
    draft = packages_directory() / f"draft-{os.urandom(8).hex()}"
    with locked(draft, fcntl.LOCK_SH):
        try:
            yield draft
        finally:
            remove_tree(draft)


@contextlib.contextmanager
def locked(folder: Path, operation: int) -> Iterator[None]:
    """Make an entry if it is missing, and hold its lock."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (lock := lock_folder(folder, operation)) is not None:
            break
        if time.monotonic() > deadline:
            raise ContainmentError("Another session keeps the package lists busy.", "Try again later.")
        time.sleep(0.05)
    with open(lock):
        os.utime(lock)
        yield


def delete_if_unused(folder: Path) -> bool:
    if (lock := lock_folder(folder, fcntl.LOCK_EX)) is None:
        return not folder.exists()
    with open(lock):
        remove_tree(folder.rename(folder.with_name(f"draft-{os.urandom(8).hex()}")))
    return True


def delete_drafts() -> None:
    """Delete what killed processes left."""
    for folder in packages_directory().glob("draft-*"):
        with contextlib.suppress(OSError):
            delete_if_unused(folder)


def prune_packages(wanted: Collection[str], seconds: float) -> None:
    """Delete each entry that nobody has used for `seconds`, except the layers with the `wanted` keys."""
    delete_drafts()
    for folder in set(packages_directory().glob("*")) - set(map(layer_folder, wanted)):
        with contextlib.suppress(OSError):
            if not (lock := folder / "lock").exists() or time.time() - lock.stat().st_mtime >= seconds:
                delete_if_unused(folder)
