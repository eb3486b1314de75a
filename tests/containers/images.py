"""Images made of this machine's programs, since none can be pulled."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

TINY, BASE = "localhost/tiny:1", "localhost/base:1"
_SHELL = ["sh", "cat", "env", "mkdir", "chmod"]
_LIBRARY = Path(subprocess.getoutput("/usr/bin/python3 -c 'import os; print(os.__file__)'")).parent


def _wanted(entry):
    return (
        None
        if re.search(r"/(__pycache__|config-[^/]*|test|lib2to3|sitecustomize.py)$", entry.name)
        else entry
    )


def _archive(programs, folders):
    paths = [shutil.which(name, path="/usr/bin") for name in programs]
    extensions = [str(path) for folder in folders for path in folder.glob("lib-dynload/*.so")]
    linked = subprocess.run(["ldd", *paths, *extensions], capture_output=True, text=True).stdout
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in {*paths, "/bin/sh", *re.findall(r"(/\S+) \(0x", linked), *map(str, folders)}:
            tar.add(path, filter=_wanted)
    return archive.getvalue()


def give(engine, name):
    """TINY has a shell and no Python. BASE has Python and git too."""
    if not any(name in (image["RepoTags"] or ()) for image in engine.api.images()):
        archive = _archive(_SHELL, []) if name == TINY else _archive([*_SHELL, "python3", "git"], [_LIBRARY])
        changes = ["ENV PATH=/opt/tools:/usr/bin:/bin", "ENV FROM_IMAGE=yes", "VOLUME /data", "VOLUME /tmp"]
        engine.api.import_image_from_data(archive, name, changes=changes)
    return name


def give_tiny_with(engine, name, folder, changes):
    """Like TINY, with the files in `folder` and these Dockerfile lines."""
    archive = io.BytesIO(_archive(_SHELL, []))
    with tarfile.open(fileobj=archive, mode="a") as tar:
        for path in folder.iterdir():
            tar.add(path, path.name)
    engine.api.import_image_from_data(archive.getvalue(), f"localhost/{name}:1", changes=list(changes))
    return f"localhost/{name}:1"


def give_foreign(engine):
    layer = bytes(1024)  # an empty tar
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    files = {
        "layer.tar": layer,
        "config.json": json.dumps({"architecture": "s390x", "os": "linux", "rootfs": rootfs}).encode(),
        "manifest.json": json.dumps(
            [{"Config": "config.json", "RepoTags": ["foreign:1"], "Layers": ["layer.tar"]}]
        ).encode(),
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    list(engine.api.load_image(archive.getvalue()))
    return "foreign:1"
