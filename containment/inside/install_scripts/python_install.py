"""What the stand-ins for pip and uv share: the wheels that were built, and the step after a failure."""

import http.client
import re

from . import sdists
from .asking import ask_for
from .real_manager import StandIn, say
from .running import is_allowed, run_script
from .skipped_scripts import SkippedScript, SkippedScripts

MAX_ROUNDS = 30  # a failure names one package, so an install is repeated for each that is allowed
_NO_DATES = re.compile(r"does not provide upload-time|missing an upload date|has no publish time")


def built_wheels(scripts: SkippedScripts) -> list[str]:
    """The options that offer the wheels built from sources which are still allowed."""
    built = (
        script for script in scripts if script.kind == "sdist" and script.status == 0 and is_allowed(script)
    )
    return [f"--find-links={sdists.wheels(script)}" for script in built]


def undecorated(output: str) -> str:
    return re.sub(r"\x1b\[[\d;?]*[A-Za-z]|[│╰├─▶]", "", output)


def explain_dates(output: str) -> None:
    if _NO_DATES.search(output):
        say("This index gives no dates, so the setting min_package_age rules out all of its packages.")
        say("Unless a team's policy sets it, the person can set min_package_age = 0, beside any level.")


def fetch_sdist(stand_in: StandIn, target: str, url: str) -> SkippedScript | None:
    try:
        return sdists.download(SkippedScripts(stand_in.folder), target, url)
    except (OSError, ValueError, http.client.HTTPException) as error:
        say(f"Install scripts are off. {target} has no wheel, and its source cannot be fetched: {error}")
        return None


def build_or_ask(stand_in: StandIn, script: SkippedScript) -> bool:
    """True if the source is allowed, and is built unless the install does that. Otherwise it is asked for."""
    scripts = SkippedScripts(stand_in.folder)
    try:
        with scripts.locked(script) as old:
            # A wheel that was offered and did not help is for another Python. A failure is tried again.
            script.status = None if script.build else old.status
            scripts.save(script)
        if is_allowed(script):
            return not script.build or run_script(scripts, script) == 0
    except OSError as error:
        say(f"Install scripts are off. {script.target} has no wheel, and its source cannot be read: {error}")
        return False
    ask_for(stand_in, [script])
    return False
