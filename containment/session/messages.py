"""Every message between a supervisor and a command or front end, in the format of `inside.messages`.

On the control socket, a connection opens with one `Call`, which gets a `CallResult` or a `Failure`. After
`ExecCommand`, and from the start on a front end's own channel, the supervisor sends `StartProgress`,
`CommandStarted` and `CommandEnded`, and takes `ResizeCommand`, `SignalCommand` and `StopCommand`.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from containment.errors import ContainmentError
from containment.events import Event
from containment.inside.messages import Message, Schema
from containment.session.protocol_versions import CONTROL_VERSION
from containment.session.shown_notices import StartReport
from containment.session.unversioned import CompatibleSchema
from containment.session.views import (
    Activity,
    AlertView,
    ChangedFile,
    GrantView,
    Preview,
    RequestView,
    Status,
)

VERSION = CONTROL_VERSION
R = TypeVar("R")
Signs = Sequence[tuple[str, str, str]]  # the fields of each of a profile's signs


class Call(Message, Generic[R]):
    """A call whose result is an R. The method of `Session` that sends it says what it does."""


class GetStatus(Call[Status], method="status"): ...


class GetListedStatus(Call[Status], method="listed_status"):
    """`GetStatus` with the stored status, for `quick_reading`. It fails if the session is damaged."""


class ListRequests(Call[list[RequestView]], method="requests"): ...


class ListGrants(Call[list[GrantView]], method="grants"): ...


class ClaimAlert(Call[AlertView | None], method="claim_alert"): ...


class WaitForActivity(Call[str | None], method="wait"):
    """Answered once the session is not working: by its activity, or by None when it has ended."""


class StopSession(Call[None], method="stop"): ...


class ApplyRevealAndCarry(Call[bool], method="let_in"): ...


class WatchJournal(Call[None], method="watch"):
    """Answered by a newline whenever the journal has grown, until the session stops."""


class ExecCommand(Call[None], method="exec"):
    command: Sequence[str]
    size: tuple[int, int] | None


class CopyIn(Call[str], method="copy_in"):
    name: str
    content: bytes


class PreviewGrant(Call[Preview], method="preview"):
    kind: str
    target: str


class _DecisionCall(Call[R]):
    by: str  # who decided, for the journal


class ApproveRequest(_DecisionCall[GrantView], method="approve"):
    request: str
    seconds: float | None
    once: bool
    confirmed: bool


class ApproveBudget(_DecisionCall[GrantView], method="approve_budget"):
    request: str
    amount: str


class DenyRequest(_DecisionCall[None], method="deny"):
    request: str
    note: str
    for_session: bool


class MakeGrant(_DecisionCall[GrantView], method="grant"):
    kind: str
    target: str
    seconds: float | None
    once: bool
    confirmed: bool
    contents: list[str] | None = None  # as the person saw them

    def to_params(self) -> dict[str, Any]:
        """Release 0.1.0 refuses a field that it does not know."""
        return {name: it for name, it in vars(self).items() if name != "contents" or it is not None}


class ExtendGrant(_DecisionCall[GrantView], method="extend"):
    grant: str
    seconds: float


class RevokeGrant(_DecisionCall[None], method="revoke"):
    grant: str


class AlwaysAllowHost(_DecisionCall[None], method="always_allow"):
    target: str
    downloads_only: bool


class BlockHost(_DecisionCall[None], method="block"):
    target: str


class FreezeSession(_DecisionCall[None], method="freeze"): ...


class ThawSession(_DecisionCall[None], method="thaw"): ...


class WorkCall(Call[R]):
    """A call about the session's work, which whoever holds its lock can answer: it need not be running."""


class ListChanges(WorkCall[list[ChangedFile]], method="changes"): ...


class TakeCheckpoint(WorkCall[str], method="checkpoint"): ...


class FetchFiles(WorkCall[None], method="fetch_files"): ...


class SyncSession(WorkCall[list[str]], method="sync"): ...


class DiscardSession(WorkCall[None], method="discard"): ...


class RollBack(WorkCall[str], method="rollback"):
    checkpoint: str


class SyncPushed(WorkCall[list[str]], method="sync_pushed"):
    old: str  # trees in the store
    new: str


class ExportFiles(WorkCall[list[str]], method="export"):
    source: Literal["home", "output"]
    paths: Sequence[str]
    destination: str


class StartMirror(WorkCall[None], method="start_mirror"):
    folder: str  # empty for the one that it has, or else the default


class StopMirror(WorkCall[list[str]], method="stop_mirror"): ...


class _EventCall(WorkCall[None]):
    """A call whose parameters are the fields of a journal event, whichever those are."""

    fields: dict[str, Any]

    def to_params(self) -> dict[str, Any]:
        return self.fields

    @classmethod
    def from_params(cls, params: Any) -> Self:
        return super().from_params({"fields": params})


class RecordMerge(_EventCall, method="merged"): ...


class RecordEvent(_EventCall, method="note"):
    fields: Annotated[dict[str, Any], lambda fields: fields.get("event") in list(Event)]


class ResizeCommand(Message, method="resize"):
    columns: Annotated[int, range(1 << 16)]
    rows: Annotated[int, range(1 << 16)]


class SignalCommand(Message, method="signal"):
    number: int


class StopCommand(Message, method="stop_command"): ...


class ViewersReport(Message, method="viewers"):
    """From a terminal host: whether a TUI is attached, and whether a focused one shows the session."""

    attached: bool
    in_view: bool


class ScreenReport(Message, method="screen"):
    """From a terminal host: the activity that the terminal shows."""

    activity: Annotated[str, tuple(Activity)]
    is_reliable: bool  # a sign says so, and the agent has been seen to show a turn by a sign
    prompts: int  # how often Enter has been pressed


class CallResult(Message, method="result"):
    value: Any


class Failure(Message, method="error"):
    cause: str
    fix: str
    status: int

    @classmethod
    def of(cls, error: ContainmentError | OSError) -> Self:
        known = ContainmentError.of(error)
        return cls(known.cause, known.fix, known.status)

    def to_error(self) -> ContainmentError:
        return ContainmentError(self.cause, self.fix, self.status)


class StartProgress(Message, method="progress"):
    text: str


class CommandStarted(Message, method="started"):
    name: str  # the session's
    streams: int  # how many descriptors come with this message
    report: StartReport
    signs: Signs = ()


class CommandEnded(Message, method="ending"):
    status: int
    reason: str


def to_supervisor() -> Schema:
    """What a supervisor accepts. Each connection needs a schema of its own."""
    calls = (kind for kind in globals().values() if isinstance(kind, type) and issubclass(kind, Call))
    named = (kind for kind in calls if kind.method)
    return CompatibleSchema(
        VERSION, *named, ResizeCommand, SignalCommand, StopCommand, ViewersReport, ScreenReport
    )


def from_supervisor() -> Schema:
    """What a command or front end accepts. Each connection needs a schema of its own."""
    return CompatibleSchema(VERSION, CallResult, Failure, StartProgress, CommandStarted, CommandEnded)
