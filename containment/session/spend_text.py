"""Words a session's spend for people."""

from __future__ import annotations

from containment.text import counted
from containment.units import format_count, format_usd

TYPE_CHECKING = False  # see cli/__init__.py
if TYPE_CHECKING:
    from containment.session.views import SpendView


def short_spend(spend: SpendView | None) -> str:
    """Up to 13 cells, for a table or the status bar. A `+` means that something was not counted."""
    if not spend or not spend["calls"]:
        return ""
    tokens = spend["input_tokens"] + spend["output_tokens"]
    more = "+" if spend["uncounted_calls"] or spend["uncounted_runs"] else ""
    if not tokens and more:
        return "uncounted"
    if spend["usd"] is not None:
        return format_usd(spend["usd"]) + more
    return f"{format_count(tokens)}{more} tok" + (" $?" if spend["unpriced_calls"] else "")


def long_spend(spend: SpendView | None) -> str:
    """One line with all that is known, and all that is not."""
    if not spend:
        return "not recorded"
    parts = [_figures(spend) if spend["calls"] else "no model calls"]
    if spend["uncounted_calls"]:
        parts.append(f"{counted(spend['uncounted_calls'], 'call')} could not be counted in full")
    if spend["uncounted_runs"]:
        parts.append("earlier runs were not recorded")
    if spend["budget"]:
        parts.append(f"budget {spend['budget']}")
    return "; ".join(parts)


def _figures(spend: SpendView) -> str:
    calls = counted(spend["calls"], "call")
    if not spend["input_tokens"] + spend["output_tokens"] and spend["uncounted_calls"]:
        return calls
    cached = f" ({format_count(spend['cached_tokens'])} cached)" if spend["cached_tokens"] else ""
    tokens = (
        f"{format_count(spend['input_tokens'])} tokens in{cached}, {format_count(spend['output_tokens'])} out"
    )
    return f"{_price(spend)}; {tokens}; {calls}"


def _price(spend: SpendView) -> str:
    if spend["usd"] is not None:
        return format_usd(spend["usd"])
    parts = [format_usd(spend["priced_usd"])] if spend["priced_usd"] else []
    for number, words in (
        (spend["unpriced_calls"], "price unknown"),
        (spend["subscription_calls"], "subscription"),
    ):
        if number:
            parts.append(words if number == spend["calls"] else f"{words} for {counted(number, 'call')}")
    return ", and ".join(parts) or "price unknown"
