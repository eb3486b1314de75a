"""Replaces secrets in a response with their placeholders, in every encoding that a server might echo."""

import base64
import functools
import re
from collections.abc import Iterator
from html.entities import codepoint2name

_MIN_LENGTH_IN_ERROR = 3  # a dummy key such as x or 1 is a word of many a header
_MIN_LENGTH = 6  # a shorter secret may well be part of ordinary text
_PREFIX_LENGTH = 20  # of a long key that a server cuts short
_MIN_TOKEN_LENGTH = 20  # a user name as long as this may be the real secret
_SCHEME = re.compile(r"(?i)(?:basic|bearer|token) +")


class Scrubber:
    def __init__(self) -> None:
        self._placeholders: dict[tuple[str, bool], bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._placeholders)

    def add(self, secret: str, placeholder: str, *, whole: bool = False) -> None:
        """Register a secret. `whole` skips looking for its parts: for a wrapping of an added secret."""
        self._placeholders[secret, whole] = placeholder.encode().replace(b"\\", b"\\\\")

    def __call__(self, data: bytes, *, is_error: bool = False) -> bytes:
        """Scrub `data`. In an error, also scrub what only may be a secret: a short one, or a key's prefix."""
        for secret, whole in sorted(self._placeholders, key=lambda it: -len(it[0])):  # one may hold another
            data = _pattern(secret, whole, is_error).sub(self._placeholders[secret, whole], data)
        return data


@functools.lru_cache(64)
def _pattern(secret: str, whole: bool, is_error: bool) -> re.Pattern[bytes]:
    parts = [secret] if whole else sorted(set(_parts(secret)), key=len, reverse=True)
    patterns = [each for part in parts if len(part) >= _MIN_LENGTH for each in _spellings(part, is_error)]
    for part in parts if is_error else ():
        if _MIN_LENGTH_IN_ERROR <= len(part) < _MIN_LENGTH:
            patterns.append(rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % _any_escaping(part))
        elif len(part) > _PREFIX_LENGTH and not whole:
            patterns.append(rb"%b[\w.~+/=%%-]*" % _any_escaping(part[:_PREFIX_LENGTH]))
    return re.compile(b"|".join(patterns) or b"(?!)")


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the parts that a server may split it into."""
    yield secret
    yield (token := secret[match.end() :] if (match := _SCHEME.match(secret)) else secret)
    try:
        login = base64.b64decode(token, validate=True).decode(errors="surrogateescape")
    except ValueError:
        login = token
    user, colon, password = login.partition(":")
    if colon:
        yield login
        yield password
        if password in ("", "x-oauth-basic") or len(user) >= _MIN_TOKEN_LENGTH:
            yield user


def _spellings(text: str, is_error: bool) -> Iterator[bytes]:
    raw = text.encode(errors="surrogateescape")
    yield _any_escaping(text)
    if not raw.isascii():
        yield _any_escaping(raw.decode("latin-1"))  # as many servers read a login
    yield _any_escaping(base64.b64encode(raw).decode().rstrip("="))
    if is_error:
        yield b"(?i:%b)" % raw.hex().encode()
        yield re.escape(text.encode("utf-16-le", "surrogatepass")[:-1])
        # Within a longer text, base64 spells it in one of three ways. The ends depend on its neighbours.
        for skip in range(3):
            if len(middle := raw[skip : len(raw) - (len(raw) - skip) % 3]) >= _MIN_LENGTH:
                for encode in (base64.b64encode, base64.urlsafe_b64encode):
                    yield _any_escaping(encode(middle).decode())


def _any_escaping(text: str) -> bytes:
    """A pattern for `text`, each character plain or escaped as in a URL, JSON, HTML or source code."""
    return b"".join(map(_character, text))


@functools.cache
def _character(character: str) -> bytes:
    raw, code = character.encode(errors="surrogateescape"), ord(character)
    if raw.isalnum():
        return raw
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in raw),
        "".join(rf"\\{{1,2}}x{byte:02x}" for byte in raw),
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        rf"&#0{{0,4}}{code};|&#x0{{0,4}}{code:x};",
        *([f"&{codepoint2name[code]};"] if code in codepoint2name else []),
        *{" ": [r"\+"], "'": ["&apos;"]}.get(character, []),
    ]
    # Escapes come first, since `&`, `%` and a backslash are also how they start.
    plain = rb"\\{1,4}" if character == "\\" else rb"\\{0,3}" + re.escape(raw)
    return b"(?:(?i:%b)|%b)" % ("|".join(escapes).encode(), plain)
