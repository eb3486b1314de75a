"""The dialog that takes a comment on a file or hunk, and turns it into a prompt for the agent."""

from collections.abc import Callable

from containment.errors import ContainmentError
from containment.text import plain
from containment.tui.dialog import Question
from containment.tui.editor import Editor
from containment.tui.formatting import text
from containment.tui.review.diff import DiffView
from containment.tui.review.page import HunkBlock, decoded
from containment.workspace.changes import FileChange

_MAX_QUOTED = 12


def _subject(file: FileChange, part: HunkBlock | None, line: int) -> tuple[str, list[str]]:
    """Return the comment's location and the changed lines to quote: of a long hunk, those around `line`."""
    if not part:
        return plain(file.path), []
    lines = part.hunk.lines
    changed = [index for index, each in enumerate(lines) if each.kind != " "]
    first = max(changed[0], min(line - _MAX_QUOTED // 2, changed[-1] + 1 - _MAX_QUOTED))
    quoted = lines[first : min(first + _MAX_QUOTED, changed[-1] + 1)]
    numbers = [each.new_number for each in quoted if each.new_number] or [max(1, part.hunk.new_start)]
    span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else numbers[0]
    rows = [plain(it.kind + decoded(it.content).rstrip("\r\n").expandtabs(4), limit=200) for it in quoted]
    return f"{plain(file.path)}:{span}" if file.new else plain(file.path), rows


def question(diff: DiffView, send: Callable[[str], None], *, has_agent: bool) -> Question | None:
    if not (file := diff.part.file if diff.part else diff.page.file):
        return None
    place, quoted = _subject(file, diff.part, diff.page.at(diff.cursor[0])[1] - 1)

    def answer(comment: str) -> None:
        if not comment.strip():
            raise ContainmentError("The comment is empty.", "Write one.")
        send("\n".join([f"About {place}: {comment.strip()}", *(f"  {row}" for row in quoted), ""]))

    fate = (
        "It is pasted into the agent's prompt."
        if has_agent
        else "The agent is not here: it is printed when you leave."
    )
    body = [text(place, "bold"), *(text(row, "dim", 72) for row in quoted[:6]), text(""), text(fate)]
    return Question("Comment", body, answer=answer, entry=Editor(), width=80)
