"""Checks what `config add` is about to save, and says when each session will get it."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from containment import directories
from containment.errors import ContainmentError
from containment.host.denied_paths import check_not_denied
from containment.host.exposure import check_exposure
from containment.host.team_policy import load_ceiling
from containment.policy import values
from containment.policy.plan import Access
from containment.session.handle import Session
from containment.session.hatches.path_warnings import TOO_LARGE, path_warnings
from containment.session.record import State
from containment.text import plain
from containment.workspace.creation import first_few


def variable_names(words: Sequence[str]) -> list[str]:
    if any("=" in word for word in words):
        raise ContainmentError(
            "`config add env` takes only names, so that no secret is written to a file.",
            "Export the variable and name it. To store a value: containment config set env.NAME VALUE",
        )
    return [values.variable_name(word, values.ValueSource("")) for word in words]


def variable_notices(names: Sequence[str]) -> list[str]:
    unset = ", ".join(name for name in names if name not in os.environ)
    remark = "Each session gets your shell's value when it starts, and the agent can read it."
    return [f"{remark} Not set now: {unset}." if unset else remark]


def check_mounts(items: Sequence[object], repository: Path | None) -> list[str]:
    """Refuse a mount with which no session could start, and return warnings about risky ones."""
    remarks = []
    for item in items:
        mount = values.mount(item, values.ValueSource("", environment=os.environ))
        real, writable = Path(os.path.realpath(mount.source)), mount.access is Access.WRITE
        check_not_denied(load_ceiling(), mount.source)
        check_exposure(real, writable, checkout=[repository], private=directories.own_directories())
        if repository and mount.target.is_relative_to(repository):
            raise ContainmentError(
                f"{mount.target} is inside the project, so it cannot be mounted.",
                "Add an ignored file to `carry`, and a hidden one to `reveal`.",
            )
        if real.exists():
            remarks += [it for it in path_warnings(real, writable, checkout=[repository]) if it != TOO_LARGE]
        else:
            remarks.append(f"{mount.source} does not exist, and no session starts until it does.")
    return list(map(plain, remarks))


def apply_to_sessions(key: str, repository: Path | None) -> list[str]:
    """Apply a new setting to running sessions where possible, and return a notice of when each gets it."""
    sessions = [
        session
        for session in Session.all()
        if not repository or Path(session.record.repository).is_relative_to(repository)
    ]
    states = {session.name: session.state for session in sessions}
    running, kept = ([name for name in states if states[name] is it] for it in (State.RUNNING, State.KEPT))
    said = []
    if reached := [name for name in running if key in ("reveal", "carry") and _applies_now(Session(name))]:
        said.append(f"A running session ({first_few(reached)}) has it now.")
    if running := [name for name in running if name not in reached]:
        name = running[0] if len(running) == 1 else "NAME"
        how = f"containment stop {name}; containment resume {name}"
        said.append(f"A running session ({first_few(running)}) gets it after `{how}`.")
    if kept:
        said.append(f"A kept session ({first_few(kept)}) gets it at its next resume or exec.")
    return [" ".join(said)] if said else []


def _applies_now(session: Session) -> bool:
    with contextlib.suppress(ContainmentError):  # it has just ended, is suspended, or runs an older version
        return session.reveal_and_carry()
    return False
