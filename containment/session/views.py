"""The JSON objects that describe a session, its requests and its grants. `--json` prints them as they are."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, NotRequired, TypedDict

AlertKind = Literal["needs-you", "finished", "ended"]


class Activity(StrEnum):
    """What a running session is doing."""

    WORKING = "working"
    NEEDS_YOU = "needs-you"  # a request waits, or the agent shows a prompt of its own
    IDLE = "idle"


class AlertView(TypedDict):
    """News of a session that is not in view."""

    session: str
    kind: AlertKind
    text: str  # a sentence that does not name the session; already plain


class RequestView(TypedDict):
    id: str  # "r1": never used twice in a session, and its target never changes
    session: str
    kind: str
    target: str  # exactly what a yes would grant
    detail: str  # ours: "any port", "POST /upload"
    reason: str  # the agent's words
    process: str | None
    seconds: float | None  # how long the agent asked for
    waited: float
    count: int  # how often it was asked
    warnings: list[str]  # with any, approving needs `confirmed`
    # A session that release 0.1.0 runs has neither of these.
    contents: NotRequired[list[str]]  # all that a yes would bring or run, in lines
    preparing: NotRequired[bool]  # it is approved, and being downloaded or started


def unanswered(requests: Iterable[RequestView]) -> list[RequestView]:
    return [each for each in requests if not each.get("preparing")]


class GrantView(TypedDict):
    id: str  # "g1"
    session: str
    kind: str
    target: str
    remaining: float | None  # seconds; None lasts for the session
    once: bool
    request: str | None
    usage: str  # how to use it: "http://127.0.0.1:3001", "/grants/g1/notes.txt"


class Preview(TypedDict):
    """A grant that the person is about to make unasked."""

    kind: str
    target: str
    detail: str
    warnings: list[str]
    contents: NotRequired[list[str]]


class ChangedFile(TypedDict):
    path: str
    status: str  # added, modified, deleted, renamed
    added: int | None  # lines; None for a binary
    removed: int | None


class UsageView(TypedDict):
    memory: int
    pids: int
    cpus: float
    disk: int


Usage = UsageView  # its name in release 0.1.0


class SpendView(TypedDict):
    """What a session's model calls have used, over all its runs."""

    input_tokens: int  # cached ones included
    output_tokens: int  # reasoning included
    usd: float | None  # None unless each counted call has a price
    cached_tokens: int  # read from the provider's cache
    priced_usd: float  # of the calls that have a price
    calls: int
    unpriced_calls: int  # their model's price is unknown
    subscription_calls: int  # made with a login, so they have no price of their own
    uncounted_calls: int  # their reply was cut short or gave no counts; the figures have what it did give
    uncounted_runs: bool  # it has runs whose calls were not recorded, as by release 0.1.0
    budget: str | None  # "5usd", "2Mtokens"


class Status(TypedDict, total=False):
    name: str
    state: str
    agent: str
    command: list[str]
    repository: str
    branch: str
    backend: str
    level: str
    created: float
    updated: float
    exit_status: int | None
    title: str  # one line of plain text; empty until there is one
    spend: SpendView | None  # None if it was never recorded
    remote: str  # where its last run was, if on another machine
    # Only in a listing, where something is wrong:
    problem: str  # damaged, not answering, other version, half merged
    advice: str  # the cause, and the way out
    # Only while it runs:
    enforced: list[str]
    lacking: list[str]
    frozen: bool
    disconnected: str  # only while its sandbox on another machine cannot be reached: the cause and the fix
    waiting: int
    activity: str  # an Activity
    attached: bool  # whether any TUI has it open
    hatches: list[str]  # the kinds that may be granted
    limits: dict[str, float | None]
    usage: UsageView
