"""A session as front ends and commands see it, running or not.

Every method blocks, so the TUI calls them in threads, and raises ContainmentError with cause and fix.
"""

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.session import control
from containment.session.attachment import Attachment
from containment.session.journal import JournalReader
from containment.session.record import Folder, Record, State, sessions_directory
from containment.session.views import ChangedFile, GrantView, Preview, RequestView, Status

if TYPE_CHECKING:
    from containment.workspace.memory.changes import MemoryChange


class Session:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = Folder(name)

    @classmethod
    def all(cls) -> list["Session"]:
        """Those whose record can be read."""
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
            stored.update(control.call(self.folder.control, "status", {}, timeout))
        return stored

    def stored_status(self) -> Status:
        """The part that needs no supervisor."""
        record = self.record
        return {
            "name": self.name,
            "state": record.state,
            "agent": record.agent,
            "command": record.command,
            "repository": record.repository,
            "branch": f"containment/{self.name}",
            "backend": record.backend,
            "level": record.level,
            "created": record.created,
            "updated": record.updated,
            "exit_status": record.exit_status,
        }

    # The journal

    def events(self) -> Iterator[Entry]:
        return JournalReader(self.folder.journal).read()

    def follow(self, offset: int = 0) -> Iterator[list[Entry]]:
        """The journal in batches: what there is, then each addition at once, until the session stops."""
        reader = JournalReader(self.folder.journal, offset)
        with (
            contextlib.suppress(control.NotRunning, ConnectionError),
            contextlib.closing(control.connect(self.folder.control)) as channel,
        ):
            channel.send({"method": "watch", "params": {}})
            while channel.stream.recv(4096):
                yield from reader.batches()
        yield from reader.batches()

    # Escape hatches. `seconds` of None lasts for the session.

    def requests(self) -> list[RequestView]:
        with contextlib.suppress(control.NotRunning):
            return cast(list[RequestView], self._call("requests"))
        return []

    def grants(self) -> list[GrantView]:
        with contextlib.suppress(control.NotRunning):
            return cast(list[GrantView], self._call("grants"))
        return []

    def approve(
        self, request: str, seconds: float | None, *, by: str, once: bool = False, confirmed: bool = False
    ) -> GrantView:
        answer = self._call(
            "approve", request=request, seconds=seconds, by=by, once=once, confirmed=confirmed
        )
        return cast(GrantView, answer)

    def deny(self, request: str, *, by: str, note: str = "", for_session: bool = False) -> None:
        self._call("deny", request=request, by=by, note=note, for_session=for_session)

    def always_allow(self, target: str, *, by: str, downloads_only: bool = False) -> None:
        """Write a rule for this host to the person's managed config, and put it in force now."""
        self._call("always_allow", target=target, by=by, downloads_only=downloads_only)

    def block(self, target: str, *, by: str) -> None:
        """Deny a host for the rest of the session, and cut what is open to it."""
        self._call("block", target=target, by=by)

    def preview(self, kind: str, target: str) -> Preview:
        return cast(Preview, self._call("preview", kind=kind, target=target))

    def grant(
        self,
        kind: str,
        target: str,
        seconds: float | None,
        *,
        by: str,
        once: bool = False,
        confirmed: bool = False,
    ) -> GrantView:
        answer = self._call(
            "grant", kind=kind, target=target, seconds=seconds, by=by, once=once, confirmed=confirmed
        )
        return cast(GrantView, answer)

    def extend(self, grant: str, seconds: float, *, by: str) -> GrantView:
        return cast(GrantView, self._call("extend", grant=grant, seconds=seconds, by=by))

    def revoke(self, grant: str, *, by: str) -> None:
        self._call("revoke", grant=grant, by=by)

    # The sandbox

    def freeze(self, *, by: str) -> None:
        self._call("freeze", by=by)

    def thaw(self, *, by: str) -> None:
        self._call("thaw", by=by)

    def stop(self) -> None:
        """Returns when the work is saved. A supervisor that does not answer is woken, or else killed."""
        for number in (signal.SIGCONT, signal.SIGKILL):
            try:
                self._call("status")
                self._call("stop")
                return
            except control.NotAnswering as error:
                if not error.pid:
                    raise
                os.kill(error.pid, number)
        self.checkpoint()

    def exec(self, command: Sequence[str], size: tuple[int, int] | None) -> Attachment:
        """One more command in the running sandbox; with none, a shell."""
        self._call("status")
        channel = control.connect(self.folder.control)
        channel.send({"method": "exec", "params": {"command": list(command), "size": size}})
        return Attachment(channel)

    def copy_in(self, name: str, content: bytes) -> str:
        """Put one file of up to 10 MiB into the sandbox's HOME. Returns its path inside."""
        import base64

        return str(self._call("copy_in", name=name, content=base64.b64encode(content).decode()))

    def reveal_and_carry(self) -> bool:
        """Apply the current `reveal` and `carry` settings. Returns whether that added any file."""
        return bool(self._call("let_in"))

    # The work. These go through the supervisor, or take the session's lock where there is none.

    def changes(self) -> list[ChangedFile]:
        """Base against the latest checkpoint. Ask again after a checkpoint, merge, sync or rollback event."""
        return cast(list[ChangedFile], self._keep("changes"))

    def unsaved(self) -> dict[str, list[str]]:
        """By kind, what the agent made that no checkpoint holds, as of the last `checkpoint`."""
        from containment.session import retention

        with contextlib.suppress(ContainmentError):  # damage is told where it stops something
            return retention.unsaved(self.folder, self.record)
        return {}

    def memory(self) -> list["MemoryChange"]:
        """What the agent did to its memory and the person has not decided on, as of the last `checkpoint`."""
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
        """Tells of that, and how to review it. Empty where nothing waits."""
        from containment.workspace.reports import memory_waits

        try:
            return memory_waits(self.name, changes) if (changes := self.memory()) else ""
        except ContainmentError as error:
            return str(error)

    def decide_memory(self, changes: Sequence["MemoryChange"], *, accept: bool) -> None:
        """Accepting writes to the person's own copy. A stopped session with nothing left is finished."""
        from containment.workspace.memory.changes import decide
        from containment.workspace.memory.store import MemoryStore
        from containment.workspace.reports import memory_decided

        if changes:
            decide(MemoryStore(self.folder.memory), changes, accept=accept)
            self.note(Event.NOTICE, text=memory_decided(changes, accept=accept))
            self.merged()

    def checkpoint(self) -> str:
        """The id of a checkpoint that holds the agent's files as they are now."""
        return str(self._keep("checkpoint"))

    def rollback(self, checkpoint: str) -> str:
        """Returns the checkpoint that undoes it."""
        return str(self._keep("rollback", checkpoint=checkpoint))

    def sync(self) -> list[str]:
        """Bring the person's newer work in. Returns the paths left with conflict markers."""
        return cast(list[str], self._keep("sync"))

    def merged(self, **fields: Any) -> None:
        """Record a merge (see `Event.MERGE`). A stopped session with nothing left becomes merged."""
        self._keep("merged", **fields)

    def discard(self) -> None:
        with contextlib.suppress(control.NotRunning):
            self.stop()
        self._keep("discard")

    def delete(self) -> None:
        """For good, whatever it holds. It needs no free space, and no part of the session to be sound."""
        from containment.session.locked_session import SessionBusy, delete, take_lock

        with contextlib.suppress(ContainmentError):
            self.stop()
        for _ in SessionBusy.retries(self.name):
            with contextlib.suppress(SessionBusy), contextlib.ExitStack() as held:
                held.callback(os.close, take_lock(self.folder))
                delete(self.folder)
                return

    def export(self, source: str, paths: Sequence[str], destination: Path) -> list[str]:
        """Copy files out of "home" or "output", through the confined helper."""
        return cast(
            list[str], self._keep("export", source=source, paths=list(paths), destination=str(destination))
        )

    def note(self, event: Event, **fields: Any) -> None:
        self._keep("note", event=event, **fields)

    def _keep(self, method: str, **params: Any) -> Any:
        from containment.session.locked_session import LockedSession, SessionBusy

        for _ in SessionBusy.retries(self.name):
            with contextlib.suppress(control.NotRunning):
                return self._call(method, **params)
            with contextlib.suppress(SessionBusy), LockedSession.open(self.folder) as locked:
                return getattr(locked, method)(**params)
        return None

    def _call(self, method: str, **params: Any) -> Any:
        return control.call(self.folder.control, method, params)

    def _has_record(self) -> bool:
        with contextlib.suppress(ContainmentError):
            return bool(self.record)
        return False
