"""The list of what is left out, as `explain` and `status` print it."""

from collections.abc import Sequence

from containment.cli.common import show
from containment.policy.left_out import LeftOutView, grouped
from containment.text import plain


def show_left_out(things: Sequence[LeftOutView]) -> None:
    """Each command has a line to itself, so that it can be copied."""
    show("LEFT OUT")
    for (reason, advice), alike in grouped(things).items():
        for thing in alike:
            show(f"  {plain(thing['what'])}")
        for line in filter(None, (reason, advice, *dict.fromkeys(thing["command"] for thing in alike))):
            show(f"      {plain(line)}")
    if not things:
        show("  none")
