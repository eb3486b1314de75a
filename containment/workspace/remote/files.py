"""One run's files on another machine: they go over at its start, and come back during it and at its end."""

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
from containment.workspace.checkpointing import take_checkpoint
from containment.workspace.creation import first_few
from containment.workspace.decisions import note_used
from containment.workspace.git import Git, explain_os_errors
from containment.workspace.helper import HelperClient, HelperLost, clipped
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote.away import AwayMark, save_notices
from containment.workspace.remote.connection import HelperConnection
from containment.workspace.remote.copying import SHOWN_AS, AreaFetcher, Lock, inventory_to_send, send_files
from containment.workspace.remote.restoring import advance_worktree
from containment.workspace.remote.sending import send_project
from containment.workspace.state import Checkpoint, WorkspaceState
from containment.workspace.updates import finish_pending

_FOLLOWED: tuple[Area, ...] = ("home", "output")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 30  # seconds between two looks at a followed area
PATIENCE = 15  # seconds, for a connection or a deletion that a command waits for
_BURST, _STEADY_RATE = 256 << 20, 1 << 20  # bytes, and then bytes a second, for one that keeps changing
_LARGEST_NEW_IN_HOME = 64 << 20  # a larger file waits for the end, or it would hold up the conversation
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
        self.left: dict[Area, dict[str, WhyLeft]] = {}  # by the last `send` or `fetch_*`
        self._fetchers: dict[Area, AreaFetcher] = {}
        self._fetching = {area: threading.Lock() for area in _FOLLOWED}
        self._never_followed, self._unfollowed = threading.Lock(), threading.Event()

    def send(self, *, is_plain: bool, given: Mapping[Area, Collection[str]]) -> list[str]:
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
            notices = send_project(helper, layout)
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
        """From now on, fetch HOME and the output soon after they change."""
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
        helper = self.connection.helper(PATIENCE)
        with explain_os_errors():
            for area in _FOLLOWED:
                self._fetch(area, helper, self._unfollowed.is_set)
            with self._lock:
                if not self._unfollowed.is_set():
                    self.checkpoint(helper, "fork")
                    self.fetch_worktree(helper)

    def checkpoint(self, helper: HelperClient, label: str) -> None:
        if WorkspaceState.load(self._layout).pending:
            finish_pending(helper, self._layout)
        take_checkpoint(helper, self._layout, label)

    def fetch_followed(self, helper: HelperClient) -> None:
        """Bring HOME and the output up to date, after `unfollow`."""
        for area in _FOLLOWED:
            self._fetch(area, helper, bool)

    def fetch_worktree(self, helper: HelperClient) -> None:
        """Bring the worktree and the git directory up to date, right after a checkpoint."""
        layout = self._layout
        state, mark = WorkspaceState.load(layout), AwayMark.load(layout)
        latest = state.checkpoints[-1]
        advance_worktree(layout, mark, latest.tree)
        is_plain = is_index_plain(helper, layout, latest.git.commit)
        if not is_plain or mark.index_of != latest.git.commit:
            mark.index_of = ""
            mark.save(layout)
            if is_plain:
                NoFollowFolder(str(layout.private)).remove("index", prune=False)  # it is made anew
        skipped: dict[Area, list[str]] = {"tree": [], "git": ["index"] * is_plain, "own": ["given"]}
        for area, paths in skipped.items():
            selection = self._selection(area, state, paths)
            fetcher = AreaFetcher(self._folders[area], selection, self._lock, self._saved(area, state))
            fetcher.fetch(helper)
            self.left[area] = fetcher.left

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
        self, area: Area, helper: HelperClient, should_stop: Callable[[], bool], largest_new: int = MAX_BYTES
    ) -> int:
        with self._fetching[area]:
            if should_stop():
                return 0
            if area not in self._fetchers:
                selection = self._selection(area, None, [])
                self._fetchers[area] = AreaFetcher(self._folders[area], selection, self._lock)
            moved = self._fetchers[area].fetch(helper, should_stop, largest_new)
            self.left[area] = self._fetchers[area].left
            return moved

    def _follow(self, area: Area, notify: Callable[[str], object]) -> None:
        pause, failures, ahead = float(_SHORTEST_PAUSE), 0, 0.0  # bytes ahead of the steady rate
        largest_new = _LARGEST_NEW_IN_HOME if area == "home" else MAX_BYTES
        while not self._unfollowed.wait(pause):
            started, moved = time.monotonic(), 0
            try:
                with suppress(HelperLost, Unreachable):
                    moved = self._fetch(area, self.connection.helper(), self._unfollowed.is_set, largest_new)
                    failures = 0
            except RemoteEnded:
                return
            except (ContainmentError, OSError) as error:
                if (failures := failures + 1) == 2:  # a single one may be a race with the agent
                    cause = plain(ContainmentError.of(error).cause)
                    notify(f"{SHOWN_AS[area]} is not saved on this machine for now: {cause}")
            busy = time.monotonic() - started
            ahead = max(0, ahead + moved - _STEADY_RATE * (pause + busy))
            pause = min(max(_SHORTEST_PAUSE, busy, (ahead - _BURST) / _STEADY_RATE), _LONGEST_PAUSE)
