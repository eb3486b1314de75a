"""Tells secrets from settings, by their names and their shapes."""

import re
from collections.abc import Iterable

from containment.policy.secrets import find_secrets

WITHHELD = "withheld-by-containment"

_NAME = re.compile(
    r"[\w.-]*(key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|dsn)"
    r"|([\w.-]*[_.-])?(pat|pass|pwd|auth)",
    re.IGNORECASE,
)
# What the review's finder leaves alone as too common, or finds only the first line of; each by a fixed start.
_SHAPES = {
    "-----BEGIN ": r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[^-]+",
    "eyJ": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    "Bearer ": r"Bearer (?=[\w.~+/-]*\d)[\w.~+/-]{16,}",
}
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/@$]+@"
# As a shell sets a variable. The value has a digit, which keeps words and references to variables out.
_ASSIGNMENT = r"""\b([A-Z][A-Z0-9_]{2,80})(=["']?)(?=[^\s"'$`]{0,200}\d)[^\s"'$`<(/][^\s"'`;)]{5,}"""
_RANDOM = r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SHORTEST = 8  # anything shorter, such as the key "none" of a local model, is also an ordinary word


def is_secret_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def may_hold_secret(word: str) -> bool:
    """A stricter test, for arguments, variables, headers and URLs: there anything random counts."""
    return (
        redact(word) != word
        or re.search(_RANDOM, word) is not None
        or any(is_secret_name(name) for name in re.findall(r"([\w.-]+)(?:=|: )[^\s${]", word))
    )


def redact(text: str, known: Iterable[str] = ()) -> str:
    for secret in known:
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, WITHHELD)
    for start, shape in _SHAPES.items():
        if start in text:
            text = re.sub(shape, WITHHELD, text)
    if "@" in text:
        text = re.sub(_URL_PASSWORD, rf"\1{WITHHELD}@", text)
    if "=" in text:
        text = re.sub(
            _ASSIGNMENT, lambda it: it[1] + it[2] + WITHHELD if is_secret_name(it[1]) else it[0], text
        )
    if not re.search(r"[\w/+-]{20}", text):  # too short for any key, so the finder need not be set up
        return text
    lines = text.split("\n")
    for finding in find_secrets(text):
        lines[finding.line - 1] = WITHHELD
    return "\n".join(lines)
