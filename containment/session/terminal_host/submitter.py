"""Carries out `send`: pastes text once the agent can take it, and presses Enter once it has."""

import asyncio
import contextlib
from collections.abc import Callable

from containment.errors import ContainmentError
from containment.session.terminal_host.watcher import ScreenWatcher
from containment.session.views import Activity
from containment.terminal.emulator import Emulator
from containment.terminal.outer import BRACKETED_PASTE
from containment.terminal.stream import PtyStream
from containment.terminal.tokenizer import PASTE_END, PASTE_START

_READ_TIMEOUT = 10  # for the agent to take in the paste
_ECHO_TIMEOUT = 5  # for it to show it
_ECHO_TIMEOUT_NO_SIGN = 1  # such a program may never show it
_ENTER_DELAY = 0.2  # agents take an Enter right behind a paste for a part of it
_ENTER_TIMEOUT, _ENTER_RETRIES = 3, 2
_HOW_TO_ANSWER = (
    "Read it with `containment peek`. Answer in `containment attach`, "
    "or take the highlighted choice by sending an empty text."
)


class Submitter:
    def __init__(self, pty: PtyStream, emulator: Emulator, watcher: ScreenWatcher) -> None:
        self._pty, self._emulator, self._watcher = pty, emulator, watcher
        self._turn = asyncio.Lock()

    async def submit(self, text: bytes, sent: Callable[[], None]) -> None:
        """Calls `sent` right after the Enter, which may end the session."""
        watcher = self._watcher
        watcher.look()
        answers = self._is_asking and not text
        self._refuse_if_asking(answers)
        with watcher.sending():
            async with self._turn:
                while watcher.is_loading and not self._is_asking:
                    await watcher.next_look()
                self._refuse_if_asking(answers)
                if text:
                    await self._paste(text)
                at_prompt, before = bool(text) and watcher.sign is Activity.IDLE, self._words()
                self._press_enter()
                sent()
                # A busy Gemini CLI can drop the Enter, or take it for a new line.
                for _ in range(_ENTER_RETRIES if at_prompt else 0):
                    if await self._changes(before, _ENTER_TIMEOUT) or watcher.sign is not Activity.IDLE:
                        break
                    self._press_enter()

    def _press_enter(self) -> None:
        self._pty.send(b"\r")
        self._watcher.note_submission()

    def _words(self) -> list[str]:
        return self._emulator.text().split()

    async def _changes(self, before: list[str], timeout: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._words() == before:
                    await self._watcher.next_look()
        return self._words() != before

    @property
    def _is_asking(self) -> bool:
        return self._watcher.sign is Activity.NEEDS_YOU

    def _refuse_if_asking(self, answers: bool) -> None:
        """An agent's menu ignores a paste, and the Enter would say yes whatever the text said."""
        if self._is_asking and not answers:
            raise ContainmentError(
                "Nothing was sent: the agent is asking a question of its own.", _HOW_TO_ANSWER
            )

    async def _paste(self, text: bytes) -> None:
        before = self._words()
        self._pty.send(PASTE_START + text + PASTE_END if self._emulator.mode(BRACKETED_PASTE) else text)
        if not await self._pty.drain(_READ_TIMEOUT):
            raise ContainmentError(
                "The agent is not reading its terminal. The text waits there, without the Enter.",
                "It may be frozen or busy: see `containment peek`.",
            )
        if not self._watcher.reads_lines:
            await self._changes(before, _ECHO_TIMEOUT if self._watcher.sign else _ECHO_TIMEOUT_NO_SIGN)
        await asyncio.sleep(_ENTER_DELAY)
        self._watcher.look()
        if self._is_asking:
            raise ContainmentError(
                "The text was pasted without the Enter: the agent has just asked a question of its own.",
                _HOW_TO_ANSWER,
            )
