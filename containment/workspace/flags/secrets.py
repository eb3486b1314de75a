"""Secrets that a change adds. Each pattern begins with a literal, which keeps the search fast."""

import re
from collections.abc import Iterator

from containment.workspace.changes import FileChange
from containment.workspace.hidden import is_secret

_SHAPES = (
    (
        "a private key",
        rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n|[\w-]+: [^\n]{0,80}){1,20}+([\w+/]{16}[\w+/\s\\]{0,400})",
    ),
    ("an AWS key", rb"A[KS]IA([A-Z0-9]{16})\b"),
    ("a GitHub token", rb"gh[pousr]_([A-Za-z0-9]{36,})"),
    ("a GitHub token", rb"github_pat_(\w{40,})"),
    ("a GitLab token", rb"glpat-([\w-]{20,})"),
    ("an API key", rb"sk-(?<![A-Za-z0-9]sk-)(?=[\w-]{0,200}?[A-Za-z0-9]{20})([\w-]{32,})"),
    ("a Stripe key", rb"k_live_([A-Za-z0-9]{20,})"),
    ("a Slack token", rb"xox[abeprs]-(\d[\w-]{20,})"),
    ("a Google key", rb"AIza([\w-]{35})"),
    ("an npm token", rb"npm_([A-Za-z0-9]{36})\b"),
    ("a PyPI token", rb"pypi-(AgE[\w-]{50,})"),
    ("a Hugging Face token", rb"hf_([A-Za-z]{34})\b"),
)
_PASSWORD_IN_URL = re.compile(rb"://[^\s/:@]{1,100}:([^\s/@$<{%]{8,200})@(?!localhost|127\.)[\w-]+\.")
_ASSIGNED = rb"""["']?[ \t]{0,9}[:=]{1,2}[ \t]{0,9}["']([\w+/=.-]{20,200})["']"""
_NAMES = (rb"api_?key", rb"secret(?:_access)?(?:_?key)?", rb"token", rb"password")
_MADE_UP = re.compile(rb"(?i)example|sample|dummy|fake|placeholder|your|change|redacted|test|x{6}")
_EXAMPLES = re.compile(
    r"(?i)(^|[/._-])(tests?|specs?|fixtures?|examples?|samples?|mocks?|testdata|docs?|md|rst)([/._-]|$)"
)


def added(file: FileChange, old: bytes, new: bytes) -> str | None:
    if found := list(_candidates(file.path, new)):
        known = {value for _, value, _ in _candidates(file.old_path, old)}
        for name, _, at in (each for each in found if each[1] not in known):
            line = new.count(b"\n", 0, at) + 1
            return f"adds what looks like {name}, in line {line:,}"
    was_secret = file.old and is_secret(file.old_path, lambda _: old)
    if (
        new.strip()
        and not was_secret
        and not file.path.endswith(".envrc")
        and is_secret(file.path, lambda _: new)
    ):
        return "a kind of file that holds secrets"
    return None


def _candidates(path: str, content: bytes) -> Iterator[tuple[str, bytes, int]]:
    is_example = _EXAMPLES.search(path)
    for name, pattern in _SHAPES:
        for match in re.finditer(pattern, content):
            if not (is_example and _MADE_UP.search(match[1])):
                yield name, match[1], match.start()
    if is_example:  # what follows is a guess, and examples are full of such values
        return
    for match in _PASSWORD_IN_URL.finditer(content):
        if _is_random(match[1]):
            yield "a password in a URL", match[1], match.start()
    folded = content.lower()
    for match in (match for name in _NAMES for match in re.finditer(name + _ASSIGNED, folded)):
        if _is_random(value := content[match.start(1) : match.end(1)]):
            yield "a key or a password", value, match.start()


def _is_random(value: bytes) -> bool:
    """Words and names have few runs of digits."""
    return not _MADE_UP.search(value) and len(re.findall(rb"\d+", value)) >= max(2, len(value) // 16)
