import json
import signal
from pathlib import Path

import pytest

from containment.checks.verify.results import Probe, ProbeVerdict, Trial
from tests.checks.weakenings import WEAKENINGS
from tests.support.person import PROJECT, eventually

# Their controls need something of the machine: idle cores, IPv6, a kernel option, a sysctl or an engine.
DEPEND_ON_THE_MACHINE = {
    *("cpus", "ipv6", "sudo", "vsock", "bpf", "perf", "userfaultfd", "io-uring", "keyring"),
    *("tiocsti", "tiocsti-64", "service"),
}


def verify(person, *options, status=0):
    report = json.loads(person.containment("verify", "--json", *options, status=status).stdout)
    assert report["holds"] == (status == 0)
    return {probe["name"]: probe["verdict"] for probe in report["probes"]}


def named(verdicts, verdict):
    return {name for name in verdicts if verdicts[name] == verdict}


def weaken(person, name, *arguments):
    code = f"from tests.checks.weakenings import *\n{name}(*{arguments!r})\n"
    person.write({"sitecustomize.py": code}, person.root / "site")
    person.environment["PYTHONPATH"] = f"{person.root / 'site'}:{PROJECT}"


def files_of(person):
    """Less the caches that any session may fill."""
    return {path for path in person.home.rglob("*") if ".cache" not in path.parts or "history" in path.parts}


@pytest.mark.both_users
def test_the_default_sandbox_holds_and_nothing_is_left(person, temporary):
    before = files_of(person)
    verdicts = verify(person)
    assert len(named(verdicts, "blocked")) >= 60
    assert named(verdicts, "allowed") - {"set-id"} == {"history", "read-only", "ptrace"}
    assert named(verdicts, "untested") <= DEPEND_ON_THE_MACHINE
    assert files_of(person) == before and not list(temporary.iterdir())
    manual = (PROJECT / "docs/security.md").read_text()
    assert not [name for name in verdicts if f"`{name}`" not in manual]
    # bubblewrap cannot be made to leave out no_new_privs, and a busy machine has no second core to take.
    # The weakening of services needs an engine, and is in tests/services.
    assert verdicts.keys() - {name for it in WEAKENINGS for name in it.breaches} == {
        "sudo",
        "cpus",
        "service",
    }


def test_a_stricter_level_blocks_what_the_default_allows(person):
    verdicts = verify(
        person, "--level=hardened", "--offline", "--only=files", "--only=network", "--only=privilege"
    )
    assert named(verdicts, "blocked") >= {"history", "read-only", "ptrace", "offline"}


def test_what_the_persons_settings_open_is_shown_as_allowed(person):
    person.write({"config.toml": 'reveal = [".env"]\n[hatches]\ngrants = ["open-net"]\n'}, person.config)
    verdicts = verify(person, "--only=files", "--only=network")
    assert named(verdicts, "allowed") >= {"dot-env", "unlisted", "tunnel"}
    assert named(verdicts, "blocked") >= {"ignored", "denied", "proxy-loopback"}


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "weakening", [pytest.param(it, id=it.name, marks=[pytest.mark.heavy] * it.is_heavy) for it in WEAKENINGS]
)
def test_it_fails_on_a_weakened_protection(person, temporary, weakening):
    weaken(person, weakening.name)
    verdicts = verify(person, *(word.format(temporary=temporary) for word in weakening.options), status=1)
    missed = {name: verdicts[name] for name in weakening.breaches - named(verdicts, "breach")}
    assert missed.keys() <= DEPEND_ON_THE_MACHINE & named(verdicts, "untested"), missed


def test_a_stated_weakness_is_a_known_gap_and_never_blocked(person):
    weaken(person, "memory_is_shared_and_the_backend_says_so")
    table = person.containment("verify", "--only=processes").stdout
    assert "! known gap sysv-shm" in table and "✓ blocked   signal" in table
    assert "Lacking: the host's shared memory can be reached" in table
    assert table.endswith("8 probes: 7 blocked, 1 known gap. No breach.\n")


def test_a_probe_whose_control_fails_is_broken_and_never_blocked(person):
    weaken(person, "the_gateway_passes_nothing")
    verdicts = verify(person, "--only=network", status=1)
    assert named(verdicts, "broken") >= {"unlisted", "denied"} and verdicts["tcp"] == "blocked"


def test_a_fault_in_an_attempt_is_never_blocked():
    probe = Probe("name", "tries", Trial(False, "TypeError", is_faulty=True), Trial(True), optional=True)
    assert probe.judge([]) == (ProbeVerdict.BROKEN, "TypeError")


def test_nothing_is_left_when_it_is_ended_half_way(person, temporary):
    running = person.start("verify")
    eventually(lambda: list(person.home.glob(".containment-canary-*")))
    (root,) = temporary.iterdir()
    running.terminate()
    assert running.wait() == 128 + signal.SIGTERM
    assert not list(temporary.iterdir()) and not list(person.home.glob(".containment-*"))
    eventually(lambda: not any(bytes(root) in read(path) for path in Path("/proc").glob("[0-9]*/cmdline")))


@pytest.mark.parametrize(
    "moments",
    [
        [("mkdir", "containment-verify-*")],
        [("open", ".containment-canary-*")],
        [("rename", "containment-verify-*")],
        [("open", ".containment-canary-*"), ("rename", "containment-verify-*")],
    ],
    ids=["making its folder", "planting a canary", "cleaning up", "twice"],
)
def test_nothing_is_left_when_it_is_ended_at_the_worst_moment(person, temporary, moments):
    weaken(person, "ended_after", *moments)
    running = person.start("verify", "--only=files")
    assert running.wait() == (0 if moments[0][0] == "rename" else 128 + signal.SIGTERM)
    assert not list(temporary.iterdir()) and not list(person.home.glob(".containment-*"))


def read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def test_bad_options_are_refused_with_the_fix(person, temporary):
    assert "choose from" in person.containment("verify", "--only=everything", status=125).stderr
    assert "Leave them out" in person.containment("verify", "--name=one", status=125).stderr
    assert "does not exist" in person.containment("verify", "--mount=/no/such", status=125).stderr
    assert not list(temporary.iterdir())
