"""A session's budget: how many dollars or tokens its model calls may use."""

import re
from typing import NamedTuple

from containment.errors import ContainmentError

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
_USD = re.compile(rf"\$ *{_NUMBER}|{_NUMBER} *(?:usd|\$|dollars?)")
_TOKENS = re.compile(rf"{_NUMBER} *([kmg]?) *tok(?:ens?)?")
_SCALES = {"G": 10**9, "M": 10**6, "k": 10**3, "": 1}
_LEAST_USD = 0.000001


class Budget(NamedTuple):
    """With both amounts, it is spent when either is."""

    usd: float | None = None
    tokens: int | None = None
    # Some setting gave dollars alone, so nobody has agreed that tokens limit the calls that have no price.
    needs_prices: bool = False

    def __str__(self) -> str:
        parts = [f"{self.usd:.6f}".rstrip("0").removesuffix(".") + "usd"] if self.usd else []
        if self.tokens:
            unit = next(unit for unit, scale in _SCALES.items() if not self.tokens % scale)
            parts.append(f"{self.tokens // _SCALES[unit]}{unit}tokens")
        return ",".join(parts)


def parse_budget(text: str) -> Budget:
    """A budget from `5usd`, `2Mtokens` or `5usd,2Mtokens`."""
    usd, tokens = None, None
    for part in map(str.strip, text.lower().split(",")):
        if usd is None and (match := _USD.fullmatch(part)) and float(match[1] or match[2]) >= _LEAST_USD:
            usd = float(match[1] or match[2])
        elif tokens is None and (match := _TOKENS.fullmatch(part)) and (count := _count(*match.groups())):
            tokens = count
        else:
            raise ContainmentError(
                f"{text[:80]!r} is not a budget.",
                "Write an amount above zero with its unit, as 5usd, 2Mtokens or 5usd,2Mtokens.",
            )
    return Budget(usd, tokens, needs_prices=tokens is None)


def _count(number: str, unit: str) -> int:
    return round(float(number) * _SCALES[unit if unit == "k" else unit.upper()])


def tighter(earlier: Budget | None, later: Budget | None) -> Budget | None:
    """The budget that keeps to both."""
    if not (earlier and later):
        return earlier or later
    usd = min(filter(None, (earlier.usd, later.usd)), default=None)
    tokens = min(filter(None, (earlier.tokens, later.tokens)), default=None)
    return Budget(usd, tokens, earlier.needs_prices)
