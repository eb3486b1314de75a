import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from containment.errors import ContainmentError
from containment.policy.describe import describe
from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.levels import LEVELS
from containment.policy.rules import Outcome, judge
from containment.policy.settings import SETTINGS, read_settings
from containment.policy.stack import Layer, SettingsStack, changes_if_trusted
from containment.policy.values import ValueSource

HOSTS = ["a.test", "b.test", "x.a.test"]
PATTERNS = [*HOSTS, "*.a.test", "b.test:22"]
CHOICES = {
    "level": list(LEVELS),
    "backend": ["vm", "gvisor"],
    "runtime": ["runc"],
    "image": ["x"],
    "setup": ["make"],
    "check": ["make test"],
    "kernel": ["/k"],
    "min_package_age": [0, "1d", "30d"],
    "reveal": [[], [".env"]],
    "carry": [[], ["data"]],
    "mounts": [[], ["/a"], ["/a:rw"]],
    "env": [{"A": "1"}, {"A": True}],
    "network.allow": [[], *PATTERNS],
    "network.deny": [[], *PATTERNS],
    "network.resolve": ["a.test=127.0.0.1:1"],
    "network.provider_tools": [[], ["web_search"]],
    "hatches.kinds": [[], ["net"], ["path", "command"], list(Kind)],
    "hatches.grants": ["open-net@1m", "net=a.test@1m"],
    "limits.memory": ["1G", "2G", "unlimited"],
    "limits.disk": ["1G", "2G", "unlimited"],
    "limits.pids": [10, 20, "unlimited"],
    "limits.cpus": [1, 2, "unlimited"],
    "limits.timeout": ["1m", "2m", "unlimited"],
    "limits.budget": ["1usd", "2usd", "10tokens", "2usd,20tokens", "unlimited"],
}
PAIRS = [
    (key, value)
    for key, setting in SETTINGS.items()
    if not setting.personal
    for value in CHOICES.get(key, [True, False])
]
documents = st.lists(st.sampled_from(PAIRS), max_size=10).map(dict)


def layer(document, trusted=True):
    return Layer("file", read_settings(document, ValueSource("file")), trusted)


def powers(layers):
    """All that a policy lets the agent do, worked out without the stack's own idea of tighter."""
    policy = SettingsStack(layers).policy({"A": "host"})
    switches = {
        "ptrace": policy.allow_ptrace,
        "shared kernel": not policy.needs_own_kernel,
        "write": not policy.read_only,
        "history": policy.full_history,
        "online": not policy.offline,
        "downloads": policy.downloads,
        "ask in the TUI": policy.ask is not False,
        "ask in run": policy.ask is True,
        "scripts": policy.install_scripts,
        "output": not policy.hold_output,
    }
    found = {name for name, is_on in switches.items() if is_on}
    found |= {*policy.hatches, *policy.grants, *policy.mounts, *policy.pins, *policy.reveal, *policy.carry}
    found |= {*policy.environment.items(), (policy.runtime, policy.image, policy.setup, policy.kernel)}
    found |= {("days old", days) for days in (0, 1, 7, 30) if days * 86400 >= policy.min_package_age}
    found |= {("check", policy.check)} if policy.check else set()
    for target in (Target(host, port) for host in HOSTS for port in (22, 443)):
        ways = {Outcome.ALLOW: ["reach", "ask for"], Outcome.HOLD: ["ask for"], Outcome.DENY: []}
        found |= {(way, target) for way in ways[judge(policy.rules, target).outcome]}
    usd, tokens, needs_prices = policy.budget or (None, None, False)
    found |= set() if needs_prices else {("calls with no price",)}
    for name, limit in (vars(policy.limits) | {"usd": usd, "tokens": tokens}).items():
        amounts = (1, 2, 10, 20, 60, 120, 1 << 30, 2 << 30, 1 << 50)
        found |= {(name, amount) for amount in amounts if limit is None or amount <= limit}
    return found


@settings(max_examples=300)
@given(documents, documents, documents)
def test_a_file_that_is_not_trusted_never_adds_a_power(own, repository, flags):
    below, above = layer(own), layer(flags)
    assert powers([below, layer(repository, trusted=False), above]) <= powers([below, above])


@given(documents, documents)
def test_whatever_trust_would_take_away_is_taken_away_without_it(own, repository):
    repository = {
        key: it for key, it in repository.items() if key not in ("runtime", "image", "setup", "kernel")
    }
    untrusted, trusted = (powers([layer(own), layer(repository, it)]) for it in (False, True))
    lost = {
        power for power in untrusted - trusted if isinstance(power, str) and power in powers([layer(own)])
    }
    assert not lost - {"open-net@1m", "net=a.test@1m"}


@given(documents, documents)
def test_the_person_is_shown_something_whenever_trust_would_add_a_power(own, repository):
    layers = [layer(own), layer(repository, trusted=False)]
    if powers([layer(own), layer(repository)]) - powers(layers):
        assert any(describe(key, value, reveal=True) for key, value in changes_if_trusted(layers).items())


@given(documents, st.sampled_from(list(LEVELS)))
def test_a_level_only_takes_away(own, level):
    own.pop("level", None)
    assert powers([layer(own), layer({"level": level})]) <= powers([layer(own)])


words = st.sampled_from([*PATTERNS, "host", "env", "paths", "~", "1G", "://", "path=", "'"]) | st.text(
    max_size=12
)
anything = st.recursive(
    words | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=150)
@given(anything)
def test_any_value_is_understood_or_refused_with_a_message(value):
    for key in SETTINGS:
        with contextlib.suppress(ContainmentError):
            assert describe(key, SettingsStack([layer({key: value})]).values[key])
