"""The backends that the conformance suite runs against. Each module here has a list, `CASES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str  # the backend's, and after a dash what sets this case apart
    # Called with the person and pytest's `request` before each test: start an engine, set DOCKER_HOST.
    prepare: Callable = lambda person, request: None
    heavy: bool = False
    # What this backend does not promise, by the name that a test asks about, and why.
    lacks: Mapping[str, str] = field(default_factory=dict)

    @property
    def backend(self):
        return self.name.partition("-")[0]
