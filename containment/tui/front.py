"""Holds the open sessions, and puts one of them in front: with its panels, its status bar and its actions."""

from textual.app import ComposeResult

from containment.session.views import Activity
from containment.terminal.keys import Key
from containment.terminal.tokenizer import Focus, Token
from containment.text import counted
from containment.tui import presence, status
from containment.tui.attached import AttachedApp
from containment.tui.command_view import CommandView
from containment.tui.driver import window_size
from containment.tui.feed import SessionSnapshot
from containment.tui.formatting import KeyTarget
from containment.tui.keymap import BY_ID, LEFT_OUT, PREFIX, SESSION_ACTIONS, label
from containment.tui.layout import WindowLayout, pane_size
from containment.tui.session_view import SessionView

_FLOATING_COLUMNS = 56
_WIDTH_STEP = 6


class FrontApp(AttachedApp):
    """Shows the session in front. Its subclass decides which one that is."""

    OFFERED = SESSION_ACTIONS

    def __init__(self) -> None:
        super().__init__(pane_size(*window_size()))
        self.window_layout = WindowLayout.load()
        self.bar = status.StatusBar(self._act_on_click)
        self.views: dict[str, SessionView] = {}
        self.front: SessionView | None = None
        self.opening: str | None = None  # the session that will be in front once it has connected
        self.needing: list[str] = []  # the sessions that need the person, longest waiting first
        self._is_composed = False
        self._cropped: tuple[int, int] | None = None

    @property
    def front_name(self) -> str | None:
        return self.front.name if self.front else self.opening

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self.bar

    def on_mount(self) -> None:
        self._is_composed = True
        self._show_around_pane()
        check = presence.PresenceCheck(self).check
        self.set_interval(presence.INTERVAL, lambda: check(self._is_front_working))

    @property
    def _is_front_working(self) -> bool:
        return bool(self.front and self.front.snapshot.status.get("activity") == Activity.WORKING)

    def on_resize(self) -> None:
        self.arrange()

    def commands(self) -> list[CommandView]:
        return [command for view in self.views.values() for command in view.commands]

    def take_endings(self) -> None:
        raise NotImplementedError

    def bring_to_front(self, view: SessionView | None) -> None:
        """Switch. The pane is painted first; Textual draws the panels and the bar in its next frame."""
        before = self.front
        self.dialog.dismiss()
        self.front = view
        self.dialog.subject = self.front_name or ""
        self.put_in_front(view.command if view else None)
        if before and before is not view:
            before.open_panel(None)
            before.sidebar.display = False
            self.clear_notifications()
        if self._is_composed and before is not view:
            self._show_around_pane()

    def _show_around_pane(self) -> None:
        self.arrange()
        if view := self.front:
            if not view.sidebar.parent and self.screen_stack[0].is_attached:  # it is not, during an exit
                self.screen_stack[0].mount(view.sidebar)
            for panel in view.panels:
                panel.update()
            view.agent.notices.show(self.keymap.chord(LEFT_OUT))
        self.screen_changed()

    def screen_changed(self) -> None:
        super().screen_changed()
        for view in self.views.values():
            view.set_shown(view is self.front and self.shows_pane and self._is_composed)

    def arrange(self) -> None:
        """Size the pane and the panels. If the panels do not fit, the open one floats over the pane."""
        columns = window_size()[0]
        beside = self.window_layout.panel_columns(columns)
        self.pane.styles.width = columns - beside
        if self._is_composed:
            self.screen_stack[0].set_class(bool(beside), "with-panels")
        if view := self.front:
            view.sidebar.styles.width = beside or min(_FLOATING_COLUMNS, columns)
            view.sidebar.display = bool(beside or view.panel)
            view.sidebar.set_class(not beside, "cover")

    def painted(self) -> None:
        super().painted()
        if self.pane.cropped != self._cropped:
            self._cropped = self.pane.cropped
            self.show_status()

    def show_status(self) -> None:
        if not self._is_composed:
            return
        view, others = self.front, sum(name != self.front_name for name in self.needing)
        state = view.state() if view else status.ViewState()
        state = state._replace(mode=self._mode(), cropped=self.pane.cropped, others_needing=others)
        snapshot = view.snapshot if view else SessionSnapshot({"name": self.opening or ""})
        self.bar.show(status.bar_items(snapshot, self.keymap, state))

    def _mode(self) -> str:
        if self.front and self.front.agent.stopping:
            return "stopping…"
        if self.keyboard.prefix:
            return f"{label(self.keymap.prefix)} …"
        if not (command := self.command):
            return "opening…" if self.front_name else ""
        below, browsing = command.emulator.position[1], command.pointer.browsing
        return f"↑ {counted(below, 'line')} back" + " · Esc leaves" * browsing if browsing or below else ""

    # The keyboard

    def key_target(self, key: Key | None = None) -> KeyTarget | None:
        return super().key_target(key) or (self.front.panel if self.front else None)

    def key_target_changed(self) -> None:
        super().key_target_changed()
        if self.front and self.dialog.question:  # or a key that dismisses it would leave the next to decide
            self.front.drop_choice()
        self.call_on_loop(self.show_status)

    def route(self, token: Token) -> None:
        if isinstance(token, Focus) and not token.gained and self.front:
            self.front.drop_choice()
        super().route(token)

    def return_to_agent(self) -> None:
        super().return_to_agent()
        if self.front:
            self.front.open_panel(None)

    # Actions

    def act(self, action: str) -> None:
        """Run an action. A panel's action, from the palette or the help, only opens that panel."""
        scope = action if BY_ID[action].scope == PREFIX else BY_ID[action].scope
        if hasattr(self, f"do_{scope.replace('-', '_')}"):
            super().act(action)
        elif self.front:
            self.return_to_agent()
            self.front.open_panel(scope)

    def do_zoom(self) -> None:
        self.return_to_agent()
        if not self.window_layout.zoomed and not self.window_layout.panel_columns(window_size()[0]):
            self.notify(
                f"The agent has the whole window already. {self.keymap.chord('network')} opens a panel."
            )
        else:
            self.window_layout.zoomed = not self.window_layout.zoomed
            self._rearrange()

    def do_wider(self, step: int = _WIDTH_STEP) -> None:
        if now := self.window_layout.panel_columns(window_size()[0]):
            self.window_layout.width = now + step
            self._rearrange()

    def do_narrower(self) -> None:
        self.do_wider(-_WIDTH_STEP)

    def _rearrange(self) -> None:
        self.arrange()
        self.show_status()
        self.in_thread(self.window_layout.save)

    def do_freeze(self) -> None:
        if view := self.front:
            view.in_thread(lambda: view.session.freeze(by="tui"))

    def do_thaw(self) -> None:
        if view := self.front:
            view.in_thread(lambda: view.session.thaw(by="tui"))

    def do_status(self) -> None:
        if self.front:
            self.front.show_status_page()

    def do_shell(self) -> None:
        if self.front:
            self.return_to_agent()
            self.front.shell.flip()
