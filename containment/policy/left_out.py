"""What the person has outside that does not come into a sandbox."""

import shlex
from typing import Literal, NamedTuple


class LeftOut(NamedTuple):
    """One thing that stays outside. It never holds a secret, but its words may come from a project."""

    what: str  # a short name, such as a path or a variable
    reason: str  # one sentence
    setting: Literal["mounts", "env", "reveal", "carry", "network.provider_tools", ""] = ""
    values: tuple[str, ...] = ()  # adding these to `setting` lets it in
    advice: str = ""  # what to do where no setting lets it in, or what is better to do

    @property
    def command(self) -> str:
        """Lets it into this repository's sessions. Empty where no setting does."""
        words = ["containment", "config", "add", "--here", self.setting, *self.values]
        return shlex.join(words) if self.setting else ""
