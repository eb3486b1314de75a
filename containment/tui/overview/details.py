"""The box that says more about the chosen session: its requests, grants, files and screen."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from textual.content import Content

from containment.host.config_files import display_path
from containment.session.spend_text import long_spend
from containment.session.views import ChangedFile
from containment.tui.formatting import BLANK, joined, justify, line_counts, shorten, text, text_lines, wrap
from containment.tui.grant_dialogs import subject, warnings
from containment.tui.overview import rows
from containment.tui.overview.still import StillWidget
from containment.tui.overview.summary import Group, SessionSummary
from containment.tui.panels.approvals import time_left

_LABEL_COLUMNS = 9
_MAX_LISTED = 4
_MAX_LIST_COLUMNS = 60
_MIN_SCREEN_ROWS = 3
_BLOCKS = re.compile("[▀-▟]")  # agents draw shades with them, which glare without their colours


class SessionDetails(StillWidget):
    DEFAULT_CSS = "SessionDetails { padding: 0 1; border: round $line; border-title-color: $foreground; }"

    def __init__(self) -> None:
        super().__init__()
        self._summary: SessionSummary | None = None
        self._files: Sequence[ChangedFile] = ()
        self._shared: Mapping[str, Sequence[str]] = {}
        self._screen_text = ""

    def show(
        self,
        summary: SessionSummary | None,
        others: Iterable[SessionSummary],
        files: Mapping[str, Sequence[ChangedFile]],
        screen_text: str,
    ) -> None:
        """`files` has the changed files of each session that has been counted."""
        if (summary and summary.name) != (self._summary and self._summary.name):
            self.border_title = text(summary.name, "bold") if summary else ""
        self._summary, self._screen_text = summary, screen_text
        self._files = files.get(summary.name, ()) if summary else ()
        self._shared = _shared(summary, others, files) if summary and self._files else {}
        self.redraw()

    def draw(self) -> Content:
        width, height = self.size
        if not (summary := self._summary):
            return text("Choose a session to see more of it.", "dim")
        lines = [line for part in _pressing(summary) for line in wrap(part, width)]
        lines += [BLANK] * (bool(lines) and height > 8)
        lines += _facts(summary, self._files, self._shared, width - _LABEL_COLUMNS)
        screen = _BLOCKS.sub(" ", self._screen_text).rstrip().splitlines()
        if screen and (room := height - len(lines) - 2) >= _MIN_SCREEN_ROWS:
            # Its own rule and margin, since an agent can print what looks like the lines above.
            lines += [BLANK, Content.assemble(text("Its screen ", "dim"), text("─" * width, "$line"))]
            lines += [
                Content.assemble(text("│ ", "$line"), text(it, "dim")) for it in _squeezed(screen, room)
            ]
        return Content("\n").join(line.truncate(width) for line in lines[:height])


def _pressing(summary: SessionSummary) -> list[Content]:
    """What is wrong with it, or what it waits for."""
    if advice := summary.status.get("advice"):
        return [it.stylize("$error") for it in text_lines(advice)]
    problem = summary.status.get("disconnected")
    parts = [it.stylize("$error") for it in text_lines(problem)] if problem else []
    for request in summary.requests[:_MAX_LISTED]:
        asked = subject(request).truncate(300, ellipsis=True)
        parts += [joined(" ", text("?", "bold $warning"), asked, text(request["detail"], "dim", 200))]
        parts += warnings(request)
        if request["reason"]:
            words = text(f"“{request['reason']}”", "italic", 300)
            parts.append(Content.assemble(text("  The agent says: ", "dim"), words))
    if summary.group is Group.NEEDS_YOU and not parts:
        parts.append(text("? The agent has a question of its own. Open the session to answer.", "$warning"))
    return parts + _rest(summary.requests)


def _rest(things: Sequence[object]) -> list[Content]:
    return [text(f"and {len(things) - _MAX_LISTED:,} more", "dim")] * (len(things) > _MAX_LISTED)


def _shared(
    summary: SessionSummary, others: Iterable[SessionSummary], files: Mapping[str, Sequence[ChangedFile]]
) -> dict[str, list[str]]:
    """For each unfinished session of the same project, the files that it and this one both changed."""
    if summary.group is Group.FINISHED:
        return {}
    own, project = {it["path"] for it in files[summary.name]}, summary.status["repository"]
    return {
        other.name: paths
        for other in others
        if other.name != summary.name and other.group < Group.FINISHED
        if other.status["repository"] == project
        if (paths := [it["path"] for it in files.get(other.name, ()) if it["path"] in own])
    }


def _overlap(name: str, paths: Sequence[str], width: int) -> Content:
    more = text(f" +{len(paths) - 1:,}" if paths[1:] else "", "dim")
    start = Content.assemble(text(name, "$warning"), text(" also changed ", "dim"))
    path = shorten(
        text(paths[0], limit=5000), max(8, width - start.cell_length - more.cell_length), keep_end=True
    )
    return Content.assemble(start, path, more)


def _facts(
    summary: SessionSummary, files: Sequence[ChangedFile], shared: Mapping[str, Sequence[str]], width: int
) -> list[Content]:
    status, spend = summary.status, summary.status.get("spend")
    words = [status["agent"], status["backend"], status["level"], f"started {rows.ago(status['created'])}"]
    words += ["open in a terminal"] * bool(status.get("attached"))
    narrow = min(width, _MAX_LIST_COLUMNS)
    grants = [
        justify(BLANK, subject(it), text(time_left(it), "$success"), narrow)
        for it in summary.grants_now()[:_MAX_LISTED]
    ]
    project = text(display_path(Path(status["repository"])) if status["repository"] else "")
    has_spent = spend and (spend["calls"] or spend["budget"])
    facts = {
        "project": [shorten(project, width, keep_end=True)] if project else [],
        "session": [shorten(text(" · ".join(filter(None, words))), width)],
        "spend": wrap(text(long_spend(spend)), width) if has_spent else [],
        "grants": grants + _rest(summary.grants),
        "changes": [_file(it, narrow) for it in files[:_MAX_LISTED]] + _rest(files),
        "overlap": [_overlap(*it, width) for it in list(shared.items())[:_MAX_LISTED]] + _rest(list(shared)),
    }
    return [
        Content.assemble(text(("" if at else name).ljust(_LABEL_COLUMNS), "dim"), line)
        for name, lines in facts.items()
        for at, line in enumerate(lines)
    ]


def _file(file: ChangedFile, width: int) -> Content:
    counts = text("binary", "dim") if file["added"] is None else line_counts((file["added"], file["removed"]))
    return justify(BLANK, text(file["path"], limit=5000), counts, width, keep_end=True)


def _squeezed(screen: list[str], room: int) -> list[str]:
    """The end of a screen. Where it does not fit, the lines that have no words go first."""
    if len(screen) > room:
        screen = [line for line in screen if any(map(str.isalnum, line))]
    return screen[-room:]
