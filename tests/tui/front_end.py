"""The real front end, attached to a `Stage`."""

import sys

from containment.cli.common import tell
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.tui.app import run_session
from containment.tui.driver import window_size
from containment.tui.layout import pane_size

if __name__ == "__main__":
    attachment = Session(sys.argv[1]).exec(sys.argv[2:], pane_size(*window_size()))
    attachment.wait_until_started()
    try:
        sys.exit(run_session(attachment).status)
    except ContainmentError as error:
        tell(str(error))
        sys.exit(error.status)
