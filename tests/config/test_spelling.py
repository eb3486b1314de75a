"""Settings as people really save them: read rightly, or refused with the file, the key and the fix."""

import os

import pytest

from containment.errors import ContainmentError
from containment.host.config import load_policy

CLEAN = """level = "hardened"
read_only = false
mounts = ["~/données:rw"]
[network]
allow = ["docs.example.com", "example.org:8443"]
[limits]
memory = "4G"
timeout = "1h30m"
"""


def load(person, content):
    person.write({"config.toml": content}, under=person.config)
    return load_policy(person.repository, {})[0]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("[network]", "[Network]").replace("allow", "ALLOW").replace("hardened", " Hardened"),
        CLEAN.replace("read_only = false", 'read-only = "No"'),
        CLEAN.replace("docs.example.com", "HTTPS://user:pw@Docs.Example.COM./guide?x=1"),
        CLEAN.replace("example.org:8443", "https://example.org:8443/"),
        CLEAN.replace('["docs.example.com", "example.org:8443"]', '"docs.example.com, example.org:8443"'),
        CLEAN.replace('["~/données:rw"]', '"$HOME/données/:RW"'),
        CLEAN.replace('"4G"', '"4 GiB"').replace('"1h30m"', '"90 min"'),
        CLEAN.replace('"4G"', str(4 << 30)).replace('"1h30m"', "5400"),
    ],
    ids=lambda _: "",
)
def test_other_spellings_mean_the_same(as_person, content):
    clean = load(as_person, CLEAN)
    assert (clean.limits.memory, clean.limits.timeout, len(clean.rules)) == (4 << 30, 5400, 2)
    assert load(as_person, content) == clean


@pytest.mark.parametrize(
    ("content", "cause", "fix"),
    [
        ("[network]\nalow = []", "network.alow", "network.allow?"),
        ("[netwrok]\nallow = []", "netwrok", "network."),
        ("[netwrok]", "netwrok", "network."),
        ("allow = []", "'allow'", "network.allow?"),
        ("[limits]\nlevel = 'paranoid'", "limits.level", "level?"),
        ("level = 'hardend'", "level: 'hardend'", "hardened?"),
        ("level = 'standard'\nLevel = 'paranoid'", "level: It is set twice", "Remove"),
        ("level = hardened", "line 1", "between quotes"),
        ("read_only = True", "line 1", "read_only = true"),
        ("level = “hardened”", "line 1", "plain quotes"),
        ("\n# café".encode("cp1252"), "line 2", "UTF-8"),
        ("read_only = 'maybe'", "read_only", "true or false"),
        ("limits.memory = 512", "only 512 B", "512M"),
        ("limits.memory = '1,5G'", "limits.memory", "4GiB"),
        ("limits.pids = 0", "limits.pids", "above zero"),
        ("limits.cpus = nan", "limits.cpus", "0.5"),
        ("limits.timeout = true", "limits.timeout", "1h30m"),
        ("network.allow = ['*']", "network.allow", "open-net"),
        ("network.allow = ['']", "network.allow", "quotes"),
        ("network.allow = ['.example.com']", "network.allow", "*.example.com?"),
        ("network.deny = ['10.0.0.0/8']", "network.deny", "Ranges"),
        ("network.allow = ['postgres://db.example.com/x']", "network.allow", "port"),
        ("network.allow = [{ host = 'a.test', method = 'GET' }]", "'method'", "methods?"),
        ("network.allow = [{ host = 'a.test', paths = ['/a/*/b'] }]", "/a/*/b", "at the end"),
        ("network.allow = [{ host = '*.a.test', private = true }]", "wildcard", "each"),
        ("network.resolve = ['a.test=b.test:1']", "network.resolve", "127.0.0.1:8443"),
        ("mounts = ['/a:/b']", "mounts", "PATH:rw"),
        ("carry = ['../x']", "carry", "root"),
        ("hatches.kinds = ['publsh']", "hatches.kinds", "publish?"),
        ("[credentials.a]\nenv = 'A'\nhost = 'a.test'", "credentials: a: 'host'", "hosts?"),
        ("[repository.'/elsewhere']\nlevle = 'paranoid'", "for /elsewhere", "level?"),
        ("[repository]\nlevel = 'paranoid'", "no path", "[repository."),
        ("```toml\nlevel = 'hardened'\n```", "line 1", "backticks"),
        ("format = 2", "another version", "Upgrade"),
        ("x = " + "[" * 5000, "not valid TOML", ""),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_file_and_its_fix(as_person, content, cause, fix):
    with pytest.raises(ContainmentError) as caught:
        load(as_person, content)
    assert caught.value.cause.startswith("~/.config/containment/config.toml")
    assert cause in caught.value.cause
    assert fix in caught.value.fix


@pytest.mark.parametrize(
    "content", ["[credentials.a]\nenv = 'sk-hush-1'", "[credentials.a]\nkey = 'hush'", "[env]\nA = hush"]
)
def test_a_secret_in_the_wrong_place_is_not_repeated(as_person, content):
    with pytest.raises(ContainmentError) as caught:
        load(as_person, content)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_bytes(b"#" * 300_000)])
def test_a_repositorys_file_that_is_no_small_file_is_refused_unread(as_person, make):
    make(as_person.repository / ".containment.toml")
    with pytest.raises(ContainmentError, match="not a file of up to 256 KiB"):
        load_policy(as_person.repository, {})


def test_a_bad_flag_is_named(as_person):
    with pytest.raises(ContainmentError, match=r"^--timeout: 'soon' is not"):
        load_policy(as_person.repository, {"timeout": "soon"})
