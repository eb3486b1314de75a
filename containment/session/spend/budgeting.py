"""Decides by a budget and the totals whether a model call may go, and what to offer the person if not."""

from typing import NamedTuple, TypeVar

from containment.policy.budget import Budget
from containment.session.spend.totals import SpendTotals
from containment.text import counted
from containment.units import format_count, format_usd

MAX_PARALLEL_CALLS = 8
_TOKENS_IN_PLACE_OF_A_PRICE = 10_000_000
_HEADROOM = 1.25  # an offer is at least this much above what is used

Amount = TypeVar("Amount", int, float)


class BudgetStop(NamedTuple):
    """Why no further call may go."""

    detail: str  # for the person
    offer: Budget
    is_spent: bool = True  # or else it cannot be applied


def used(totals: SpendTotals) -> tuple[float, int]:
    """The dollars and tokens that count against a budget."""
    tokens = totals.input_tokens + totals.output_tokens
    return totals.usd + totals.estimated_usd, tokens + totals.estimated_tokens


def find_stop(budget: Budget, totals: SpendTotals, *, is_subscription: bool) -> BudgetStop | None:
    usd, tokens = used(totals)
    offer = Budget(budget.usd and _raised(budget.usd, usd), budget.tokens and _raised(budget.tokens, tokens))
    if budget.needs_prices and (is_subscription or totals.unpriced_calls):
        cause = "A subscription has no price" if is_subscription else "A model's price is unknown"
        offer = offer._replace(tokens=offer.tokens or _raised(_TOKENS_IN_PLACE_OF_A_PRICE, tokens))
        return BudgetStop(f"{cause}, so only tokens can limit it, not {budget}.", offer, is_spent=False)
    if budget.usd and usd >= budget.usd:
        amount = format_usd(usd)
    elif budget.tokens and tokens >= budget.tokens:
        amount = f"{format_count(tokens)} tokens"
    else:
        return None
    estimates = f", with an estimate for {counted(totals.uncounted_calls, 'uncounted call')}"
    return BudgetStop(
        f"The budget of {budget} is spent: {amount}{estimates * bool(totals.estimated_tokens)}.", offer
    )


def calls_at_once(budget: Budget, totals: SpendTotals, largest_usd: float, largest_tokens: int) -> float:
    """Fewer calls run side by side as the budget runs out, since each may be as large as the largest yet."""
    usd, tokens = used(totals)
    amounts = ((budget.usd, usd, largest_usd), (budget.tokens, tokens, largest_tokens))
    fitting = ((limit - spent) / largest for limit, spent, largest in amounts if limit and largest)
    return min([MAX_PARALLEL_CALLS, *fitting])


def _raised(limit: Amount, spent: float) -> Amount:
    while limit < spent * _HEADROOM:
        limit *= 2
    return limit
