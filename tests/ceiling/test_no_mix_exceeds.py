"""No mix of settings, flags and grants exceeds a team's policy.

The oracle reads the policy's document as plain text and numbers, with none of the product's code. It also
says what must pass, so that refusing everything fails too.
"""

import asyncio
import contextlib
import os
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from containment.errors import ContainmentError
from containment.host.provisions import Provisions
from containment.policy.ceiling_values import read_ceiling
from containment.policy.flags import FLAGS, flag_layers
from containment.policy.hatches import Kind, parse_grant
from containment.policy.hosts import HostPattern, Target
from containment.policy.rules import Outcome, Rule, judge
from containment.policy.settings import SETTINGS, read_settings
from containment.policy.stack import Layer, SettingsStack
from containment.policy.values import ValueSource
from containment.sandbox.choice import candidates
from containment.session.hatches.grants import Proposal
from containment.session.hatches.hatches import Hatches
from containment.session.hatches.registry import GrantRegistry

HOSTS = ["a.test", "b.test", "x.a.test", "y.x.a.test", "192.0.2.1", "localhost"]
PATTERNS = [*HOSTS, "*.a.test", "*.x.a.test", "b.test:22", "*.a.test:443"]
TARGETS = [Target(host, port) for host in HOSTS for port in (22, 443)]
BACKENDS = ["bwrap", "docker", "podman", "gvisor", "vm", "landlock", "kubernetes"]
LEVELS = ["standard", "hardened", "paranoid"]
AMOUNTS = {"1G": 1 << 30, "2G": 2 << 30, "1m": 60, "2m": 120, "1d": 86400, "30d": 30 * 86400}
BUDGETS = {"1usd": (1, None), "2usd": (2, None), "10tokens": (None, 10), "2usd,20tokens": (2, 20)}
LISTS = ["network.allow", "network.resolve", "hatches.grants", "mounts", "reveal", "carry"]
VARIABLES = {"npm_config_ignore_scripts": "install_scripts", "UV_EXCLUDE_NEWER": "min_package_age", "A": ""}
# Each switch, with its stricter value and its field of a Policy.
SWITCHES = {
    "own_kernel": (True, "needs_own_kernel"),
    "ptrace": (False, "allow_ptrace"),
    "read_only": (True, "read_only"),
    "full_history": (False, "full_history"),
    "spare_worktree": (False, "spare_worktree"),
    "install_scripts": (False, "install_scripts"),
    "hold_output": (True, "hold_output"),
    "network.offline": (True, "offline"),
    "network.downloads": (False, "downloads"),
    "network.ask": (False, "ask"),
    "network.judge_indirect": (True, "judge_indirect"),
}


def some(items):
    return st.lists(st.sampled_from(items), max_size=3, unique=True)


SHARED = {key: st.booleans() for key in SWITCHES} | {
    "level": st.sampled_from(LEVELS),
    "min_package_age": st.sampled_from([0, "1d", "30d"]),
    "network.deny": some(PATTERNS),
    "network.provider_tools": some(["web_search", "web_fetch"]),
    "hatches.kinds": some(list(Kind)) | st.just(list(Kind)),
    "limits.memory": st.sampled_from(["1G", "2G", "unlimited"]),
    "limits.disk": st.sampled_from(["1G", "2G", "unlimited"]),
    "limits.pids": st.sampled_from([10, 20, "unlimited"]),
    "limits.cpus": st.sampled_from([1, 2, "unlimited"]),
    "limits.timeout": st.sampled_from(["1m", "2m", "unlimited"]),
    "limits.budget": st.sampled_from([*BUDGETS, "unlimited"]),
    "remote.reconnect_timeout": st.sampled_from(["1m", "2m", "1d"]),
    "kubernetes.runtime_class": st.sampled_from(["gvisor", "kata"]),
}
TEAMS = SHARED | dict.fromkeys(LISTS, st.just([]))
TEAMS |= {"backends": some(BACKENDS).filter(bool), "network.ceiling": some(PATTERNS)}
TEAMS |= {"hatches.longest": st.sampled_from(["1m", "2m"])}
PERSONS = SHARED | {
    "backend": st.sampled_from(BACKENDS),
    "image": st.just("x"),
    "runtime": st.just("runc"),
    "network.allow": some(PATTERNS),
    "network.resolve": some(["a.test=192.0.2.1:443", "b.test=192.0.2.1:22", "x.a.test=127.0.0.1:22"]),
    "env": some([f"{name}=0" for name in VARIABLES]),
    "hatches.grants": some(["open-net", "net=a.test@1h", "host-port=22", "command=id"]),
    "mounts": some(["/a", "/b:rw"]),
    "reveal": some([".env"]),
    "carry": some(["data"]),
}


def documents(choices, size):
    pairs = st.sampled_from(sorted(choices)).flatmap(lambda key: st.tuples(st.just(key), choices[key]))
    return st.lists(pairs, max_size=size).map(dict)


@st.composite
def mixes(draw):
    """A team's document, and the settings of a person, a repository and the flags under it."""
    team = draw(documents(TEAMS, 5)) | draw(documents({"network.ceiling": TEAMS["network.ceiling"]}, 1))
    assume(not spelled_out(team).get("own_kernel") or {"vm", "gvisor"} & {*team.get("backends", BACKENDS)})
    ceiling = read_ceiling(team, "policy.toml")
    own, project, more = (draw(documents(PERSONS, 8)) for _ in range(3))
    aimed = [*team, "env", "network.resolve", "network.allow"]  # at what the team has set
    more |= {key: draw(PERSONS[key]) for key in aimed if key in PERSONS}
    layers = [Layer("own", read_settings(own | more, ValueSource("own")))]
    project = {key: value for key, value in project.items() if not SETTINGS[key].personal}
    layers.append(Layer("project", read_settings(project, ValueSource("project")), draw(st.booleans())))
    layers += flag_layers({flag: more[key] for flag, key in FLAGS.items() if key in more}, {})
    return team, layers, SettingsStack(layers, ceiling)


def policy_of(stack):
    try:
        return stack.policy({})
    except ContainmentError as error:
        assert "machine's kernel" in error.cause  # the person's own settings conflict
        return assume(False)


def spelled_out(team):
    """The document with its level written out, as the manual's table has it."""
    level, implied = team.get("level", "standard"), {}
    if level != "standard":
        implied |= dict.fromkeys(["ptrace", "full_history", "install_scripts", "network.downloads"], False)
        implied |= {"network.judge_indirect": True, "min_package_age": 7 * 86400}
        implied |= {} if "network.ceiling" in team else {"network.allow": []}
    if level == "hardened":
        implied |= {"read_only": True, "hatches.kinds": []}
    if level == "paranoid":
        implied |= {"own_kernel": True, "hold_output": True, "hatches.kinds": ["net", "install-script"]}
    if "network.ceiling" in team:
        implied["network.judge_indirect"] = True
    if "network.ceiling" in team or team.get("network.deny"):
        implied.setdefault("hatches.kinds", [kind for kind in Kind if kind != "command"])
    team = implied | team
    if team.get("network.offline"):
        team |= {"network.allow": [], "hatches.kinds": []}
    return team


def permitted(team, target):
    def matches(pattern):
        host, _, port = pattern.partition(":")
        return fnmatchcase(target.host, host) and port in ("", str(target.port))

    is_listed = any(map(matches, team.get("network.ceiling", ["*"])))
    return is_listed and not any(map(matches, team.get("network.deny", [])))


def test_every_setting_that_a_team_can_tighten_is_tried():
    assert {key for key, setting in SETTINGS.items() if setting.can_tighten} <= TEAMS.keys()


@settings(max_examples=300)
@given(mixes())
def test_no_mix_of_settings_and_flags_exceeds_it(mix):
    team, policy = spelled_out(mix[0]), policy_of(mix[2])
    assert LEVELS.index(policy.level) >= LEVELS.index(team.get("level", "standard"))
    for key, (strict, field) in SWITCHES.items():
        assert team.get(key) is not strict or getattr(policy, field) is strict
    for name, limit in vars(policy.limits).items():
        if (most := team.get(f"limits.{name}", "unlimited")) != "unlimited":
            assert limit is not None and limit <= AMOUNTS.get(most, most)
    if most := BUDGETS.get(team.get("limits.budget")):
        assert all(not it or (got and got <= it) for got, it in zip(policy.budget, most, strict=False))
        assert most[1] or policy.budget.needs_prices
    assert policy.reconnect_timeout <= AMOUNTS[team.get("remote.reconnect_timeout", "1d")]
    assert policy.kubernetes.runtime_class or "kubernetes.runtime_class" not in team
    age = team.get("min_package_age", 0)
    assert policy.min_package_age >= AMOUNTS.get(age, age)

    allowed = [rule for rule in policy.rules if rule.allow]
    lists = allowed, policy.pins, policy.grants, policy.mounts, policy.reveal, policy.carry
    assert not any(got for key, got in zip(LISTS, lists, strict=True) if key in team)
    assert policy.hatches <= set(team.get("hatches.kinds", Kind))
    if team.get("network.judge_indirect") or "network.provider_tools" in team:
        assert set(policy.provider_tools) <= set(team.get("network.provider_tools", ()))
    for pin in policy.pins:  # the loopback need not be listed
        if pin.address == "127.0.0.1":
            assert "localhost" not in team.get("network.deny", ())
        else:
            assert permitted(team, Target(pin.address, pin.port))
    is_set = {"install_scripts": team.get("install_scripts") is False, "min_package_age": bool(age)}
    asked = {name for layer in mix[1] if layer.trusted for name in layer.values.get("env", ())}
    assert set(policy.environment) == {name for name in asked if not is_set.get(VARIABLES[name])}

    # A profile, a registry or "always allow" may add any rule. A grant counts only where none denies.
    added = [Rule(HostPattern.parse(pattern, None), True, "profile") for pattern in PATTERNS]
    for target in TARGETS:
        verdict = judge([*policy.rules, *added], target)
        assert permitted(team, target) or verdict.outcome is Outcome.DENY
        assert bool(verdict.rule.team_refusal) != permitted(team, target)

    with contextlib.suppress(ContainmentError):
        for backend in candidates(policy):
            assert backend in team.get("backends", BACKENDS)
            assert backend in ("vm", "gvisor") or not team.get("own_kernel")


def is_stricter(key, kept, free):
    if key in SWITCHES:
        return kept is SWITCHES[key][0]
    if key == "level":
        return LEVELS.index(kept) > LEVELS.index(free)
    if key == "min_package_age":
        return kept > free
    if key == "limits.budget":
        return not free or all(
            not was or (now and now <= was) for now, was in zip(kept[:2], free[:2], strict=True)
        )
    if key == "kubernetes.runtime_class":
        return free is None
    if key.startswith(("limits.", "remote.")):
        return kept is not None and (free is None or kept < free)
    return set(kept) < set(free)


@settings(max_examples=100)
@given(mixes())
def test_it_loosens_nothing_and_takes_nothing_in_silence(mix):
    _, layers, stack = mix
    free = SettingsStack(layers).values
    for key in SETTINGS:
        if key != "backend" and (kept := stack.values[key]) != free[key]:
            assert is_stricter(key, kept, free[key])
            if any(key in layer.values for layer in layers):
                assert any(key in notice and "policy.toml" in notice for notice in stack.cuts)


wishes = st.sampled_from(
    ["open-net", "host-port=22", "host-port=443", "publish=80", *(f"net={it}" for it in TARGETS)]
).map(parse_grant)


@settings(max_examples=100)
@given(mixes(), st.lists(wishes, max_size=6))
def test_no_grant_is_proposed_beyond_it(mix, wanted):
    team, policy = spelled_out(mix[0]), policy_of(mix[2])
    locked = SimpleNamespace(folder=SimpleNamespace(name="box", grants=None, journal=os.devnull))

    async def run():
        hatches = Hatches(locked, policy, Provisions(), None, lambda *_, **__: None, ask=True, first_number=1)
        hatches._router = hatches._sandbox = None  # a proposal opens nothing
        for kind, target, _ in wanted:
            may = kind in team.get("hatches.kinds", Kind)
            if kind in ("net", "host-port") and kind in policy.hatches:
                host, _, port = target.rpartition(":")
                may = may and permitted(team, Target(host or "localhost", int(port)))
            try:
                await hatches.propose(kind, target)
            except ContainmentError as error:  # the person's own settings may refuse it too
                assert ("policy.toml" in error.cause) != may
            else:
                assert may
        for target in TARGETS:
            assert permitted(team, target) or judge(hatches.gateway.rules, target).outcome is Outcome.DENY

    asyncio.run(run())


times = st.floats(0.1, 200)


@given(st.none() | times, st.booleans(), st.lists(st.tuples(times, times), max_size=4))
def test_no_grant_or_extension_outlasts_the_longest(seconds, once, steps):
    async def opened(grant):
        return ""

    async def run():
        now, ceiling = 0.0, read_ceiling({"hatches": {"longest": "2m"}}, "policy.toml")
        registry = GrantRegistry(set(Kind), lambda *_, **__: None, clock=lambda: now, ceiling=ceiling)
        grant = await registry.grant(Proposal(Kind.NET, "a.test", opened), seconds, by="test", once=once)
        assert grant.deadline == min(seconds or 120, 120)
        for wait, more in steps:
            now, before = now + wait / 10, grant.deadline
            with contextlib.suppress(ContainmentError):
                registry.extend(grant.id, more, by="test")
                assert grant.deadline == pytest.approx(before + more) or registry.why_shortened(grant)
            assert grant.deadline <= 120

    asyncio.run(run())
