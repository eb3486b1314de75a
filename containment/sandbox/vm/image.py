"""Builds and caches what the guest boots from: an unpacked kernel and a tiny initramfs."""

import contextlib
import hashlib
import shutil
import stat
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from containment.directories import cache_directory
from containment.files import remove_tree, write_atomically
from containment.inside.vm_init import STAGE
from containment.sandbox.base import Unavailable
from containment.sandbox.vm.kernel import Kernel

BOOT_COMMAND = Path(STAGE, "boot")  # in the share: shell words that start the guest's first process
_FORMAT = 1
_KEPT_FOR = 7 * 24 * 3600
_INTERPRETER = 3  # the ELF segment that only a dynamically linked program has
# The initramfs's init goes only as far as the host's Python. `inside.vm_init` does the rest.
_INIT = f"""#!/busybox sh
set -e
/busybox mkdir -p /dev /share
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do [ ! -e $module ] || /busybox insmod $module; done
/busybox mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose fixed /share
until [ -e /dev/vport*p1 ]; do /busybox usleep 5000; done
eval "set -- $(/busybox cat /share{BOOT_COMMAND})"
for wire in /dev/vport*p1; do exec /busybox chroot /share "$@" <>$wire; done
"""


@dataclass(frozen=True)
class BootImage:
    kernel: Kernel
    folder: Path

    @property
    def initramfs(self) -> Path:
        return self.folder / "initramfs"

    @property
    def unpacked_kernel(self) -> Path:
        return self.folder / "kernel"

    @classmethod
    def of(cls, kernel: Kernel, busybox: Path) -> "BootImage":
        key = fingerprint(kernel.image, busybox, _INIT)
        image = cls(kernel, cache_directory() / "vm" / f"{_FORMAT}-{key}")
        if not (image.initramfs.exists() and image.unpacked_kernel.exists()):
            files = {"init": _INIT.encode(), "busybox": busybox.read_bytes()}
            for number, (name, content) in enumerate(kernel.modules().items()):
                files[f"{number:02}-{name}.ko"] = content
            write_atomically(image.unpacked_kernel, kernel.unpacked())
            write_atomically(image.initramfs, archive(files))
            _remove_old_ones(image.folder.parent)
        return image


def _remove_old_ones(images: Path) -> None:
    """Delete the images that kernel upgrades leave behind. One that is still wanted is built again."""
    for folder in images.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_FOR:
                remove_tree(folder)


def fingerprint(*things: Path | str) -> str:
    """A cache key that changes when one of the files is replaced."""
    facts = [(it, it.stat().st_size, it.stat().st_mtime_ns) if isinstance(it, Path) else it for it in things]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def find_busybox() -> Path:
    for name in ("busybox", "busybox.static", "busybox-static"):
        if (found := shutil.which(name)) and _is_static(Path(found).read_bytes()):
            return Path(found)
    raise Unavailable(
        "The microVM needs a statically linked busybox to boot.",
        "Install it: busybox-static on Debian and Ubuntu, busybox elsewhere.",
    )


def _is_static(program: bytes) -> bool:
    if not program.startswith(b"\x7fELF\x02"):
        return False
    start, size, count = struct.unpack_from("<Q14xHH", program, 32)
    return all(program[start + index * size] != _INTERPRETER for index in range(count))


def archive(programs: Mapping[str, bytes]) -> bytes:
    """A cpio archive, in the "newc" form that the kernel reads."""
    packed = bytearray()
    for number, (name, content) in enumerate({**programs, "TRAILER!!!": b""}.items(), 1):
        fields = (number, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = f"070701{''.join(f'{field:08X}' for field in fields)}{name}\0"
        for part in (header.encode(), content):
            packed += part + bytes(-len(part) % 4)
    return bytes(packed)
