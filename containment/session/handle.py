"""The API through which commands and front ends act on a session, running or not.

Every method blocks, so the TUI calls them in threads, and raises ContainmentError with cause and fix.
Methods about the work import the workspace when called, which saves 50 ms of a 100 ms `status` or `approve`.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.session import control, messages
from containment.session.attachment import Attachment
from containment.session.journal import JournalReader
from containment.session.record import Folder, Record, State, sessions_directory
from containment.session.stored_status import read_status
from containment.session.views import (
    Activity,
    AlertView,
    ChangedFile,
    GrantView,
    Preview,
    RequestView,
    Status,
)

if TYPE_CHECKING:
    from containment.workspace.memory.changes import MemoryChange
    from containment.workspace.mirror.record import MirrorRecord

R = TypeVar("R")


class Session:
    """A handle on the session of this name. It holds no state of its own."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = Folder(name)

    @classmethod
    def all(cls) -> list["Session"]:
        """Every session whose record can be read."""
        return [session for session in cls.all_with_damaged() if session._has_record()]

    @classmethod
    def all_with_damaged(cls) -> list["Session"]:
        found = []
        for root in sorted(sessions_directory().glob("[!.]*/")):
            with contextlib.suppress(ContainmentError):  # a name that no session can have
                found.append(cls(root.name))
        return [session for session in found if session.folder.has_started]

    @classmethod
    def find(cls, prefix: str) -> "Session":
        with contextlib.suppress(ContainmentError):
            if Folder(prefix).has_started:
                return cls(prefix)
        matching = [each for each in cls.all_with_damaged() if prefix and each.name.startswith(prefix)]
        if not matching:
            raise ContainmentError(f"No session is called {prefix!r}.", "List them with: containment ls")
        if len(matching) > 1:
            names = ", ".join(session.name for session in matching)
            raise ContainmentError(f"{prefix!r} fits several sessions: {names}.", "Type more of the name.")
        return matching[0]

    @property
    def record(self) -> Record:
        return Record.load(self.folder)

    @property
    def state(self) -> State:
        try:
            control.connect(self.folder.control).close()
        except control.NotRunning:
            return State(self.record.state)
        except control.NotAnswering:
            pass
        return State.RUNNING

    def status(self, timeout: float = control.ANSWER_TIMEOUT) -> Status:
        stored = self.stored_status()
        with contextlib.suppress(control.NotRunning):
            stored.update(control.call(self.folder.control, messages.GetStatus(), timeout))
        return stored

    def stored_status(self) -> Status:
        """The part of `status` that is on disk, and needs no supervisor."""
        return read_status(self.folder)

    def claim_alert(self) -> AlertView | None:
        """Take the alert that the journal has just announced, to show it. Only one caller gets it."""
        with contextlib.suppress(ContainmentError):  # it has ended, is stuck, or is too old to have alerts
            return self._call(messages.ClaimAlert())
        return None

    def wait(self) -> Activity | None:
        """Block while it is working. Returns its activity then, or None if it has ended."""
        with contextlib.suppress(control.NotRunning, ConnectionError):
            if activity := self._call(messages.WaitForActivity()):
                return Activity(activity)
        return None

    # The journal

    def events(self) -> Iterator[Entry]:
        return JournalReader(self.folder.journal).read()

    def follow(self, offset: int = 0) -> Iterator[list[Entry]]:
        """Yield the journal in batches: what it has now, then each addition, until the session stops."""
        reader = JournalReader(self.folder.journal, offset)
        with (
            contextlib.suppress(control.NotRunning, ConnectionError),
            contextlib.closing(control.connect(self.folder.control)) as channel,
        ):
            channel.send(messages.WatchJournal())
            while channel.stream.recv(4096):
                yield from reader.batches()
                time.sleep(0.02)  # reading at each entry would slow a burst of requests by a tenth
        yield from reader.batches()

    # Escape hatches. `seconds` of None lasts for the session.

    def requests(self) -> list[RequestView]:
        with contextlib.suppress(control.NotRunning):
            return self._call(messages.ListRequests())
        return []

    def grants(self) -> list[GrantView]:
        with contextlib.suppress(control.NotRunning):
            return self._call(messages.ListGrants())
        return []

    def approve(
        self, request: str, seconds: float | None, *, by: str, once: bool = False, confirmed: bool = False
    ) -> GrantView:
        return self._call(messages.ApproveRequest(by, request, seconds, once, confirmed))

    def approve_budget(self, request: str, amount: str, *, by: str) -> GrantView:
        """Answer a request for a larger budget with another amount, such as `20usd`."""
        return self._call(messages.ApproveBudget(by, request, amount))

    def deny(self, request: str, *, by: str, note: str = "", for_session: bool = False) -> None:
        self._call(messages.DenyRequest(by, request, note, for_session))

    def always_allow(self, target: str, *, by: str, downloads_only: bool = False) -> None:
        """Write a rule for this host to the person's managed config, and put it in force now."""
        self._call(messages.AlwaysAllowHost(by, target, downloads_only))

    def keep_for_project(self, kind: str, target: str) -> None:
        """Have every later session in this checkout start with a grant."""
        from containment.host.config import add_managed  # late: most commands read no settings
        from containment.host.team_policy import load_ceiling

        if (ceiling := load_ceiling()).forbids_all("hatches.grants"):
            raise ceiling.refusal("allows no grant at the start, so this one is for this session only")
        add_managed("hatches.grants", [f"{kind}={target}"], Path(self.record.repository))

    def block(self, target: str, *, by: str) -> None:
        """Deny a host for the rest of the session, and cut what is open to it."""
        self._call(messages.BlockHost(by, target))

    def preview(self, kind: str, target: str) -> Preview:
        return self._call(messages.PreviewGrant(kind, target))

    def grant(
        self,
        kind: str,
        target: str,
        seconds: float | None,
        *,
        by: str,
        once: bool = False,
        confirmed: bool = False,
        contents: list[str] | None = None,
    ) -> GrantView:
        """Grant unasked. With the `contents` of a preview, it fails if those have changed since."""
        return self._call(messages.MakeGrant(by, kind, target, seconds, once, confirmed, contents))

    def extend(self, grant: str, seconds: float, *, by: str) -> GrantView:
        return self._call(messages.ExtendGrant(by, grant, seconds))

    def revoke(self, grant: str, *, by: str) -> None:
        self._call(messages.RevokeGrant(by, grant))

    # The sandbox

    def freeze(self, *, by: str) -> None:
        self._call(messages.FreezeSession(by))

    def thaw(self, *, by: str) -> None:
        self._call(messages.ThawSession(by))

    def stop(self) -> None:
        """Stop it, and wait until its work is saved. A stuck supervisor is continued, or else killed."""
        control.continue_listener(self.folder.terminal)  # or the host and its viewers would stay for ever
        for number in (signal.SIGCONT, signal.SIGKILL):
            try:
                self._call(messages.GetStatus())
                self._call(messages.StopSession())
                return
            except control.NotAnswering as error:
                if not error.pid:
                    raise
                os.kill(error.pid, number)
        self.checkpoint()

    def exec(self, command: Sequence[str], size: tuple[int, int] | None) -> Attachment:
        """Start another command in the running sandbox; with no command, a shell."""
        self._call(messages.GetStatus())
        channel = control.connect(self.folder.control)
        channel.send(messages.ExecCommand(list(command), size))
        return Attachment(channel)

    def copy_in(self, name: str, content: bytes) -> str:
        """Put one file of up to 10 MiB into the sandbox's HOME. Returns its path inside."""
        return self._call(messages.CopyIn(name, content))

    def reveal_and_carry(self) -> bool:
        """Apply the current `reveal` and `carry` settings. Returns whether that added any file."""
        return self._call(messages.ApplyRevealAndCarry())

    # The work. These go through the supervisor, or take the session's lock where there is none.

    def changes(self) -> list[ChangedFile]:
        """The changed files as of the last checkpoint. Ask again after a merge, a sync or a rollback."""
        return self._call_or_lock(messages.ListChanges())

    def unsaved(self) -> dict[str, list[str]]:
        """What the agent made that no checkpoint holds, by kind, as of the last `checkpoint`."""
        from containment.session import retention

        with contextlib.suppress(ContainmentError):  # damage is reported by the command that it stops
            return retention.unsaved(self.folder, self.record)
        return {}

    def memory(self) -> list["MemoryChange"]:
        """The agent's changes to its memory that await a decision, as of the last `checkpoint`."""
        from containment.workspace.memory.changes import waiting
        from containment.workspace.memory.store import MemoryStore
        from containment.workspace.store import Store

        def root() -> str:
            store = Store(self.folder.workspace)
            with contextlib.suppress(ContainmentError):
                return str(store.project().root)
            return store.state.root

        return waiting(MemoryStore(self.folder.memory), root)

    def memory_notice(self) -> str:
        """A notice that memory changes await review, or an empty string."""
        from containment.workspace.reports import memory_waits

        try:
            return memory_waits(self.name, changes) if (changes := self.memory()) else ""
        except ContainmentError as error:
            return str(error)

    def decide_memory(self, changes: Sequence["MemoryChange"], *, accept: bool) -> None:
        """Accept memory changes into the person's own files, or decline them. That may finish a session."""
        from containment.workspace.memory.changes import decide
        from containment.workspace.memory.store import MemoryStore
        from containment.workspace.reports import memory_decided

        if changes:
            decide(MemoryStore(self.folder.memory), changes, accept=accept)
            self.note(Event.NOTICE, text=memory_decided(changes, accept=accept))
            self.merged()

    def checkpoint(self) -> str:
        """Save the agent's files as they are now. Returns the checkpoint's id."""
        return self._call_or_lock(messages.TakeCheckpoint())

    def rollback(self, checkpoint: str) -> str:
        """Put the agent's files back as of a checkpoint. Returns the checkpoint that undoes this."""
        return self._call_or_lock(messages.RollBack(checkpoint))

    def sync(self) -> list[str]:
        """Bring the person's newer work in. Returns the paths left with conflict markers."""
        return self._call_or_lock(messages.SyncSession())

    def sync_pushed(self, old: str, new: str) -> list[str]:
        """Bring in what others pushed, as the change between two trees. Returns the paths that conflict."""
        return self._call_or_lock(messages.SyncPushed(old, new))

    def merged(self, **fields: Any) -> None:
        """Record a merge (see `Event.MERGE`). A stopped session with nothing left becomes merged."""
        self._call_or_lock(messages.RecordMerge(fields))

    def discard(self) -> None:
        with contextlib.suppress(control.NotRunning):
            self.stop()
        self._call_or_lock(messages.DiscardSession())

    def delete(self) -> list[str]:
        """Delete the session for good, whatever it holds, and return notices.

        This works on a full disk, and if it is damaged.
        """
        from containment.session.locked_session import SessionBusy, delete, take_lock

        with contextlib.suppress(ContainmentError):
            self.stop()
        for _ in SessionBusy.retries(self.name):
            with contextlib.suppress(SessionBusy), contextlib.ExitStack() as held:
                held.callback(os.close, take_lock(self.folder))
                return delete(self.folder)
        raise SessionBusy(self.name)

    def start_mirror(self, folder: Path | None = None) -> "MirrorRecord":
        """Make a mirror, or update the one that there is. `folder` is absolute, and has no links."""
        from containment.workspace.mirror.record import MirrorRecord

        self._call_or_lock(messages.StartMirror(str(folder or "")))
        if not (record := MirrorRecord.load(self.folder.mirror)):
            raise ContainmentError("Another command has just ended the mirror.", "Try again.")
        return record

    def stop_mirror(self) -> list[str]:
        """Bring the mirror's edits back, and delete it. Returns notices."""
        return self._call_or_lock(messages.StopMirror())

    def bring_back_edits(self) -> None:
        """Take up the edits in a stopped session's mirror. A supervisor does that unasked."""
        from containment.session import retention

        if self.state is not State.RUNNING and retention.has_edits_in_mirror(self.folder):
            self.checkpoint()

    def mirror_notices(self) -> list[str]:
        """Clashes with the edits in the mirror, and what has not come back, as of the last `checkpoint`."""
        from containment.workspace.mirror.record import notices_of

        return notices_of(self.folder.mirror)

    def remote_notices(self) -> list[str]:
        """What has not come back from another machine, as of the last `checkpoint`."""
        from containment.workspace.layout import WorkspaceLayout

        return WorkspaceLayout(self.folder.workspace).read_remote_notices()

    def export(self, source: str, paths: Sequence[str], destination: Path) -> list[str]:
        """Copy files out of "home" or "output", through the confined helper."""
        area = cast(Literal["home", "output"], source)
        return self._call_or_lock(messages.ExportFiles(area, list(paths), str(destination)))

    def note(self, event: Event, **fields: Any) -> None:
        """Add an event to the journal."""
        call = messages.RecordEvent({"event": event, **fields})
        try:
            self._call(call)
        except control.NotRunning:
            if self.state is not State.RUNNING:  # or else an older supervisor does not know the event
                self._call_or_lock(call)

    def _call_or_lock(self, call: messages.WorkCall[R]) -> R:
        from containment.session.locked_session import LockedSession, SessionBusy

        for _ in SessionBusy.retries(self.name):
            with contextlib.suppress(control.NotRunning):
                return self._call(call)
            with contextlib.suppress(SessionBusy), LockedSession.open(self.folder) as locked:
                return cast(R, locked.answer(call))
        raise SessionBusy(self.name)

    def _call(self, call: messages.Call[R]) -> R:
        return control.call(self.folder.control, call)

    def _has_record(self) -> bool:
        with contextlib.suppress(ContainmentError):
            return bool(self.record)
        return False
