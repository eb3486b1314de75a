"""Prints what a session leaves out, for `explain` and `status`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence

from containment.cli.output import show
from containment.text import plain

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from containment.policy.ceiling import CeilingView
    from containment.policy.left_out import LeftOutView


def last_start(journal: str) -> tuple[CeilingView | None, int, list[LeftOutView]]:
    """Read the team's policy at a session's last start, how many things that left out, and those listed."""
    started = last = b""
    with contextlib.suppress(FileNotFoundError), open(journal, "rb") as lines:
        for line in lines:  # parsing each line of a long journal would take seconds
            if not line.endswith(b"\n"):  # it is torn
                break
            if b'"event":"left-out"' in line:
                last = line
            elif b'"event":"start"' in line:
                started, last = line, b""
    team_policy = None
    with contextlib.suppress(ValueError, KeyError):
        team_policy = json.loads(started).get("team_policy")
        entry = json.loads(last)
        return team_policy, entry["count"], entry["things"]
    return team_policy, 0, []


def show_left_out(things: Sequence[LeftOutView], heading: str = "LEFT OUT") -> None:
    """Print the things, grouped by reason. Each command has its own line, so that it can be copied."""
    from containment.policy.left_out import grouped  # late: see __init__.py

    show(heading)
    for (reason, advice), alike in grouped(things).items():
        show(f"  {plain(f'{reason} {advice}'.strip())}")
        for thing in alike:
            show(f"    {plain(thing['what'])}")
            if thing["command"]:
                show(f"      {plain(thing['command'])}")
    if not things:
        show("  none")
