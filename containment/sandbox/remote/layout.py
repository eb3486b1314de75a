"""Places a plan's mounts and files on the volume that a run's two containers share."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from containment.host.system import INSIDE_PROGRAMS
from containment.policy.plan import CA_BUNDLE, RUNTIME, Access, Area, Limits, Mount, Plan

VOLUME = Path("/storage")  # where the helper's container has it
_RUNTIME = VOLUME / "runtime"
PLACES: dict[Area, Path] = {
    "tree": VOLUME / "tree",
    "git": VOLUME / "git",
    "own": VOLUME / "helper",
    "history": VOLUME / "history",
    "home": VOLUME / "home",
    "output": VOLUME / "output",
    "grants": VOLUME / "grants",
    "trust": _RUNTIME / CA_BUNDLE.parent.name,
}
UPLOADED_AREAS: tuple[Area, ...] = ("grants", "trust")  # the host writes these, and the helper all others
HELPERS_PROGRAMS = _RUNTIME / INSIDE_PROGRAMS.name
UPLOADED = _RUNTIME / "uploaded"  # made once the upload is whole
CONTACT = VOLUME / "contact"  # the helper touches it whenever it hears from the host
PYTHON = ("python3", "-I", "-S")
_UIDS = range(10_000, 65_000)

# The first programs of the containers. They run before any file of ours is there.
_AWAIT_UPLOAD = f"""
import os, sys, time
end = time.monotonic() + 600
while not os.path.exists("{RUNTIME / UPLOADED.name}"):
    if time.monotonic() > end:
        sys.exit(1)
    time.sleep(0.01)
os.execv(sys.executable, [sys.executable, "-I", "-S", "{INSIDE_PROGRAMS}", "remote_relay", *sys.argv[1:]])
"""
_OUTLAST_CONTACT = f"""
import os, signal, sys, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
end = time.time() + 600
while time.time() < end:
    time.sleep(1)
    if os.path.exists("{CONTACT}"):
        end = os.path.getmtime("{CONTACT}") + float(sys.argv[1])
"""
_MAKE_MOUNTED = """
import os, sys
for path in sys.argv[1:]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if not path.endswith("/"):
        open(path, "a").close()
"""


@dataclass(frozen=True)
class RemoteLayout:
    """All that a backend needs to make the containers. It holds no variable, command or file's content."""

    image: str
    uid: int  # and gid, of both containers
    limits: Limits
    reconnect_timeout: float
    mounts: tuple[Mount, ...]  # the sandbox's, outermost first. Each source lies in VOLUME
    points: Mapping[Path, bool]  # every source and mount point in VOLUME, and whether it is a folder
    places: Mapping[Path, Path]  # in VOLUME, of what is uploaded, by its path in the sandbox

    @property
    def sandbox_command(self) -> list[str]:
        return [*PYTHON, "-c", _AWAIT_UPLOAD, str(self.reconnect_timeout)]

    @property
    def helper_command(self) -> list[str]:
        return [*PYTHON, "-c", _OUTLAST_CONTACT, str(self.reconnect_timeout)]

    @property
    def make_points_command(self) -> list[str]:
        """Makes `points`, for a backend that starts the sandbox's container before the upload."""
        paths = (f"{path}{'/' * is_folder}" for path, is_folder in self.points.items())
        return [*PYTHON, "-c", _MAKE_MOUNTED, *paths]


def lay_out(plan: Plan, reconnect_timeout: float) -> RemoteLayout:
    """Give each area its place. A copy within another copy needs no mount of its own."""
    assert plan.image
    wanted = dict.fromkeys(plan.files, (None, Access.READ, False))
    given = {it.target: (it.area, it.access, it.source.is_dir() or bool(it.area)) for it in plan.mounts}
    mounts, copies = [Mount(_RUNTIME, RUNTIME)], {_RUNTIME}
    points, places = dict.fromkeys([_RUNTIME, *PLACES.values()], True), {}
    for target, (area, access, is_folder) in sorted({**given, **wanted}.items()):
        outer = next((it for it in reversed(mounts) if target.is_relative_to(it.target)), None)
        within = outer.source / target.relative_to(outer.target) if outer else None
        place = PLACES[area] if area else VOLUME / "copies" / str(len(mounts))
        if outer and within and outer.source in copies and (not area or place == within):
            place = within
        else:
            mounts.append(Mount(place, target, access))
            points |= dict.fromkeys(filter(None, (place, within)), is_folder)
            copies |= set() if area else {place}
        if not area or area in UPLOADED_AREAS:
            places[target] = place
    # Without a user namespace, a limit on processes counts all of that uid's on the machine.
    uid = random.choice(_UIDS)
    return RemoteLayout(plan.image, uid, plan.limits, reconnect_timeout, tuple(mounts), points, places)
