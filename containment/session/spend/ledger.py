"""Prices each finished model call, adds it to the totals, and journals and stores that."""

import asyncio
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from containment.gateway.model_calls import CallUsage
from containment.session.record import Folder
from containment.session.spend.prices import PriceProcess
from containment.session.spend.totals import SpendTotals

_IDLE_SECONDS = 5  # without a call, until the price process ends
_DIGITS = 10


class Ledger:
    """Its methods run on the loop. Pricing and writing happen on a thread."""

    def __init__(self, folder: Folder, totals: SpendTotals, journal: Callable[..., None]) -> None:
        self.totals = totals
        self.changed = asyncio.Event()  # set whenever a call is done with
        self.largest_tokens, self.largest_usd = 0, 0.0  # of a single call in this run
        self._folder = folder
        self._journal = journal
        self._prices = PriceProcess()
        self._thread = ThreadPoolExecutor(1, "spend")
        self._adding: set[asyncio.Task[None]] = set()
        self._unsaved: SpendTotals | None = None
        self._saved: SpendTotals | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def began(self, usage: CallUsage) -> None:
        self.totals.open_calls += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        self.save()
        if not usage.is_subscription and not usage.gap:
            self._thread.submit(self._prices.start)

    def ended(self, usage: CallUsage | None) -> None:
        task = asyncio.create_task(self._add(usage))
        self._adding.add(task)
        task.add_done_callback(self._adding.discard)

    async def catch_up(self, timeout: float | None = None) -> None:
        """Wait until the calls that have ended are in the totals."""
        if self._adding:
            await asyncio.wait(self._adding, timeout=timeout)

    def save(self) -> None:
        self._unsaved = dataclasses.replace(self.totals)
        self._thread.submit(self._write)

    async def close(self) -> None:
        await self.catch_up()
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._unsaved:  # otherwise no thread has started
            self.save()
            await asyncio.wrap_future(self._thread.submit(self._prices.stop))

    def _write(self) -> None:
        if (totals := self._unsaved) and totals is not self._saved:
            with suppress(OSError):  # a full disk; the next write has it all
                totals.save(self._folder)
                self._saved = totals

    async def _add(self, usage: CallUsage | None) -> None:
        try:
            if usage:
                self._count(
                    usage, await self._price(usage, usage.counts), await self._price(usage, usage.estimate)
                )
        finally:
            self.totals.open_calls -= 1
            self.save()
            self.changed.set()
        if not self.totals.open_calls:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(_IDLE_SECONDS, self._thread.submit, self._prices.stop)

    async def _price(self, usage: CallUsage, counts: dict[str, int]) -> float | None:
        if usage.is_subscription or not counts or not usage.model:
            return None
        return await asyncio.wrap_future(self._thread.submit(self._prices.price, usage, counts))

    def _count(self, usage: CallUsage, usd: float | None, estimated_usd: float | None) -> None:
        totals, counts = self.totals, usage.counts
        totals.calls += 1
        totals.input_tokens += counts.get("input_tokens", 0)
        totals.output_tokens += counts.get("output_tokens", 0)
        totals.cached_tokens += counts.get("cache_read_tokens", 0)
        totals.usd = round(totals.usd + (usd or 0), _DIGITS)
        totals.priced_calls += usd is not None
        totals.subscription_calls += usage.is_subscription
        if not usage.is_subscription and usd is None and estimated_usd is None:
            # With no counts it needs no price, except for a budget's estimate.
            totals.unpriced_calls += bool(counts or totals.budget)
        if usage.gap:
            totals.uncounted_calls += 1
            totals.estimated_tokens += max(0, _tokens(usage.estimate) - _tokens(counts))
            totals.estimated_usd += max(0, (estimated_usd or 0) - (usd or 0))
        self.largest_tokens = max(self.largest_tokens, _tokens(usage.estimate or counts))
        self.largest_usd = max(self.largest_usd, estimated_usd or usd or 0)
        figures = {"input_tokens": 0, "output_tokens": 0} | counts if counts else {}
        remarks = {"subscription": usage.is_subscription, "uncounted": usage.gap}
        remarks = {name: value for name, value in remarks.items() if value}
        self._journal(host=usage.host, model=usage.model, **figures, usd=usd, **remarks)


def _tokens(counts: dict[str, int]) -> int:
    return counts.get("input_tokens", 0) + counts.get("output_tokens", 0)
