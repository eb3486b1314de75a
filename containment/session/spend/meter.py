"""The supervisor's side of `gateway.model_calls.Meter`: keeps the spend, the budget and the title."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from containment.errors import ContainmentError
from containment.events import Event
from containment.gateway.model_calls import CallUsage
from containment.gateway.refusals import ModelRefused
from containment.host.provisions import Provisions
from containment.policy.budget import Budget, parse_budget
from containment.policy.capping import capped_budget
from containment.policy.hatches import BUDGET
from containment.policy.policy import Policy
from containment.policy.rules import Reason
from containment.session.hatches.grants import Grant, Proposal
from containment.session.hatches.hatches import Hatches
from containment.session.locked_session import LockedSession
from containment.session.spend import budgeting
from containment.session.spend.ledger import Ledger
from containment.session.spend.totals import SpendTotals
from containment.session.titles import make_title
from containment.session.views import SpendView

_PRICING_WAIT = 1  # seconds that a status waits for the call that has just ended
# These hold no figures or names: agents retry an error whose text has a number such as 429 or 500 in it.
_SPENT = "This session's budget is spent, so the model was not called."
_NO_PRICE = "This session's budget is in dollars and this model has no price, so it was not called."
_HOW = "Only the person can raise the budget: in Approvals, with `containment approve`, or with --budget."


def budget_warnings(policy: Policy, provisions: Provisions) -> list[str]:
    """A warning for the start, if `--budget` is given and the gateway would see no model call."""
    has_model = any(each.is_for_model for each in provisions.credentials) or provisions.model_ports
    can_count = has_model or policy.credentials or any(rule.is_for_model for rule in provisions.rules)
    if can_count or not policy.budget or policy.origins.get("limits.budget") != "--budget":
        return []
    return ["No model provider is known for this command, so --budget may limit nothing. See docs/spend.md."]


class SessionMeter:
    def __init__(self, locked: LockedSession, policy: Policy, hatches: Hatches) -> None:
        self._locked = locked
        self._registry, self._log = hatches.registry, hatches.gateway.log
        self._budget = capped_budget(policy.budget, policy.ceiling)  # a check has none of its own
        self._ceiling = policy.ceiling
        self._may_ask = policy.ask is not False
        totals = SpendTotals.load(locked.folder, locked.record)
        self.notices = [] if totals else self._start_anew()
        self._ledger = Ledger(locked.folder, totals or SpendTotals(uncounted_runs=True), self._log.spend)
        self._saving: asyncio.Task[None] | None = None
        if not totals or totals.budget != str(self._budget or ""):
            self._ledger.totals.budget_before_grant = ""
            self._store_budget()

    def _start_anew(self) -> list[str]:
        """Set a damaged or newer file of totals aside, and say what is lost."""
        stored, notices = self._locked.folder.spend, []
        with suppress(OSError):  # most often, there is none
            kept = stored.rename(stored.with_name(f"spend-unread-{int(time.time())}.json"))
            notices.append(f"The spend so far is damaged, or from a newer version. It is kept in {kept}.")
        if self._budget:
            notices.append("What this session has spent so far is not known, so its budget counts from here.")
        return notices

    async def view(self) -> SpendView:
        await self._ledger.catch_up(_PRICING_WAIT)
        return self._ledger.totals.view()

    async def close(self) -> None:
        await self._ledger.close()
        if self._saving:
            await self._saving

    def began(self, usage: CallUsage) -> None:
        self._ledger.began(usage)

    def ended(self, usage: CallUsage | None) -> None:
        self._ledger.ended(usage)

    # The title

    @property
    def wants_prompt(self) -> bool:
        return not self._locked.record.title

    def take_prompt(self, prompt: str) -> None:
        if title := make_title(prompt):
            self._locked.record.title = title
            self._locked.journal.emit(Event.TITLE, text=title)
            self._saving = asyncio.create_task(asyncio.to_thread(self._save_record))

    def _save_record(self) -> None:
        with suppress(OSError):  # a full disk; it is saved again at the end
            self._locked.save()

    # The budget

    @property
    def has_budget(self) -> bool:
        return self._budget is not None

    async def admit(self, usage: CallUsage) -> None:
        ledger, totals = self._ledger, self._ledger.totals
        if self._budget:
            await ledger.catch_up()
        while budget := self._budget:
            if stop := budgeting.find_stop(budget, totals, is_subscription=usage.is_subscription):
                raise self._refuse(stop, is_subscription=usage.is_subscription)
            if totals.open_calls < budgeting.calls_at_once(
                budget, totals, ledger.largest_usd, ledger.largest_tokens
            ):
                return
            ledger.changed.clear()
            await ledger.changed.wait()

    async def approve_amount(self, request_id: str, amount: str, *, by: str) -> Grant:
        """Answer a request for a larger budget with an amount of the person's own."""
        request = self._registry.find_request(request_id)
        if request.proposal.kind != BUDGET:
            raise ContainmentError(f"Request {request_id} is not for a budget.", "Leave out --budget.")
        wanted = parse_budget(amount)
        budget = self._capped(wanted)
        if (wanted.usd or 0) > (budget.usd or 0) or (wanted.tokens or 0) > (budget.tokens or 0):
            raise self._ceiling.refusal(f"allows a budget of at most {self._most}")
        if stop := budgeting.find_stop(budget, self._ledger.totals, is_subscription=False):
            raise ContainmentError(stop.detail, f"Name a larger one, such as {stop.offer}.")
        grant = await self._registry.grant(self._propose(budget), None, by=by)
        self._registry.answer(request, grant, by=by)
        return grant

    @property
    def _most(self) -> Budget | None:
        return capped_budget(None, self._ceiling)

    def _capped(self, budget: Budget) -> Budget:
        return capped_budget(budget, self._ceiling) or budget

    def _refuse(self, stop: budgeting.BudgetStop, *, is_subscription: bool) -> ModelRefused:
        cause = _SPENT if stop.is_spent else _NO_PRICE
        if self._most and budgeting.find_stop(
            self._most, self._ledger.totals, is_subscription=is_subscription
        ):
            said = self._ceiling.says("allows no other budget")
            self._log.limit("budget", f"{stop.detail} {said}")
            return ModelRefused(Reason.BUDGET, f"{cause} {said}")
        self._log.limit("budget", f"{stop.detail} Raise it in Approvals, or resume with --budget.")
        waiting = (each.proposal for each in self._registry.requests.values() if each.proposal.kind == BUDGET)
        if self._may_ask:  # the offer may have grown meanwhile, and one question is enough
            self._registry.request(
                next(waiting, None) or self._propose(self._capped(stop.offer), stop.detail)
            )
        return ModelRefused(Reason.BUDGET, f"{cause} {_HOW}")

    def _propose(self, budget: Budget, detail: str = "") -> Proposal:
        return Proposal(BUDGET, str(budget), partial(self._raise_to, str(budget)), detail)

    async def _raise_to(self, amount: str, grant: Grant) -> str:
        totals = self._ledger.totals
        totals.budget_before_grant = totals.budget_before_grant or totals.budget
        self._budget = self._capped(parse_budget(amount))
        self._locked.record.options = {**self._locked.record.options, "budget": amount}  # for a resume
        self._store_budget()
        self._ledger.changed.set()
        await asyncio.to_thread(self._save_record)
        grant.deadline = None
        grant.use_up()  # nothing stays open
        return f"The budget is {amount}. Tell the agent to go on."

    def _store_budget(self) -> None:
        self._ledger.totals.budget = str(self._budget or "")
        self._ledger.save()
