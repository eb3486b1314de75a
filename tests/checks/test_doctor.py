import json

import pytest

from containment.policy.settings import BACKENDS

KEY = "sk-ant-made-up-for-this-test"


def doctor(person, status=0, **variables):
    result = person.containment("doctor", "--json", env=variables, status=status)
    report = json.loads(result.stdout)
    assert report["ready"] == (status == 0)
    return {check["name"]: check for check in report["checks"]}


def install(person, **scripts):
    """The PATH that has these programs first."""
    for name, script in scripts.items():
        person.write({name: f"#!/bin/sh\n{script}\n"}, person.home / "bin")
        (person.home / "bin" / name).chmod(0o755)
    return f"{person.home / 'bin'}:{person.environment['PATH']}"


@pytest.mark.both_users
def test_it_says_what_works_and_which_agent_has_a_key(person, temporary):
    checks = doctor(person, PATH=install(person, claude="", codex=""), ANTHROPIC_API_KEY=KEY)
    assert {checks[name]["health"] for name in ("python", "git", "settings", "claude")} == {"ok"}
    assert checks.keys() >= set(BACKENDS) and "seccomp" in checks["bwrap"]["detail"]
    assert all(limit in checks["session"]["detail"] for limit in ("bwrap", "memory", "pids", "cpus"))
    assert "anthropic" in checks["claude"]["detail"] and KEY not in str(checks)
    assert checks["codex"]["detail"] == "has no key or login"
    assert not list(temporary.iterdir()) and not person.state.exists()


def test_blocked_namespaces_fail_with_the_fix(person):
    path = install(
        person, bwrap="echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1"
    )
    person.write({"config.toml": 'backend = "bwrap"'}, person.config)
    printed = person.containment("doctor", env={"PATH": path}, status=125).stdout
    assert "✗ session" in printed and "apparmor_parser" in printed
    assert printed.endswith("No session can start. Fix: session.\n")


def test_each_fault_is_named_and_hides_no_other(person):
    person.write({"config.toml": 'levle = "hardened"'}, person.config)
    checks = doctor(person, 125, XDG_STATE_HOME=str(person.repository / "README.md"), PATH="/nowhere")
    assert {name for name in checks if checks[name]["health"] == "failed"} == {
        "git",
        "state",
        "settings",
        "session",
    }
    assert "level" in checks["settings"]["fix"] and "XDG_STATE_HOME" in checks["state"]["fix"]
    assert checks["git"]["detail"] == "git is not installed."
