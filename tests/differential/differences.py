"""Every way in which what reaches the model inside may differ from outside, with its reason."""

import os
import pwd
import re
from typing import NamedTuple

AGENTS = ("claude", "codex", "gemini", "opencode")


class Difference(NamedTuple):
    """Text that fits `pattern` is not compared. `{home}` is the made-up HOME, `{secret}` any in it."""

    reason: str
    pattern: str
    agents: tuple[str, ...] = AGENTS


DIFFERENCES = (
    Difference(
        "A section at the end of its instructions tells the agent where it is, and how to ask for more.",
        r"# You are in a sandbox\n(?:.*\n){4}(?:- `.*\n)+",
    ),
    Difference("A line's secret is taken out.", r"(?m)^.*(?:{secret}|withheld-by-containment).*$"),
    Difference("HOME is another folder.", r"{home}|/home/sandbox"),
    Difference(
        "The session has a branch of its own.", r"(?<=Current branch: )(?:main|containment/\S+)", ("claude",)
    ),
    Difference(
        "Telemetry is off, and with it Claude Code's feature flags, so it adds two cautions to its prompt.",
        r" - Text inside <pasted_content> tags .*\n|You must treat information you learn about the user .*\n",
        ("claude",),
    ),
    Difference(
        "A linked file comes in as a copy, so what it imports from beside it lies beside the copy.",
        r"/(?:dotfiles/|\.)claude(?=/beside\.md)",
        ("claude",),
    ),
    Difference(
        "The project's listing lacks .git, which is a file in a worktree, and other agents' ignored files.",
        r".*───(?:\.git|\.codex|mine)/\.\.\.\n",
        ("gemini",),
    ),
    Difference(
        "The shell inside is bash, whatever the person's login shell.",
        r"<shell>\w+|`/\S+(?= -lc)",
        () if pwd.getpwuid(os.getuid()).pw_shell == "/bin/bash" else ("codex",),
    ),
)

# These differ between any two runs, outside too: fields that the model does not read, and words that it does.
BOOKKEEPING = {
    "id",
    "call_id",
    "tool_use_id",
    "turn_id",
    "create_time",
    "metadata",
    "client_metadata",
    "prompt_cache_key",
}
_CHANCE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|cch=\w+|(Chunk ID|Wall time|Process Group PGID): .*"
    r"|(Today's date|<current_date>).*"
)


def comparable(text, differences, home):
    text = _CHANCE.sub("…", re.sub(r"\n\s*\n", "\n", text))
    secrets = "|".join(map(re.escape, home.planted.secrets.values()))
    for difference in differences:
        text = re.sub(
            difference.pattern.replace("{home}", re.escape(str(home.path))).replace("{secret}", secrets),
            "",
            text,
        )
    return text.splitlines()
