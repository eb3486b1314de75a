"""Reads the activity off a session's terminal, and reports it to the supervisor.

It looks a moment after output, and again only while something is bound to expire, so an idle session has no
timer. Where no sign is found, recent output that is no echo counts as work.
"""

import asyncio
import contextlib
import math
import os
import termios
from collections.abc import Callable, Iterator
from typing import NamedTuple

from containment.session.messages import ScreenReport
from containment.session.terminal_host.signs import SignMatcher
from containment.session.views import Activity
from containment.terminal.emulator import Emulator
from containment.terminal.outer import BRACKETED_PASTE

_LOCAL_FLAGS = 3
_IN_TURN = Activity.WORKING, Activity.NEEDS_YOU

# All in seconds.
_INTERVAL = 0.2
_ECHO = 0.5  # output this soon after input is taken for its echo
_QUIET = 1.5  # without output, after which work that no sign shows is over
_REACTION_LIMIT = 10  # for the agent to start on what `send` gave it
_LOAD_LIMIT = 45  # for an agent's first sign
_LOAD_LIMIT_PLAIN = 10  # the same, from its last output, if it shows text and no prompt that takes a paste
_LOAD_LIMIT_NO_SIGNS = 3
_SETTLE, _SETTLE_LIMIT = 0.5, 8


class _Submission(NamedTuple):
    """An Enter from `send` that the agent has not yet been seen to act on."""

    time: float
    sign: Activity | None  # at that time


class ScreenWatcher:
    def __init__(
        self, emulator: Emulator, pty: int, signs: SignMatcher, report: Callable[[ScreenReport], None]
    ) -> None:
        self.sign: Activity | None = None  # as of the last look
        self.is_loading = True
        self.has_hung_up = False
        self._emulator, self._pty, self._signs, self._report = emulator, pty, signs, report
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._looked = asyncio.Event()
        self._text = ""
        self._has_new_line = False
        self._started = self._changed = self._worked = self._loop.time()
        self._input = -math.inf
        self._idle_since = math.inf
        self._senders = 0
        self._submission: _Submission | None = None
        self._signs_work = False  # whether a sign of a turn has ever been found
        self._prompts = 0
        self._own_group = self._foreground_group()
        self._reported: ScreenReport | None = None
        self._look_soon()

    def note_output(self, data: bytes) -> None:
        self._has_new_line = self._has_new_line or b"\n" in data
        self._look_soon()

    def note_input(self, data: bytes = b"") -> None:
        """Take note of keys, or with no data of anything else that makes a program redraw."""
        self._input = self._loop.time()
        if b"\r" in data or b"\x1b[13u" in data:
            self._prompts += 1

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Report work for the length of a `send`, so that `wait` cannot return the idle from before it."""
        self._senders += 1
        try:
            yield
        finally:
            self._senders -= 1
            self.look()

    def note_submission(self) -> None:
        self._prompts += 1
        self._submission = _Submission(self._loop.time(), self.sign)

    async def next_look(self) -> None:
        self._looked.clear()
        self._look_soon()
        await self._looked.wait()

    @property
    def reads_lines(self) -> bool:
        """Whether the kernel edits the input, as it does for a program without a prompt of its own."""
        try:
            return bool(termios.tcgetattr(self._pty)[_LOCAL_FLAGS] & termios.ICANON)
        except termios.error:
            return False

    def look(self) -> None:
        if self.has_hung_up:  # the session is ending, and must not seem idle first
            return
        now, text = self._loop.time(), self._emulator.text()
        # A screen full of equal lines scrolls without changing.
        if text != self._text or (self._has_new_line and not self._emulator.on_alternate_screen):
            self._changed = now
            if now - self._input > _ECHO:
                self._worked = now
        self._text, self._has_new_line = text, False
        self.sign = self._signs.match(self._emulator.title, text) if self._signs else None
        self._signs_work |= self.sign in _IN_TURN
        self.is_loading = self.is_loading and not self._has_loaded(now)
        if self._submission and self._has_reacted(self._submission, now):
            self._submission = None

        is_passing = bool(self._senders or self._submission)
        if self.sign is not Activity.NEEDS_YOU:
            is_passing |= self.is_loading or (not self.sign and now - self._worked < _QUIET)
        if is_passing:
            self._look_soon()
        is_working = is_passing or (not self.sign and self._runs_job())
        activity = Activity.WORKING if is_working else self.sign or Activity.IDLE
        report = ScreenReport(activity, bool(self.sign) and self._signs_work, self._prompts)
        if report != self._reported:
            self._reported = report
            self._report(report)
        self._looked.set()

    def _look_soon(self) -> None:
        self._timer = self._timer or self._loop.call_later(_INTERVAL, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.look()

    def _has_loaded(self, now: float) -> bool:
        still = now - self._changed if self._text.strip() else 0
        if not self._signs:
            return still > _SETTLE or now - self._started > _LOAD_LIMIT_NO_SIGNS
        self._idle_since = min(self._idle_since, now) if self.sign is Activity.IDLE else math.inf
        if self.sign is Activity.IDLE:
            # An agent shows its prompt before it takes input, or starts on a prompt from its command line.
            # That gap grows with the machine's load, as the time up to here does.
            settle = min(_SETTLE + (self._idle_since - self._started) / 3, _SETTLE_LIMIT)
            return now - self._idle_since > settle
        if self.sign:
            return self.sign is Activity.WORKING
        is_plain = still > _LOAD_LIMIT_PLAIN and not self._emulator.mode(BRACKETED_PASTE)
        return is_plain or now - self._started > _LOAD_LIMIT

    def _has_reacted(self, submission: _Submission, now: float) -> bool:
        """Whether the screen can be believed again: the turn has begun, was over at once, or is none."""
        if self.sign in _IN_TURN and self.sign is not submission.sign:
            return True
        has_come_to_rest = self._changed > submission.time and now - self._changed > _QUIET
        return has_come_to_rest or now - submission.time > (_REACTION_LIMIT if self.sign else _QUIET)

    def _runs_job(self) -> bool:
        """Whether a shell waits for a command that has no prompt of its own."""
        is_other = self._foreground_group() != self._own_group
        return is_other and self.reads_lines and self._emulator.cursor_column == 0

    def _foreground_group(self) -> int:
        """0 where the backend does not tell."""
        try:
            return os.tcgetpgrp(self._pty)
        except OSError:
            return 0
