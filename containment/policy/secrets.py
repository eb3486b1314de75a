"""Finds secrets in text. One table of patterns serves what enters a sandbox and what leaves it."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from containment.policy.lookalikes import (
    NAME_ENDINGS,
    Certainty,
    judge_format,
    judge_login,
    judge_named,
    judge_token,
)


class Secret(NamedTuple):
    kind: str
    certainty: Certainty
    start: int
    end: int
    shape_start: int  # where the whole match starts: at the secret's name, say, or a key's first line


class SecretFinding(NamedTuple):
    line: int  # from 1
    kind: str


_MAX_RESCAN = 300  # bytes at the end of a rejected match that are searched again
_Judge = Callable[[bytes, re.Match[bytes]], Certainty | None]


class Shape(NamedTuple):
    """How to recognise one kind of secret.

    The secret is the group `secret`, or else the whole match. The last group is its random part.
    """

    kind: str
    mark: bytes  # fixed text in every match. Where it is absent, the pattern is not even compiled
    pattern: str
    judge: _Judge
    any_case: bool = False  # the pattern is then written in lower case
    in_long_word: bool = False  # the mark is always part of a word of 20 characters or more


def _at_word_start(start: str) -> str:
    """A pattern for `start` where a word begins. An escape such as \\n or %20 may come before it."""
    return rf"{start}(?:(?<![A-Za-z0-9]{start})|(?<=\\[nrt]{start})|(?<=%[0-9A-F]{{2}}{start}))"


def _format(kind: str, mark: str, pattern: str) -> Shape:
    return Shape(kind, mark.encode(), pattern, judge_format, in_long_word=" " not in mark)


_WORD = "[A-Za-z0-9_-]"
_PLAIN = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/]"
_PEM_START = r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
_PEM_HEADER = r"[A-Za-z-]{1,20}: [^\n\\]{1,80}+"
_PEM_GAP = r"(?:[\s\"'+,#>*]|\\[rn])"  # between its lines, in code, a diff or a comment
# Atomic groups, since a possessive repeat of a group goes wrong before Python 3.11.5.
_PEM_BODY = (
    rf"(?P<secret>[\w+/=]++(?:(?>{_PEM_GAP}{{1,200}})"
    r"(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=[\r\n\\\"']| ?-----|\Z))){0,999})"
)
_AWS_SECRET = rf"(?P<secret>{_BASE64}{{40}})(?!{_BASE64})"
# What follows a name: how shells, code, settings, headers and flags give it a value, then the value.
_ASSIGNMENT = (
    r"""(?P<link>\\?["']?\]?(?:[ \t]{0,40}+(?:: ?str(?:ing)? ?=|:-|[:=][=>]?)[ \t]{0,40}+"""
    r"""|, ?(?=["'])|[ \t]++))"""
    r"""(?P<quote>\\?["'])?(?=[^\s"'`]{0,200}?\d|(?<=["'])[^\s"'`]{12})"""
    r"""(?P<secret>(?(quote)[^\s"'`\\\0]{6,}|[^\s"'`\\\0,;&|<>(){}\[\]]{6,}))"""
)

_PEM_KEY = rf"{_PEM_START}(?>(?:{_PEM_GAP}|{_PEM_HEADER}){{0,200}})(?={_BASE64}{{40}}){_PEM_BODY}"
_SHORT_PEM_KEY = (
    rf"{_PEM_START}(?>(?:\s|\\[rn]|{_PEM_HEADER}){{1,200}})"
    rf"(?=[\w+/]{{16}}|[\w+/=]{{1,15}}(?:\s|\\[rn]){{1,9}}-----END){_PEM_BODY}"
)
_PUTTY_KEY = (
    r"PuTTY-User-Key-File-[23]: [a-z][a-z0-9-]{5,30}\s{1,2}"
    r"(Encryption: [a-z]{3}(?:(?:(?!PuTTY-)[\s\S]){0,9000}?Private-MAC: [0-9a-f]+)?)"
)
_OPENAI_KEY = rf"(?:(?:proj|svcacct|admin)-({_WORD}{{40,}})|({_PLAIN}{{48}})(?!{_WORD}))"
_NAMED_AWS_SECRET = rf"secret_access_key[\"' ]{{0,3}}[=:][\"' ]{{0,3}}{_AWS_SECRET}"
_SLACK_HOOK = rf"hooks\.slack\.com/services/T[A-Z0-9]{{8,12}}/B[A-Z0-9]{{8,12}}/(?P<secret>{_PLAIN}{{24,}})"
_JWT = rf"(?P<secret>eyJ{_WORD}{{8,2000}}+\.eyJ{_WORD}{{8,}}+\.{_WORD}{{16,}})"
_BEARER = r"Bearer (?=[\w.~+/-]{0,200}\d)(?P<secret>[\w.~+/-]{16,}=*)"
_AUTHORIZATION = (
    r"""uthorization\\?["']?[:=] ?\\?["']?(?i:basic|bearer|token|bot|key|apikey) """
    r"(?=[\w.~+/-]{0,200}\d|[A-Za-z+/]{4,200}=)(?P<secret>[\w.~+/-]{6,}=*)"
)
_CURL = r"""curl [^\n]{0,300}?(?<= )(?:-u|--user)[ =]\\?["']?[^\s:"']{1,100}:(?P<secret>[^\s"'\\)]{4,})"""
_XML_PASSWORD = r"<password>(?=[^<]{0,200}\d)(?P<secret>[^\s<]{6,})</"

# Patterns begin with fixed text, which the matcher skips to quickly. Of two that overlap, the first counts.
SHAPES = (
    _format("private key", "PRIVATE KEY", _PEM_KEY),
    _format("private key", "PRIVATE KEY", _SHORT_PEM_KEY),
    _format("private key", "PuTTY-User-Key-File-", _PUTTY_KEY),
    _format("age key", "AGE-SECRET-KEY-1", r"AGE-SECRET-KEY-1([0-9A-Z]{58})"),
    _format("Anthropic key", "sk-", rf"sk-ant-[a-z]{{3,5}}[0-9]{{2}}-({_WORD}{{32,}})"),
    _format("OpenRouter key", "sk-", r"sk-or-v1-([0-9a-f]{64})"),
    _format("OpenAI key", "sk-", _at_word_start("sk-") + _OPENAI_KEY),
    _format("API key", "sk-", rf"{_at_word_start('sk-')}(?={_WORD}{{0,200}}?{_PLAIN}{{20}})({_WORD}{{32,}})"),
    _format("AWS access key", "KIA", rf"{_at_word_start('AKIA')}([A-Z0-9]{{16}})(?![A-Za-z0-9+/])"),
    _format("AWS access key", "SIA", rf"{_at_word_start('ASIA')}([A-Z0-9]{{16}})(?![A-Za-z0-9+/])"),
    _format("AWS secret key", "KIA", rf"AKIA[A-Z0-9]{{16}}[\s\"',:]{{1,40}}{_AWS_SECRET}"),
    Shape("AWS secret key", b"secret_access_key", _NAMED_AWS_SECRET, judge_format, any_case=True),
    _format("Azure storage key", "AccountKey=", rf"AccountKey=(?P<secret>{_BASE64}{{86}}==)"),
    _format("Google API key", "AIza", rf"{_at_word_start('AIza')}({_WORD}{{35,}})"),
    _format("Google OAuth token", "ya29.", rf"ya29\.({_WORD}{{50}}[\w.-]*)"),
    _format("Google OAuth secret", "GOCSPX-", rf"GOCSPX-({_WORD}{{28,}})"),
    _format("GitHub token", "gh", rf"gh[pousr]_({_PLAIN}{{36,}})"),
    _format("GitHub token", "github_pat_", r"github_pat_(\w{40,})"),
    _format("GitLab token", "glpat-", rf"glpat-({_WORD}{{20,}}(?:\.{_WORD}+)*)"),
    _format("Slack token", "xox", rf"xox[abeprs]-([0-9]{_WORD}{{20,}})"),
    _format("Slack webhook", "hooks.slack.com/", _SLACK_HOOK),
    _format("Stripe key", "k_live_", rf"[a-z]?k_live_({_PLAIN}{{20,}})"),
    _format("npm token", "npm_", rf"npm_({_PLAIN}{{36}})\b"),
    _format("PyPI token", "pypi-AgE", rf"pypi-AgE({_WORD}{{50,}})"),
    _format("Hugging Face token", "hf_", rf"hf_({_PLAIN}{{34}})\b"),
    _format("Groq key", "gsk_", rf"gsk_({_PLAIN}{{52,}})"),
    _format("xAI key", "xai-", rf"{_at_word_start('xai-')}({_PLAIN}{{60,}})"),
    _format("SendGrid key", "SG.", rf"SG\.({_WORD}{{22}}\.{_WORD}{{43,}})"),
    _format("DigitalOcean token", "_v1_", r"do[opr]_v1_([0-9a-f]{64})"),
    Shape("signed token", b".eyJ", _JWT, judge_token),
    Shape("bearer token", b"Bearer ", _BEARER, judge_token),
    Shape("key in a header", b"uthorization", _AUTHORIZATION, judge_token),
    Shape("password in a URL", b"://", r"""://[^\s/:@"]{0,200}+:(?P<secret>[^\s/@"]++)@""", judge_login),
    Shape("password in a command", b"curl ", _CURL, judge_login),
    Shape("password in XML", b"</password>", _XML_PASSWORD, judge_login),
    *(
        Shape("key or password", mark.encode(), ending + _ASSIGNMENT, judge_named, any_case=True)
        for mark, ending in NAME_ENDINGS.items()
    ),
)


# Most marks lie within a long word. Looking for them only there saves 28% of the time to scan source code.
_LONG_WORD = b"w" * 20
_AS_WORDS = bytes(ord("w" if re.match(rb"[\w.=+/-]", bytes([code])) else " ") for code in range(256))


def _long_words(content: bytes) -> bytes:
    outline, words, end = content.translate(_AS_WORDS) + b" ", bytearray(), 0
    while (start := outline.find(_LONG_WORD, end)) >= 0:
        end = outline.find(b" ", start)
        words += content[start:end]
    return bytes(words)


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def _matches(content: bytes) -> Iterator[tuple[int, int, int, Certainty, int]]:
    lowered, words = content.lower(), _long_words(content)
    for rank, (_, mark, pattern, judge, any_case, in_long_word) in enumerate(SHAPES):
        text = lowered if any_case else content
        if mark not in (words if in_long_word else text):
            continue
        position = 0
        while match := _compiled(pattern).search(text, position):
            if certainty := judge(content, match):
                start, position = match.span("secret" if "secret" in match.re.groupindex else 0)
                yield start, position, rank, certainty, match.start()
            else:  # a real one may lie within it, as in key="${API_KEY:-…}"
                position = max(match.start() + 1, match.end() - _MAX_RESCAN)


def scan(content: bytes) -> list[Secret]:
    """The secrets in `content`, in order. Those that overlap count as one."""
    found: list[Secret] = []
    best = (0, 0)
    for start, end, rank, certainty, shape_start in sorted(_matches(content)):
        secret = Secret(SHAPES[rank].kind, certainty, start, end, shape_start)
        if found and start < found[-1].end:
            other = found.pop()
            secret = secret if (certainty, -rank) > best else other
            secret = secret._replace(start=other.start, end=max(end, other.end))
            best = max(best, (certainty, -rank))
        else:
            best = (certainty, -rank)
        found.append(secret)
    return found


def scan_text(text: str) -> list[Secret]:
    return scan(text.encode("ascii", "replace"))  # one byte for each character, so the offsets hold


def find_secrets(text: str) -> list[SecretFinding]:
    """Which kinds of secret are on which lines, in order. A finding never holds the secret."""
    findings, line, counted_to = set(), 1, 0
    for start, kind in sorted((secret.shape_start, secret.kind) for secret in scan_text(text)):
        line += text.count("\n", counted_to, start)
        counted_to = start
        findings.add(SecretFinding(line, kind))
    return sorted(findings)


def with_article(kind: str) -> str:
    return f"{'an' if kind.startswith(('A', 'a', 'O', 'npm', 'xAI')) else 'a'} {kind}"
