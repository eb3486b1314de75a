"""Tells a real secret from code, a setting or a stand-in that has the same shape."""

import re
from enum import Enum, IntEnum, auto
from functools import lru_cache


class Certainty(IntEnum):
    """How sure it is that a match is a real secret."""

    POSSIBLE = 1  # it stands where a secret would, as a weak password does
    LIKELY = 2  # and it looks random
    KNOWN = 3  # a format that little else has


class _Naming(Enum):
    PLAIN = auto()  # api_key, password
    VARIABLE = auto()  # MAPS_KEY
    VAGUE = auto()  # key, auth


_MIN_DISTINCT = 8  # fewer different characters make a stand-in, such as xxxx or 0000
_MAX_JUDGED = 400  # of a value, so that a long one costs no more
_STAND_IN = rb"(?i)your|example|placeholder|change.?me|redacted|withheld|xxxx|\*\*\*|\.\.\."
_REFERENCE = rb"\$[{(]|\$[A-Z_]{3}|\A[$<{(\[%@]|\{\w*\}|%s|%\(|\{\{"
_MADE_UP = rb"(?i)example|sample|dummy|fake|placeholder|your|change|redacted|test|x{6}"
# Paths, URLs, versions, patterns, and keys to press.
_OTHER_VALUE = (
    rb"(?i)\A(~|\.{0,2})/[\w.@/-]*\Z|\A[\w.+-]+:(//|\Z)|\.(json|toml|ya?ml|txt|pem|key|pub|py|[jt]s|sh|md)\Z"
    rb"|\A(npm:.*@)?[~^>=v]*\d+(\.[\dx]+)+([-+,|].*)?\Z|\A0x[\da-f]{1,16}\Z|\[[^\]]*(a-z|0-9)|\(\?"
    rb"|\A(ctrl|alt|shift|cmd|meta)[+-]|\A#[\da-f]{6,8}\Z"
)
_PLAIN_WORD = rb"([A-Z]?[a-z]+\d{0,4}|\d+)"
_RELATIVE_PATH = rb"(?=.*/)%b([/._-]%b)+/?" % (_PLAIN_WORD, _PLAIN_WORD)
_LOOPBACK = rb"(localhost|127(\.\d+){3}|\[::1\])(?!\.?[\w-])"
_WORD_WITH_DIGITS = (
    rb"(?i)(?<![a-z\d])(sha|md|aes|[her]s|base|b|utf|u?int|float|bytes|oauth|pkcs|x|ed|rsa|ec|s|ipv|v)[-_]?"
    rb"(\d|12|16|32|64|128|256|384|509|512|2048|4096|25519)(?!\d)"
)
_HARMLESS_KEY = rb"(?i)(pub|public|publishable|cache|sort|primary|foreign|partition|gpg|hot|mon)[_.-]?key\Z"
_PLAIN_NAME = (
    rb"(?i)((api|access|secret|private|auth|license|master|signing|encryption|subscription)[_.-]?key"
    rb"|token|secret|pass(word|wd|phrase)|credentials?|authorization|[_.-](pwd|auth)|db_?pass)\Z"
)
# A name that ends in one of these words is a secret's.
NAME_ENDINGS = {
    "key": "key",
    "token": "token",
    "secret": "secret",
    "pa": "pa(?:ssword|sswd|ssphrase|ss|t)",
    "pwd": "pwd",
    "auth": "auth(?:orization)?",
    "credential": "credentials?",
    "cookie": "cookie",
    "dsn": "dsn",
}
_NAME_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_SHORT_NAME = r"(?i).*[^_.-](pat|pass|pwd|auth)"  # as in compat, bypass and oauth
_RANDOM_WORD = r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def is_secret_name(name: str) -> bool:
    endings = "|".join(NAME_ENDINGS.values())
    return bool(re.fullmatch(rf"(?i)[\w.-]*({endings})", name)) and not re.fullmatch(_SHORT_NAME, name)


def has_random_word(text: str) -> bool:
    return re.search(_RANDOM_WORD, text) is not None


def is_made_up(value: bytes) -> bool:
    """Whether a value holds a word that tests and manuals use in their keys."""
    return re.search(_MADE_UP, value) is not None


def _is_random(value: bytes, shortest: int) -> bool:
    """Whether a value looks generated. Words and names have few runs of digits."""
    runs = len(re.findall(rb"\d+", value))
    return len(value) >= shortest and runs >= max(2, min(len(value), 200) // 16) and not is_made_up(value)


def _is_stand_in(value: bytes) -> bool:
    return bool(re.search(_STAND_IN, value) or re.search(_REFERENCE, value))


def judge_format(_: bytes, match: re.Match[bytes]) -> Certainty | None:
    part = match[match.lastindex or 0]
    return Certainty.KNOWN if b"EXAMPLE" not in part and len(set(part)) >= _MIN_DISTINCT else None


def judge_token(_: bytes, match: re.Match[bytes]) -> Certainty | None:
    if _is_stand_in(match["secret"]):
        return None
    return Certainty.LIKELY if _is_random(match["secret"], 16) else Certainty.POSSIBLE


def judge_login(content: bytes, match: re.Match[bytes]) -> Certainty | None:
    value = match["secret"]
    if _is_stand_in(value) or re.fullmatch(
        rb"(?i)(my)?(pass(word|wd)?|pwd?|secret|token|(api_?)?key)", value
    ):
        return None
    is_local = re.match(_LOOPBACK, content[match.end() : match.end() + 20])
    if is_local and match[0] == b"://%b:%b@" % (value, value) and not _is_random(value, 20):
        return None  # as in postgres:postgres@localhost
    return Certainty.LIKELY if _is_random(value, 8) and not is_local else Certainty.POSSIBLE


def judge_named(content: bytes, match: re.Match[bytes]) -> Certainty | None:
    """Tell a secret that is given to a name from code and from ordinary settings."""
    before = content[max(0, match.start() - 80) : match.start("link")]
    name = before[len(before.rstrip(_NAME_CHARACTERS)) :]
    value = content[match.start("secret") : match.end("secret")][:_MAX_JUDGED]
    naming = _naming(name)
    if not naming or (naming is _Naming.VAGUE and not (match["quote"] and len(value) >= 24)):
        return None
    is_random = _is_random(value, 20)
    is_base64 = is_random and re.fullmatch(rb"(?=.*[A-Z])[A-Za-z0-9+/=]+", value)
    if _is_stand_in(value) or (re.search(_OTHER_VALUE, value) and not is_base64):
        return None
    if re.fullmatch(_RELATIVE_PATH, value) and not _is_password(name):
        return None
    link, is_quoted = match["link"].strip(b"\\\"']"), bool(match["quote"])
    if not _gives_value(before.removesuffix(name), name, link):
        return None
    is_shell = (name.isupper() and link in (b"=", b":-")) or link.isspace()
    after = content[match.end() : match.end() + 1]
    if (after == b" " and not is_shell) if is_quoted else (after in (b"(", b"[")):
        return None  # a sentence, or a call
    if not (is_quoted or is_shell) and _is_code(name, value):
        return None
    if naming is _Naming.VAGUE:
        return Certainty.POSSIBLE if is_random and has_random_word(value.decode("latin-1")) else None
    if is_random:
        return Certainty.LIKELY

    if re.fullmatch(rb"[\d_.-]+", value):
        is_secret = (is_quoted or is_shell) and (_is_password(name) or len(value) >= 12)
    elif not (digits := _digits(value)):
        is_secret = is_quoted and _is_phrase(name, value)
    else:
        is_secret = is_shell or naming is _Naming.PLAIN or (is_quoted and digits >= 3)
    return Certainty.POSSIBLE if is_secret else None


@lru_cache(1024)  # it halves the time to scan JSON with many keys such as "key" or "auth"
def _naming(name: bytes) -> _Naming | None:
    if re.search(_HARMLESS_KEY, name):
        return None
    if re.search(_PLAIN_NAME, name):
        return _Naming.PLAIN
    if not is_secret_name(name.decode()):
        return None
    return _Naming.VARIABLE if name.isupper() else _Naming.VAGUE


def _gives_value(before: bytes, name: bytes, link: bytes) -> bool:
    """Whether `link` assigns to the name. A space or comma does only after a flag, or in a few calls."""
    if link.isspace():
        return name.startswith(b"--") or bool(re.search(rb"\b(setenv|set( +-\w+)+|login \S+)\s+\Z", before))
    if link.startswith(b","):
        return name.startswith(b"--") or bool(re.search(rb"(?i)(env|get|set)\w*\([\"']\Z", before))
    return True


def _is_code(name: bytes, value: bytes) -> bool:
    """Whether an unquoted value is more likely an expression. A header's or a flag's never is."""
    if not re.fullmatch(rb"[\w+/][\w+/=.:@#%~!-]*", value):
        return True
    if b"-" in name or not re.fullmatch(rb"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", value):
        return False
    if re.search(rb"(Key|Token|Secret|_key|_token|_secret)\Z", value):
        return True
    if _is_random(value, 20):
        return False
    return b"." in value or (_digits(value) < 3 and (not _is_password(name) or b"pass" in value))


def _is_password(name: bytes) -> bool:
    return b"pass" in name.lower() or b"pwd" in name.lower()


def _digits(value: bytes) -> int:
    return len(re.findall(rb"\d", re.sub(_WORD_WITH_DIGITS, b"", value)))


def _is_phrase(name: bytes, value: bytes) -> bool:
    """Whether a value with no digit is a secret: its name is like `password`, and it does not repeat it."""
    word = re.search(rb"(?i)(api)[_-]?key\Z|(pass)(word|phrase)\Z|(secret)(_?key)?\Z", name)
    return bool(word and word[0][:3].lower() not in value.lower() and value.isascii() and not value.isupper())
