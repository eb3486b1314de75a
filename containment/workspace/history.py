"""Lends a session the project's history: packs of what branches, tags and HEAD reach, and nothing else.

The packs are cached for each repository in layers, each holding what is new since the one below. A session
gets hard links to them, so afterwards it depends neither on the cache nor on the repository.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypedDict

from containment.directories import cache_directory
from containment.errors import ContainmentError
from containment.files import remove_tree, write_atomically
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git
from containment.workspace.locks import LockTaken, locked

_FORMAT = 1
_MAX_LAYERS = 12
_CACHE_TIMEOUT = 3
_UNUSED_FOR = 30 * 86400


class _PackLayer(TypedDict):
    tips: list[str]
    packs: list[str]


def key_for(*parts: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:24]


def shallow_commits(checkout: Checkout) -> bytes:
    with suppress(FileNotFoundError):
        if checkout.common_directory:
            return (checkout.common_directory / "shallow").read_bytes()
    return b""


def is_partial(checkout: Checkout) -> bool:
    names = checkout.settings
    return "extensions.partialclone" in names or any(name.endswith(".promisor") for name in names)


def lacks_trees(checkout: Checkout) -> bool:
    settings = checkout.settings.items()
    return any(name.endswith(".partialclonefilter") and "tree:" in value for name, value in settings)


def lend(
    checkout: Checkout, tips: Sequence[str], history: Path, *, full: bool, progress: Callable[[str], None]
) -> None:
    """Put the objects that `tips` reach in the folder `history`; unless `full`, without parent commits."""
    tips = sorted(set(tips))
    if not tips:
        return
    key = key_for(_FORMAT, checkout.common_directory, shallow_commits(checkout), full)
    cache = cache_directory() / "history" / key
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(cache.with_suffix(".lock"), "The cache", timeout=_CACHE_TIMEOUT))
        except LockTaken:  # another start is packing, or is suspended
            stack.callback(remove_tree, cache := history.with_name("packing"))
        cache.mkdir(exist_ok=True)
        layers = _usable_layers(cache, checkout.git, tips, full)
        if not layers or layers[-1]["tips"] != tips:
            progress("Packing the history")
            layers = layers[:1] if len(layers) >= _MAX_LAYERS else layers
            had = layers[-1]["tips"] if layers else []
            layers.append({"tips": tips, "packs": _pack(checkout, tips, had, cache, full)})
            write_atomically(cache / "layers.json", json.dumps(layers).encode())
        names = [name for layer in layers for name in _files_of(layer)]
        for stale in set(os.listdir(cache)) - {*names, "layers.json"}:
            remove_tree(cache / stale)
        for name in names:
            _link(cache / name, history / "pack" / name)
        os.utime(cache)


def _files_of(layer: _PackLayer) -> list[str]:
    return [f"pack-{pack}.{kind}" for pack in layer["packs"] for kind in ("pack", "idx")]


def _usable_layers(cache: Path, git: Git, tips: list[str], full: bool) -> list[_PackLayer]:
    """Load the cached layers, but none with an unreachable commit: it may hold a secret amended away."""
    try:
        layers: list[_PackLayer] = json.loads((cache / "layers.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return []
    if not all((cache / name).exists() for layer in layers for name in _files_of(layer)):
        return []
    while layers and layers[-1]["tips"] != tips and not (full and _reaches(git, tips, layers[-1]["tips"])):
        layers.pop()
    return layers


def _reaches(git: Git, tips: list[str], old: list[str]) -> bool:
    # Newer versions of git go on where an old tip is missing. `print` has them name it.
    words = ("rev-list", "--objects", "--max-count=1", "--missing=print", "--stdin")
    try:
        return not git.run(*words, input=revisions(old, tips))
    except ContainmentError:
        return False  # an old tip has been collected


def revisions(wanted: Sequence[str], had: Sequence[str]) -> bytes:
    """Format the input of `git rev-list --stdin`: what `wanted` reach, and `had` do not."""
    return "".join([*(f"{tip}\n" for tip in wanted), *(f"^{tip}\n" for tip in had)]).encode()


def _pack(checkout: Checkout, tips: list[str], had: list[str], cache: Path, full: bool) -> list[str]:
    cut = b"" if full else "".join(f"--shallow {tip}\n" for tip in tips).encode()
    options = ["--revs", "--quiet", "--delta-base-offset", "--non-empty", "--window=0", "--no-sparse"]
    options += ["--missing=allow-any"] if is_partial(checkout) else []
    # git drafts a pack in its object folder. With the cache as that folder, the repository is only read.
    assert checkout.common_directory
    draft = cache / "draft"
    (draft / "info").mkdir(parents=True, exist_ok=True)
    (draft / "info/alternates").write_bytes(os.fsencode(checkout.common_directory / "objects"))
    git = checkout.git.with_env(GIT_OBJECT_DIRECTORY=draft)
    return git.text("pack-objects", *options, cache / "pack", input=cut + revisions(tips, had)).split()


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        draft = target.with_suffix(".draft")
        shutil.copyfile(source, draft)
        draft.replace(target)


def prune_cache(unused_for: float = _UNUSED_FOR) -> int:
    """Delete the packs of repositories where no session has started lately. Returns how many caches went."""
    pruned = 0
    for cache in (cache_directory() / "history").glob("*/"):
        with suppress(LockTaken, OSError), locked(cache.with_suffix(".lock"), "The cache", timeout=0):
            if time.time() - cache.stat().st_mtime >= unused_for:
                remove_tree(cache)
                pruned += 1
    return pruned
