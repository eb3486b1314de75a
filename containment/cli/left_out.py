"""Prints what a session leaves out, for `explain` and `status`."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from containment.cli.common import show
from containment.events import Event
from containment.policy.ceiling import CeilingView
from containment.policy.left_out import LeftOutView, grouped
from containment.session.journal import JournalReader
from containment.text import plain


def last_start(journal: Path) -> tuple[CeilingView | None, int, list[LeftOutView]]:
    """Read the team's policy at a session's last start, how many things that left out, and those listed."""
    start, left_out = (f'"event":"{event}"'.encode() for event in (Event.START, Event.LEFT_OUT))
    started = last = b""
    for line in JournalReader(journal).lines():  # parsing each line of a long journal would take seconds
        if left_out in line:
            last = line
        elif start in line:
            started, last = line, b""
    team_policy = None
    with contextlib.suppress(ValueError, KeyError):
        team_policy = json.loads(started).get("team_policy")
        entry = json.loads(last)
        return team_policy, entry["count"], entry["things"]
    return team_policy, 0, []


def show_left_out(things: Sequence[LeftOutView], heading: str = "LEFT OUT") -> None:
    """Print the things, grouped by reason. Each command has its own line, so that it can be copied."""
    show(heading)
    for (reason, advice), alike in grouped(things).items():
        show(f"  {plain(f'{reason} {advice}'.strip())}")
        for thing in alike:
            show(f"    {plain(thing['what'])}")
            if thing["command"]:
                show(f"      {plain(thing['command'])}")
    if not things:
        show("  none")
