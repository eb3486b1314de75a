"""The TUI of `containment exec`: one command in the whole window, with no panels and no recording."""

import contextlib

from containment.session.attachment import Ending
from containment.session.links import Link
from containment.tui.attached import AttachedApp
from containment.tui.command_view import CommandView
from containment.tui.dialog import Choice, Question
from containment.tui.driver import window_size
from containment.tui.formatting import text
from containment.tui.keymap import BY_ID


class ExecApp(AttachedApp):
    OFFERED = tuple(BY_ID[it] for it in ("scroll", "image", "palette", "help", "quit"))

    def __init__(self, link: Link) -> None:
        super().__init__(window_size())
        self.view = CommandView(self, link, self._finish_if_ended)
        self.dialog.subject = link.name

    def terminal_taken(self) -> None:
        self.view.start()
        self.put_in_front(self.view)

    def on_mount(self) -> None:
        self.view.notices.show("")

    def screen_changed(self) -> None:
        super().screen_changed()
        self._finish_if_ended()

    def _finish_if_ended(self) -> None:
        if self.view.ending and self.on_main_screen:
            self.finish(self.view)

    def do_quit(self) -> None:
        self.return_to_agent()
        body, stop = [text("The session itself is not touched.")], Choice("y", "stop", self.view.stop)
        self.dialog.ask(Question("Stop this command?", body, [stop], dismiss="go back"))


def run_plain(link: Link) -> Ending:
    """Run the TUI until the command has ended. Its last output stays on the terminal."""
    app = ExecApp(link)
    with contextlib.closing(link):
        app.run()
    app.view.notices.print_unread()
    return app.view.conclude()
