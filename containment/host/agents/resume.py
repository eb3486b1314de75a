"""Builds the command line that makes an agent resume its last conversation."""

from collections.abc import Sequence

from containment.host.agents.catalog import profile_for
from containment.policy.profiles import Resume

# The host must not read the session's HOME, so the newest conversation is looked up inside.
_WITH_NEWEST = (
    "newest=$(cd && ls -t $1 2>/dev/null | head -n 1); words=$2; shift 2; "
    'exec "$@" ${newest:+$words "$(basename "${newest%.*}")"}'
)


def _split_arguments(resume: Resume, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `arguments` into the options to repeat on a resume, with their values, and all other words."""
    kept: list[str] = []
    others: list[str] = []
    values = 0
    for word in arguments:
        if word == "--":
            break
        name, equals, _ = word.partition("=")
        if name in resume.options or name in resume.lists or name in resume.switches:
            kept.append(word)
            most = 1 if name in resume.options else len(arguments)
            values = 0 if equals or name in resume.switches else most
        elif values and not word.startswith("-"):
            kept.append(word)
            values -= 1
        else:
            others.append(name)
            values = 0
    return kept, others


def resume_command(resume: Resume, start: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """The command that resumes, or the original if none can. `start` is the program and its fixed options."""
    if not resume.arguments:
        return [*start, *arguments]
    kept = _split_arguments(resume, arguments)[0]
    if not resume.conversations:
        return [*start, *resume.arguments, *kept]
    lookup = ["/bin/sh", "-c", _WITH_NEWEST, "resume", resume.conversations, " ".join(resume.arguments)]
    return [*lookup, *start, *kept]


def wants_resume(command: Sequence[str]) -> bool:
    """Whether this is the agent's own way to ask for its last conversation, such as `claude -c`."""
    if not (profile := profile_for(command[0]) if command else None):
        return False
    return not set(profile.resume.asked_by).isdisjoint(_split_arguments(profile.resume, command[1:])[1])
