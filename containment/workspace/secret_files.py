"""Recognises secret files by name and content. They stay out, and a grant of one is confirmed twice."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from containment.inside.workspace.entries import parents_of

_EXAMPLE = re.compile(r"(^|[._-])(examples?|samples?|templates?|tmpl|tpl|dist|defaults|schema)($|[._-])")
_AMONG_TESTS = re.compile(
    r"(?i)(^|/)([^/]*[._-])?(tests?|testing|specs?|e2e|fixtures?|test[_-]?(data|files|cases|suite|fixtures))_*/"
)
_SOURCE_CODE = re.compile(r"\.([cm]?[jt]sx?|py|rb|go|md)$")
_ALWAYS = r"\.env|\.env[._-].*|\.envrc|.+\.env|\.dev\.vars|[._]netrc|\.git-credentials|\.pgpass|master\.key"
_KEY_STORES = r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.+\.(p12|pfx|jks|keystore|ppk|kdbx)"
# These names are as often harmless, so the content decides.
_MAYBE_KEYS = (
    r".+\.(pem|key|p8|asc)|.+_(rsa|ecdsa|ed25519)|.+[_-]key|.*(credentials|secret|service.?account).*\.json"
)
_MAYBE_TOKENS = r"\.npmrc|\.yarnrc(\.yml)?|\.pypirc|credentials(\.toml)?"
_NAME = re.compile(rf"(?P<always>{_ALWAYS}|{_KEY_STORES})|(?P<key>{_MAYBE_KEYS})|(?P<token>{_MAYBE_TOKENS})")
# A quick first test, as every file of the project passes here.
_ENDINGS: tuple[str, ...] = ("rc", "vars", "credentials", "pgpass", "key", "sa", "ed25519", "_sk", "p12")
_ENDINGS += ("pfx", "jks", "keystore", "ppk", "kdbx", "pem", "p8", "asc", "json", "yml", "toml")
_CONTENT = {
    "key": re.compile(
        rb'PRIVATE KEY( BLOCK)?-----|"(client_secret|refresh_token)"\s*:\s*"[^"]|\A\s*[\w+/=]{32,}\s*\Z'
    ),
    # A value that is only a reference, as in ${NPM_TOKEN}, is no secret.
    "token": re.compile(
        rb"""(?im)(token|_auth|authident|password|secret_access_key)["']?[ \t]*[=: ][ \t]*["']?[^\s"'$=:]"""
    ),
}


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern names the path or a folder above it. One without a slash matches at any depth."""
    return any(
        fnmatchcase(candidate if "/" in pattern else candidate.rpartition("/")[2], pattern.removeprefix("./"))
        or candidate == pattern
        for pattern in (pattern.rstrip("/") for pattern in patterns)
        for candidate in (path, *parents_of(path))
    )


def is_secret(path: str, read: Callable[[str], bytes]) -> bool:
    name = path.rpartition("/")[2].lower()
    match = (name.endswith(_ENDINGS) or "env" in name) and _NAME.fullmatch(name)
    if not match or _EXAMPLE.search(name) or _SOURCE_CODE.search(name):
        return False
    return match.lastgroup == "always" or bool(_CONTENT[match.lastgroup or ""].search(read(path)))


def is_secret_name(path: str) -> bool:
    """Whether some content would make a file of this name a secret."""
    return is_secret(path, lambda _: b"token=PRIVATE KEY-----")


def is_hidden_file(path: str, file: Path, reveal: Sequence[str] = ()) -> bool:
    """Whether `file`, which lies at `path` in the project, is a secret that `reveal` does not name."""
    return is_secret(path, lambda _: first_bytes(file)) and not matches(path, reveal)


def first_bytes(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(1 << 16)
    return b""


def is_fixture(path: str) -> bool:
    """Whether a path lies among tests, where a committed, unchanged file is not hidden."""
    return bool(_AMONG_TESTS.search(path))


def encrypts(filter_name: str) -> bool:
    """Whether a git filter encrypts, as git-crypt and SOPS do. Its files are secrets on disk."""
    return bool(re.search(r"crypt|sops|secret|vault|gpg|strongbox|^(git-?)?age", filter_name.lower()))
