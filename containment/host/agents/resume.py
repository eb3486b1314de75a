"""Command lines that go on with a conversation."""

from collections.abc import Sequence

from containment.host.agents.catalog import profile_for
from containment.policy.profiles import Resume


def _sort(resume: Resume, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The options that are worth repeating, with their values, and all other words."""
    kept: list[str] = []
    others: list[str] = []
    values = 0
    for word in arguments:
        if word == "--":
            break
        name, equals, _ = word.partition("=")
        if name in resume.options or name in resume.lists or name in resume.switches:
            kept.append(word)
            values = (
                0 if equals or name in resume.switches else 1 if name in resume.options else len(arguments)
            )
        elif values and not word.startswith("-"):
            kept.append(word)
            values -= 1
        else:
            others.append(name)
            values = 0
    return kept, others


def resumed_arguments(resume: Resume, arguments: Sequence[str]) -> list[str]:
    """An agent with no way to resume is started as it was before."""
    if not resume.arguments:
        return list(arguments)
    return [*resume.arguments, *_sort(resume, arguments)[0]]


def wants_resume(command: Sequence[str]) -> bool:
    """Whether this is the agent's own way to ask for its last conversation, such as `claude -c`."""
    profile = profile_for(command[0]) if command else None
    return profile is not None and not set(profile.resume.asked_by).isdisjoint(
        _sort(profile.resume, command[1:])[1]
    )
