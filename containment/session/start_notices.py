"""Chooses the notices that a start shows: all news and warnings, and the rest only if they have changed."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from containment.events import Emit, Event
from containment.host.survey import Survey
from containment.policy.left_out import LeftOut, LeftOutView, start_line, views
from containment.session import shown_notices
from containment.session.shown_notices import StartReport
from containment.session.start_request import StartRequest
from containment.workspace.checkout import Checkout

MAX_JOURNALLED = 5000  # of the things left out, in the journal. A project decides how many there are.
_OTHER_COMMANDS = ""  # in place of an agent's name: the commands of `exec`


def choose_notices(
    request: StartRequest, found: Survey, own_agent: str, news: Sequence[str], emit: Emit
) -> StartReport:
    """Journal every notice, and pick those to show. `own_agent` is the session's; `exec` runs others."""
    given, root = found.provisions, request.checkout.root
    always = dict.fromkeys([*news, *given.warnings])
    standing = {
        text: shown_notices.digest(text)
        for text in (*request.standing_notices, *given.notices)
        if text not in always
    }
    for text in (*always, *standing):
        emit(Event.NOTICE, text=text)
    everything = journal_left_out(given.left_out, request.checkout, emit) if given.left_out else []
    things = {_digest(thing): thing for thing in everything[:MAX_JOURNALLED]}

    is_other_command = found.agent != own_agent
    files = _files(
        root, [_OTHER_COMMANDS, own_agent] if is_other_command else [own_agent], request.at_terminal
    )
    stored = list(map(shown_notices.load, files))
    known = set().union(*stored)
    new = [thing for mark, thing in things.items() if mark not in known]
    whole = shown_notices.digest(len(everything), *sorted(things))
    # Another command's list lacks the agent's own things, which is no change.
    has_changed = bool(new if is_other_command else things and whole not in known)
    marks = {*standing.values(), *things, *([whole] if things else [])}
    return StartReport(
        notices=[*always, *(text for text, mark in standing.items() if mark not in known)],
        unchanged=[text for text, mark in standing.items() if mark in known],
        left_out=start_line(len(everything), new + everything[MAX_JOURNALLED:]) if has_changed else "",
        explain=_explain_command(request),
        record=files[0] if marks != stored[0] else "",
        digests=list(marks),
    )


def journal_left_out(things: Sequence[LeftOut], checkout: Checkout, emit: Emit) -> list[LeftOutView]:
    found = views(things, checkout.root, checkout.directory)
    emit(Event.LEFT_OUT, count=len(found), things=found[:MAX_JOURNALLED])
    return found


def _digest(thing: LeftOutView) -> str:
    """Identify a thing that is left out. Its flag is no part of that, as it depends on the start folder."""
    return shown_notices.digest(thing["what"], thing["reason"], thing["command"], thing["advice"])


def _files(root: Path, agents: Sequence[str], at_terminal: bool) -> list[str]:
    """The records that count for this start, its own first. A script's record counts only for scripts."""
    audiences = ["terminal"] if at_terminal else ["script", "terminal"]
    return [shown_notices.digest(str(root), agent, audience) for agent in agents for audience in audiences]


def _explain_command(request: StartRequest) -> str:
    """The `explain` command that lists what this start leaves out."""
    options = request.options
    flags = [f"--{name}={options[name]}" for name in ("level", "backend", "image") if name in options]
    flags += ["--offline"] if options.get("offline") else []
    return shlex.join(["containment", "explain", *flags, request.command[0]])
