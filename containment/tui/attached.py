"""Connects one sandboxed command to a pane, the keyboard and the mouse."""

import signal
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.command import CommandListItem, SimpleProvider
from textual.timer import Timer

from containment.errors import ContainmentError
from containment.host.config import set_managed
from containment.session.attachment import Attachment, Ending
from containment.session.handle import Session
from containment.terminal import mouse, tokenizer
from containment.terminal.emulator import Emulator
from containment.terminal.keys import Key
from containment.terminal.outer import KeyModes
from containment.terminal.stream import PtyStream
from containment.terminal.tokenizer import MAX_PASTE_BYTES, Focus, Keystroke, Mouse, Paste, Rejoined, Token
from containment.text import counted, plain
from containment.tui import action_lists, tmux
from containment.tui.base import BaseApp
from containment.tui.dialog import Choice, Dialog, Question
from containment.tui.effects import EffectForwarder
from containment.tui.file_drop import FileDrop
from containment.tui.formatting import KeyTarget, text
from containment.tui.keyboard import Keyboard, TypingBurst
from containment.tui.keymap import BY_ID, LEFT_OUT, Action, label
from containment.tui.notices import StartNotices
from containment.tui.pane import Pane
from containment.tui.pointer import Pointer
from containment.units import format_size

_FOCUS_EVENTS, _BRACKETED_PASTE, _SCHEME_EVENTS = 1004, 2004, 2031
_MENU_DELAY = 0.35
_SIGCONT_DELAY = 0.3


class AttachedApp(BaseApp[Ending | ContainmentError]):
    """The whole TUI of `containment exec`, and the base of a session's."""

    CSS_PATH = "app.tcss"
    AUTO_FOCUS = None
    OFFERED: ClassVar[Sequence[Action]] = [BY_ID[it] for it in ("scroll", "image", "palette", "help", "quit")]
    QUIT = "Stop this command?", "The session itself is not touched."

    def __init__(self, attachment: Attachment, size: tuple[int, int]) -> None:
        super().__init__()
        self.attachment, self.session = attachment, Session(attachment.name)
        self.emulator = Emulator(*size, reply=lambda data: self.stream.send(data))
        self.pane = Pane(self.emulator)
        self.pane.painted, self.pane.resized = self.painted, self.pane_resized
        self.dialog = Dialog(self.key_target_changed, self._act_on_click)
        self.keyboard = Keyboard(self, self._send)
        self.pointer = Pointer(self.pane, self.keyboard.send, self._copy, self.key_target_changed)
        self.effects = EffectForwarder(self, self.emulator, attachment.name, lambda: self.agent_has_keyboard)
        self.file_drop = FileDrop(self, self.session, self._offer, self.paste_text)
        self.notices = StartNotices(self, self.emulator, attachment.report)
        self.stopping = False
        self._burst = TypingBurst()
        self._started = False
        self._ending: Ending | ContainmentError | None = None
        self._menu: Question | None = None
        self._menu_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield self.pane
        yield self.dialog

    def on_load(self) -> None:
        self.stream = PtyStream(self.attachment.streams[0], self.received, self.pane.changed)

    def on_mount(self) -> None:
        self.notices.show(self.keymap.chord(LEFT_OUT) if BY_ID[LEFT_OUT] in self.OFFERED else "")
        self.in_thread(lambda: tmux.spare_prefix(self.keymap.prefix), self._avoid_tmux)
        self.screen_change_signal.subscribe(self, lambda _: self.key_target_changed())

    def on_ready(self) -> None:
        # While a thread reads a long journal, this saves 3 ms of the 11 ms until a key's echo.
        sys.setswitchinterval(0.0005)

    def on_resize(self) -> None:
        self.call_next(self.dialog.arrange_text)

    def _avoid_tmux(self, spare: str | None) -> None:
        if spare:
            taken, self.keymap.prefix = label(self.keymap.prefix), spare
            advice = f"Use {label(spare)} instead. To choose for good: containment config set tui.prefix KEY"
            self.notify(advice, title=f"tmux has taken {taken}", severity="warning", timeout=20)
            self.key_target_changed()

    # The command

    def traits_learnt(self) -> None:
        """Start reading the command's output only now, so that its first queries get true answers."""
        super().traits_learnt()
        self.emulator.set_traits(self.traits)
        if not self._started:
            self._started = True
            self.stream.start()
            self.in_thread(self._wait, self._ended)
        elif self.emulator.mode(_SCHEME_EVENTS):
            self.stream.send(b"\x1b[?997;%dn" % (1 if self.traits.dark else 2))

    def _wait(self) -> Ending | ContainmentError:
        try:
            return self.attachment.wait()
        except ContainmentError as error:
            return error

    def _ended(self, ending: Ending | ContainmentError) -> None:
        self.stream.finish()
        if self._burst.remaining(time.monotonic()):
            self.notify("The agent has ended. What you type goes nowhere.", severity="warning")
        self._end_after_burst(ending)

    def _end_after_burst(self, ending: Ending | ContainmentError) -> None:
        """Exit once the person stops typing, or the rest would go to the review or their own shell."""
        if remaining := self._burst.remaining(time.monotonic()):
            self.set_timer(remaining, partial(self._end_after_burst, ending))
        else:
            self._ending = ending
            self.key_target_changed()

    def received(self, data: bytes) -> None:
        self.emulator.feed(data)

    def painted(self) -> None:
        self._mirror_key_modes()
        self.effects.check()

    def pane_resized(self, columns: int, rows: int) -> None:
        if columns and rows:
            self.emulator.resize(columns, rows)
            self.attachment.resize(columns, rows)

    def finish_frame(self, drawn: str) -> str:
        return self.pane.finish_frame(drawn)

    # Input

    @property
    def on_main_screen(self) -> bool:
        return len(self.screen_stack) <= 1

    def key_target(self, key: Key | None = None) -> KeyTarget | None:
        """Return what takes keys in place of the agent. A transient dialog that ignores `key` closes."""
        if self.dialog.question:
            if self.dialog.takes(key or Key("")) or (key and key.name == "escape"):
                return self.dialog
            if key:
                self.dialog.dismiss()
        return self.pointer if self.pointer.browsing else None

    @property
    def agent_has_keyboard(self) -> bool:
        return self.on_main_screen and not self.keyboard.prefix and not self.key_target()

    def key_target_changed(self) -> None:
        if self._ending and self.on_main_screen:  # a review that is open is not cut short
            self.exit(self._ending)
        if self.keyboard.prefix and not self._menu_timer:
            self._menu_timer = self.set_timer(_MENU_DELAY, self._show_menu)
        elif not self.keyboard.prefix and self._menu_timer:
            self._menu_timer.stop()
            self._menu_timer = None
            if self.dialog.question is self._menu:
                self.dialog.close()
        self.pane.shows_cursor = self.agent_has_keyboard
        self._mirror_key_modes()
        self.pane.changed()

    def _show_menu(self) -> None:
        if self.keyboard.prefix and not self.dialog.question:
            self._menu = action_lists.menu(self.keymap, self.OFFERED)
            self._menu.dismissed = self.keyboard.cancel_prefix
            self.dialog.ask(self._menu)

    def _mirror_key_modes(self) -> None:
        self.terminal.set_key_modes(self.emulator.key_modes if self.agent_has_keyboard else KeyModes())

    def route(self, token: Token) -> None:
        if isinstance(token, Focus) and self.emulator.mode(_FOCUS_EVENTS):
            self.keyboard.send(b"\x1b[I" if token.gained else b"\x1b[O")
        match token:
            case _ if not self.on_main_screen:
                super().route(token)
            case Keystroke(data):
                self.keyboard.stroke(data)
            case Rejoined():
                self.keyboard.rejoin()
            case Paste():
                self._paste(token)
            case Mouse():
                self._route_mouse(token)

    def _route_mouse(self, event: Mouse) -> None:
        if not (self.pointer.dragging or self.pane.is_open_at(event.column, event.row)):
            super().route(event)
        elif self.key_target() in (None, self.pointer) and not self.keyboard.prefix:
            self.pointer.handle(event)
        elif not event.code & (mouse.MOTION | mouse.WHEEL) and event.released:
            self.return_to_agent()

    def return_to_agent(self) -> None:
        self.keyboard.cancel_prefix()
        self.dialog.dismiss()

    def _send(self, data: bytes) -> None:
        self.stream.send(data)
        self.pane.expect_echo()

    def typed(self, key: Key) -> None:
        if key.name:
            self.pointer.return_to_prompt()
            self.notices.on_typing()
            self._burst.add(key, time.monotonic())
        if key.name == "ctrl+v":
            self.file_drop.offer_image()
        elif key.name == "ctrl+z":
            self.set_timer(_SIGCONT_DELAY, self.continue_suspended)

    def continue_suspended(self) -> None:
        """Resume an agent that has suspended itself, since there is no shell to do `fg`."""
        self.attachment.signal(signal.SIGCONT)

    def _paste(self, paste: Paste) -> None:
        self.keyboard.cancel_prefix()
        if paste.too_long:
            self.notify(f"Nothing was pasted: the limit is {format_size(MAX_PASTE_BYTES)}.", severity="error")
        elif key_target := self.key_target(Key("")):
            key_target.paste(paste.data.decode(errors="replace"))
        elif not self.file_drop.offer_file(paste.data, lambda: self._send_paste(paste.data)):
            self._send_paste(paste.data)
            if not paste.data:  # what some terminals send for a picture
                self.file_drop.offer_image()

    def _send_paste(self, data: bytes) -> None:
        self.pointer.return_to_prompt()
        bracketed = tokenizer.PASTE_START + data + tokenizer.PASTE_END
        self.keyboard.send(bracketed if self.emulator.mode(_BRACKETED_PASTE) else data)

    def paste_text(self, words: str) -> None:
        """Paste text into the agent's prompt, without submitting it."""
        words = plain(words, keep="\n\t")
        bracketed = self.emulator.mode(_BRACKETED_PASTE)
        self._send_paste((words.replace("\n", "\r") if bracketed else " ".join(words.split())).encode())

    def _offer(self, question: Question) -> None:
        if self.agent_has_keyboard:
            self.dialog.ask(question)

    def _copy(self, selected: str) -> None:
        self.notify(f"Copied {counted(len(self.effects.copy(selected)), 'character')}.", timeout=1.5)

    # Actions

    def _act_on_click(self, action: str) -> None:
        self.keyboard.cancel_prefix()
        self.act(action)

    def act(self, action: str) -> None:
        if BY_ID[action] in self.OFFERED:
            self.dialog.dismiss()
            getattr(self, f"do_{action}")()

    def do_scroll(self) -> None:
        self.return_to_agent()
        self.pointer.browse()

    def do_image(self) -> None:
        self.return_to_agent()
        self.file_drop.offer_image(asked=True)

    def do_help(self) -> None:
        self.dialog.ask(action_lists.help_page(self.keymap, self.OFFERED))

    def _search(self, commands: Sequence[CommandListItem], placeholder: str) -> None:
        self.return_to_agent()
        provider = SimpleProvider(self.screen, list(commands))
        self.push_screen(action_lists.Palette([provider], placeholder=placeholder))  # type: ignore[list-item]

    def do_palette(self) -> None:
        self._search(action_lists.commands(self.keymap, self.OFFERED, self.act), "Search the actions…")

    def do_theme(self) -> None:
        def choose(name: str) -> None:
            self.theme = name
            self.in_thread(lambda: set_managed("tui.theme", name))

        names = sorted(self.themes, key=lambda name: name != self.theme)
        self._search(
            [(plain(it).replace("[", "\\["), partial(choose, it)) for it in names], "Choose a theme…"
        )

    def do_quit(self) -> None:
        self.return_to_agent()
        title, body = self.QUIT
        self.dialog.ask(Question(title, [text(body)], [Choice("y", "stop", self._stop)], dismiss="go back"))

    def _stop(self) -> None:
        self.stopping = True
        self.attachment.stop()
        self.key_target_changed()
