"""Download the real Debian packages that the tests and benchmarks grant. It installs nothing.

python scripts/fetch_packages.py FOLDER

FOLDER gets the packages, all that they need beyond what this machine has, and `status`: dpkg's list of what
this machine has, less the packages themselves.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_WANTED = ("postgresql", "ffmpeg", "libcjson-dev", "figlet")
_COUNTED_AS_MISSING = re.compile(r"Package: (postgresql|ffmpeg|libcjson|figlet)")


def fetch(scratch: Path) -> None:
    for name in ("lists/partial", "archives/partial"):
        (scratch / name).mkdir(parents=True)
    installed = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [entry for entry in installed if not _COUNTED_AS_MISSING.match(entry)]
    (scratch / "status").write_text("\n\n".join(kept))
    settings = (f"Dir::State={scratch}", f"Dir::State::status={scratch}/status", f"Dir::Cache={scratch}")
    apt = ["apt-get", "-q", *(f"-o{each}" for each in (*settings, "Debug::NoLocking=1"))]
    subprocess.run([*apt, "update"], stdout=sys.stderr)  # one source that is out of order need not matter
    download = [*apt, "install", "--yes", "--download-only", "--no-install-recommends", *_WANTED]
    if subprocess.run(download, stdout=sys.stderr).returncode:
        sys.exit("The packages could not be downloaded. The lines above say why.")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    if (folder / "status").exists():
        return
    if not shutil.which("apt-get"):
        sys.exit("This needs Debian's apt.")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scratch.chmod(0o755)  # root's apt downloads as another user
        fetch(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for file in (*scratch.glob("archives/*.deb"), scratch / "status"):  # `status` marks it as complete
            shutil.copyfile(file, folder / file.name.replace("%3a", "_"))


if __name__ == "__main__":
    main()
