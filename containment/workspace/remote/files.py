"""One run's files on another machine: they go over at its start, and come back during it and at its end."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.inside.workspace.inventory import LIMITS, MAX_BYTES, WhyLeft
from containment.inside.workspace.nofollow import NoFollowFolder
from containment.inside.workspace.protocol import Area, FileSelection
from containment.sandbox.storage import RemoteEnded, Storage, Unreachable
from containment.text import plain
from containment.workspace.checkpointing import send_expected, take_checkpoint
from containment.workspace.creation import first_few
from containment.workspace.decisions import note_used
from containment.workspace.git import Git, explain_os_errors
from containment.workspace.helper import HelperClient, HelperLost, clipped
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.private_git import parse_refs
from containment.workspace.remote.away import AwayMark, save_notices
from containment.workspace.remote.connection import HelperConnection
from containment.workspace.remote.copying import SHOWN_AS, AreaFetcher, Lock, inventory_to_send, send_files
from containment.workspace.remote.restoring import advance_worktree
from containment.workspace.remote.sending import send_project
from containment.workspace.remote.withholding import LentHistory
from containment.workspace.state import Checkpoint, WorkspaceState
from containment.workspace.updates import finish_pending

_BESIDE_WORKTREE: tuple[Area, ...] = ("home", "output")
# The fewest seconds between two looks at an area. The git directory is fetched with the worktree.
_FOLLOWED: dict[Area, float] = {"home": 2, "output": 2, "tree": 5}
_LONGEST_PAUSE = 30
_LARGEST_FOLLOWED_INDEX = 2000  # files. A larger one waits for the end; what is staged comes all the same
_WORTH_TELLING = 2  # seconds
PATIENCE = 15  # seconds, for a connection or a deletion that a command waits for
_BURST, _STEADY_RATE = 256 << 20, 1 << 20  # bytes, and then bytes a second, for one that keeps changing
_LARGEST_NEW = 64 << 20  # a larger file waits for the end, or it would hold up the others
WHY_LEFT: dict[WhyLeft, str] = {
    "cache": "caches, which a tool can make again",
    "limit": f"past the limit of {LIMITS}",
    "unusable": "unreadable, too deep, or changing all the time",
}


def describe(checkpoint: Checkpoint) -> str:
    return f"checkpoint {checkpoint.id}, taken at {time.strftime('%X', time.localtime(checkpoint.time))}"


def release(storage: Storage) -> None:
    """Delete a storage, or leave it to `prune` if that takes long."""
    (thread := threading.Thread(target=storage.release, daemon=True)).start()
    thread.join(PATIENCE)


def searched_history(layout: WorkspaceLayout, progress: Callable[[str], object]) -> LentHistory:
    """Search the history for secrets, and tell the person if that takes long."""
    history = LentHistory(layout, WorkspaceState.load(layout))
    text = "Searching the git history for secrets, which stay on this machine. Later starts are quicker"
    (timer := threading.Timer(_WORTH_TELLING, progress, [text])).start()
    try:
        history.withheld  # noqa: B018
    finally:
        timer.cancel()
    return history


def prepare_git(
    helper: HelperClient, layout: WorkspaceLayout, history: LentHistory, commit: str | None
) -> bool:
    """Take secrets out of a git directory that an agent has had. Returns whether its index is plain."""
    if history.withheld:
        helper.ask(protocol.DropWithheld(sorted(history.withheld)))
    return is_index_plain(helper, layout, commit)


def is_index_plain(helper: HelperClient, layout: WorkspaceLayout, commit: str | None) -> bool:
    """Whether git's index can be made again, so that it need not travel: 5 MB for 50,000 files."""
    return bool(commit and helper.ask(protocol.ExamineIndex(commit), layout.absent.read_bytes()).is_plain)


class RemoteFiles:
    def __init__(
        self,
        storage: Storage,
        layout: WorkspaceLayout,
        folders: Mapping[Area, Path],
        lock: Lock,
        changed: threading.Event,
        *,
        is_new: bool,
    ) -> None:
        """`folders` are the areas on this machine. Whoever uses the helper holds `lock`."""
        self.storage, self._layout, self._folders, self._lock = storage, layout, folders, lock
        self.connection = HelperConnection(storage, changed, is_new=is_new)
        self.left: dict[Area, dict[str, WhyLeft]] = {}  # by the last `send` or fetch
        self._fetchers = {
            area: AreaFetcher(folder, self._selection(area, None, ["given"] * (area == "own")), lock)
            for area, folder in folders.items()
        }
        self._listed_for: tuple[str, FileSelection] | None = None  # when the worktree here was last listed
        self._saved_count = 0
        self._largest_followed_index: float = _LARGEST_FOLLOWED_INDEX
        self._fetching = {area: threading.Lock() for area in _FOLLOWED}
        self._never_followed, self._unfollowed = threading.Lock(), threading.Event()

    def send(
        self, history: LentHistory, *, is_plain: bool, given: Mapping[Area, Collection[str]]
    ) -> list[str]:
        """Fill the storage, and return notices. `is_plain` is said of the index; `given` is never a cache."""
        layout, helper = self._layout, self.connection.helper()
        state = WorkspaceState.load(layout)
        latest, files = state.checkpoints[-1], {}
        for area, folder in self._folders.items():
            selection = self._selection(area, state, ["index"] if area == "git" and is_plain else [])
            selection.kept += given.get(area, ())
            taken = inventory_to_send(folder, selection, self._saved(area, state))
            files[area], self.left[area] = taken.files, taken.left
        try:
            notices = send_project(helper, layout, history)
            send_files(helper, self._folders, files)
        except HelperLost:
            raise Unreachable(
                f"The connection ended before the session's files had reached {self.storage.where}.",
                "Try again. `containment doctor` checks the connection.",
            ) from None
        note_used(layout, state, latest.tree)
        index_of = latest.git.commit if is_plain else ""
        AwayMark(self.storage.key, self.storage.where, latest.tree, index_of or "").save(layout)
        return [
            *notices,
            *(f"Not sent to {self.storage.where}: {it}." for it in self.name_left("cache", "unusable")),
        ]

    def follow(self, notify: Callable[[str], object]) -> None:
        """From now on, fetch the files that no checkpoint has soon after they change."""
        if self._never_followed.acquire(blocking=False):
            for area in _FOLLOWED:
                threading.Thread(target=self._follow, args=(area, notify), name=area, daemon=True).start()

    def unfollow(self) -> None:
        """Stop that, and wait for a parcel that is on its way. Do not hold the helper's lock."""
        self._unfollowed.set()
        for lock in self._fetching.values():
            with lock:
                pass

    def fetch(self) -> None:
        """Bring all the files here up to date while the agent runs. Do not hold the helper's lock."""
        helper, should_stop = self.connection.helper(PATIENCE), self._unfollowed.is_set
        with explain_os_errors():
            for area in _BESIDE_WORKTREE:
                with self._fetching[area]:
                    self._fetch(area, helper, should_stop)
            with self._fetching["tree"], self._lock:
                if not should_stop():
                    self.checkpoint(helper, "fork")
                    self._largest_followed_index = math.inf  # or it might go while the fork copies it
                    self._fetch_worktree(helper, should_stop)

    def fetch_last(self, helper: HelperClient) -> None:
        """Take the last checkpoint and fetch all else, after `unfollow`."""
        try:
            self.checkpoint(helper, "end")
        finally:
            for area in _BESIDE_WORKTREE:  # the conversation is worth having without the checkpoint
                self._fetch(area, helper)
        self._fetch_worktree(helper)

    def checkpoint(self, helper: HelperClient, label: str) -> None:
        if WorkspaceState.load(self._layout).pending:
            finish_pending(helper, self._layout)
        take_checkpoint(helper, self._layout, label)

    def note_cut(self) -> Checkpoint:
        """Tell whoever looks at the work that it may be out of date. Returns the last checkpoint."""
        latest = WorkspaceState.load(self._layout).checkpoints[-1]
        text = f"This is the work as of {describe(latest)}, since {self.storage.where} cannot be reached."
        save_notices(self._layout, [text])
        return latest

    def note_reached(self) -> None:
        save_notices(self._layout, [])

    def close(self) -> None:
        """Disconnect, and leave the storage as it is."""
        self._unfollowed.set()
        self.connection.close()

    def abandon(self) -> None:
        """Delete the storage, where no work was done that is to be kept."""
        self.close()
        self._layout.away.unlink(missing_ok=True)
        release(self.storage)

    def name_left(self, *reasons: WhyLeft) -> Iterator[str]:
        """Yield a line for each of these reasons for which files did not travel."""
        for reason in reasons:
            left = ((area, path) for area, it in self.left.items() for path in it if it[path] == reason)
            if paths := clipped(SHOWN_AS[area] + path or "." for area, path in left):
                yield f"{first_few(paths)} ({WHY_LEFT[reason]})"

    def _selection(self, area: Area, state: WorkspaceState | None, skipped: list[str]) -> FileSelection:
        place = self.storage.place(area)
        points = [str(it.relative_to(place)) for it in self.storage.mount_points if place in it.parents]
        if not state or area != "tree":
            return FileSelection(area, [*points, *skipped], [])
        return FileSelection(area, [*points, ".git"], [*state.carried, *state.checkpoints[-1].skipped])

    def _saved(self, area: Area, state: WorkspaceState) -> Collection[str]:
        return Git.isolated(self._layout.store).listing(state.checkpoints[-1].tree) if area == "tree" else ()

    def _fetch(
        self,
        area: Area,
        helper: HelperClient,
        should_stop: Callable[[], bool] = bool,
        largest_new: int = MAX_BYTES,
    ) -> int:
        """Returns how many bytes travelled."""
        if should_stop():
            return 0
        moved = self._fetchers[area].fetch(helper, should_stop, largest_new)
        self.left[area] = self._fetchers[area].left
        return moved

    def _fetch_worktree(
        self, helper: HelperClient, should_stop: Callable[[], bool] = bool, *, is_following: bool = False
    ) -> int:
        """Bring the worktree and the git directory up to date. Returns how many bytes travelled."""
        layout, largest_new = self._layout, _LARGEST_NEW if is_following else MAX_BYTES
        with self._lock:
            state, mark = WorkspaceState.load(layout), AwayMark.load(layout)
            if is_following and state.pending:
                return 0
            send_expected(helper, Git.isolated(layout.store), state)  # or a new helper would list every file
        latest, selection = state.checkpoints[-1], self._selection("tree", state, [])
        advance_worktree(layout, mark, latest.tree)
        if self._listed_for != (latest.tree, selection):
            self._fetchers["tree"].list_here(selection, saved := self._saved("tree", state))
            self._listed_for, self._saved_count = (latest.tree, selection), len(saved)
        moved = sum(self._fetch(area, helper, should_stop, largest_new) for area in ("tree", "own"))
        with self._lock:
            if is_following and parse_refs(helper.ask(protocol.ReadRefs()).git, state.lent) != latest.git:
                return moved  # a checkpoint is about to bring those commits, and in fewer bytes
            skips_index = is_following and self._saved_count > self._largest_followed_index
            skips_index = skips_index or is_index_plain(helper, layout, latest.git.commit)
        if not skips_index or mark.index_of != latest.git.commit:
            mark.index_of = ""
            mark.save(layout)
            if skips_index:
                NoFollowFolder(str(layout.private)).remove("index", prune=False)  # it is made anew
        self._fetchers["git"].list_here(self._selection("git", state, ["index"] * skips_index))
        return moved + self._fetch("git", helper, should_stop, largest_new)

    def _fetch_followed(self, area: Area) -> int:
        helper, should_stop = self.connection.helper(), self._unfollowed.is_set
        with self._fetching[area]:
            if area == "tree" and not should_stop():
                return self._fetch_worktree(helper, should_stop, is_following=True)
            return self._fetch(area, helper, should_stop, _LARGEST_NEW if area == "home" else MAX_BYTES)

    def _follow(self, area: Area, notify: Callable[[str], object]) -> None:
        pause, failures, ahead = _FOLLOWED[area], 0, 0.0  # bytes ahead of the steady rate
        while not self._unfollowed.wait(pause):
            started, moved = time.monotonic(), 0
            try:
                with suppress(HelperLost, Unreachable):
                    moved, failures = self._fetch_followed(area), 0
            except RemoteEnded:
                return
            except (ContainmentError, OSError) as error:
                if (failures := failures + 1) == 2:  # a single one may be a race with the agent
                    what, cause = (
                        SHOWN_AS[area] or "Ignored and staged work",
                        ContainmentError.of(error).cause,
                    )
                    notify(f"{what} is not saved on this machine for now: {plain(cause)}")
            busy = time.monotonic() - started
            ahead = max(0, ahead + moved - _STEADY_RATE * (pause + busy))
            pause = min(max(_FOLLOWED[area], busy, (ahead - _BURST) / _STEADY_RATE), _LONGEST_PAUSE)
