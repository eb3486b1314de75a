"""Approves, denies, extends and revokes from the panels, with the dialogs that each step needs.

A dialog is bound to its request's or grant's id before it opens, so a list that shifts cannot redirect it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from textual.content import Content

from containment.policy.budget import parse_budget
from containment.policy.hatches import PROJECT_KINDS
from containment.session.views import GrantView, Preview, RequestView
from containment.text import plain
from containment.tui.dialog import Choice, Question
from containment.tui.formatting import BLANK, text
from containment.tui.keymap import BY_ID, YES
from containment.tui.panels.base import PanelOwner
from containment.units import format_duration, parse_duration

BY = "tui"
SECONDS = {
    "approve-once": 300,
    "approve-5m": 300,
    "approve-15m": 900,
    "approve-60m": 3600,
    "approve-session": None,
}
_KEEP = "Keep it for the project?"
_KEEPING = "This adds it to your config. Later sessions in this project start with it, and do not ask."
_CONTENTS_WIDTH = 100
_MAX_UNCONFIRMED_LENGTH = 100  # a longer target may not fit in the panel, so it is shown whole before a yes


def subject(door: RequestView | Preview | GrantView) -> Content:
    return Content.assemble(text(door["kind"], "$primary"), " ", text(door["target"], "bold"))


def warnings(door: RequestView | Preview) -> list[Content]:
    return [text(f"! {warning}", "bold $warning") for warning in door["warnings"]]


def _described(door: RequestView | Preview) -> list[Content]:
    return [subject(door), *([text(door["detail"], "dim")] if door["detail"] else [])]


def _in_full(door: RequestView | Preview) -> list[Content]:
    """All that must be seen before a yes. The warnings come last, next to the key."""
    parts = (list(map(text, door.get("contents", ()))), warnings(door))
    return _described(door) + [line for part in parts if part for line in (BLANK, *part)]


def _confirmation(title: str, door: RequestView | Preview, choice: Choice, *more: Content) -> Question:
    question = Question(title, [*_in_full(door), *more], [choice], tone="warning")
    return replace(question, width=_CONTENTS_WIDTH) if door.get("contents") else question


class GrantDialogs:
    def __init__(self, owner: PanelOwner, done: Callable[[], None] = lambda: None) -> None:
        """`done` is called as soon as a request has been answered."""
        self._owner, self._session, self._done = owner, owner.session, done

    def _submit(self, work: Callable[[], object]) -> None:
        self._owner.in_thread(work)
        self._done()

    def _ask_time(self, title: str, body: Sequence[Content], then: Callable[[float], object]) -> None:
        body = [*body, BLANK, text("Such as 90s, 20m or 1h30m.", "dim")]
        self._owner.dialog.ask(Question(title, body, answer=lambda typed: then(parse_duration(typed))))

    def _approve(self, door: RequestView | Preview, action: str, grant: Callable[..., object]) -> None:
        """Ask what is still needed, then call `grant` with the seconds and `approve`'s keywords."""

        def confirm(seconds: float | None) -> None:
            once = action == "approve-once"
            yes = partial(grant, seconds, by=BY, once=once, confirmed=bool(door["warnings"]))
            is_short = len(plain(door["target"])) <= _MAX_UNCONFIRMED_LENGTH and not door.get("contents")
            if is_short and not door["warnings"]:
                return self._submit(yes)
            span = "once" if once else f"for {format_duration(seconds) if seconds else 'the session'}"
            choice = Choice("y", f"yes, grant it {span}", lambda: self._submit(yes))
            return self._owner.dialog.ask(_confirmation("Are you sure?", door, choice))

        if action in SECONDS:
            confirm(SECONDS[action])
        else:
            self._ask_time("For how long?", _described(door), confirm)

    def answer(self, request: RequestView, action: str) -> None:
        deny = partial(self._session.deny, request["id"], by=BY)
        if action == "always-allow" and request["kind"] in PROJECT_KINDS:
            self._approve_for_project(request)
        elif action == "always-allow":
            self._always_allow(request)
        elif action == "raise-budget":
            self._submit(partial(self._session.approve, request["id"], None, by=BY))
        elif action == "budget-typed":
            self._ask_budget(request)
        elif action == "deny-note":
            body = [subject(request), BLANK, text("The agent will read this.", "dim")]
            send = lambda note: self._submit(partial(deny, note=note))  # noqa: E731
            self._owner.dialog.ask(Question("Deny, with a note", body, answer=send))
        elif action.startswith("deny"):
            self._submit(partial(deny, for_session=action == "deny-session"))
        else:
            self._approve(request, action, partial(self._session.approve, request["id"]))

    def _ask_budget(self, request: RequestView) -> None:
        def approve(typed: str) -> None:
            amount = str(parse_budget(typed))
            self._submit(partial(self._session.approve_budget, request["id"], amount, by=BY))

        body = [text(request["detail"]), BLANK, text("The new total, such as 20usd or 5Mtokens.", "dim")]
        self._owner.dialog.ask(Question("Raise the budget to what?", body, answer=approve))

    def _approve_for_project(self, request: RequestView) -> None:
        def approve() -> None:
            self._session.approve(request["id"], None, by=BY, confirmed=bool(request["warnings"]))
            self._session.keep_for_project(request["kind"], request["target"])

        choice = Choice(YES, "grant it, and keep it", lambda: self._submit(approve))
        self._owner.dialog.ask(_confirmation(_KEEP, request, choice, BLANK, text(_KEEPING)))

    def _keep_for_project(self, grant: GrantView) -> None:
        keep = partial(self._session.keep_for_project, grant["kind"], grant["target"])
        choice = Choice(YES, "keep it", lambda: self._owner.in_thread(keep))
        self._owner.dialog.ask(Question(_KEEP, [subject(grant), BLANK, text(_KEEPING)], [choice]))

    def _always_allow(self, door: RequestView | Preview) -> None:
        def allow(downloads_only: bool) -> None:
            always = self._session.always_allow
            self._submit(lambda: always(door["target"], by=BY, downloads_only=downloads_only))

        said = "This adds a rule to your config, for all sessions. An allowed host can carry data out."
        body = [subject(door), BLANK, text(said), *warnings(door)]
        choices = [
            Choice("ctrl+d", "always allow downloads", partial(allow, True)),
            Choice(YES, "always allow everything", partial(allow, False)),
        ]
        self._owner.dialog.ask(Question("Always allow?", body, choices, tone="warning", width=74))

    def change(self, grant: GrantView, action: str) -> None:
        def extend(seconds: float) -> None:
            self._owner.in_thread(lambda: self._session.extend(grant["id"], seconds, by=BY))

        if action == "revoke":
            self._owner.in_thread(lambda: self._session.revoke(grant["id"], by=BY))
        elif action == "always-allow":
            self._keep_for_project(grant)
        elif seconds := SECONDS.get(action):
            extend(seconds)
        else:
            self._ask_time("Extend by how long?", [subject(grant)], extend)

    def allow_host(self, preview: Preview) -> None:
        grant = partial(self._session.grant, preview["kind"], preview["target"])
        steps = {it: partial(self._approve, preview, it, grant) for it in (*SECONDS, "approve-typed")}
        steps["always-allow"] = partial(self._always_allow, preview)
        choices = [Choice(self._owner.keymap.key(it), BY_ID[it].hint, then) for it, then in steps.items()]
        self._owner.dialog.ask(Question("Allow this host?", _described(preview) + warnings(preview), choices))

    def block_host(self, host: str) -> None:
        body = [
            text(host, "bold"),
            text("What is open to it is cut, and it stays shut until the session stops."),
        ]
        choice = Choice("y", "deny it", lambda: self._submit(lambda: self._session.block(host, by=BY)))
        self._owner.dialog.ask(Question("Deny this host?", body, [choice], tone="error"))
