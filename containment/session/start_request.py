"""What a front end asks a new supervisor to run, and in which session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from containment.policy.policy import Policy
from containment.workspace.checkout import Checkout

if TYPE_CHECKING:
    from containment.session.check.temporary import CheckJob


class StartMode(Enum):
    """Whether the session is new, or which command to run in one that exists."""

    NEW = auto()
    RESUME = auto()  # the session's own command, going on with its conversation
    OTHER_COMMAND = auto()  # another command in a session that exists
    CHECK = auto()  # a temporary session, which starts from what another's merge would land


@dataclass(frozen=True)
class StartRequest:
    mode: StartMode
    name: str | None  # None makes one up
    command: Sequence[str]
    policy: Policy
    options: Mapping[str, Any]  # for the record
    checkout: Checkout
    from_ref: str | None = None
    notices: Sequence[str] = field(default_factory=list)
    size: tuple[int, int] | None = None  # columns and rows of a terminal; None means pipes
    has_tui: bool = False
    standing_notices: Sequence[str] = ()  # unlike `notices`, shown only when they change
    at_terminal: bool = False  # whether the notices go to a terminal
    starts_in_view: bool = False  # whether a TUI is about to show it
    check: "CheckJob | None" = None  # with `StartMode.CHECK`
    flag_grants: Sequence[str] = ()  # those of the policy's grants that `--grant` asks for
    # The last run's backend and destination, unless `--backend` is given again.
    stays_at: tuple[str, str] | None = None

    @property
    def is_new(self) -> bool:
        """Whether the session's files are yet to be made."""
        return self.mode in (StartMode.NEW, StartMode.CHECK)

    @property
    def ask(self) -> bool:
        return self.has_tui if self.policy.ask is None else self.policy.ask

    def on_backend(self, name: str) -> "StartRequest":
        options = {**self.options, "backend": name}
        return replace(self, policy=replace(self.policy, backend=name), options=options)
