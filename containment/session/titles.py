"""Makes a session's title from what the person typed."""

from containment.host.agents.redaction import redact
from containment.text import plain

MAX_TITLE = 80


def make_title(text: str) -> str:
    """One line of plain text, less secrets. Those are looked for first, so that no cut can hide one."""
    line = " ".join(redact(text).split())
    return plain(plain(line, limit=MAX_TITLE), limit=MAX_TITLE)  # spelling out can make it longer
