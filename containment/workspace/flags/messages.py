"""Flags risky text in a commit message, which would be committed in the person's name."""

import re

from containment.policy.lookalikes import Certainty
from containment.policy.secrets import scan_text
from containment.workspace.creation import first_few
from containment.workspace.flags.change import Flag, FlagKind

_PATH = "commit message"
# Only the first group of these three is quoted. It has no room for a secret.
_TRAILER = re.compile(
    r"(?im)^[ \t]*((?:[a-z]{1,12}-){1,4}by|cc|on-behalf-of|reviewers?|change-id|depends-on|release-as)"
    r"[ \t]*:[ \t]*\S"
)
_CLOSING = re.compile(
    r"(?im)^[ \t]*(close[sd]?|fix(?:e[sd])?|resolve[sd]?):?[ \t]+"
    r"(?:(?:[\w./-]*#|gh-|https?://\S+/issues/)\d+)"
)
_SERVICES = r"ci|cd|actions|azp|az(?:ure)?pipelines|appveyor|travis(?:[ -]?ci)?|circle(?:ci)?|netlify|vercel"
_CI_SWITCH = re.compile(
    rf"(?im)(\[(?:(?:skip|no)[ _-](?:{_SERVICES}|tests?|checks?)|(?:{_SERVICES})[ _-]skip)\]"
    r"|\*\*\*no_ci\*\*\*|^skip-checks(?=:[ \t]*true))"
)
# A forge credits the address and a reader the name, so both have to be an agent's.
_AGENT_AS_AUTHOR = re.compile(
    r"(?im)^co-authored-by: *(?:claude|(?:openai )?codex|opencode|aider|cursor|gemini|(?:github )?copilot)"
    r"[^<>\n]{0,80}<(?:noreply@(?:anthropic\.com|openai\.com|opencode\.ai|google\.com)|codex@openai\.com"
    r"|(?:aider|noreply)@aider\.chat|cursoragent@cursor\.com|copilot@github\.com"
    r"|(?:175728472|198982749|223556219)\+copilot@users\.noreply\.github\.com)>[ \t\r]*$"
)


def message_flags(message: str) -> list[Flag]:
    """Flag secrets, trailers that speak for others or act on the forge, and switches that skip CI."""
    flags = []
    # Prose often has a word where a password would stand.
    if found := next((it for it in scan_text(message) if it.certainty >= Certainty.LIKELY), None):
        line = message.count("\n", 0, found.shape_start) + 1
        text = f"holds what looks like a secret ({found.kind}), in line {line:,}"
        flags.append(Flag(_PATH, FlagKind.SECRET, text))
    rest = _AGENT_AS_AUTHOR.sub("", message.strip())
    # A subject such as "Fix #12: …" is how people name their work, and no trailer.
    if trailers := _named(_TRAILER, rest) + _named(_CLOSING, rest.partition("\n")[2]):
        text = f"speaks for someone, or acts on your forge: {first_few(trailers)}"
        flags.append(Flag(_PATH, FlagKind.TRAILER, text))
    if switches := _named(_CI_SWITCH, message):
        flags.append(Flag(_PATH, FlagKind.CI, f"tells your CI to skip its checks: {first_few(switches)}"))
    return flags


def _named(pattern: re.Pattern[str], text: str) -> list[str]:
    return list(dict.fromkeys(pattern.findall(text)))
