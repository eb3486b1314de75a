"""The temporary session in which a check runs: its files, and what it lacks of a new session's access."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from containment.errors import ContainmentError
from containment.events import Event
from containment.files import remove_tree
from containment.host.agents.catalog import known_providers
from containment.host.provisions import Provisions
from containment.policy.hatches import PROJECT_KINDS, parse_grant
from containment.policy.policy import Policy
from containment.sandbox.base import Confine
from containment.session.locked_session import LockedSession, take_lock
from containment.session.record import Folder, Record
from containment.text import counted, plain
from containment.workspace.checkout import Checkout
from containment.workspace.comparison import Comparison
from containment.workspace.git import Git
from containment.workspace.landing import LandingTarget, what_would_land
from containment.workspace.layout import ALTERNATES
from containment.workspace.selection import Selection
from containment.workspace.snapshot import CheckoutSnapshot

_MAX_LISTED = 50


def policy_for_check(policy: Policy, record: Record) -> tuple[Policy, list[str]]:
    """Take ways out, requests, alerts and model keys out of a session's policy. Returns notices too."""
    providers = (each for each in known_providers().values() if not each.needs_grant)
    keys = sorted(policy.environment.keys() & {name for each in providers for name in each.variables})
    notices = [f"A check gets no model keys, so it lacks {', '.join(keys)}."] if keys else []
    grants = tuple(each for each in policy.grants if parse_grant(each).kind in PROJECT_KINDS)
    if lacking := [each for each in policy.grants if each not in grants]:
        notices.append(f"A check gets no grants that lead outside, so it lacks: {', '.join(lacking)}.")
    return replace(
        policy,
        environment={name: value for name, value in policy.environment.items() if name not in keys},
        full_history=policy.full_history and record.has_full_history,  # as after a resume
        ask=False,
        hatches=policy.hatches.intersection(PROJECT_KINDS),
        grants=grants,
        budget=None,
        alert_command=(),
        desktop_alerts=False,
    ), notices


class _TemporarySession(LockedSession):
    def finish_run(self) -> None:
        """Save nothing of what the command wrote."""
        if self.workspace.remote:
            self.workspace.remote.abandon()


@dataclass(frozen=True)
class CheckJob:
    """What a check runs on, and the steps in which its start differs from a new session's."""

    folder: Folder  # of the temporary session
    work: Comparison
    selection: Selection
    target: LandingTarget

    @staticmethod
    def withhold_models(provisions: Provisions) -> None:
        """Remove the models' keys, hosts and ports. Those of package registries stay."""
        kept = [each for each in provisions.credentials if not each.is_for_model]
        gone = {each.placeholder for each in provisions.credentials} - {each.placeholder for each in kept}
        provisions.credentials, provisions.grants, provisions.model_ports = kept, [], []
        provisions.environment = {name: it for name, it in provisions.environment.items() if it not in gone}
        provisions.rules = [rule for rule in provisions.rules if not rule.is_for_model]

    @contextlib.contextmanager
    def session(self, record: Record, confine: Confine) -> Iterator[LockedSession]:
        try:
            with _TemporarySession(self.folder, take_lock(self.folder), record, confine) as locked:
                yield locked
        finally:
            with contextlib.suppress(OSError):  # the next check or `prune` tries again
                remove_tree(self.folder.root)

    def merge(
        self, checkout: Checkout, policy: Policy, locked: LockedSession, store: Git
    ) -> CheckoutSnapshot:
        """Work out what would land, in the new `store`. The journal tells the front end its digest."""
        work = self.work
        with (store.directory / ALTERNATES).open("ab") as alternates:
            alternates.write(os.fsencode(f"{work.layout.store}/objects\n"))
        with work:
            landing = what_would_land(work, self.selection, checkout, self.target, store, policy.reveal)
        locked.journal.emit(Event.CHECK, landing=landing.digest, conflicts=len(landing.conflicts))
        if not landing.conflicts:
            return landing.snapshot
        branch = self.target.branch
        place = f"the branch {branch}" if branch else "your checkout"
        listing = (f"{plain(each.path)}: {each.reason}" for each in landing.conflicts[:_MAX_LISTED])
        conflicts = counted(len(landing.conflicts), "conflict")
        switch = f"git switch {shlex.quote(branch)} && " if branch else ""
        raise ContainmentError(
            "\n".join([f"Nothing was checked: the work has {conflicts} with {place}.", *listing]),
            "Reject those changes in the review. Or bring the newer work in, for the agent to go on from:\n"
            f"{switch}containment sync {work.name}",
        )
