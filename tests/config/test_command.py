"""`containment config`, and what it writes."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest

from containment.cli.main import dispatch
from containment.errors import ContainmentError
from containment.host.config import always_allow, load_policy


def policy_of(person, root=None):
    return load_policy(root or person.repository, {})[0]


def config(*words):
    return dispatch(["config", *words])


def test_set_writes_only_the_managed_file_and_show_says_where_a_value_is_from(as_person):
    own = "# mine\nlimits.pids = 77\nenv.KEY = 'hush'\n"
    as_person.write({"config.toml": own}, under=as_person.config)
    config("set", "Limits.Memory", "2GiB")
    config("set", "network.allow", "a.test", "b.test")
    config("add", "network.allow", "b.test", "{ host = 'c.test', methods = ['GET'] }")
    rows = [(row["key"], row["value"], row["origin"].rpartition("/")[2]) for row in as_person.json("config")]
    assert ("limits.memory", "2 GiB", "managed.toml") in rows
    assert ("limits.pids", "77", "config.toml") in rows
    assert [value[:6] for key, value, _ in rows if key == "network.allow"] == ["a.test", "b.test", "c.test"]
    assert "hush" not in str(rows)
    assert (as_person.config / "config.toml").read_text() == own
    config("unset", "network.allow")
    assert policy_of(as_person).rules == ()


def test_here_sets_it_for_one_repository(as_person, monkeypatch):
    as_person.write({"deep/file": ""})
    monkeypatch.chdir("deep")
    config("set", "--here", "mounts", "../../data")
    assert policy_of(as_person).mounts[0].source == as_person.home / "data"
    assert policy_of(as_person, as_person.home / "other").mounts == ()


@pytest.mark.parametrize(
    "words", [("levle", "hardened"), ("level", "hard"), ("limits.pids", "1", "2"), ("env.A.B", "1")]
)
def test_a_bad_value_is_refused_and_the_file_stays(as_person, words):
    config("set", "level", "hardened")
    before = (as_person.config / "managed.toml").read_bytes()
    with pytest.raises(ContainmentError):
        config("set", *words)
    assert (as_person.config / "managed.toml").read_bytes() == before


def test_always_allow_loses_nothing_when_sessions_write_at_once(as_person):
    with ThreadPoolExecutor(8) as pool:
        rules = list(pool.map(lambda n: always_allow(f"h{n}.test:443", downloads_only=n % 2 == 0), range(16)))
    assert set(policy_of(as_person).rules) == set(rules)
    assert [rule.routes is None for rule in rules[:2]] == [False, True]
    assert not any(rule.vouched for rule in rules)
    assert tomllib.loads((as_person.config / "managed.toml").read_text())["format"] == 1


def test_open_checks_what_the_editor_saved(as_person, monkeypatch):
    monkeypatch.setenv("EDITOR", "sed -i 's/^# level.*/level = \"hardened\"/'")
    config("open")
    assert policy_of(as_person).level == "hardened"
    monkeypatch.setenv("EDITOR", "sed -i s/^level/levl/")
    with pytest.raises(ContainmentError, match="Did you mean level"):
        config("open")


def test_trust_shows_what_widens_as_text_and_needs_a_yes(as_person, capsys):
    as_person.write({".containment.toml": 'mounts = ["/a\\u001b[2K\\nb:rw"]\nread_only = true'})
    with pytest.raises(ContainmentError, match="--yes"):
        config("trust")
    shown = capsys.readouterr().err
    assert "mounts: /a\\x1b[2K\\nb, WRITABLE" in shown and "read_only:" not in shown
    assert not policy_of(as_person).mounts
    config("trust", "--yes")
    assert policy_of(as_person).mounts
    config("untrust")
    assert not policy_of(as_person).mounts


def test_trust_also_names_what_would_undo_a_later_tightening(as_person, capsys):
    as_person.write({".containment.toml": 'level = "standard"\nptrace = true\nnetwork.allow = ["a.test"]'})
    config("trust", "--yes")
    assert "level, ptrace" in capsys.readouterr().err


def test_a_terminal_is_asked_once_for_each_version(as_person):
    def start(answer):
        code = "import pathlib, containment.cli.options as it; it.offer_trust(pathlib.Path.cwd())"
        with pexpect.spawn(sys.executable, ["-c", code], timeout=60) as terminal:
            if was_asked := terminal.expect([pexpect.EOF, r"a\.test.*\[y/N\]"]):
                terminal.sendline(answer)
                terminal.expect(pexpect.EOF)
        return was_asked, len(policy_of(as_person).rules)

    as_person.write({".containment.toml": 'network.allow = ["a.test"]'})
    assert [start(""), start("y")] == [(True, 0), (False, 0)]
    as_person.write({".containment.toml": 'network.allow = ["a.test", "b.test"]'})
    assert start("y") == (True, 2)
