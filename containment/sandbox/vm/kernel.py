"""Finds a distribution's kernel for the guest, and the modules that the guest needs."""

import lzma
import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from containment.sandbox.base import Unavailable
from containment.text import plain

_PLACES = ("boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz")
_NEEDED = ("virtio_mmio", "virtio_console", "9pnet_virtio", "9p")
_FIX = (
    "Install a general-purpose kernel (linux-image-amd64 on Debian, linux-image-generic on Ubuntu), or "
    "unpack such a package into a folder and run: containment config set kernel FOLDER/boot/vmlinuz-VERSION"
)
# The x86 boot header.
_MAGIC, _SETUP_SECTORS, _VERSION_AT, _PAYLOAD_AT = 0x202, 0x1F1, 0x20E, 0x248
_SECTOR = 512
_PVH_NOTE = b"\x12\0\0\0Xen\0"  # with it, QEMU can start an unpacked kernel


@dataclass(frozen=True)
class Kernel:
    image: Path
    release: str
    folder: Path  # of its modules

    @classmethod
    def at(cls, image: Path) -> "Kernel":
        try:
            with image.open("rb") as file:
                header = file.read(1 << 16)
        except OSError as error:
            raise Unavailable(f"The kernel {image} cannot be read: {error.strerror}.", _FIX) from None
        version = re.match(rb"\w[\w.+~-]*", header[_SECTOR + _number(header, _VERSION_AT, 2) :])
        if not header.startswith(b"HdrS", _MAGIC) or not version:
            raise Unavailable(f"{image} is not a Linux kernel for x86 (a vmlinuz).", _FIX)
        release = version[0].decode()
        folders = [
            root / library / "modules" / release
            for root in (image.parent.parent, Path("/"))
            for library in ("lib", "usr/lib")
        ]
        for folder in (image.parent, *folders):
            if (folder / "modules.builtin").exists():
                return cls(image, release, folder)
        raise Unavailable(f"The modules of the kernel {image} are not in {folders[0]}.", _FIX)

    def module_files(self) -> dict[str, Path | None]:
        """The kernel's modules, by name. One that is built in has no file."""
        built_in = (self.folder / "modules.builtin").read_text().split()
        files: dict[str, Path | None] = {_module_name(path): path for path in self.folder.rglob("*.ko*")}
        files |= dict.fromkeys(_module_name(Path(path)) for path in built_in)
        self._require(files, *_NEEDED)
        return files

    def modules(self, names: Sequence[str] = _NEEDED) -> dict[str, bytes]:
        """The modules to load, each after its dependencies. An unpacked package has no modules.dep."""
        files = self.module_files()
        found: dict[str, bytes] = {}

        def add(name: str) -> None:
            self._require(files, name)
            if name not in found and (file := files[name]):
                content = file.read_bytes()
                if file.suffix != ".ko" and not (content := _decompressed(content)):
                    raise Unavailable(f"{file} cannot be unpacked.", "If it ends in .zst, install zstd.")
                depends = re.search(rb"\0depends=([\w,-]+)", content)
                for other in depends[1].decode().split(",") if depends else ():
                    add(other.replace("-", "_"))
                found[name] = content

        for name in names:
            add(name)
        return found

    def unpacked(self) -> bytes:
        """The kernel decompressed, if QEMU can boot it so. An emulator takes seconds to do that itself."""
        image = self.image.read_bytes()
        start = (image[_SETUP_SECTORS] + 1) * _SECTOR + _number(image, _PAYLOAD_AT, 4)
        size = _number(image, _PAYLOAD_AT + 4, 4)
        program = _decompressed(image[start : start + size])
        return program if _PVH_NOTE in program else image

    def _require(self, files: dict[str, Path | None], *names: str) -> None:
        if missing := [name for name in names if name not in files]:
            raise Unavailable(f"The kernel {plain(self.release)} lacks {' and '.join(missing)}.", _FIX)


def find_kernel(named: str | None, root: Path = Path("/")) -> Kernel:
    """The kernel that is named, or else the newest usable one of the host's."""
    if named:
        return Kernel.at(Path(named))
    failures = []
    for image in sorted((path for place in _PLACES for path in root.glob(place)), key=_age):
        try:
            kernel = Kernel.at(image)
            kernel.module_files()
        except Unavailable as error:
            failures.append(error)
        else:
            return kernel
    raise failures[0] if failures else Unavailable("There is no kernel in /boot for the microVM.", _FIX)


def _age(image: Path) -> list[int]:
    return [-int(number) for number in re.findall(r"\d+", os.path.join(image.parent.name, image.name))]


def _number(data: bytes, offset: int, size: int) -> int:
    return int.from_bytes(data[offset : offset + size], "little")


def _module_name(path: Path) -> str:
    return path.name.partition(".")[0].replace("-", "_")


def _decompressed(data: bytes) -> bytes:
    """Decompress xz, gzip or zstd, or return nothing. A kernel's appended size is ignored."""
    try:
        if data.startswith(b"\xfd7zXZ"):
            return lzma.LZMADecompressor().decompress(data)
        if data.startswith(b"\x1f\x8b"):
            return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data)
    except (lzma.LZMAError, zlib.error):
        return b""
    if data.startswith(b"\x28\xb5\x2f\xfd") and (zstd := shutil.which("zstd")):
        return subprocess.run([zstd, "-dc"], input=data, capture_output=True).stdout
    return b""
