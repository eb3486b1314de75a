import json

import pytest

from containment.cli.main import dispatch


@pytest.fixture
def explain(as_person, capsys):
    def explain(*words):
        dispatch(["explain", *words])
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return explain


def test_each_line_of_the_plan_has_its_origin_and_none_a_secret(as_person, explain, monkeypatch):
    monkeypatch.setenv("TRACKER", "hush-1234567")
    own = 'network.allow = ["a.test"]\n[credentials.tracker]\nenv = "TRACKER"\nhosts = ["t.test"]'
    as_person.write({".config/containment/config.toml": own, "notes/a": ""}, under=as_person.home)
    as_person.write({".containment.toml": "limits.pids = 99"})
    words = "--mount", "~/notes", "--env", "A=hush-7654321", "--read-only"
    plan = explain("--json", *words)
    rows = [tuple(row.values()) for section in plan.values() for row in section]
    assert ("limits.pids", "99", ".containment.toml") in rows
    assert ("read_only", "true", "--read-only") in rows
    assert ("ro", str(as_person.home / "notes"), "--mount") in rows
    assert ("set", "A", "--env") in rows
    assert ("allow", "a.test, private addresses too", "~/.config/containment/config.toml") in rows
    assert ("tracker", "for t.test", "") in rows
    printed = explain(*words)
    assert "a.test" in printed and "hush" not in printed + str(plan)
    assert not (as_person.state / "sessions").exists()


@pytest.mark.parametrize(
    ("words", "verdict", "reason"),
    [
        ("--host A.test.", "allowed", "config.toml"),
        ("--host a.test:22", "asks", "No rule"),
        ("--host a.test --deny a.test", "denied", "--deny"),
        ("--host a.test --offline", "denied", "--offline"),
        ("--host a.test --level hardened", "denied", "level hardened"),
        ("--host c.test --no-ask", "denied", "--no-ask"),
        ("--host b.test", "limited", "GET /v1/*"),
        ("--host https://b.test/v1/x", "allowed", "b.test"),
        ("--host https://b.test/v1/../x", "asks", "GET /x lies outside"),
        ("--host https://b.test/v1/x --method put", "asks", "PUT /v1/x lies outside"),
    ],
)
def test_would_this_host_be_allowed(as_person, explain, words, verdict, reason):
    own = 'network.allow = ["a.test", { host = "b.test", methods = "GET", paths = "/v1/*" }]'
    as_person.write({"config.toml": own}, under=as_person.config)
    (answer,) = explain("--json", *words.split())
    assert answer["verdict"] == verdict and reason in answer["reason"]


def test_what_it_says_of_a_path_is_what_a_session_finds(as_person, explain):
    as_person.commit({".gitignore": "node_modules\ndata\n", ".env": "KEY=1", ".env.example": "KEY="})
    as_person.write(dict.fromkeys(["node_modules/a", "data/a", "../notes/a", "../.ssh/id"], "x"))
    paths = ["README.md", ".env", ".env.example", "node_modules/a", "data/a", "../notes/a", "../.ssh/id"]
    paths += ["/bin/sh", "/etc/shadow"]
    answers = explain("--json", "--mount", "~/notes", *(f"--path={path}" for path in paths))
    probe = (
        "if ! test -e $it; then echo absent; elif test -w $it; then echo writable; else echo read-only; fi"
    )
    found = as_person.sh(
        f"for it in {' '.join(paths)}; do {probe}; done", "--mount", "~/notes"
    ).stdout.split()
    assert [answer["verdict"].replace("copy-on-write", "writable") for answer in answers] == found
    assert len(set(found)) == 3
