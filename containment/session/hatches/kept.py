"""Stores the grants that come back after a resume, in `kept_grants.json`."""

import json
import time
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.policy.hatches import KEPT_KINDS, Kind, canonical_target
from containment.session.hatches.grants import Grant
from containment.session.record import Folder

FORMAT = 1
_PAUSES = ("stopped", "frozen")  # the ends after which a grant comes back


class KeptGrant(NamedTuple):
    kind: Kind
    target: str
    until: float | None  # by the wall clock, since a restart resets the clock of deadlines

    @property
    def remaining(self) -> float | None:
        return None if self.until is None else max(0, self.until - time.time())


class KeptGrants:
    """Follows a run's grants of the kinds that come back after a thaw or a resume."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._open: dict[str, KeptGrant] = {}
        self.paused: list[KeptGrant] = []
        self.from_settings: set[tuple[Kind, str]] = set()  # not stored, so that they go with their setting

    def follow(self, grant: Grant, end_reason: str | None) -> None:
        """Take note that a grant was opened or extended, or that it has ended."""
        if grant.kind not in KEPT_KINDS:
            return
        if end_reason is None:
            until = None if grant.remaining is None else time.time() + grant.remaining
            self._open[grant.id] = KeptGrant(grant.kind, grant.target, until)
        elif (ended := self._open.pop(grant.id, None)) and end_reason in _PAUSES:
            self.paused.append(ended)
            return
        self._save()

    def forget(self, paused: KeptGrant) -> None:
        self.paused.remove(paused)
        self._save()

    def _save(self) -> None:
        kept = (each for each in (*self.paused, *self._open.values()) if each[:2] not in self.from_settings)
        grants = [{"kind": each.kind, "target": each.target, "until": each.until} for each in kept]
        content = json.dumps({"format": FORMAT, "grants": grants}).encode()
        try:
            write_atomically(self._folder.kept_grants, content)
        except OSError:  # as on a full disk. The old list could bring back what was revoked
            self._folder.kept_grants.unlink(missing_ok=True)


def load_kept(folder: Folder) -> list[KeptGrant]:
    """Return the session's kept grants that have time left."""
    try:
        stored = json.loads(folder.kept_grants.read_bytes())
        if stored["format"] > FORMAT:
            raise ValueError("a newer containment wrote it")
        kept = [_checked(**each) for each in stored["grants"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ContainmentError) as error:
        raise ContainmentError(
            f"The session's packages and install scripts are not granted again, since {folder.kept_grants} "
            f"cannot be read: {error}",
            "Have the agent ask for them again.",
        ) from None
    return [each for each in dict.fromkeys(kept) if each.remaining != 0]


def _checked(kind: str, target: str, until: float | None) -> KeptGrant:
    if kind not in KEPT_KINDS:
        raise ValueError(f"no {kind} grant is kept")
    return KeptGrant(
        Kind(kind), canonical_target(Kind(kind), target), None if until is None else float(until)
    )


def copy_kept(source: Folder, target: Folder) -> None:
    """Give a fork or a check the kept grants of a session, with the same versions of its packages."""
    for old, new in ((source.kept_grants, target.kept_grants), (source.packages, target.packages)):
        if old.exists():
            write_atomically(new, old.read_bytes())
