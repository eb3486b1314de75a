"""What the stand-ins for pip and uv share: the wheels that were built, and the step after a failure."""

import http.client
import re

from . import sources
from .notes import ScriptNote, ScriptNotes
from .programs import StandIn, say
from .requests import ask_for, is_allowed, run_script

MAX_ROUNDS = 30  # a failure names one package, so an install is repeated for each that is allowed
_NO_DATES = re.compile(r"does not provide upload-time|missing an upload date|has no publish time")


def built_wheels(notes: ScriptNotes) -> list[str]:
    """The options that offer the wheels built from sources which are still allowed."""
    built = (note for note in notes if note.kind == "source" and note.status == 0 and is_allowed(note))
    return [f"--find-links={sources.wheels(note)}" for note in built]


def explain_dates(output: str) -> None:
    if _NO_DATES.search(output):
        say("This index gives no dates, so the setting min_package_age rules out all of its packages.")
        say("Unless a team's policy sets it, the person can set min_package_age = 0, beside any level.")


def fetch_source(stand_in: StandIn, target: str, url: str) -> ScriptNote | None:
    try:
        return sources.download(ScriptNotes(stand_in.notes), target, url)
    except (OSError, ValueError, http.client.HTTPException) as error:
        say(f"Install scripts are off. {target} has no wheel, and its source cannot be fetched: {error}")
        return None


def build_or_ask(stand_in: StandIn, note: ScriptNote) -> bool:
    """True if the source is allowed, and is built unless the install does that. Otherwise it is asked for."""
    notes = ScriptNotes(stand_in.notes)
    try:
        with notes.locked(note) as old:
            # A wheel that was offered and did not help is for another Python. A failure is tried again.
            note.status = None if note.build else old.status
            notes.save(note)
        if is_allowed(note):
            return not note.build or run_script(notes, note) == 0
    except OSError as error:
        say(f"Install scripts are off. {note.target} has no wheel, and its source cannot be read: {error}")
        return False
    ask_for(stand_in, [note])
    return False
