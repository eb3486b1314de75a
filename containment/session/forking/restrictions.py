"""Works out a fork's options, so that it may do no more than its original was started with."""

from typing import Any

from containment.errors import ContainmentError
from containment.policy.hatches import KEPT_KINDS
from containment.session.handle import Session
from containment.session.past_access import blocked_hosts, granted_by_settings
from containment.session.record import Folder, Record
from containment.session.spend.totals import SpendTotals
from containment.workspace.creation import first_few


def options_for_fork(original: Folder, record: Record) -> tuple[dict[str, Any], list[str]]:
    """Add the hosts that the person blocked, and take back a granted budget. Returns notices too."""
    options, notices = dict(record.options), []
    if blocked := blocked_hosts(original):
        options["deny"] = list(dict.fromkeys([*options.get("deny", ()), *blocked]))
        notices.append(f"What you blocked in {original.name} stays blocked in the fork: {', '.join(blocked)}")
    if (totals := SpendTotals.load(original, record)) and totals.budget_before_grant:
        options["budget"] = totals.budget_before_grant
        notices.append(f"The fork's budget is {totals.budget_before_grant}, as before you raised it.")
    return options, notices


def grants_left_behind(original: Session) -> list[str]:
    """A notice about the open grants that the fork will lack, since its agent remembers having them."""
    try:
        grants = original.grants()
    except ContainmentError:  # the fork does not depend on it
        return []
    left = {(it["kind"], it["target"]) for it in grants if it["kind"] not in KEPT_KINDS}
    if not (names := sorted(map(" ".join, left and left - granted_by_settings(original.folder)))):
        return []
    return [f"Not granted in the fork: {first_few(names)}. Its agent can ask again."]
