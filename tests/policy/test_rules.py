import posixpath
import re
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from containment.policy.hosts import HostPattern, Target
from containment.policy.rules import Outcome, Reason, Route, Rule, judge
from containment.policy.urlpaths import normalise_path, path_matches

hosts = st.sampled_from(["a.test", "b.a.test", "ba.test", "c.b.a.test"])
targets = st.builds(Target, hosts, st.sampled_from([22, 443]))
patterns = st.builds(HostPattern, hosts, st.booleans(), st.sampled_from([None, frozenset({443})]))
routes = st.none() | st.sampled_from([(), (Route(frozenset({"GET"})),), (Route(frozenset({"PUT"})),)])
spared = st.none() | st.none() | st.lists(patterns, max_size=2).map(tuple)
any_rule = st.builds(
    Rule, patterns, st.booleans(), st.just(""), routes, st.booleans(), st.booleans(), sparing=spared
)
rules = st.lists(any_rule.map(lambda rule: rule._replace(sparing=None) if rule.allow else rule))
segments = st.sampled_from(
    ["a", "b", "/", "/", ".", "..", "%2e", "%2F", "%5c", "\\", ";", "%252e", "%61", "%"]
)
paths = st.lists(segments, max_size=8).map(lambda parts: "/a/" + "".join(parts))


def speaks_of(rule, target):
    """Matching, worked out on labels."""
    if rule.sparing is not None:
        return not any(speaks_of(Rule(pattern, False, ""), target) for pattern in rule.sparing)
    pattern, labels = rule.pattern, target.host.split(".")
    parents = [".".join(labels[start:]) for start in range(1, len(labels))]
    named = pattern.host in (parents if pattern.subdomains else [target.host])
    return named and target.port in (pattern.ports or [target.port])


@given(rules, targets)
def test_a_deny_beats_an_allow_which_beats_a_quiet_deny(rules, target):
    speaking = [rule for rule in rules if speaks_of(rule, target)]
    verdict = judge(rules, target)
    if any(not rule.allow and not rule.quiet for rule in speaking):
        expected = Outcome.DENY, Reason.DENY_RULE
    elif any(rule.allow for rule in speaking):
        expected = Outcome.ALLOW, Reason.RULE
    else:
        expected = (Outcome.DENY, Reason.SIDE_HOST) if speaking else (Outcome.HOLD, Reason.UNLISTED)
    assert (verdict.outcome, verdict.reason) == expected
    assert verdict.rule in (speaking or [None])


@given(rules, targets, st.randoms())
def test_order_does_not_matter(rules, target, random):
    a, b = judge(rules, target), judge(random.sample(rules, len(rules)), target)
    assert (a.reason, a.vouched, a.routes and set(a.routes)) == (
        b.reason,
        b.vouched,
        b.routes and set(b.routes),
    )


@given(rules, targets)
def test_nothing_is_opened_that_no_rule_opens(rules, target):
    verdict = judge(rules, target)
    allowing = [rule for rule in rules if rule.allow and speaks_of(rule, target)]
    if verdict.outcome is Outcome.ALLOW:
        assert (verdict.routes is None) == any(rule.routes is None for rule in allowing)
        assert set(verdict.routes or ()) <= {route for rule in allowing for route in rule.routes or ()}
    assert not verdict.vouched or any(rule.vouched and rule.pattern.host == target.host for rule in allowing)


@pytest.mark.parametrize(
    ("path", "normal"),
    [
        ("/a/./b/../c", "/a/c"),
        ("/../a/..", "/"),
        ("/%61/%2E%2e/b%2f%40", "/b%2f%40"),
        ("/a//.b/.", "/a//.b/"),
    ],
)
def test_normal_paths(path, normal):
    assert normalise_path(path) == normal


@settings(max_examples=500)
@given(paths)
def test_no_server_reads_a_matching_path_as_outside_its_prefix(path):
    path = normalise_path(path)
    if path_matches("/a/*", path):
        for reading in (path, unquote(path), unquote(unquote(path))):
            for variant in (reading, reading.replace("\\", "/"), re.sub(";[^/]*", "", reading)):
                assert f"{posixpath.normpath(variant)}/".startswith("/a/")
