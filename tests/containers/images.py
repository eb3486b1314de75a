"""Images made of this machine's programs, since none can be pulled."""

import io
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
        changes = ["ENV PATH=/opt/tools:/usr/bin:/bin", "ENV FROM_IMAGE=yes"]
        engine.api.import_image_from_data(archive, name, changes=changes)
    return name


def give_foreign(engine):
    archive = io.BytesIO()
    tarfile.open(fileobj=archive, mode="w").close()
    where = {"fromSrc": "-", "repo": "localhost/foreign:1", "platform": "linux/s390x"}
    engine.api.post(f"{engine.api.base_url}/v1.41/images/create", params=where, data=archive.getvalue())
    return where["repo"]
