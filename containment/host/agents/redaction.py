"""Detects and redacts secrets in text that is on its way into a sandbox."""

import re
from collections.abc import Iterable

from containment.policy.lookalikes import Certainty, has_random_word, is_secret_name
from containment.policy.secrets import scan_text

__all__ = ["WITHHELD", "is_secret_name", "may_hold_secret", "redact"]

WITHHELD = "withheld-by-containment"

_MIN_SECRET_LENGTH = 8  # anything shorter, such as the key "none" of a local model, is also an ordinary word


def may_hold_secret(word: str) -> bool:
    """A strict test for arguments, variables, headers and URLs: random words and secret names count too."""
    return (
        bool(scan_text(word))
        or has_random_word(word)
        or re.search(r"://[^\s/:@]*:[^\s/@$]+@", word) is not None
        or any(is_secret_name(name) for name in re.findall(r"([\w.-]+)(?:=|: )[^\s${]", word))
    )


def redact(text: str, known: Iterable[str] = (), least: Certainty = Certainty.POSSIBLE) -> str:
    """Replace only the secrets in `text`, so that a script still runs and a settings file still parses."""
    for value in known:
        if len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, WITHHELD)
    kept, position = [], 0
    for secret in (each for each in scan_text(text) if each.certainty >= least):
        kept.append(text[position : secret.start])
        position = secret.end
    return WITHHELD.join([*kept, text[position:]])
