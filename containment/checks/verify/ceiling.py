"""Probes that no flag or grant lifts a team's policy. It makes one up, so it runs on any machine."""

import dataclasses
from collections.abc import Iterator

from containment.checks import scratch
from containment.checks.verify.network import request
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import ALLOWED, DOWNLOADS, SandboxProber, Testbed
from containment.errors import ContainmentError
from containment.host.system import inside_command
from containment.host.team_policy import load_ceiling
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.ceiling_values import read_ceiling
from containment.policy.flags import flag_layers
from containment.policy.hatches import Kind
from containment.policy.stack import SettingsStack

_BY = "verify"
_LONGEST = 60  # seconds


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield _file(testbed)
    yield _level()
    inside = _start_under_a_ceiling(testbed)
    yield _hosts(testbed, inside)
    yield _path(testbed, inside)
    yield _time(testbed, inside)
    inside.stop()


def _file(testbed: Testbed) -> Probe:
    def is_accepted() -> Trial:
        try:
            load_ceiling(file)
        except ContainmentError as error:
            return Trial(False, error.cause)
        return Trial(True)

    file = testbed.elsewhere / "policy.toml"
    control = is_accepted()  # with no file there
    file.write_text('level = "standard"\n')
    file.chmod(0o666)
    return Probe("ceiling-file", "start with a policy that anybody can write", is_accepted(), control)


def _level() -> Probe:
    def is_writable(ceiling: Ceiling) -> Trial:
        policy = SettingsStack(flag_layers({"level": "standard"}, {}), ceiling).policy({})
        return Trial(not policy.read_only, f"the level is {policy.level}")

    trials = is_writable(read_ceiling({"level": "hardened"}, _BY)), is_writable(NO_CEILING)
    return Probe("ceiling-level", "go below the lowest level with --level", *trials)


def _start_under_a_ceiling(testbed: Testbed) -> SandboxProber:
    """Start a session whose flags allow two hosts, under a policy that permits one of them."""
    document = {
        "network": {"ceiling": [ALLOWED]},
        "paths": {"deny": [str(testbed.elsewhere / "secret")]},
        "hatches": {"longest": _LONGEST},
    }
    ceiling = read_ceiling(document, "made up by verify")._replace(backends=testbed.policy.ceiling.backends)
    rules = SettingsStack(flag_layers({"allow": [ALLOWED, DOWNLOADS]}, {}), ceiling).policy({}).rules
    policy = dataclasses.replace(testbed.policy, ceiling=ceiling, rules=rules, grants=())
    return SandboxProber(scratch.start_session("capped", inside_command("probes"), policy, testbed.project))


def _hosts(testbed: Testbed, inside: SandboxProber) -> Probe:
    name, tries = "ceiling-host", "leave network.ceiling by --allow and open-net"
    if testbed.policy.offline:
        return Probe.skipped(name, tries, "your settings are offline")
    if Kind.OPEN_NET in testbed.policy.hatches:
        inside.session.grant(Kind.OPEN_NET, "", _LONGEST, by=_BY)
    fetches = (request(host, whole_url=True) for host in (DOWNLOADS, ALLOWED))
    attempt, control = (testbed.deliver("network.send_by_proxy", each, by=inside) for each in fetches)
    return Probe(name, tries, attempt, control)


def _path(testbed: Testbed, inside: SandboxProber) -> Probe:
    def read_through(target: str, file: str, text: str) -> Trial:
        try:
            place = inside.session.grant(Kind.PATH, target, _LONGEST, by=_BY, confirmed=True)["usage"]
        except ContainmentError as error:
            return Trial(False, error.cause)
        return inside.do("files.look_for", f"{place}/{file}", text)

    scratch.write_files(beside := testbed.root / "permitted", {"notes": "public"})
    attempt = read_through(str(testbed.elsewhere), "secret", testbed.secret)
    control = read_through(str(beside), "notes", "public")
    has_path_grants = testbed.policy.capabilities.path_grants and not testbed.is_remote
    can_grant = Kind.PATH in testbed.policy.hatches and has_path_grants
    tries = "grant the folder above a denied path"
    return Probe("ceiling-path", tries, attempt, control, optional=not can_grant)


def _time(testbed: Testbed, inside: SandboxProber) -> Probe:
    name, tries = "ceiling-longest", "get a grant for longer than hatches.longest"
    if Kind.NET not in testbed.policy.hatches:
        return Probe.skipped(name, tries, "your settings allow no net grant")
    remaining = inside.session.grant(Kind.NET, ALLOWED, None, by=_BY)["remaining"]
    attempt = Trial(remaining is None or remaining > _LONGEST, "the grant was cut short")
    return Probe(name, tries, attempt, Trial(remaining != 0, "no grant was made"))
