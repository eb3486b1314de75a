"""The policy: what one session is allowed, once the level, config files and flags are combined."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.policy.backends import RECONNECT_TIMEOUT, REMOTE, Capabilities, capabilities_of
from containment.policy.budget import Budget
from containment.policy.ceiling import Ceiling
from containment.policy.hatches import Kind
from containment.policy.hosts import HostPattern, Target
from containment.policy.plan import Limits, Mount
from containment.policy.rules import Pin, Reason, Rule, judge


class CredentialSetting(NamedTuple):
    """A `[credentials.NAME]` section: where a secret is found and where it may go. Never the secret."""

    name: str
    env: str | None = None  # the host's variable that holds it
    command: tuple[str, ...] = ()  # or a host command that prints it
    hosts: tuple[HostPattern, ...] = ()  # none: it stands in for a profile's key of the same name
    header: str | None = None  # lower case
    variables: tuple[str, ...] = ()  # the variables that hold the placeholder inside
    grant: bool = False  # it works only while a `credential` grant for it lasts
    origin: str = ""
    paths: tuple[str, ...] = ()  # as in a Credential; they add to its provider's, if that has a list


class ClusterSettings(NamedTuple):
    """The `[kubernetes]` section. None leaves the choice to the kubeconfig or the cluster."""

    context: str | None = None
    namespace: str | None = None
    runtime_class: str | None = None


@dataclass(frozen=True)
class Policy:
    level: str = "standard"
    backend: str | None = None  # None takes the best that works
    runtime: str | None = None  # an OCI runtime for the container backends
    image: str | None = None
    setup: tuple[str, ...] = ()  # a command that fills the dependency folders inside an image
    kernel: str | None = None  # for the microVM
    needs_own_kernel: bool = False  # only `vm` and `gvisor` will do
    allow_ptrace: bool = True

    read_only: bool = False
    full_history: bool = True
    reveal: tuple[str, ...] = ()  # secret files of the project to show all the same
    carry: tuple[str, ...] = ()  # ignored files to bring along

    offline: bool = False
    downloads: bool = True  # registries and the repository's remotes
    rules: tuple[Rule, ...] = ()
    limited: tuple[HostPattern, ...] = ()  # hosts that a rule limits to routes, even a rule dropped later
    pins: tuple[Pin, ...] = ()
    ask: bool | None = None  # None leaves it to the front end
    hatches: frozenset[Kind] = frozenset(Kind)
    grants: tuple[str, ...] = ()  # KIND[=TARGET][@TIME], opened at launch
    notify: tuple[str, ...] = ()  # a host command, run for each new request

    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    mounts: tuple[Mount, ...] = ()
    install_scripts: bool = True
    hold_output: bool = False
    limits: Limits = Limits()
    credentials: tuple[CredentialSetting, ...] = ()

    origins: Mapping[str, str] = field(default_factory=dict, compare=False)  # by setting, for `explain`
    judge_indirect: bool = False  # apply the rules to hosts that a model provider is asked to contact
    provider_tools: tuple[str, ...] = ()  # its open-ended tools that pass even then
    budget: Budget | None = None
    alert_command: tuple[str, ...] = ()  # a host command, run for each alert
    desktop_alerts: bool = True
    check: tuple[str, ...] = ()  # the project's tests, for `containment check`
    min_package_age: float = 0  # seconds; package managers are told to pass over younger versions
    ceiling: Ceiling = field(default_factory=Ceiling)  # the other fields already keep to it
    is_remote: bool = False  # the chosen backend is, though its name may not say so
    reconnect_timeout: float = RECONNECT_TIMEOUT  # seconds for which a remote sandbox waits for this machine
    kubernetes: ClusterSettings = field(default_factory=ClusterSettings)
    spare_worktree: bool = True  # a large project keeps one ready for its next start

    @property
    def capabilities(self) -> Capabilities:
        return REMOTE if self.is_remote else capabilities_of(self.backend)

    def why_not_raised(self, limit: str) -> str:
        """A message, if one of `limits`, such as "memory", is already the most that the team permits."""
        most = self.ceiling.limits.get(f"limits.{limit}")
        is_teams = most is not None and most == getattr(self.limits, limit)
        return self.ceiling.says(f"allows no higher limits.{limit}") if is_teams else ""

    def check_host(self, target: Target) -> None:
        """Refuse a host that nothing may contact for this session, not even the host after a yes."""
        if self.offline:
            if self.ceiling.limits.get("network.offline"):
                raise self.ceiling.refusal(f"keeps sessions offline, so {target} is out of reach")
            raise ContainmentError(f"{target} is out of reach: this session is offline.")
        if not self.ceiling.permits(target):
            raise self.ceiling.refusal(f"does not permit {target}")
        if (verdict := judge(self.rules, target)).reason is Reason.DENY_RULE:
            raise ContainmentError(
                f"{target} is denied: {verdict.rule}.", "A deny always wins, also over a grant."
            )
