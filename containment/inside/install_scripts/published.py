"""Checks that an installed Node package is what the registry has under its name and version."""

import functools
import hashlib
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

from .node_packages import own_files

_TIMEOUT = 20  # the host waits 30 s for a description
_RENAMED = (".gitignore", ".npmignore")  # by npm, as it unpacks


def _published_files(target: str, directory: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        pack = ["npm", "pack", "--prefer-offline", "--fetch-retries=0", "--pack-destination", folder, target]
        place = directory if os.path.isdir(directory) else None  # whose .npmrc may name the registry
        subprocess.run(pack, cwd=place, input=b"", capture_output=True, timeout=_TIMEOUT, check=True)
        (file,) = Path(folder).iterdir()
        with tarfile.open(file) as archive:
            return {
                os.path.normpath(member.name.partition("/")[2]): hashlib.sha256(stream.read()).digest()
                for member in archive
                if member.isfile() and (stream := archive.extractfile(member))
            }


@functools.cache
def is_published(target: str, digest: str, folder: str, directory: str) -> bool:
    """False also if the registry cannot be asked. `digest` keeps the answers for two contents apart."""
    try:
        differing = _published_files(target, directory).items() ^ own_files(Path(folder)).items()
    except (OSError, ValueError, EOFError, subprocess.SubprocessError, tarfile.TarError):
        return False
    return all(os.path.basename(name) in _RENAMED for name, _ in differing)
