"""Prints what a session leaves out, for `explain` and `status`."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from containment.cli.common import show
from containment.events import Event
from containment.policy.left_out import LeftOutView, grouped
from containment.session.journal import JournalReader
from containment.text import plain


def last_left_out(journal: Path) -> tuple[int, list[LeftOutView]]:
    """Read how many things a session's last start left out, and those that the journal lists."""
    start, left_out = (f'"event":"{event}"'.encode() for event in (Event.START, Event.LEFT_OUT))
    last = b""
    for line in JournalReader(journal).lines():  # parsing each line of a long journal would take seconds
        last = line if left_out in line else b"" if start in line else last
    with contextlib.suppress(ValueError, KeyError):
        entry = json.loads(last)
        return entry["count"], entry["things"]
    return 0, []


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
