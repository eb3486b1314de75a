"""Runs the TUI of sessions from its start to its end, and says how it ended."""

import signal
from typing import NamedTuple

from containment.session.attachment import Ending
from containment.session.links import Link
from containment.tui.app import SessionsApp


class Detached(NamedTuple):
    """The person has left the TUI, and stopped nothing."""

    front: str | None
    running: list[str]
    shells: list[str]  # the sessions whose shell has ended with the TUI


def run_sessions(link: Link | None, *, is_new: bool = False) -> Ending | Detached:
    """Run the TUI with `link` in front, or else the overview.

    If it shows no other session, it ends with that one, whose last output then stays on the terminal.
    """

    def terminate(*_: object) -> None:
        """Take a SIGTERM that comes while the app has not got the terminal: it is loading, or suspended."""
        app.stop_front() if app else link and link.stop()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    app = None
    before = signal.signal(signal.SIGTERM, terminate)
    app = SessionsApp(link, is_new=is_new)
    try:
        app.run()
    finally:
        signal.signal(signal.SIGTERM, before)
        for view in app.views.values():
            view.close()
    for view in app.views.values():
        view.agent.notices.print_unread()
    if app.finished:
        return app.finished.conclude()
    running = [name for name in app.running if name not in app.views or not app.views[name].agent.ending]
    shells = [view.name for view in app.views.values() if view.shell.command]
    return Detached(app.front_name if app.front_name in running else None, running, shells)
