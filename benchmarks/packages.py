"""From the yes to a package's first run, beside `dpkg-deb -x` of the same files. Arguments: package names.

"In the cache" is a package that any session has had before. "From a mirror" adds its download, over
loopback, and its unpacking. Run `python scripts/fetch_packages.py .tools/packages` first.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.start import show, side_by_side, timed
from containment.host.packages.cache import packages_directory
from containment.session.handle import Session
from tests.packages.test_real_packages import offer_real_packages
from tests.support import network
from tests.support.box import Box
from tests.support.person import Person, eventually
from tests.support.repositories import AptRepository

RUNS = {"figlet": "figlet x", "ffmpeg": "ffmpeg -version"}


def measure(person: Person, apt: AptRepository, name: str) -> None:
    def grant(*, is_cached: bool) -> float:
        for layer in () if is_cached else packages_directory().glob("layer-*"):
            shutil.rmtree(layer)
        box, session = Box(person, name=name), Session(name)
        box.ok(f"containment request package {name} >/dev/null 2>&1 &")
        (request,) = eventually(session.requests)
        time.sleep(1)  # nobody answers sooner, and the supervisor loads its code meanwhile
        started = time.perf_counter()
        session.approve(request["id"], None, by="benchmark", confirmed=True)
        box.ok(RUNS[name])
        seconds = time.perf_counter() - started
        box.finish()
        person.containment("discard", name, "--now", "--yes", status=None)
        return seconds

    def unpack() -> float:
        with tempfile.TemporaryDirectory(dir=person.root) as folder:
            return timed(lambda: [subprocess.run(["dpkg-deb", "-x", it, folder], check=True) for it in files])

    apt.server.requests.clear()
    grant(is_cached=False)
    files = [apt.files[f"pool/{file}"] for file in apt.downloads]
    for source, is_cached in (("in the cache", True), ("from a mirror", False)):
        times = side_by_side(
            functools.partial(grant, is_cached=is_cached), unpack, 9 if len(files) < 9 else 3
        )
        show(f"{name} ({len(files)}), {source}", *times, "dpkg-deb -x", "1.5×" if is_cached else "none")


def main() -> None:
    network.isolate()
    # In memory unless TMPDIR says otherwise: a disk's delays would hide ours.
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/dev/shm")) as folder,
        AptRepository(Path(folder, "apt")) as apt,
    ):
        person = Person(Path(folder))
        offer_real_packages(apt, person)
        os.environ.clear()
        os.environ.update(person.environment)
        for name in sys.argv[1:] or RUNS:
            measure(person, apt, name)
        person.leave()


if __name__ == "__main__":
    main()
