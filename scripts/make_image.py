"""Make the images that the tests load into a cluster and a remote engine, from this system's Debian mirror.

python scripts/make_image.py ARCHIVE      needs root

localhost/workbench   Debian with what an agent needs. It only sleeps, so it is also the pause image.
localhost/no-python   the same without python3
"""

import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

_PACKAGES = "python3,git,curl,ca-certificates,procps,ripgrep"
_UNUSED = re.compile(r"\./(dev|var/cache/apt|var/lib/apt/lists|usr/share/(doc|info|locale|man))/")
_SETTINGS = {"Cmd": ["sleep", "infinity"], "Env": ["PATH=/usr/local/bin:/usr/bin:/usr/sbin"]}


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def debian_layer() -> bytes:
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {release}").split()
    if not mirrors:
        sys.exit(f"apt knows no mirror of {release}. Run `apt-get update` first.")
    layer = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=layer, mode="w") as tar:
        root = f"{scratch}/root"
        # In namespaces of its own, so that a kill leaves nothing mounted.
        private = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
        options = ("--variant=minbase", f"--include={_PACKAGES}")
        output(*private, "/usr/sbin/debootstrap", *options, release, root, mirrors[0])
        tar.add(root, ".", filter=lambda entry: None if _UNUSED.match(entry.name) else entry)
    return layer.getvalue()


def archive_of(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def main(target: Path) -> None:
    files: dict[str, bytes] = {}

    def store(content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        files[digest] = content
        return digest

    debian, without_python = store(debian_layer()), store(archive_of({"usr/bin/.wh.python3": b""}))
    common = {
        "os": "linux",
        "architecture": output("dpkg", "--print-architecture").strip(),
        "config": _SETTINGS,
    }
    manifest = []
    for name, layers in {"workbench": [debian], "no-python": [debian, without_python]}.items():
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]}
        config = store(json.dumps(common | {"rootfs": rootfs}).encode())
        manifest.append({"Config": config, "RepoTags": [f"localhost/{name}:latest"], "Layers": layers})
    partial = target.with_suffix(".partial")
    partial.write_bytes(archive_of(files | {"manifest.json": json.dumps(manifest).encode()}))
    partial.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
