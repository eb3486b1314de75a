"""Collects what the host hands to a session besides the project: mounts, files, keys and rules."""

from dataclasses import dataclass, field
from pathlib import Path

from containment.host.memory_places import MemoryPlace
from containment.policy.credentials import Credential
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount
from containment.policy.rules import Pin, Rule


@dataclass
class Provisions:
    mounts: list[Mount] = field(default_factory=list)
    overrides: list[Mount] = field(default_factory=list)  # laid over parts of other mounts
    links: dict[Path, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)  # the folders of PATH inside, in order
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)  # read-only, as `Plan.files`
    home_files: dict[str, bytes] = field(default_factory=dict)  # written at every start
    first_home_files: dict[str, bytes] = field(default_factory=dict)  # written only where absent
    project_files: dict[str, bytes] = field(default_factory=dict)  # ignored ones; they never merge
    memory: list[MemoryPlace] = field(default_factory=list)  # what the agent writes there is reviewed
    credentials: list[Credential] = field(default_factory=list)
    java_roots: dict[bytes, str] = field(default_factory=dict)  # what Java trusts, as DER, with its alias
    rules: list[Rule] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    grants: list[str] = field(default_factory=list)  # as for --grant, whatever the level: a local model
    model_ports: list[int] = field(default_factory=list)  # a local model's, which has no rule to mark it
    notices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of weaker protection, so said at every start
    left_out: list[LeftOut] = field(default_factory=list)
    stops: list[LeftOut] = field(default_factory=list)  # those of `left_out` without which it must not start
    withheld: dict[Path, str] = field(default_factory=dict)  # files of tools, and the secret that each holds

    def add(self, other: "Provisions") -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            if isinstance(ours, dict):
                ours.update(theirs)
            else:
                ours.extend(item for item in theirs if item not in ours)
