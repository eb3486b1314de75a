"""Tells secrets from settings, by their names and their shapes."""

import re
from collections.abc import Iterable

WITHHELD = "withheld-by-containment"

_NAME = re.compile(
    r"[\w.-]*(key|token|secret|password|passwd|passphrase|credentials?|authorization|cookie|dsn)"
    r"|([\w.-]*[_.-])?(pat|pass|pwd|auth)",
    re.IGNORECASE,
)
# Each starts with fixed text, which keeps a search through megabytes quick.
_SHAPES = (
    r"sk-(?<![\w-]sk-)(?=[\w-]*\d)[\w-]{20,}",
    r"k_(?:live|test)_\w{16,}",
    r"gh[opsur]_\w{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"xox[a-z]-[\w-]{20,}",
    r"AIza[\w-]{30,}",
    r"AKIA[A-Z0-9]{16}",
    r"ya29\.[\w.-]{20,}",
    r"npm_[A-Za-z0-9]{36}",
    r"hf_[A-Za-z0-9]{30,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    r"Bearer (?=[\w.~+/-]*\d)[\w.~+/-]{16,}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+",
)
_URL_PASSWORD = r"(://[^\s/:@]*:)[^\s/@$]+@"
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
    for shape in _SHAPES:
        if re.split(r"[(\[\\]", shape)[0] in text:
            text = re.sub(shape, WITHHELD, text)
    return re.sub(_URL_PASSWORD, rf"\1{WITHHELD}@", text) if "@" in text else text
