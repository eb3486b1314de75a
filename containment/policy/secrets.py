"""Finds well-known kinds of key in text. Only shapes that little else has, so an alarm is worth reading."""

import re
from typing import NamedTuple

_WORD = "[A-Za-z0-9_-]"
_PLAIN = "[A-Za-z0-9]"
# Each begins with fixed text, which the matcher skips to quickly, and no repeat is unbounded.
_SHAPES = (
    (
        "private key",
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[\s\"'+,#>*]|\\[rn]|[A-Za-z-]{1,20}: [^\n\\]{1,80}+){0,200}+([A-Za-z0-9+/]{40,64})",
    ),
    ("private key", r"PuTTY-User-Key-File-[23]: [a-z][a-z0-9-]{5,30}\s{1,2}(Encryption: [a-z]{3})"),
    ("age key", r"AGE-SECRET-KEY-1([0-9A-Z]{58})"),
    ("Anthropic key", rf"sk-ant-[a-z]{{3,5}}[0-9]{{2}}-({_WORD}{{32,200}})"),
    ("OpenRouter key", r"sk-or-v1-([0-9a-f]{64})"),
    ("OpenAI key", rf"sk-(?:(?:proj|svcacct|admin)-({_WORD}{{40,200}})|({_PLAIN}{{48}})(?!{_WORD}))"),
    ("AWS access key", r"AKIA([A-Z0-9]{16})(?![A-Za-z0-9+/])"),
    ("AWS access key", r"ASIA([A-Z2-7]{16})(?![A-Za-z0-9+/])"),
    ("AWS secret key", r"secret_access_key[\"' ]{0,3}[=:][\"' ]{0,3}([A-Za-z0-9/+]{40})(?![A-Za-z0-9/+])"),
    ("AWS secret key", r"SECRET_ACCESS_KEY[\"' ]{0,3}[=:][\"' ]{0,3}([A-Za-z0-9/+]{40})(?![A-Za-z0-9/+])"),
    ("Azure storage key", r"AccountKey=([A-Za-z0-9+/]{86})=="),
    ("Google API key", rf"AIza({_WORD}{{35}})(?!{_WORD})"),
    ("Google OAuth token", rf"ya29\.({_WORD}{{50,200}})"),
    ("Google OAuth secret", rf"GOCSPX-({_WORD}{{28}})"),
    ("GitHub token", rf"gh[pousr]_({_PLAIN}{{36,200}})"),
    ("GitHub token", r"github_pat_([A-Za-z0-9_]{60,200})"),
    ("GitLab token", rf"glpat-({_WORD}{{20,200}})"),
    ("Slack token", r"xox[abeprs]-([0-9]{8,14}-[A-Za-z0-9-]{16,200})"),
    ("Slack webhook", rf"hooks\.slack\.com/services/T[A-Z0-9]{{8,12}}/B[A-Z0-9]{{8,12}}/({_PLAIN}{{24}})"),
    ("Stripe key", rf"sk_live_({_PLAIN}{{24,200}})"),
    ("Stripe key", rf"rk_live_({_PLAIN}{{24,200}})"),
    ("npm token", rf"npm_({_PLAIN}{{36}})(?!{_WORD})"),
    ("PyPI token", rf"pypi-AgE({_WORD}{{50,200}})"),
    ("Hugging Face token", rf"hf_({_PLAIN}{{34}})(?!{_WORD})"),
    ("Groq key", rf"gsk_({_PLAIN}{{52}})"),
    ("SendGrid key", rf"SG\.({_WORD}{{22}}\.{_WORD}{{43}})"),
    ("DigitalOcean token", r"do[opr]_v1_([0-9a-f]{64})"),
)
_FEWEST_DISTINCT = 8  # fewer different characters make a stand-in, such as xxxx or 0000


class Finding(NamedTuple):
    line: int  # from 1
    kind: str


def _is_real(text: str, match: re.Match[str]) -> bool:
    random_part = match[match.lastindex or 0]
    before = text[max(0, match.start() - 2) : match.start()]
    within_word = match[0][0].isalnum() and before[-1:].isalnum() and not before.startswith("\\")
    return not within_word and "EXAMPLE" not in random_part and len(set(random_part)) >= _FEWEST_DISTINCT


def find_secrets(text: str) -> list[Finding]:
    """Each kind once for each line, in order. A finding never holds the secret."""
    places = sorted(
        (match.start(), kind)
        for kind, shape in _SHAPES
        for match in re.finditer(shape, text)
        if _is_real(text, match)
    )
    findings, line, counted_to = set(), 1, 0
    for start, kind in places:
        line += text.count("\n", counted_to, start)
        counted_to = start
        findings.add(Finding(line, kind))
    return sorted(findings)
