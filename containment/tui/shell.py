"""A shell in a session's sandbox, which takes turns with the agent in the pane."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.session.attachment import Attachment
from containment.session.handle import Session
from containment.session.links import DirectLink
from containment.text import plain
from containment.tui.command_view import CommandView

if TYPE_CHECKING:
    from containment.tui.front import FrontApp


class SessionShell:
    """It belongs to this TUI, and ends with it."""

    def __init__(self, app: "FrontApp", session: Session, is_in_front: Callable[[], bool]) -> None:
        self._app, self._session, self._is_in_front = app, session, is_in_front
        self.command: CommandView | None = None
        self.has_pane = False  # or will have it, once it has started
        self._is_starting = self._is_closed = False

    def flip(self) -> None:
        self.has_pane = not self.has_pane
        self._app.typed_ahead.clear()
        self._show()
        if self.has_pane and not (self.command or self._is_starting):
            self._is_starting, size = True, self._app.pane.area
            self._app.in_thread(lambda: self._start(size), lambda started: self._started(started, size))

    def _show(self) -> None:
        if self._is_in_front():
            self._app.bring_to_front(self._app.front)

    def _start(self, size: tuple[int, int]) -> Attachment | ContainmentError:
        from containment.host.system import shell  # late: it would add 17 ms to `attach`

        try:
            attachment = self._session.exec([shell()], size)
            attachment.wait_until_started()
        except (ContainmentError, OSError) as error:
            return ContainmentError.of(error)
        return attachment

    def _started(self, started: Attachment | ContainmentError, size: tuple[int, int]) -> None:
        app, self._is_starting = self._app, False
        if isinstance(started, ContainmentError):
            return self._end(started)
        link = DirectLink(started, size)
        if self._is_closed:
            return link.close()
        back = plain(app.keymap.chord("shell"))
        link.emulator.feed(
            f"\x1b[2mA shell in {link.name}. `exit` ends it; {back} shows the agent.\x1b[m\r\n".encode()
        )
        self.command = CommandView(app, link, self._ended)
        self.command.start()
        if self.has_pane and self._is_in_front():
            self._show()
            link.send(bytes(app.typed_ahead))
            app.typed_ahead.clear()
        return None

    def _ended(self) -> None:
        if (command := self.command) and not self._is_closed:
            self._end(command.ending if isinstance(command.ending, ContainmentError) else None)
            command.link.close()

    def _end(self, error: ContainmentError | None) -> None:
        had_pane, self.has_pane, self.command = self.has_pane, False, None
        if had_pane and self._is_in_front():
            self._show()
            if error or self._app.keyboard.is_in_mid_text:
                self._app.keyboard.drop_until_pause()
        if error and not self._is_closed:
            self._app.notify(str(error), title=f"No shell in {self._session.name}", severity="error")

    def close(self) -> None:
        self._is_closed = True
        if self.command:
            self.command.link.close()
