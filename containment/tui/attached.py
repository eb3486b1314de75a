"""Connects the pane, the keyboard and the mouse to the one command that is in front."""

import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.command import CommandListItem, SimpleProvider
from textual.timer import Timer

from containment.host.config import set_managed
from containment.terminal import mouse
from containment.terminal.keys import Key
from containment.terminal.outer import KeyModes
from containment.terminal.tokenizer import MAX_PASTE_BYTES, Focus, Keystroke, Mouse, Paste, Rejoined, Token
from containment.text import plain
from containment.tui import action_lists, tmux
from containment.tui.base import BaseApp
from containment.tui.command_view import CommandView
from containment.tui.dialog import Dialog, Question
from containment.tui.formatting import KeyTarget
from containment.tui.keyboard import Keyboard
from containment.tui.keymap import BY_ID, Action, label
from containment.tui.pane import Pane
from containment.units import format_size

_MENU_DELAY = 0.35
_DROPPED = "What you typed while the screen changed went nowhere."


class AttachedApp(BaseApp[None]):
    """The base of the apps that show commands. If it exits because one has ended, that is `finished`."""

    CSS_PATH = "app.tcss"
    AUTO_FOCUS = None
    OFFERED: ClassVar[Sequence[Action]]

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.pane = Pane(None, size)
        self.pane.painted, self.pane.resized = self.painted, self.show_command
        self.dialog = Dialog(self.key_target_changed, self._act_on_click)
        self.keyboard = Keyboard(self, self._send)
        self.command: CommandView | None = None  # the one in front
        self.finished: CommandView | None = None
        self.knows_traits = False
        self.has_focus = True
        self.typed_ahead = bytearray()  # while no command is in front
        self._early: list[Token] | None = []  # input from before the screen was ready for it
        self._menu: Question | None = None
        self._menu_timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield self.pane
        yield self.dialog

    def on_mount(self) -> None:
        self.in_thread(lambda: tmux.spare_prefix(self.keymap.prefix), self._avoid_tmux)
        self.screen_change_signal.subscribe(self, lambda _: self.screen_changed())

    def on_ready(self) -> None:
        # While a thread reads a long journal, this saves 3 ms of the 11 ms until a key's echo.
        sys.setswitchinterval(0.0005)
        early, self._early = self._early or [], None
        for token in early:
            self.route(token)

    def on_resize(self) -> None:
        self.call_next(self.dialog.arrange_text)

    def _avoid_tmux(self, spare: str | None) -> None:
        if spare:
            taken, self.keymap.prefix = label(self.keymap.prefix), spare
            advice = f"Use {label(spare)} instead. To choose for good: containment config set tui.prefix KEY"
            self.notify(advice, title=f"tmux has taken {taken}", severity="warning", timeout=20)
            self.key_target_changed()

    # The command in front

    def commands(self) -> list[CommandView]:
        """Return every open command, in front or not."""
        return [self.command] if self.command else []

    def traits_learnt(self) -> None:
        super().traits_learnt()
        self.knows_traits = True
        for command in self.commands():
            command.link.set_traits(self.traits)

    def put_in_front(self, command: CommandView | None) -> None:
        """Give the pane and the keyboard to `command`, and nothing of what was begun for the one before."""
        self.dialog.dismiss()
        if command is self.command:
            return self.screen_changed()
        if before := self.command:
            before.pointer.browsing = False
            self.keyboard.change_receiver()
            if self.has_focus:
                before.report_focus(False)
        self.command = command
        self.terminal.drop_unfinished()
        self.pane.emulator = command.emulator if command else None
        self.pane.shows_cursor = self.agent_has_keyboard
        self.pane.paint()
        if before:
            before.show(None, False)
        if command:
            command.effects.forget()
            if self.has_focus:
                command.report_focus(True)
        else:
            self.terminal.set_title("")
        return self.screen_changed()

    def screen_changed(self) -> None:
        self.show_command()
        self.key_target_changed()

    def show_command(self) -> None:
        if self.command:
            self.command.show(self.pane.area if self.shows_pane else None, self.has_focus)

    @property
    def shows_pane(self) -> bool:
        return all(isinstance(screen, action_lists.Palette) for screen in self.screen_stack[1:])

    def finish(self, command: CommandView) -> None:
        """Exit once the person stops typing, or the rest would go to the review or their own shell."""
        if self.keyboard.is_in_mid_text:
            self.notify("The agent has ended. What you type goes nowhere.", severity="warning")
        self._finish_after_burst(command)

    def _finish_after_burst(self, command: CommandView) -> None:
        if remaining := self.keyboard.burst.remaining(time.monotonic()):
            self.set_timer(remaining, partial(self._finish_after_burst, command))
        elif command is self.command and self.on_main_screen:
            self.finished = command
            self.exit()

    def painted(self) -> None:
        self._mirror_key_modes()
        if self.command:
            self.command.effects.check()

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
        return self.command.pointer if self.command and self.command.pointer.browsing else None

    def wants_keys(self) -> bool:
        return bool(self.dialog.question or self.key_target())

    @property
    def agent_has_keyboard(self) -> bool:
        return self.on_main_screen and not self.keyboard.prefix and not self.key_target()

    def key_target_changed(self) -> None:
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
        command = self.command if self.agent_has_keyboard else None
        self.terminal.set_key_modes(command.emulator.key_modes if command else KeyModes())

    def route(self, token: Token) -> None:
        if self._early is not None:
            return self._early.append(token)
        if isinstance(token, (Keystroke, Paste)) and self.keyboard.drops(token):
            return self.input_dropped()
        if isinstance(token, Keystroke):
            if self.on_main_screen:
                return self.keyboard.stroke(token.data)
            self.keyboard.note_taken(token.data)
        elif isinstance(token, Focus):
            self.has_focus = token.gained
            self.show_command()
            if self.command:
                self.command.report_focus(token.gained)
        match token:
            case _ if not self.on_main_screen:
                super().route(token)
            case Rejoined():
                self.keyboard.rejoin()
            case Paste():
                self._paste(token)
            case Mouse():
                self._route_mouse(token)
        return None

    def input_dropped(self) -> None:
        self.withdraw_notices(lambda notice: notice.message == _DROPPED)
        self.notify(_DROPPED, severity="warning")

    def _route_mouse(self, event: Mouse) -> None:
        pointer = self.command.pointer if self.command else None
        if not (pointer and (pointer.dragging or self.pane.is_open_at(event.column, event.row))):
            super().route(event)
        elif self.key_target() in (None, pointer) and not self.keyboard.prefix:
            pointer.handle(event)
        elif not event.code & (mouse.MOTION | mouse.WHEEL) and event.released:
            self.return_to_agent()

    def return_to_agent(self) -> None:
        self.keyboard.cancel_prefix()
        self.dialog.dismiss()

    def _send(self, data: bytes, typed: bool) -> None:
        if not self.command:
            self.typed_ahead += data
        elif data and not self.command.ending:
            self.command.link.send(data, typed)
            self.pane.expect_echo()

    def typed(self, key: Key) -> None:
        if self.command:
            self.command.typed(key)

    def _paste(self, paste: Paste) -> None:
        self.keyboard.cancel_prefix()
        if paste.too_long:
            self.notify(f"Nothing was pasted: the limit is {format_size(MAX_PASTE_BYTES)}.", severity="error")
        elif key_target := self.key_target(Key("")):
            key_target.paste(paste.data.decode(errors="replace"))
        elif self.command:
            self.command.paste(paste.data)
        else:
            self.input_dropped()

    # Actions

    def _act_on_click(self, action: str) -> None:
        self.keyboard.cancel_prefix()
        self.act(action)

    def act(self, action: str) -> None:
        if BY_ID[action] in self.OFFERED:
            self.dialog.dismiss()
            getattr(self, f"do_{action.replace('-', '_')}")()

    def do_scroll(self) -> None:
        self.return_to_agent()
        if self.command:
            self.command.pointer.browse()

    def do_image(self) -> None:
        self.return_to_agent()
        if self.command:
            self.command.file_drop.offer_image(asked=True)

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
