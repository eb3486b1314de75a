"""The base of every Textual app here: its driver, themes, keymap, threads, notices and crash report."""

import asyncio
import contextlib
import contextvars
import os
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from textual.app import App
from textual.filter import LineFilter, NoColor
from textual.notifications import SeverityLevel

from containment.errors import ContainmentError
from containment.host.config import load_interface
from containment.terminal.keys import decode
from containment.terminal.outer import Traits
from containment.terminal.tokenizer import Keystroke, Paste, Token
from containment.text import plain
from containment.tui import themes
from containment.tui.driver import RawDriver
from containment.tui.formatting import KeyTarget
from containment.tui.keymap import Keymap
from containment.tui.textual_private import AdaptedApp, Result

NOTICE_SECONDS = 12

Value = TypeVar("Value")


class BaseApp(AdaptedApp[Result], inherit_bindings=False):
    """An app on our own driver. A subclass with CSS of its own must append it to `BaseApp.CSS`."""

    terminal: RawDriver  # the driver sets it

    ALLOW_SELECT = False  # Textual crashes on a click that starts a selection in a notice as it goes
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    ToastRack { dock: top; align: right top; margin: 0; overflow-y: hidden; }
    Toast, Toast:ansi {
        width: auto; max-width: 64; margin: 0; padding: 0 1;
        background: $background; border: round $primary;
    }
    OptionList:nocolor > .option-list--option-highlighted { text-style: bold reverse; }
    Screen.asking Toast { display: none; }
    Toast.-information { border: round $primary; }
    Toast.-warning { border: round $warning; }
    Toast.-error { border: round $error; }
    """

    def __init__(self) -> None:
        super().__init__(driver_class=RawDriver)
        self.traits = Traits()
        self.no_color = bool(os.environ.get("NO_COLOR"))
        self._signal: int | None = None
        interface = load_interface()
        self.keymap = Keymap(interface.prefix, interface.keys)
        self.themes, self._problems = themes.load_themes()
        for name in list(self.available_themes):
            self.unregister_theme(name)
        for theme in self.themes.values():
            self.register_theme(themes.fit(theme, self.traits))
        wanted = interface.theme or themes.DEFAULT
        if wanted not in self.themes:
            self._problems.append(f"tui.theme: {wanted!r} is none of {', '.join(self.themes)}.")
        self.theme = wanted if wanted in self.themes and not self.no_color else themes.DEFAULT

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return {"line": "ansi_bright_black", "bar": "ansi_default"}

    def get_line_filters(self) -> list[LineFilter]:
        """Leave out Textual's ANSI filter, which would replace the person's palette, in the pane too."""
        return [NoColor()] if self.no_color else []

    def on_load(self) -> None:
        self._loop_context = contextvars.copy_context()
        self._event_loop = asyncio.get_running_loop()
        self._event_loop.set_exception_handler(self._on_stray_error)

    def on_mount(self) -> None:
        for problem in self._problems + self.keymap.problems:
            self.notify(problem, severity="warning", timeout=NOTICE_SECONDS)

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Show a notice, always as plain text."""
        message = plain(message, keep="\n", limit=800)
        super().notify(message, title=plain(title), severity=severity, timeout=timeout, markup=False)

    # Work that blocks

    def call_on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        """Schedule a call on the event loop from any thread. It is dropped if the app has ended."""

        def run() -> None:
            if self.is_running and self.return_code is None:
                callback(*arguments)

        with contextlib.suppress(RuntimeError):
            self._event_loop.call_soon_threadsafe(run, context=self._loop_context)

    def in_thread(
        self, work: Callable[[], Value], then: Callable[[Value], object] = lambda _: None, *, about: str = ""
    ) -> None:
        """Run `work` in a thread, and `then` on the loop with its result. An error shows under `about`."""

        def run() -> None:
            try:
                self.call_on_loop(then, work())
            except (ContainmentError, OSError) as error:
                shown = ContainmentError.of(error)
                self.call_on_loop(lambda: self.notify(str(shown), title=about, severity="error", timeout=10))
            except Exception as error:
                self.call_on_loop(self.crash, error)

        threading.Thread(target=run, daemon=True).start()

    # Calls from the driver

    def terminal_taken(self) -> None:
        """The terminal can be drawn on, though Textual has laid out nothing yet."""

    def input_dropped(self) -> None:
        """A key or a paste was dropped, since it began for something that has left the screen."""

    def route(self, token: Token) -> None:
        screen = self.screen_stack[-1] if self.screen_stack else None
        if not (isinstance(token, Keystroke | Paste) and isinstance(screen, KeyTarget)):
            self.terminal.give_to_textual(token)
        elif isinstance(token, Paste):
            screen.paste(token.data.decode(errors="replace"))
        elif (key := decode(token.data)).name and not key.released:
            screen.press(key)

    def finish_frame(self, drawn: str) -> str:
        """Return what Textual has drawn, plus whatever must be sent in the same frame."""
        return drawn

    def traits_learnt(self) -> None:
        changed = False
        for theme in self.themes.values():
            if (fitted := themes.fit(theme, self.traits)) != self.get_theme(theme.name):
                self.register_theme(fitted)
                changed |= theme.name == self.theme
        if changed:
            self.mutate_reactive(App.theme)

    def end_by_signal(self, number: int) -> None:
        self._signal = number
        self.exit()

    # Endings

    def run(self, **options: Any) -> Result | None:
        if not (os.isatty(0) and os.isatty(1)):
            raise ContainmentError(
                "This needs a terminal.", "In a script or a pipe, use `containment run`, `diff` or `merge`."
            )
        result = super().run(**options)
        if self._signal:
            raise SystemExit(128 + self._signal)
        if self.crash_cause:
            trace = "".join(traceback.format_exception(self.crash_cause))
            raise ContainmentError(
                f"The screen has crashed, which is a bug in containment.\n{trace}",
                "No work is lost: `containment ls` lists it.",
            )
        return result

    def _on_stray_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if isinstance(error := context.get("exception"), Exception):
            self.crash(error)
