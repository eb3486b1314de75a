"""Runs `containment check` for the review, as a process of its own that may outlast the TUI."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.host.config import load_policy
from containment.policy.ceiling import NO_CEILING
from containment.session import control, messages
from containment.session.check.folders import check_folder
from containment.session.check.result import CheckResult
from containment.session.handle import Session
from containment.tui.child_command import own_command, without_prefixes
from containment.workspace.review import Review
from containment.workspace.selection import Selection
from containment.workspace.store import Store


def has_setting(session: Session) -> bool:
    root = Store(session.folder.workspace).project().root
    return bool(load_policy(root, session.record.options, NO_CEILING)[0].check)


def run_check(session: Session, review: Review, selection: Selection, command: Sequence[str]) -> str:
    """Wait for a check of what the review shows. If it stored no result, returns why."""
    shown = {
        "checkpoint": review.checkpoint.id,
        "trees": [review.base, review.tree],
        "files": list(selection.rejected_files),
        "hunks": list(selection.rejected_hunks),
    }
    words = ["check", "--from-review", session.name, *(["--", *command] if command else [])]
    began = time.time()
    try:
        with tempfile.TemporaryFile() as errors:
            status = subprocess.run(
                own_command(words),
                input=json.dumps(shown).encode(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            ).returncode
            errors.seek(0)
            said = without_prefixes(errors.read().decode(errors="replace"))
    except (OSError, ValueError) as error:
        return str(error)
    if (result := CheckResult.load(session.folder)) and result.started >= began:
        return ""
    return said or f"containment ended with status {status}, and did not say why."


def stop_check(result: CheckResult) -> None:
    try:
        control.call(check_folder(result.sandbox).control, messages.StopSession())
    except control.NotRunning:
        raise ContainmentError("The check is just starting or ending.", "Try again in a moment.") from None
