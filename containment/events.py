"""The events of a session's journal. Each is one line, with `time`, `event` and the fields listed here.

Any string in an event may come from inside the sandbox: pass it through `text.plain` before showing it.
"""

from enum import StrEnum
from typing import Any, Protocol

Entry = dict[str, Any]


class Event(StrEnum):
    START = "start"  # agent, command, backend, level, resumed, enforced[], lacking[]
    PLAN = "plan"  # mounts[], environment[] (names only), limits{}, rules[]
    NOTICE = "notice"  # text
    LEFT_OUT = "left-out"  # count, things[], each with what, reason, command, flag, advice
    EXIT = "exit"  # status, reason; text, if the reason is that the sandbox was lost
    ACTIVITY = "activity"  # activity (working, needs-you, idle)
    ATTACH = "attach"  # attached: whether any TUI has the session open
    ALERT = "alert"  # kind (needs-you, finished, ended), text; a TUI takes it with `Session.claim_alert`

    # id, host, port, verdict (allow, deny, hold), reason; rule, grant or request where one is behind it.
    # `error`, here and on HTTP, says why something allowed failed.
    # `service`, here and on HTTP, names the Compose service that it leads to.
    # A held connection appears twice under one id: held, then allowed or denied.
    CONNECTION = "connection"
    HTTP = "http"  # id (the connection's), host, port, method, path, verdict, reason, status
    # What a model request asks the provider `via` to contact: id (the connection's), host, port, via, what,
    # verdict, reason. With `any_host`, `what` is a tool or an unread request, and `host` is `via`.
    INDIRECT = "indirect"
    TRAFFIC = "traffic"  # id, host, port, sent, received (since its last one); closed, cut
    TOOL = "tool"  # name, summary
    # One model call: host, model, input_tokens, output_tokens and their kinds, usd (null: no price);
    # subscription, or uncounted (why), where that is so.
    SPEND = "spend"
    TITLE = "title"  # text, from the first prompt

    # id, kind, target, reason (the agent's words), detail, process, seconds, warnings[]; contents[], if any
    REQUEST = "request"
    PREPARE = "prepare"  # kind, target, phase (start, end): the slow step between a yes and its grant
    DECISION = "decision"  # request, kind, target, approved, by, note
    GRANT = "grant"  # id, kind, target, seconds (null: the session), once, request, by, usage
    EXTEND = "extend"  # id, seconds, by
    GRANT_END = "grant-end"  # id, kind, target, reason (expired, revoked, used, frozen, stopped), by
    EXEC = "exec"  # command
    FREEZE = "freeze"
    THAW = "thaw"
    DISCONNECT = "disconnect"  # cause, fix: a sandbox on another machine is out of reach, and its agent waits
    RECONNECT = "reconnect"
    LIMIT = "limit"  # limit, text; for a flood of events also left_out, sent, received

    CHECKPOINT = "checkpoint"  # id, label, files, added, removed
    ROLLBACK = "rollback"  # checkpoint
    SYNC = "sync"  # checkpoint
    MERGE = "merge"  # id, checkpoint, mode, commit, files
    DISCARD = "discard"
    TURN = "turn"  # number, phase (start, end), checkpoint
    CHECK = "check"  # command, checkpoint, branch, outcome, status, seconds, allowed[], refused[]
    PULL_REQUEST = "pull-request"  # action, remote, branch, target, commit, address
    MIRROR = "mirror"  # action (start, stop: folder; edits: files, paths[], clashes[])
    FORK = "fork"  # original, fork, checkpoint


class Emit(Protocol):
    def __call__(self, event: Event, /, **fields: Any) -> None: ...
