"""Words one session for the overview: the two lines of its row, and the parts that its details share."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from textual.content import Content

from containment.session.record import State
from containment.session.spend_text import short_spend
from containment.session.views import Activity, ChangedFile
from containment.text import counted
from containment.tui.formatting import BLANK, joined, justify, line_counts, shorten, text
from containment.tui.overview.summary import Group, SessionSummary
from containment.units import format_duration

_MAX_COMMAND = 300
_MIN_NAME_COLUMNS = 24


def age(moment: float) -> str:
    """The time since then, in its largest unit. Seconds are left out, so that the screen stays still."""
    seconds = time.time() - moment
    unit = next((it for it in (86400, 3600, 60) if seconds >= it), 0)
    return format_duration(seconds // unit * unit) if unit else ""


def ago(moment: float) -> str:
    return f"{words} ago" if (words := age(moment)) else "just now"


def title(summary: SessionSummary) -> str:
    status = summary.status
    return status.get("title") or shlex.join(status["command"])[:_MAX_COMMAND] or summary.name


def state(summary: SessionSummary) -> tuple[str, str, str]:
    """Return a session's mark, the words for its state, and their style. The marks differ without colour."""
    status = summary.status
    if problem := status.get("problem"):
        return "!", problem, "$error"
    if not summary.is_running:
        failed = status["state"] == State.KEPT and status["exit_status"] in range(1, 128)
        ending = f"exit {status['exit_status']} · " if failed else ""
        words = f"{ending}{status['state']} {ago(status['updated'])}"
        return "◇" if summary.group is Group.KEPT else "·", words, "dim"
    if status.get("disconnected"):
        return "!", "disconnected", "$error"
    lasted = age(summary.since) if summary.since else ""
    if summary.group is Group.NEEDS_YOU:
        return "?", f"needs you {lasted}".strip(), "bold $warning"
    if status.get("frozen"):
        return "■", "frozen", "$error"
    if status.get("activity") == Activity.WORKING:
        return "●", f"working {lasted}".strip(), "$success"
    return "○", f"idle {lasted}".strip() if "activity" in status else "running", ""


def _asked(summary: SessionSummary, width: int) -> Content:
    if not summary.requests:
        return BLANK
    first, more = summary.requests[0], len(summary.requests) - 1
    kind, others = text(f"{first['kind']} ", "$warning"), text(f" +{more:,}" if more else "", "$warning")
    room = width - kind.cell_length - others.cell_length
    target = shorten(text(first["target"], "$warning", 5000), room, keep_end=first["kind"] != "command")
    return Content.assemble(kind, target, others)


def figures(summary: SessionSummary, files: Sequence[ChangedFile] | None) -> list[Content]:
    """Its open grants, changed lines and spend. `files` is None until they have been counted."""
    grants = text(f"✓ {counted(len(summary.grants), 'grant')}", "$success") if summary.grants else BLANK
    lines = line_counts(*((it["added"], it["removed"]) for it in files or ()))
    if files and not lines:
        lines = text(counted(len(files), "file"), "dim")
    return [grants, lines, text(short_spend(summary.status.get("spend")))]


def row(summary: SessionSummary, cells: list[Content], widths: list[int], width: int) -> list[Content]:
    """Draw two lines of exactly `width`. `cells` are its `figures`, and `widths` those of their columns."""
    status, (mark, words, style) = summary.status, state(summary)
    doing = joined("  ", _asked(summary, width // 3), text(words, style))
    heading = text(title(summary), "" if summary.is_running or summary.group is Group.KEPT else "dim")
    agent = status["agent"] if status.get("title") else ""
    place = joined(" · ", text(summary.name), text(Path(status["repository"]).name), text(agent))
    columns = [it.pad_left(size - it.cell_length) for it, size in zip(cells, widths, strict=True) if size]
    if (numbers := Content("   ").join(columns)).cell_length > width - _MIN_NAME_COLUMNS:
        numbers = shorten(joined(" ", *cells), max(0, width - _MIN_NAME_COLUMNS), keep_end=True)
    return [
        justify(text(f"{mark} ", style), heading, shorten(doing.pad_left(1), width * 2 // 3), width),
        justify(text("  "), place.stylize("dim not bold"), numbers, width),
    ]
