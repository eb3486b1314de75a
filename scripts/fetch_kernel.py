"""Unpack Debian's kernel into a folder, for the microVM. It needs no root, and installs nothing.

python scripts/fetch_kernel.py FOLDER      prints the path to give the `kernel` setting
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

_META_PACKAGE = "linux-image-amd64"
_PARTS = ("*/vmlinuz*", "*/modules.builtin", "*/virtio*", "*/9p/*", "*/netfs/*", "*/fscache/*")


def fetch(folder: Path) -> None:
    depends = subprocess.check_output(["apt-cache", "depends", _META_PACKAGE], text=True)
    packages = re.findall(r"Depends: (linux-image-\S+)", depends)
    with tempfile.TemporaryDirectory() as downloads:
        subprocess.run(["apt-get", "download", *packages], cwd=downloads, stdout=sys.stderr, check=True)
        (package,) = Path(downloads).glob("*.deb")
        folder.mkdir(parents=True, exist_ok=True)
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as files:
            # Not every kernel has every part, so tar's status says little.
            subprocess.run(["tar", "-x", "-C", folder, "--wildcards", *_PARTS], stdin=files.stdout)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).absolute()
    if not any(folder.glob("boot/vmlinuz-*")):
        fetch(folder)
    print(max(folder.glob("boot/vmlinuz-*"), default=None) or sys.exit("The package holds no kernel."))


if __name__ == "__main__":
    main()
