"""Unpack Debian's kernel into a folder, for the microVM. It needs no root, and installs nothing.

python scripts/fetch_kernel.py FOLDER      prints the path to give the `kernel` setting
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_META_PACKAGE = "linux-image-amd64"
_PARTS = (
    "*/vmlinuz*",
    "*/modules.builtin",
    "*/virtio*",
    "*/9p/*",
    "*/netfs/*",
    "*/fscache/*",
    "*/overlayfs/*",
)
_KERNELS = "boot/vmlinuz-*"
_BY_HAND = "Unpack a kernel package yourself: see docs/vm.md."


def download(scratch: Path) -> Path:
    """By package lists of its own: the system's may be empty, or name a kernel that has been withdrawn."""
    (scratch / "lists/partial").mkdir(parents=True)
    options = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]

    def apt(program: str, *words: str) -> str:
        result = subprocess.run([program, *options, *words], cwd=scratch, stdout=subprocess.PIPE, text=True)
        if result.returncode:
            sys.exit(f"{program} {' '.join(words)} failed. The lines above say why. {_BY_HAND}")
        return result.stdout

    # One source that is out of order need not matter.
    subprocess.run(["apt-get", *options, "-q", "update"], stdout=sys.stderr)
    if not (package := re.search(r": (linux-image-\d\S+)", apt("apt-cache", "depends", _META_PACKAGE))):
        sys.exit(f"{_META_PACKAGE} names no kernel here. {_BY_HAND}")
    apt("apt-get", "download", package[1])
    return next(scratch.glob("*.deb"))


def unpack(package: Path, folder: Path) -> None:
    folder.mkdir()
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as files:
        # Not every kernel has every part, so tar's status says little.
        tar = subprocess.run(
            ["tar", "-x", "-C", folder, "--wildcards", *_PARTS], stdin=files.stdout, stderr=subprocess.PIPE
        )
    if files.returncode or not any(folder.glob(_KERNELS)):
        sys.exit(f"{tar.stderr.decode()}No kernel could be taken from {package.name}. {_BY_HAND}")


def fetch(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)  # root's apt downloads as another user
        unpack(download(scratch), scratch / "kernel")
        # The kernel comes last, since it is what marks the folder as complete.
        for part in sorted((scratch / "kernel").iterdir(), key=lambda part: part.name == "boot"):
            shutil.copytree(part, folder / part.name, symlinks=True, dirs_exist_ok=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).absolute()
    if not (any(folder.glob(_KERNELS)) and any(folder.rglob("overlay.ko*"))):
        if not shutil.which("apt-get"):
            sys.exit(f"This needs Debian's apt. {_BY_HAND}")
        fetch(folder)
    print(max(folder.glob(_KERNELS)))


if __name__ == "__main__":
    main()
