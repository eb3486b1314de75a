"""Forwards the program's bell, title, notifications and copies to the person, as text and rate-limited."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from containment.terminal import outer
from containment.terminal.emulator import Effects, Emulator
from containment.text import counted, plain
from containment.tui import clipboard
from containment.tui.base import BaseApp

_INTERVAL = 0.1
_POPUP_INTERVAL = 1.5
# Once pasted into a shell, an escape could end the paste and run what follows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class EffectForwarder:
    def __init__(
        self,
        app: BaseApp[Any],
        emulator: Emulator,
        name: str,
        is_shown: Callable[[], bool],
        is_watched: Callable[[], bool],
    ) -> None:
        """A copy waits until the pane `is_watched`, since its notice could hide a request or a diff."""
        self._app, self._emulator, self._name, self._is_watched = app, emulator, name, is_watched
        self._is_shown = is_shown
        self._copied = ""
        self._throttled = False

    def forget(self) -> None:
        """Drop all that the program asked for behind another one: a late copy would replace the person's."""
        self._emulator.take_effects()
        self._copied = ""

    def resume(self) -> None:
        """Go on after the pane was hidden. A bell or a notification from that time is out of date."""
        if effects := self._emulator.take_effects():
            self._copied = effects.clipboard or self._copied
        self._app.terminal.set_title(self._emulator.title)

    def check(self) -> None:
        """Forward new effects. While this is throttled, the emulator keeps the latest of each."""
        if not self._is_shown():
            return
        if not self._throttled and (effects := self._emulator.take_effects()):
            self._forward(effects)
            self._throttled = True
            loud = effects.notification or effects.clipboard
            asyncio.get_running_loop().call_later(_POPUP_INTERVAL if loud else _INTERVAL, self._end_throttle)
        if self._copied and self._is_watched():
            copied, self._copied = self.copy(self._copied), ""
            title = f"The agent copied {counted(len(copied), 'character')} to your clipboard"
            self._app.notify(plain(copied, limit=120), title=title, timeout=4)

    def _end_throttle(self) -> None:
        self._throttled = False
        self.check()

    def _forward(self, effects: Effects) -> None:
        send = self._app.terminal.send
        if effects.bell:
            send("\a")
        if effects.title is not None:
            self._app.terminal.set_title(effects.title)
        if effects.notification:
            send(outer.notification(self._name, effects.notification))
        self._copied = effects.clipboard or self._copied

    def copy(self, text: str) -> str:
        text = _CONTROLS.sub("", text)
        self._app.terminal.send(outer.set_clipboard(text))
        self._app.in_thread(lambda: clipboard.write_text(text))
        return text
