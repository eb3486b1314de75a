"""Creates, saves and changes a session's files, for the process that holds the session's lock."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.inside.workspace import protocol
from containment.inside.workspace.areas import AreaWriter
from containment.inside.workspace.entries import is_relative
from containment.inside.workspace.protocol import WriteFile
from containment.policy.plan import Access, Mount
from containment.sandbox.base import Confine
from containment.sandbox.storage import RemoteEnded, Storage, Unreachable
from containment.workspace import copies, creation, updates
from containment.workspace.checkout import Checkout
from containment.workspace.checkpointing import send_expected, take_checkpoint, try_thinning
from containment.workspace.export import write_export
from containment.workspace.git import Git, explain_os_errors
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.layout import ALTERNATES, HISTORY, PRIVATE_GIT, WorkspaceLayout
from containment.workspace.private_git import quoted
from containment.workspace.secret_files import matches
from containment.workspace.state import Checkpoint, WorkspaceState
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.workspace.remote.files import RemoteFiles

Result = TypeVar("Result")
CUT_OFF = (HelperLost, Unreachable, RemoteEnded)
_PATIENCE = 3  # seconds, for a connection to another machine to come back


def _relative(path: str | Path) -> str:
    if not is_relative(str(path)):
        raise ContainmentError(
            f"{str(path)!r} is not a path below its folder.", "Write it without / or .. in front."
        )
    return str(path)


class Workspace:
    """A session's worktree, with the helper that reads it. Methods block, and any thread may call them."""

    def __init__(self, folder: Path, confine: Confine, *, home: Path, output: Path) -> None:
        self._layout = layout = WorkspaceLayout(folder)
        self.worktree, self._confine = layout.tree, confine
        self._folders: dict[protocol.Area, Path] = {"tree": layout.tree, "git": layout.private}
        self._folders |= {"own": layout.own, "home": home, "output": output}
        self._lock, self._changed = threading.RLock(), threading.Event()
        self._helper: HelperClient | None = None
        self._is_closed = self._is_untouched = self._is_new = False
        self._last_full_tree: list[str] = []  # not thinned, since the person may be about to use it
        self.remote: RemoteFiles | None = None  # while the files are on another machine
        self._has_tried = False  # to fetch them. Work that was left behind is tried once for each command
        self._shared = layout, self._folders, self._lock, self._changed  # with `remote`
        self._given: dict[protocol.Area, list[str]] = {}  # the paths that `prepare` wrote
        self.notify: Callable[[str], object] = str  # takes each notice about those files
        self.set_aside: Callable[[WorkspaceLayout], object] = str  # may take a worktree that is to be deleted

    def create(self, checkout: Checkout, name: str, **options: Any) -> list[str]:
        """Make the workspace, with the options of `creation.create`. Returns notices for the person."""
        with self._lock, explain_os_errors():
            if self._layout.folder.resolve().is_relative_to(checkout.root):
                raise ContainmentError(
                    f"containment keeps its sessions inside this project, at {self._layout.folder.parent}.",
                    "Set XDG_STATE_HOME to a folder outside it.",
                )
            self._make_folders()
            self._is_untouched = self._is_new = True
            return creation.create(self._layout, checkout, name, **options)

    def move_to(self, root: Path) -> None:
        """Record that the project has moved to `root`."""
        with WorkspaceState.changing(self._layout) as state:
            state.root = str(root)

    def start_helper(self) -> None:
        """Start the helper ahead of its first use, without waiting for it."""
        with self._lock, explain_os_errors():
            self._running_helper()

    @contextmanager
    def being_copied_from(self, original: WorkspaceLayout) -> Iterator[None]:
        """Let the helper read the original's trees meanwhile. With 50,000 files, that saves a fork 12%."""
        with self._lock, explain_os_errors(), ThreadPoolExecutor(1) as pool:
            helper, git = self._running_helper(), Git.isolated(original.store)
            sent = pool.submit(send_expected, helper, git, WorkspaceState.load(original), is_early=True)
            yield
            if not sent.exception():  # or else the first checkpoint sends them
                helper.ask(protocol.ApplyExpected())

    def prepare(
        self,
        mount_points: Sequence[Path] = (),
        home_files: Mapping[str, bytes] | None = None,
        first_home_files: Mapping[str, bytes] | None = None,
        *,
        home_points: Sequence[Path] = (),
        home_file_points: Sequence[Path] = (),
        in_place: bool = False,
        injected: copies.InjectedFiles | None = None,
        hooks: str | None = None,
    ) -> None:
        """Get the worktree, its git directory and HOME ready. Call it before every start.

        `first_home_files` replace nothing. `in_place` is for a backend without mounts, which uses folders
        where they lie. `injected` go to ignored paths, and never merge. `hooks` is git's core.hooksPath.
        """
        points = [_relative(point) for point in mount_points]
        with self._lock, explain_os_errors():
            helper = self._helper_for_start()
            layout, state = self._layout, WorkspaceState.load(self._layout)
            self._given = {
                "tree": [*(injected or ())],
                "home": [*(home_files or ()), *(first_home_files or ())],
            }
            if points != state.mount_points:
                with WorkspaceState.changing(layout) as state:
                    state.mount_points = points
            helper.ask(protocol.MakePaths("tree", [*points, state.directory]))
            in_home = (list(map(_relative, each)) for each in (home_points, home_file_points))
            helper.ask(protocol.MakePaths("home", *in_home))
            gitfile = os.fsencode(f"gitdir: {layout.private}\n")
            helper.ask(WriteFile("tree", ".git"), gitfile if in_place else creation.host_gitfile(layout))
            history = layout.history if in_place else HISTORY
            helper.ask(WriteFile("git", ALTERNATES), os.fsencode(f"{history}\n"))
            # Claude Code trusts a gitfile only if the git directory names its worktree in turn.
            core = {"worktree": str(layout.tree) if in_place else state.root, "hooksPath": hooks}
            helper.ask(protocol.ConfigureGit({name: quoted(value) for name, value in core.items() if value}))
            for first, files in ((False, home_files), (True, first_home_files)):
                for name, content in (files or {}).items():
                    helper.ask(WriteFile("home", _relative(name), only_if_new=first), content)
            copies.inject(helper, layout, state, injected or {})
            if self._helper:
                self._helper.expects = None  # send it again, so that scans skip the injected files

    def reveal_and_carry(self, checkout: Checkout, reveal: Sequence[str], carry: Sequence[str]) -> None:
        """Bring in the files that these settings name and the session lacks. The agent may be running."""
        with self._lock, explain_os_errors():
            layout, state = self._layout, WorkspaceState.load(self._layout)
            if (is_new := list(reveal) != state.reveal) or copies.new_matches(checkout, state, carry, reveal):
                self._with_helper(lambda helper: copies.carry_later(helper, layout, checkout, carry, reveal))
            if is_new or not state.omitted or any(matches(it, reveal) for it in state.omitted.hidden):
                self._with_helper(lambda helper: updates.reveal(helper, layout, checkout, reveal))

    def mounts(self, read_only: bool) -> list[Mount]:
        layout, root = self._layout, Path(WorkspaceState.load(self._layout).root)
        access = Access.READ if read_only else Access.WRITE
        return [
            Mount(layout.tree, root, access, "the session's worktree", area="tree"),
            Mount(layout.gitfile, root / ".git", Access.READ, "names the private git directory"),
            Mount(layout.private, PRIVATE_GIT, access, "the session's private git directory", area="git"),
            Mount(layout.history, HISTORY, Access.READ, "the lent history", area="history"),
        ]

    def send_to(self, storage: Storage, progress: Callable[[str], object] = str) -> list[str]:
        """Fill a storage on another machine and work on that, after `prepare`. Returns notices."""
        from containment.workspace.remote import files, returning  # noqa: F401  # late: see session/preload.py

        with self._lock, explain_os_errors():
            commit = None if self._is_new else self.checkpoint("start").git.commit
            history = files.searched_history(self._layout, progress)
            is_plain = self._is_new or files.prepare_git(self._local_helper(), self._layout, history, commit)
            self._stop_helper()
            self.remote = files.RemoteFiles(storage, *self._shared, is_new=True)
            return self.remote.send(history, is_plain=is_plain, given=self._given)

    def bring_back(self) -> None:
        """If the files are on another machine, fetch what can be reached, and work here from now on."""
        if not self._layout.away.exists() and (self._has_tried or not self.has_left_work):
            return
        from containment.workspace.remote import files, returning  # late: a local session needs none

        if remote := self.remote:
            remote.unfollow()
        with self._lock, explain_os_errors():
            is_retry, self._has_tried = not self._has_tried and returning.try_again(self._layout), True
            if self._layout.away.exists():
                remote, self.remote = self.remote, None
                if not remote and (storage := returning.storage_of(self._layout)):
                    remote = files.RemoteFiles(storage, *self._shared, is_new=False)
                helper = self._repaired_local_helper
                for notice in returning.bring_back(remote, self._layout, helper, is_retry=is_retry):
                    self.notify(notice)
        self._changed.set()

    @property
    def has_left_work(self) -> bool:
        """Whether the last run's machine could not be reached at its end, and may still have work."""
        return self._layout.left_behind.exists()

    def give_up_left_work(self) -> None:
        self._layout.left_behind.unlink(missing_ok=True)

    def take_notices(self) -> list[str]:
        """Return, once, the notices about what the last run left on another machine."""
        return self._layout.read_remote_notices(forget=True)

    def write_home(self, name: str, content: bytes) -> None:
        with self._lock, explain_os_errors():
            self._running_helper().ask(WriteFile("home", _relative(name)), content)

    def remove_home(self, name: str) -> None:
        with self._lock, explain_os_errors():
            self._running_helper().ask(protocol.RemoveHomeFile(_relative(name)))

    def memory_files(self, path: str) -> list[tuple[str, bytes, str]]:
        """Read a memory file or folder in HOME: each file's name, content and problem (`memory.read`)."""
        with self._lock, explain_os_errors():
            reply = self._running_helper().stream(protocol.ReadMemory(_relative(path)))
            return [
                (it.name, data, it.problem) for it, data in reply if isinstance(it, protocol.SentMemoryFile)
            ]

    def checkpoint(self, label: str, *, quick: bool = False) -> Checkpoint:
        """Save the agent's files. Returns the last checkpoint again if nothing has changed.

        `quick` looks only where inotify saw something. That can miss a write through a memory map.
        """
        with self._lock:
            state = WorkspaceState.load(self._layout)
            if not state.has_worktree:
                return state.checkpoints[-1]
            layout, spared = self._layout, self._last_full_tree
            try:
                taken = self._with_helper(
                    lambda helper: take_checkpoint(helper, layout, label, (), quick, spared)
                )
            except ContainmentError as error:  # or each try would take more of a disk that is full
                Store(layout.folder).remove_temporary_files()
                if self.remote and isinstance(error, CUT_OFF):
                    return self.remote.note_cut()
                raise
            if self.remote:
                self.remote.note_reached()
            self._last_full_tree = spared if quick else [taken.tree]
            return taken

    def thin(self) -> None:
        """Thin the checkpoints. `checkpoint` does that only when the agent has changed something."""
        with self._lock:
            try_thinning(self._layout, self._last_full_tree)

    def wait_for_change(self) -> bool:
        """Block until a checkpoint may be worth taking. False once the workspace is closed or dropped."""
        with self._lock, explain_os_errors():
            if self._is_closed or not (state := WorkspaceState.load(self._layout)).has_worktree:
                return False
            if self.remote:
                self.remote.follow(self.notify)
            self._changed.clear()
            with suppress(*CUT_OFF if self.remote else ()):  # a new connection counts as a change
                helper = self._running_helper(patience=0)
                send_expected(helper, Git.isolated(self._layout.store), state)
                self._changed.clear()
                helper.ask(protocol.WatchFiles())
        self._changed.wait()
        return not self._is_closed

    def rollback(self, checkpoint: str) -> Checkpoint:
        """Put the files back as of a checkpoint. Returns the checkpoint that undoes this."""
        return self.change(updates.rollback, checkpoint)

    def sync(self) -> list[str]:
        """Bring in the person's newer work. Returns the paths that conflict."""
        return self.change(updates.sync)

    def change(self, action: Callable[..., Result], *arguments: object) -> Result:
        """Call a function like those in `updates`, with the helper, the layout and these arguments."""
        return self._with_helper(lambda helper: action(helper, self._layout, *arguments))

    def apply_worktrees(self) -> list[str]:
        """Apply the work in worktrees that the agent added, and name them. Take a checkpoint first."""
        state = WorkspaceState.load(self._layout)
        is_due = state.has_worktree and (state.applied or "worktrees" in state.unsaved)
        if not is_due or self.has_left_work:  # which is fetched only onto an unchanged worktree
            return []
        return self._with_helper(lambda helper: updates.apply_worktrees(helper, self._layout))

    def disk_usage(self) -> int:
        """Measure, in bytes, all that the agent can make grow: its folders and its checkpoints."""
        with self._lock, explain_os_errors():
            inside = self._running_helper(patience=0).ask(protocol.MeasureDisk()).size
            return inside + self._layout.saved_size()

    def export(self, source: Literal["home", "output"], paths: Sequence[str], destination: Path) -> list[str]:
        """Copy out regular files, and links that stay within; "." is everything. Returns their paths."""
        tops = ["" if path in ("", ".") else _relative(path.rstrip("/")) for path in paths]
        with self._lock, explain_os_errors():
            answer = self._running_helper().stream(protocol.ExportFromArea(source, tops))
            return write_export(answer, destination, note_refused=source == "output")

    def drop_worktree(self) -> None:
        """Delete the worktree to free space, unless it holds unsaved work. `prepare` brings it back."""
        with self._lock, explain_os_errors():
            state = WorkspaceState.load(self._layout)
            if state.pending or Store(self._layout.folder).only_in_worktree():
                return
            if state.has_worktree:
                with WorkspaceState.changing(self._layout) as state:
                    state.has_worktree = False
            self._remove_worktree()

    def close(self) -> None:
        self._is_closed = True
        if self.remote:
            self.remote.close()
        with self._lock:
            self._stop_helper()
        self._changed.set()

    def _helper_for_start(self) -> HelperClient | AreaWriter:
        """Return what writes the files for a start, after repairing the agent's git directory."""
        if self._is_untouched:  # no agent has had the folders, so the start need not wait for the helper
            self._is_untouched = False
            return AreaWriter({name: str(path) for name, path in self._folders.items()})
        return self._with_helper(self._repair_git)

    def _repair_git(self, helper: HelperClient) -> HelperClient:
        helper.ask(protocol.ClearLocks())
        if not helper.ask(protocol.ReadRefs()).git:
            state = WorkspaceState.load(self._layout)
            updates.reset_git(helper, self._layout, state, state.checkpoints[-1].git, whole=True)
        return helper

    def _with_helper(self, action: Callable[[HelperClient], Result]) -> Result:
        """Restore the worktree, finish any pending change, and call `action`. Retry once on a lost helper."""
        with self._lock, explain_os_errors():
            with suppress(HelperLost):
                return action(self._ready_helper())
            return action(self._ready_helper())

    def _ready_helper(self) -> HelperClient:
        if not self.remote:
            self.bring_back()
        helper = self._running_helper() if self.remote else self._repaired_local_helper()
        if WorkspaceState.load(self._layout).pending:
            updates.finish_pending(helper, self._layout)
        return helper

    def _repaired_local_helper(self) -> HelperClient:
        layout, state = self._layout, WorkspaceState.load(self._layout)
        if not state.has_worktree:
            self._remove_worktree()
            self._local_helper()
            creation.populate(layout, state)
            with WorkspaceState.changing(layout) as state:
                state.has_worktree = True
        elif layout.refilling.exists() or layout.was_tree_deleted():
            # Something on the host deleted it. That must not count as the agent deleting every file.
            layout.refilling.touch()
            self._stop_helper()
            for folder in (layout.tree, layout.own):
                remove_tree(folder)
            self._local_helper()
            creation.populate_tree(layout, state)
            layout.refilling.unlink()
        elif not (layout.own / "HEAD").exists():
            self._stop_helper()
            creation.write_helpers_git(layout)
        return self._local_helper()

    def _running_helper(self, patience: float = _PATIENCE) -> HelperClient:
        if self.remote and not self._is_closed:
            return self.remote.connection.helper(patience)
        if not self._is_closed:
            self.bring_back()  # after a crash: the worktree here is out of date, and must not be read
        return self._local_helper()

    def _local_helper(self) -> HelperClient:
        if self._is_closed:
            raise ContainmentError("The session has stopped.", "Try again.")
        if not self._helper or not self._helper.is_usable:
            self._stop_helper()
            self._make_folders()
            self._helper = HelperClient(self._confine, self._folders, self._layout.history, self._changed)
        return self._helper

    def _make_folders(self) -> None:
        for folder in (*self._folders.values(), self._layout.history / "pack"):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)

    def _stop_helper(self) -> None:
        if self._helper:
            self._helper.close()
            self._helper = None

    def _remove_worktree(self) -> None:
        self._stop_helper()
        self.set_aside(self._layout)
        for folder in (self._layout.tree, self._layout.private, self._layout.own):
            remove_tree(folder)
