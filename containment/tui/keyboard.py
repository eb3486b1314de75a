"""Routes each key: to the key target, to an action after the prefix, or unchanged to the agent.

The agent gets no part of a key that the TUI took: neither its release, nor its repeats if it was held down.
Nor does it get any part of a key that went to another session.
"""

import time
from collections.abc import Callable
from typing import Protocol

from containment.terminal.keys import Key, decode
from containment.terminal.tokenizer import Keystroke, Paste
from containment.tui.formatting import KeyTarget
from containment.tui.keymap import PREFIX, Keymap

_REPEAT_GAP = 0.6  # longer than a keyboard waits before it repeats
_PAUSE = 1.0
_ESCAPE, _SPACE = b"\x1b", 0x20


def _base(key: Key) -> str:
    return key.name.rpartition("+")[2].lower()


class KeyboardOwner(Protocol):
    """What the keyboard needs from the app."""

    keymap: Keymap

    def key_target(self, key: Key | None = None) -> KeyTarget | None: ...
    def wants_keys(self) -> bool: ...
    def act(self, action: str) -> None: ...
    def key_target_changed(self) -> None: ...
    def typed(self, key: Key) -> None: ...


class TypingBurst:
    """Tracks whether the person is in the middle of typing some text."""

    def __init__(self) -> None:
        self._length, self._pause_at = 0, 0.0

    def add(self, key: Key, now: float) -> None:
        length = self._length if now < self._pause_at else 0
        self._length = length + 1 if key.text or key.name == "backspace" else 0
        self._pause_at = now + _PAUSE

    def remaining(self, now: float) -> float:
        """The seconds until the burst counts as over. One letter alone is a command, such as `q`."""
        return max(0, self._pause_at - now) if self._length > 1 else 0


class Keyboard:
    def __init__(self, owner: KeyboardOwner, send: Callable[[bytes, bool], None]) -> None:
        self._owner, self._send = owner, send
        self.prefix: bytes | None = None  # the prefix key as it came, while the next key is awaited
        self._taken: set[str] = set()  # keys whose last press the agent did not get
        self._sent: set[str] = set()  # and those whose last press it did get
        self._last_taken = self._last_pressed = "", 0.0
        self._sent_escape = self._rejoining = self._is_dropping = False
        self.burst = TypingBurst()

    @property
    def is_in_mid_text(self) -> bool:
        return bool(self.burst.remaining(time.monotonic()))

    def change_receiver(self) -> None:
        """Keep the releases and repeats of the keys that are down from whatever gets the keys next."""
        self._taken |= self._sent
        self._sent, self._last_taken = set(), self._last_pressed
        self._sent_escape = self._rejoining = False

    def note_taken(self, data: bytes) -> None:
        """Note a key that went to another screen, such as the overview."""
        if not (key := decode(data)).released:
            self._taken.add(_base(key))
            self._last_pressed = self._last_taken = "" if key.name == "escape" else key.name, time.monotonic()

    def drop_until_pause(self) -> None:
        """Drop what the person goes on typing for something that has gone. An arrow or the prefix ends it."""
        self._is_dropping = True

    def drops(self, token: Keystroke | Paste) -> bool:
        if not self._is_dropping:
            return False
        key, now = decode(token.data) if isinstance(token, Keystroke) else Key("paste"), time.monotonic()
        if key.released or not key.name:
            return False
        is_deliberate = key.name in ("up", "down", self._owner.keymap.prefix) or bool(self.prefix)
        self._is_dropping = not is_deliberate and now - self._last_pressed[1] < _PAUSE
        if self._is_dropping:
            self._taken.add(_base(key))
            self._last_pressed = key.name, now
            self.burst.add(key, now)
        return self._is_dropping

    def rejoin(self) -> None:
        self._rejoining = self._sent_escape

    def send(self, data: bytes, typed: bool = True) -> None:
        """Send input to the agent, without its leading ESC if that was already sent as a key."""
        self._send(data.removeprefix(_ESCAPE) if self._rejoining else data, typed)
        self._sent_escape, self._rejoining = data == _ESCAPE, False

    def cancel_prefix(self) -> None:
        if self.prefix:
            self.prefix = None
            self._owner.key_target_changed()

    def stroke(self, data: bytes) -> None:
        # Text is never the prefix. To send it before it is decoded saves 6% of the time until its echo.
        is_sent = data[0] >= _SPACE and not (self.prefix or self._last_taken[0] or self._owner.wants_keys())
        if is_sent:
            self.send(data)
        key = decode(data)
        base = _base(key)
        if key.name and not key.released:
            self._last_pressed = key.name, time.monotonic()
        if key.released:
            if base not in self._taken and not self.prefix and not self._owner.key_target():
                self.send(data)
        elif not is_sent and self._take(key, data):
            self._taken.add(base)
            self._sent_escape = self._rejoining = False
        else:
            self._taken.discard(base)
            self._sent.add(base)
            if not is_sent:
                self.send(data)
            if key.name:
                self.burst.add(key, time.monotonic())
            self._owner.typed(key)

    def _take(self, key: Key, data: bytes) -> bool:
        owner, now = self._owner, time.monotonic()
        if not key.name:  # such as Shift by itself
            return bool(self.prefix or owner.key_target())
        (last, then), self._last_taken = self._last_taken, ("", 0.0)
        if prefix := self.prefix:
            self.cancel_prefix()
            if key.name == owner.keymap.prefix:
                self._send(prefix, True)
            elif action := owner.keymap.action(PREFIX, key.name):
                owner.act(action)
        elif key.name == owner.keymap.prefix:
            self.prefix = data
            owner.key_target_changed()
        elif key_target := owner.key_target(key):
            key_target.press(key)
            self._last_taken = "" if key.name == "escape" else key.name, now
        elif key.name == last and now - then < _REPEAT_GAP:
            self._last_taken = last, now
        else:
            return False
        return True
