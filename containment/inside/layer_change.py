"""What the supervisor tells `show_layers`, on every backend."""

from collections.abc import Sequence

from .messages import Message


class LayerChange(Message):
    """A change of the packages that a sandbox shows."""

    layers: Sequence[str]  # all that are to be shown, as paths of the process that does it
    tops: Sequence[str]  # those of /usr, /etc and /opt in which something changes
    closed: Sequence[str]  # the mounts beneath them that are not the system's
    kept: int  # how many of the first `layers` are shown already. Negative if a layer goes
