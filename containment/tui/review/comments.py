"""A comment on a hunk, in words that an agent can act on."""

from containment.text import plain
from containment.tui.review.page import Part, decoded
from containment.workspace.changes import FileChange

_MOST_QUOTED = 12


def subject(file: FileChange, part: Part | None, line: int) -> tuple[str, list[str]]:
    """Its place, and the lines to quote: the hunk's changed ones, or those around the `line` of a long one."""
    if not part:
        return plain(file.path), []
    lines = part.hunk.lines
    changed = [index for index, each in enumerate(lines) if each.kind != " "]
    first = max(changed[0], min(line - _MOST_QUOTED // 2, changed[-1] + 1 - _MOST_QUOTED))
    quoted = lines[first : min(first + _MOST_QUOTED, changed[-1] + 1)]
    numbers = [each.new_number for each in quoted if each.new_number] or [max(1, part.hunk.new_start)]
    span = f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else numbers[0]
    rows = [plain(it.kind + decoded(it.content).rstrip("\r\n").expandtabs(4), limit=200) for it in quoted]
    return f"{plain(file.path)}:{span}" if file.new else plain(file.path), rows


def prompt(place: str, quoted: list[str], comment: str) -> str:
    return "\n".join([f"About {place}: {comment.strip()}", *(f"  {row}" for row in quoted), ""])
