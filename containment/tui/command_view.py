"""The view of one sandboxed command: its link, and the mouse, pastes and effects that belong to it."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.session.attachment import Ending
from containment.session.handle import Session
from containment.session.links import Link
from containment.terminal import tokenizer
from containment.terminal.keys import Key
from containment.terminal.outer import BRACKETED_PASTE
from containment.text import JOINERS, counted, plain
from containment.tui.dialog import Question
from containment.tui.effects import EffectForwarder
from containment.tui.file_drop import FileDrop
from containment.tui.notices import StartNotices
from containment.tui.pointer import Pointer

if TYPE_CHECKING:
    from containment.tui.attached import AttachedApp

_FOCUS_EVENTS = 1004
_SIGCONT_DELAY = 0.3
_LAST_LINES = 1000


class CommandView:
    """An agent, a shell or the command of an `exec`. All that begins here ends here, whatever is in front."""

    def __init__(self, app: "AttachedApp", link: Link, ended: Callable[[], None]) -> None:
        self._app, self.link, self._ended = app, link, ended
        self.emulator, self.session = link.emulator, Session(link.name)
        self.pointer = Pointer(app.pane, self.emulator, self._send, self.copy, app.key_target_changed)
        self.effects = EffectForwarder(app, self.emulator, link.name, self._is_shown, self._has_keyboard)
        self.file_drop = FileDrop(app, self.session, self._offer, self.paste_text)
        self.notices = StartNotices(app, self.emulator, link.report, lambda: app.dialog.subject == link.name)
        self.ending: Ending | ContainmentError | None = None
        self.stopping = False
        self.is_frozen: Callable[[], bool] = lambda: False
        self._size: tuple[int, int] | None = None
        self._focused = False

    def start(self) -> None:
        self.link.start(self._changed, self._take_ending)
        if self._app.knows_traits:  # until then, a new command's first queries would get untrue answers
            self.link.set_traits(self._app.traits)

    def _changed(self, size: int) -> None:
        if self._is_shown():
            self._app.pane.changed(size)

    def _take_ending(self, ending: Ending | ContainmentError) -> None:
        self.ending = ending
        self._changed(0)
        self._app.call_on_loop(self._ended)

    def stop(self) -> None:
        self.stopping = True
        self.link.stop()

    def conclude(self) -> Ending:
        """Return how the command ended, and print its last output. Call it after the app has left."""
        if isinstance(self.ending, ContainmentError):
            raise self.ending
        ending = self.ending or Ending(0, "stopped")
        # A full-screen program takes its screen with it, as in any terminal, unless it has failed there.
        if not self.emulator.on_alternate_screen or (ending.status and not self.stopping):
            lines = self.emulator.contents().rstrip().splitlines()[-_LAST_LINES:]
            print("".join(f"{plain(line, keep=JOINERS)}\n" for line in lines), end="", flush=True)
        return ending

    # Being seen

    def _is_shown(self) -> bool:
        return self._size is not None

    def _has_keyboard(self) -> bool:
        return self._app.command is self and self._app.agent_has_keyboard

    @property
    def is_in_view(self) -> bool:
        return self._focused

    def show(self, size: tuple[int, int] | None, focused: bool) -> None:
        """Say how large the pane is, or with None that it is hidden, and whether its terminal has focus."""
        focused = focused and size is not None
        if (size, focused) == (self._size, self._focused):
            return
        was_shown, self._size, self._focused = self._is_shown(), size, focused
        self.link.show(size, focused)
        if was_shown != self._is_shown():
            self.pointer.let_go()
            if size:
                self.effects.resume()

    def report_focus(self, gained: bool) -> None:
        if self.emulator.mode(_FOCUS_EVENTS):
            self._send(b"\x1b[I" if gained else b"\x1b[O", False)

    # Input

    def _send(self, data: bytes, typed: bool = True) -> None:
        if self._app.command is self:
            self._app.keyboard.send(data, typed)
        elif not self.ending:
            self.link.send(data, typed)

    def typed(self, key: Key) -> None:
        if key.name:
            self.pointer.return_to_prompt()
            self.notices.on_typing()
        if key.name == "ctrl+v":
            self.file_drop.offer_image()
        elif key.name == "ctrl+z":
            self._app.set_timer(_SIGCONT_DELAY, self._continue_suspended)

    def _continue_suspended(self) -> None:
        """Resume an agent that has suspended itself, since there is no shell to do `fg`."""
        if not self.ending and not self.is_frozen():
            self.link.signal(signal.SIGCONT)

    def paste(self, data: bytes) -> None:
        if not self.file_drop.offer_file(data, lambda: self._send_paste(data)):
            self._send_paste(data)
            if not data:  # what some terminals send for a picture
                self.file_drop.offer_image()

    def _send_paste(self, data: bytes) -> None:
        self.pointer.return_to_prompt()
        bracketed = tokenizer.PASTE_START + data + tokenizer.PASTE_END
        self._send(bracketed if self.emulator.mode(BRACKETED_PASTE) else data)

    def paste_text(self, words: str) -> None:
        """Paste text into the agent's prompt, without submitting it."""
        words = plain(words, keep="\n\t")
        bracketed = self.emulator.mode(BRACKETED_PASTE)
        self._send_paste((words.replace("\n", "\r") if bracketed else " ".join(words.split())).encode())

    def _offer(self, question: Question) -> None:
        if self._has_keyboard():
            self._app.dialog.ask(question)

    def copy(self, selected: str) -> None:
        self._app.notify(f"Copied {counted(len(self.effects.copy(selected)), 'character')}.", timeout=1.5)
