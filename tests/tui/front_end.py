"""The real front end, attached to a `Stage`."""

import sys

from containment.cli.common import tell
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.terminal_host.process import HostProcess
from containment.tui.driver import window_size
from containment.tui.layout import pane_size
from containment.tui.running import run_sessions

if __name__ == "__main__":
    host, size = HostProcess(), pane_size(*window_size())
    attachment = Session(sys.argv[1]).exec(sys.argv[2:], size)
    attachment.wait_until_started()
    try:
        sys.exit(getattr(run_sessions(host.take_over(attachment, size), is_new=True), "status", 0))
    except ContainmentError as error:
        tell(str(error))
        sys.exit(error.status)
