"""Keeps track of the packages that a sandbox shows, and works out each change for `inside.show_layers`."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.layer_change import LayerChange
from containment.policy.plan import Plan
from containment.text import plain

ApplyChange = Callable[[LayerChange], Awaitable[object]]
EndSandbox = Callable[[ContainmentError], object]

_TOPS = ("/usr", "/etc", "/opt")
MAX_LAYERS = 200  # an overlay's options must fit in one page of memory
_ENDED = "The session was ended, because a package could not be taken away."
_INSTEAD = "Install the package on this machine, or in the image, and resume the session."


class ShownLayers:
    """The layers of one sandbox. `apply` carries out a change, whose layers are paths of the host.

    `end_sandbox` is called if a layer cannot be taken away, since a grant must not outlast its end.
    """

    def __init__(self, plan: Plan, apply: ApplyChange, end_sandbox: EndSandbox) -> None:
        self._plan, self._apply, self._end_sandbox = plan, apply, end_sandbox
        self._shown: dict[Path, list[str]] = {}  # with the tops in which each has files
        self._lock = asyncio.Lock()
        self._is_closed = self.has_held_changes = False

    async def hold(self) -> None:
        """Called before a freeze. Mounts that are made from outside need not wait for the thaw."""

    async def release(self) -> None:
        """Called at the thaw."""

    async def close(self) -> None:
        """Wait for a change that is under way. Later ones do nothing, since the sandbox has gone."""
        self._is_closed = True
        async with self._lock:
            pass

    async def show(self, layers: Sequence[Path]) -> None:
        await asyncio.shield(self._show(list(dict.fromkeys(layers))))  # half a change would go unrecorded

    async def _show(self, layers: list[Path]) -> None:
        if len(layers) > MAX_LAYERS:
            raise ContainmentError(f"A session can have {MAX_LAYERS} package grants.", "Revoke one.")
        async with self._lock:
            if self._is_closed:
                return
            kept = {layer: tops for layer, tops in self._shown.items() if layer in layers}
            try:
                await self._change_to(kept)
            except ContainmentError as error:
                self._end_sandbox(ContainmentError(f"{_ENDED} {error.cause}", "The work is kept."))
                raise
            await self._change_to(kept | {it: _tops_of(it) for it in layers if it not in kept})

    async def _change_to(self, wanted: dict[Path, list[str]]) -> None:
        """Either add layers or take some away."""
        every = self._shown | wanted
        changed = {top for layer in self._shown.keys() ^ wanted.keys() for top in every[layer]}
        if tops := [top for top in _TOPS if top in changed]:
            targets = (mount.target for mount in self._plan.mounts)
            closed = [str(target) for target in targets if any(map(target.is_relative_to, tops))]
            kept = len(self._shown) if len(wanted) > len(self._shown) else -1
            try:
                await self._apply(LayerChange(list(map(str, wanted)), tops, closed, kept))
            except OSError as error:
                raise _explained(error) from None
        self._shown = wanted


def _tops_of(layer: Path) -> list[str]:
    if not layer.is_dir():
        raise ContainmentError(
            f"The package's files are no longer in {plain(str(layer))}.", "Ask for it again."
        )
    folders = {top: layer / top[1:] for top in _TOPS}
    return [top for top, it in folders.items() if it.is_dir() and not it.is_symlink() and any(it.iterdir())]


def _explained(error: OSError) -> ContainmentError:
    cause = {
        errno.ENOSYS: "the kernel is older than Linux 5.11",
        errno.EPERM: "the kernel is older than Linux 5.11, or forbids overlays without root",
        errno.ENODEV: "the kernel has no overlay file system",
        errno.EINVAL: "the file system of the cache or of the system's folders cannot carry an overlay",
    }.get(error.errno or 0, error.strerror or str(error) or "it took too long")
    return ContainmentError(
        f"The sandbox's packages could not be changed: {plain(cause, limit=700)}.", _INSTEAD
    )
