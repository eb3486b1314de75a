"""Layers for a sandbox with a kernel of its own, which sees only the folders that were mounted at its start.

Each layer is copied into the folder that is mounted at /grants, as hard links where the file system allows.
"""

import asyncio
import contextlib
import itertools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.inside.layer_change import LayerChange
from containment.policy.plan import GRANTS, Plan
from containment.sandbox.layers import ApplyChange, EndSandbox, ShownLayers

_FOLDER = ".packages"
_FINISHING_SECONDS = 10


class CopiedLayers(ShownLayers):
    """`apply` gets the layers as paths inside. A frozen kernel can mount nothing, so changes then wait."""

    def __init__(self, plan: Plan, apply: ApplyChange, end_sandbox: EndSandbox) -> None:
        super().__init__(plan, self._apply_to_copies, end_sandbox)
        self._apply_inside = apply
        self._copies: dict[str, str] = {}  # the name of each layer's copy
        self._numbers = itertools.count(1)  # never used again, since the sandbox may have cached the name
        self._held: list[list[Path]] | None = None

    async def hold(self) -> None:
        """Let a change that is under way finish, since the freeze would stop it halfway."""
        self._held = self._held or []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FINISHING_SECONDS), self._lock:
                pass

    async def release(self) -> None:
        """Carry out what was held. A layer that went and came back ends its users, as elsewhere."""
        held, self._held, self.has_held_changes = self._held, None, False
        if held:
            try:
                await self.show([layer for layer in self._shown if all(layer in each for each in held)])
                await self.show(held[-1])
            except ContainmentError as error:  # whoever asked was told that it had worked
                self._end_sandbox(error)

    async def show(self, layers: Sequence[Path]) -> None:
        if self._held is None:
            await super().show(layers)
        else:
            self._held.append(list(layers))
            self.has_held_changes = True

    async def _apply_to_copies(self, change: LayerChange) -> None:
        folder = next(mount.source for mount in self._plan.mounts if mount.target == GRANTS) / _FOLDER
        copies = {layer: self._copies.get(layer) or str(next(self._numbers)) for layer in change.layers}
        made = dict(self._copies | copies)
        try:
            for layer in copies.keys() - self._copies.keys():
                await asyncio.to_thread(_copy, layer, folder / copies[layer])
            inside = [str(GRANTS / _FOLDER / name) for name in copies.values()]
            await self._apply_inside(LayerChange(inside, change.tops, change.closed, change.kept))
            self._copies = copies
        finally:
            for layer in made.keys() - self._copies.keys():
                await asyncio.to_thread(remove_tree, folder / made[layer])


def _copy(layer: str, target: Path) -> None:
    try:
        shutil.copytree(layer, target, symlinks=True, copy_function=_link_or_copy)
    except OSError as error:
        why = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise ContainmentError(
            f"The package's files could not be copied to {target.parent}: {why}",
            "Check the free space there.",
        ) from None


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
