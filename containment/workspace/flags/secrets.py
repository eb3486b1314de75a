"""Finds the secrets that a change adds to a file."""

import re
from collections.abc import Iterator

from containment.policy.lookalikes import Certainty, is_made_up
from containment.policy.secrets import scan, with_article
from containment.workspace.changes import FileChange
from containment.workspace.secret_files import is_secret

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
    is_exempt = was_secret or not new.strip() or file.path.endswith(".envrc")
    if not is_exempt and is_secret(file.path, lambda _: new):
        return "a kind of file that holds secrets"
    return None


def _candidates(path: str, content: bytes) -> Iterator[tuple[str, bytes, int]]:
    for secret in scan(content):
        value = content[secret.start : secret.end]
        if _EXAMPLES.search(path):  # these are full of values that look like secrets
            counts = secret.certainty is Certainty.KNOWN and not is_made_up(value[:400])
        else:  # code is full of weak passwords for local services
            counts = secret.certainty >= Certainty.LIKELY
        if counts:
            yield with_article(secret.kind), value, secret.shape_start
