"""Decides what of a session may be deleted, for its end, a merge, `prune` and `discard`.

A thing may go once it is shown to be saved, a copy of the person's or a cache, or a week after the person
has merged or discarded it. What is unknown or damaged stays.
"""

import time

from containment.errors import ContainmentError
from containment.events import Event
from containment.session import overlays
from containment.session.journal import JournalReader
from containment.session.record import Folder, Record, State
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.memory.store import MemoryStore
from containment.workspace.store import Store

WEEK = 7 * 86400
_REQUEST_LIFE = 90 * 86400


def unsaved(folder: Folder, record: Record) -> dict[str, list[str]]:
    """What the agent made that no checkpoint holds, and so no merge takes, by kind."""
    store = Store(folder.workspace)
    found = store.unsaved() if store.exists else {}
    edited = list(overlays.edited_by_hand(folder, record))
    return found | ({"dependencies": edited} if edited else {})


def is_surveyed(folder: Folder, record: Record) -> bool:
    """Whether the helper has looked at the worktree since anything last wrote there."""
    state = Store(folder.workspace).state
    return record.settled and not state.pending and (state.is_surveyed or not state.has_worktree)


def has_work(folder: Folder, record: Record, *, trust_merges: bool = True) -> bool:
    """Whether the session holds, or may hold, something that the person has not taken."""
    if not is_surveyed(folder, record) or folder.collected.exists() or MemoryStore(folder.memory).is_waiting:
        return True
    if has_edits_in_mirror(folder):
        return True
    if WorkspaceLayout(folder.workspace).remote_notices.exists() and not record.has_merged:
        return True  # not all came back from another machine, and a merge would have said so
    # Commits that the agent reset or amended away are drafts of the merged work, and are kept as long as it.
    kinds = unsaved(folder, record).keys() - ({"dropped"} if record.has_merged else set())
    return bool(kinds) or Store(folder.workspace).has_unmerged_work(trust_merges=trust_merges)


def has_edits_in_mirror(folder: Folder) -> bool:
    """Whether the person has made an edit in the session's mirror that has not come back."""
    if not folder.mirror.exists():
        return False
    from containment.workspace.mirror.mirror import has_edits  # late: see loading.py

    return has_edits(WorkspaceLayout(folder.workspace))


def may_drop_worktree(folder: Folder, record: Record) -> bool:
    """Whether the last checkpoint can restore the whole worktree."""
    return is_surveyed(folder, record) and not unsaved(folder, record)


def may_delete_now(folder: Folder) -> bool:
    """Whether `discard --now` needs no confirmation."""
    try:
        record = Record.load(folder)
        return not _holds_anything(folder, record) or was_discarded_by_person(folder, record)
    except ContainmentError:
        return False


def may_prune(folder: Folder, record: Record, *, keep_recent: bool) -> bool:
    """Whether it may be pruned. In its first week: only if it made nothing, and not with `keep_recent`."""
    if record.state == State.KEPT or not record.settled:
        return False
    if time.time() - record.updated < WEEK and (keep_recent or _ever_made_anything(folder, record)):
        return False
    if _awaits_pull_request(folder, record):
        return False
    return not _holds_anything(folder, record) or was_discarded_by_person(folder, record)


def is_unfinished(folder: Folder, record: Record) -> bool:
    """Whether a session that counts as finished has work after all.

    In its first week an undone merge does not count, since the person may only have stashed it.
    """
    is_recent = time.time() - record.updated < WEEK
    return has_work(folder, record, trust_merges=is_recent) and not was_discarded_by_person(folder, record)


def was_discarded_by_person(folder: Folder, record: Record) -> bool:
    """Whether the person ran `discard`. A session that made nothing has that state too."""
    last = None
    for entry in JournalReader(folder.journal).read() if record.state == State.DISCARDED else ():
        last = entry["event"] if entry["event"] in (Event.START, Event.DISCARD) else last
    return last == Event.DISCARD


def _awaits_pull_request(folder: Folder, record: Record) -> bool:
    """Whether reviewers may still ask for more: the checkout lacks the work of its pull request."""
    is_recent = record.state == State.MERGED and time.time() - record.updated < _REQUEST_LIFE
    return is_recent and folder.pull_request.exists() and bool(Store(folder.workspace).changes())


def _holds_anything(folder: Folder, record: Record) -> bool:
    return folder.held.exists() or has_work(folder, record, trust_merges=False)


def _ever_made_anything(folder: Folder, record: Record) -> bool:
    state = Store(folder.workspace).state
    lent = set(state.lent.values())
    was_saved = any(each.files or not lent.issuperset(each.git.tips()) for each in state.checkpoints)
    was_saved = was_saved or MemoryStore(folder.memory).has_decided
    was_saved = was_saved or folder.services.exists()  # a service's data
    return record.has_merged or was_saved or _holds_anything(folder, record)
