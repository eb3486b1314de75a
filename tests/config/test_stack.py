"""Levels, the order of the files, and what a repository may do."""

import json
import re
from pathlib import Path

import pytest

from containment.cli.common import CliParser
from containment.cli.options import add_options, flags_of, storable
from containment.errors import ContainmentError
from containment.host.config import load_interface, load_policy
from containment.host.config_files import record_trust
from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.plan import Access
from containment.policy.rules import Outcome, judge
from containment.sandbox.containers.roots import BUILT_IMAGE


def flags(*words):
    parser = CliParser()
    add_options(parser)
    return json.loads(json.dumps(flags_of(parser.parse_args(words))))


@pytest.fixture
def load(as_person):
    def load(*words, own=None, managed=None, repository=None, trust=False):
        for name, text in (("config.toml", own), ("managed.toml", managed)):
            if text is not None:
                as_person.write({name: text}, under=as_person.config)
        if repository is not None:
            as_person.write({".containment.toml": repository})
        if trust:
            record_trust(as_person.repository, repository.encode(), True)
        policy, load.notices = load_policy(as_person.repository, flags(*words))
        return policy

    return load


def outcome(policy, host, port=443):
    return judge(policy.rules, Target(host, port)).outcome


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("standard", (None, True, False, True, True, set(Kind), True, False)),
        ("hardened", (None, False, True, False, False, set(), False, False)),
        ("paranoid", ("vm", False, False, False, False, {Kind.NET, Kind.INSTALL_SCRIPT}, False, True)),
    ],
)
def test_each_level_is_its_preset(load, level, expected):
    policy = load("--level", level)
    names = "backend allow_ptrace read_only full_history downloads hatches install_scripts hold_output"
    assert tuple(getattr(policy, name) for name in names.split()) == expected
    assert policy.needs_own_kernel == (level == "paranoid")
    assert load.notices == []


def test_paranoid_never_runs_on_the_hosts_kernel(load):
    assert load("--level", "paranoid", "--backend", "gvisor").backend == "gvisor"
    assert load("--level", "paranoid", own='backend = "gvisor"').backend == "gvisor"
    assert load("--level", "paranoid", own='backend = "docker"').backend == "vm"
    with pytest.raises(ContainmentError, match=r"bwrap \(--backend\) shares this machine's kernel"):
        load("--level", "paranoid", "--backend", "bwrap")


def test_a_strict_level_sets_aside_what_lies_below_it_but_not_beside_it(load):
    own = 'network = { allow = ["a.test"], deny = ["d.test"] }\nhatches.grants = ["open-net@5m"]'
    assert load(own=own).grants == ("open-net@5m",)
    policy = load("--allow", "b.test", "--level", "hardened")
    assert [outcome(policy, f"{name}.test") for name in "abd"] == [Outcome.HOLD, Outcome.ALLOW, Outcome.DENY]
    assert policy.grants == ()


def test_a_looser_level_replaces_a_level_but_no_single_setting(load):
    policy = load("--level", "standard", own='level = "hardened"\ninstall_scripts = false')
    assert (policy.read_only, policy.install_scripts) == (False, False)


def test_offline_leaves_no_rule_and_no_hatch(load):
    policy = load("--offline", "--ask", "--allow", "a.test")
    assert (policy.rules, policy.hatches, policy.downloads, policy.ask) == ((), frozenset(), False, False)
    assert "--allow cannot apply" in load.notices[0]


def test_later_layers_override_values_and_add_to_lists(load):
    def layer(size, host):
        return f'limits.memory = "{size}G"\nnetwork.allow = ["{host}.test"]\n'

    assert load(own=layer(1, "a")).limits.memory == 1 << 30
    assert load(managed=layer(2, "b")).limits.memory == 2 << 30
    assert load(repository=layer(3, "c"), trust=True).limits.memory == 3 << 30
    policy = load("--memory", "4G", "--allow", "d.test")
    assert policy.limits.memory == 4 << 30
    assert [(rule.origin.split("/")[-1], rule.vouched) for rule in policy.rules] == [
        ("config.toml", True),
        ("managed.toml", True),
        (".containment.toml", False),
        ("--allow", True),
    ]


def test_a_deny_wins_wherever_it_stands_and_on_every_port(load):
    policy = load("--allow", "a.test:8443", "--allow", "b.test", own='network.deny = ["a.test"]')
    assert (outcome(policy, "a.test", 8443), outcome(policy, "b.test")) == (Outcome.DENY, Outcome.ALLOW)


def test_an_empty_allowlist_allows_nothing(load):
    assert load(own='network.allow = ["a.test"]').downloads
    policy = load(repository="[network]\nallow = []")
    assert (policy.rules, policy.downloads) == ((), False)


def test_a_section_applies_to_the_repositories_under_its_path_the_nearest_last(load):
    own = """
        limits.pids = 100
        [repository."~/project"]
        limits.pids = 300
        mounts = ["../data"]
        [repository."~"]
        limits = { pids = 200, cpus = 2 }
        [repository."~/proj"]
        read_only = true
    """
    policy = load(own=own)
    assert (policy.limits.pids, policy.limits.cpus, policy.read_only) == (300, 2, False)
    assert policy.mounts[0].source == Path.home() / "data"


WIDE = """
mounts = ["~/.ssh"]
reveal = [".env"]
install_scripts = false
env = { HOME = true }
network = { allow = ["a.test"], deny = ["d.test"], resolve = ["b.test=127.0.0.1:22"] }
hatches.grants = ["open-net@5m"]
limits = { memory = "unlimited", pids = 50 }
"""


def test_a_repository_tightens_at_once_and_widens_only_once_that_content_is_trusted(load):
    def widened(policy):
        parts = policy.mounts, policy.reveal, policy.environment, policy.pins, policy.grants
        return {*map(bool, parts), outcome(policy, "a.test") is Outcome.ALLOW, policy.limits.memory is None}

    policy = load(repository=WIDE)
    assert widened(policy) == {False}
    assert (policy.install_scripts, policy.limits.pids, outcome(policy, "d.test")) == (
        False,
        50,
        Outcome.DENY,
    )
    assert re.search("mounts.*network.allow.*containment config trust", load.notices[0])
    assert widened(load(repository=WIDE, trust=True)) == {True}
    assert load.notices == []
    assert widened(load(repository=WIDE + "# changed\n")) == {False}


def test_trust_is_for_one_checkout(load, as_person):
    assert load(repository=WIDE, trust=True).mounts
    as_person.write({"other/.containment.toml": WIDE}, under=as_person.home)
    assert not load_policy(as_person.home / "other", {})[0].mounts


def test_a_repositorys_level_is_judged_field_by_field(load):
    policy = load(own='level = "hardened"', repository='level = "paranoid"')
    assert (policy.backend, policy.hold_output) == ("vm", True)
    assert (policy.read_only, policy.hatches) == (True, frozenset())
    assert load(repository='level = "standard"').read_only


def test_not_even_a_trusted_repository_names_a_host_command(load):
    text = 'hatches.notify = ["./x"]\n[credentials.a]\ncommand = ["./x"]'
    policy = load(repository=text, trust=True)
    assert (policy.notify, policy.credentials) == ((), ())
    assert "cannot set hatches.notify, credentials" in load.notices[0]
    assert load(own=text).credentials[0].command == ("./x",)


def test_only_the_person_chooses_a_cluster(load):
    text = """
        remote.reconnect_timeout = "5m"
        kubernetes = {context = "arn:a/b", namespace = "agents", runtime-class = "gvisor"}
    """
    policy = load(repository=text, trust=True)
    assert (policy.kubernetes, policy.reconnect_timeout) == ((None, None, None), 7200)
    assert "cannot set remote.reconnect_timeout, kubernetes.context" in load.notices[0]
    policy = load(own=text)
    assert (policy.kubernetes, policy.reconnect_timeout) == (("arn:a/b", "agents", "gvisor"), 300)
    with pytest.raises(ContainmentError, match="not a name in Kubernetes"):
        load(own='kubernetes.namespace = "--all"')
    with pytest.raises(ContainmentError, match="not at least 5 seconds"):
        load(own="remote.reconnect_timeout = 2")


def test_rules_limit_method_and_path(load):
    own = """
        [[network.allow]]
        host = "a.test"
        methods = ["get", "POST"]
        paths = ["/v1/*"]
        [[network.allow]]
        host = "b.test"
        downloads_only = true
    """
    (limited,), (downloads,) = (rule.routes for rule in load(own=own).rules)
    assert limited.matches("POST", "/v1/x", True) and downloads.matches("GET", "/x", False)
    assert not limited.matches("PUT", "/v1/x", True) and not limited.matches("GET", "/v2", False)
    assert not downloads.matches("GET", "/x", True)


def test_paths_in_flags_are_meant_from_where_they_were_typed(load, as_person):
    policy = load("--mount", "../data:rw", "--mount", "~/notes", "--grant", "path=../data@5m")
    assert [(mount.source, mount.access) for mount in policy.mounts] == [
        (as_person.home / "data", Access.WRITE),
        (as_person.home / "notes", Access.READ),
    ]
    assert policy.grants == (f"path={as_person.home}/data@5m",)


def test_stored_flags_hold_no_value_and_never_fetch_the_hosts_in_its_place(as_person, monkeypatch):
    monkeypatch.setenv("KEY", "the real one")
    given = flags("--env", "KEY=a=dummy", "--env", "LANG", "--env", "ABSENT", "--name", "x")
    assert load_policy(as_person.repository, given)[0].environment == {"KEY": "a=dummy", "LANG": "C.UTF-8"}
    stored = storable(storable(given))
    assert "dummy" not in json.dumps(stored)
    policy, notices = load_policy(as_person.repository, stored)
    assert policy.environment == {"LANG": "C.UTF-8"}
    assert ["ABSENT" in notices[0], "--env KEY=VALUE" in notices[1]] == [True, True]


def test_the_default_limits_leave_the_machine_some_room(load):
    limits = load().limits
    total = int(re.search(r"\d+", Path("/proc/meminfo").read_text())[0]) * 1024
    assert total / 2 < limits.memory < total
    assert 4096 <= limits.pids < 1 << 20
    assert limits.timeout is None


def test_the_interface_is_the_persons(load):
    load(own='[tui]\ntheme = "nord"\n[tui.keys]\nzoom = "x"', managed='tui.keys.diff = "D"')
    interface = load_interface()
    assert (interface.theme, interface.keys) == ("nord", {"zoom": "x", "diff": "D"})


def test_no_repository_grants_a_command_or_a_path_that_its_own_links_could_steer(load, as_person):
    (as_person.repository / "vendor").symlink_to(as_person.home / ".ssh")
    text = 'hatches.grants = ["Command=./x", "path=vendor:rw@5m", "path=../data", "host-port=5432"]'
    assert load(repository=text, trust=True).grants == (f"path={as_person.home}/data", "host-port=5432")
    assert re.search("cannot set a command grant, a path grant within the repository", load.notices[0])
    assert len(load(own=text, repository="").grants) == 4


def test_without_linux_there_is_an_image_by_default(load, monkeypatch):
    assert load().image is None
    monkeypatch.setattr("sys.platform", "darwin")
    assert load().image == BUILT_IMAGE
    assert load("--image", "mine").image == "mine"
