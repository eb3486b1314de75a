"""The Approvals panel: pending requests and active grants."""

import time

from textual.content import Content

from containment.policy.hatches import BUDGET, KEPT_KINDS, PROJECT_KINDS, Kind
from containment.session.views import GrantView, RequestView, unanswered
from containment.terminal.keys import Key
from containment.tui.formatting import justify, text, wrap
from containment.tui.grant_dialogs import GrantDialogs, subject, warnings
from containment.tui.keymap import APPROVALS
from containment.tui.panels.base import Panel, PanelOwner
from containment.units import format_duration

_TIMES = ["approve-5m", "approve-15m", "approve-60m"]
_ONCE = (Kind.NET, Kind.OPEN_NET, Kind.HOST_PORT, Kind.COMMAND)
_SETTLE_SECONDS = 1.0  # a row that has just displaced another may not have been seen


def time_left(grant: GrantView) -> str:
    if grant["remaining"] is None:
        return "session"
    return ("once, " if grant["once"] else "") + format_duration(grant["remaining"])


class ApprovalsPanel(Panel[str]):
    SCOPE = APPROVALS
    EMPTY = "No requests, and no active grants."

    def __init__(self, owner: PanelOwner) -> None:
        super().__init__(owner)
        self._requests: dict[str, RequestView] = {}
        self._grants: dict[str, GrantView] = {}
        self._dialogs = GrantDialogs(owner, self._answered)
        self._answering = ""
        self._displaced = 0.0

    def update(self) -> None:
        self._requests = {request["id"]: request for request in self.owner.snapshot.requests}
        self._grants = {grant["id"]: grant for grant in self.owner.snapshot.grants}
        waiting = len(unanswered(self._requests.values()))
        self.set_class(bool(waiting), "asking")
        summary = [text(f"{waiting} waiting", "bold $warning")] if waiting else []
        summary += [text(f"{len(self._grants)} open", "$success")] if self._grants else []
        rows = [*self._requests, *self._grants]
        if rows and self.rows and rows[0] != self.rows[0]:
            self._displaced = time.monotonic()
        self.show(rows, Content("  ").join(summary))

    def first_choice(self) -> str | None:
        return super().first_choice() if time.monotonic() - self._displaced > _SETTLE_SECONDS else None

    def line(self, row: str, width: int) -> Content:
        if request := self._requests.get(row):
            door: RequestView | GrantView = request
            mark = text("! " if request["warnings"] else "? ", "bold $warning")
            right = text(format_duration(int(request["waited"])), "dim")
            if request.get("preparing"):
                mark, right = text("… ", "$success"), text("preparing", "$success")
        else:
            door = grant = self._grants[row]
            mark, right = text("✓ ", "$success"), text(time_left(grant), "$success")
        lead = Content.assemble(mark, text(f"{door['kind']} ", "dim"))
        return justify(
            lead, text(door["target"], limit=5000), right, width, keep_end=door["kind"] != Kind.COMMAND
        )

    def details(self, width: int) -> list[Content]:
        shown = self.chosen if self.active else next(iter(self._requests), None)
        if request := self._requests.get(shown or ""):
            parts = self._describe(request)
        elif grant := self._grants.get(shown or ""):
            parts = [subject(grant), *(text(line, "dim") for line in grant["usage"].splitlines())]
        else:
            return []
        lines = [line for part in parts for line in wrap(part, width)]
        if not self.active and not (request and request.get("preparing")):
            lines.insert(0, text(f"{self.owner.keymap.chord(APPROVALS)} to answer", "bold $warning"))
        return lines

    def _describe(self, request: RequestView) -> list[Content]:
        facts = [request["detail"]]
        facts += [f"asks for {format_duration(request['seconds'])}"] if request["seconds"] else []
        facts += [f"asked {request['count']} times"] if request["count"] > 1 else []
        parts = [
            subject(request).truncate(400, ellipsis=True),
            text(" · ".join(filter(None, facts)), "dim", 300),
        ]
        parts += warnings(request)
        if request["process"]:
            parts.append(Content.assemble(text("From: ", "dim"), text(request["process"], limit=100)))
        if request["reason"]:
            words = text(f"“{request['reason']}”", "italic", 300)
            parts.append(Content.assemble(text("The agent says: ", "dim"), words))
        return parts

    def actions(self) -> list[list[str]]:
        if request := self._requests.get(self.chosen or ""):
            if request["kind"] == BUDGET:
                return [["raise-budget", "budget-typed"], ["deny", "deny-session"]]
            if request.get("preparing"):
                return [["deny"]]
            once = ["approve-once"] if request["kind"] in _ONCE else []
            always = ["always-allow"] if request["kind"] in (Kind.NET, *PROJECT_KINDS) else []
            times = [[*once, *_TIMES], ["approve-session", "approve-typed", *always]]
            usual_first = times[::-1] if request["kind"] in KEPT_KINDS else times
            return [*usual_first, ["deny", "deny-note", "deny-session"]]
        if grant := self._grants.get(self.chosen or ""):
            others = ["revoke", *(["always-allow"] if grant["kind"] in PROJECT_KINDS else [])]
            return [others] if grant["remaining"] is None else [[*_TIMES, "approve-typed"], others]
        return []

    def hints(self, width: int) -> list[Content]:
        grant = self._grants.get(self.chosen or "")
        lead = [text("Extend by", "dim")] if grant and grant["remaining"] is not None else []
        return lead + super().hints(width)

    def do(self, action: str) -> None:
        if request := self._requests.get(self.chosen or ""):
            self._answering = request["id"]
            self._dialogs.answer(request, action)
        elif grant := self._grants.get(self.chosen or ""):
            self._dialogs.change(grant, action)

    def _answered(self) -> None:
        others = self._requests.keys() - {self._answering}
        self.choose(None)
        if not others:
            self.owner.open_panel(None)

    def press(self, key: Key) -> None:
        # j and k do not move the choice here, or stray typing could.
        if key.name in ("j", "k") and not self.owner.keymap.action(self.SCOPE, key.name):
            self.drop_choice()
        else:
            super().press(key)
