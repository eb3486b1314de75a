import json
import re
import tempfile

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
        ("--host https://b.test/v1/../x", "asks", "GET /x is not covered by"),
        ("--host https://b.test/v1/x --method put", "asks", "PUT /v1/x is not covered by"),
    ],
)
def test_would_this_host_be_allowed(as_person, explain, words, verdict, reason):
    own = 'network.allow = ["a.test", { host = "b.test", methods = "GET", paths = "/v1/*" }]'
    as_person.write({"config.toml": own}, under=as_person.config)
    (answer,) = explain("--json", *words.split())
    assert answer["verdict"] == verdict and reason in answer["reason"]


# What a session finds at each path. One that starts with + is on neither side, and it tries to make that.
PROBE = """
import glob, os, sys
for path in sys.argv[1:]:
    def opens(flags):
        try:
            if os.path.isdir(path) and flags:
                os.mkdir(f"{path}/probe")
                os.rmdir(f"{path}/probe")
            else:
                os.close(os.open(path, flags))
        except OSError:
            return False
        return True
    if path[0] == "+":
        path = path[1:]
        print("writable" if opens(os.O_WRONLY | os.O_CREAT) else "absent")
    else:
        path = (glob.glob(path) or [path])[0]
        print("absent" if not opens(os.O_RDONLY) else "writable" if opens(os.O_WRONLY) else "read-only")
"""
IN_PROJECT = """
    . README.md src src/a.py untracked locked .env .env.example shown.env key.pem public.pem vault +deleted
    .git .git/config data data/a carried/a carried/.env node_modules/a .venv/pyvenv.cfg .venv/lib
    inner/a inner/own inner/.git/config beside/README.md to-readme to-secret to-notes to-key to-shell nowhere
    loop src/../README.md missing/../README.md +new +base/new +node_modules/new
"""
IN_HOME = """
    notes/a notes/locked notes/up notes/sealed shared/a shared/locked link/f real/f single.txt .ssh/id
    granted/a alias/README.md +notes/new +shared/new
"""
ELSEWHERE = "/bin/sh /usr/bin /etc/shadow /etc/passwd /etc/os-release /dev/null /proc/cpuinfo +/usr/new"
WITH_MOUNTS = """
    /tmp /var/tmp /home/sandbox /home/sandbox/.gitconfig /run/containment/bin/containment /run/containment/git
    /run/containment/inside/init.py /output +/home/sandbox/new +/dev/shm/new +/etc/new
"""


@pytest.fixture
def furnished(as_person):
    person, home, project = as_person, as_person.home, as_person.repository
    ignore = "node_modules\ndata\ncarried\n.venv\n"
    person.commit({".gitignore": ignore, ".gitattributes": "vault filter=git-crypt\n", "deleted": "x"})
    person.commit({"base/a": "x"})
    files = "src/a.py .env .env.example shown.env vault public.pem"
    person.commit(dict.fromkeys(files.split(), "x"))
    (project / "deleted").unlink()
    files = "untracked locked data/a carried/a carried/.env node_modules/a .venv/pyvenv.cfg .venv/lib/a"
    person.write(dict.fromkeys([*files.split(), "inner/a", "inner/own"], "x"))
    person.write({"key.pem": "-----BEGIN PRIVATE KEY-----", "inner/.gitignore": "own"})
    person.git("init", "-q", "inner")
    person.git("worktree", "add", "-q", "beside")
    files = "notes/a notes/locked notes/sealed shared/a shared/locked real/f single.txt .ssh/id granted/a"
    person.write(dict.fromkeys(files.split(), "x"), under=home)
    person.write({"config.toml": 'carry = ["carried"]\nreveal = ["shown.env"]'}, under=person.config)
    for path, mode in {"project/locked": 0o444, "shared/locked": 0o444, "notes/sealed": 0}.items():
        (home / path).chmod(mode)
    links = {"to-readme": "README.md", "to-secret": ".env", "to-notes": "../notes/a", "to-key": "../.ssh/id"}
    links |= {"to-shell": "/bin/sh", "nowhere": "/no/where", "loop": "loop", "../notes/up": "../.ssh/id"}
    for link, text in (links | {"../link": "real", "../alias": "project"}).items():
        (project / link).symlink_to(text)
    return person


@pytest.mark.slow_variants
@pytest.mark.both_users
@pytest.mark.parametrize(
    "options", ["", "--read-only", "--from HEAD~1", "--level hardened", "--backend landlock"]
)
def test_what_it_says_of_a_path_is_what_a_session_finds(furnished, explain, options):
    home, has_mounts = furnished.home, "landlock" not in options
    flags = options.split() + [f"--mount=~/{it}" for it in ("notes", "shared:rw", "link", "single.txt")]
    flags += ["--grant=path=~/granted"] * (has_mounts and "hardened" not in options)
    paths = [*IN_PROJECT.split(), *ELSEWHERE.split(), *WITH_MOUNTS.split() * has_mounts]
    paths += (f"{'+' * (name[0] == '+')}{home}/{name.lstrip('+')}" for name in IN_HOME.split())
    if "hardened" in options or "read-only" in options or not has_mounts:
        paths += ["+/output/new"]
    else:
        paths = [path for path in paths if path != "/output"]
    answers = explain("--json", *flags, *(f"--path={path.lstrip('+')}" for path in paths))
    moved = (re.match("Inside, it is at (.*)", answer["reason"]) for answer in answers)
    inside = [found[1] if found else path for path, found in zip(paths, moved, strict=True)]
    if not has_mounts:  # where the worktree has a path of its own
        inside = [re.sub(f"{home}/(project|alias)/", "", path) for path in inside]
    ran = furnished.containment("run", *flags, "--", "/usr/bin/python3", "-c", PROBE, *inside)
    said = (answer["verdict"].replace("copy-on-write", "writable") for answer in answers)
    both = dict(zip(paths, zip(said, ran.stdout.split(), strict=True), strict=True))
    assert {path: pair for path, pair in both.items() if pair[0] != pair[1]} == {}
    assert {found for _, found in both.values()} == {"absent", "read-only", "writable"}
    assert both[f"{home}/link/f"][0] == both[f"{home}/real/f"][0] == "read-only"
    assert both[".venv/pyvenv.cfg"][0] == ("writable" if options in ("", "--from HEAD~1") else "read-only")


@pytest.mark.parametrize(
    ("words", "verdict", "reason"),
    [
        ("--path .env", "absent", "`reveal`"),
        ("--path vault", "absent", "encrypted"),
        ("--path data/a", "absent", "`carry`"),
        ("--path .git/config", "absent", "of its own"),
        ("--path node_modules/a", "copy-on-write", "dependencies"),
        ("--path ~", "absent", "Only these parts"),
        ("--path ~/.gitconfig", "absent", "in part from yours"),
        ("--path /etc/passwd", "read-only", "stand-in"),
        ("--path /bin/sh --image example --backend docker", "unknown", "image"),
    ],
)
def test_the_reason_for_a_path(furnished, explain, tmp_path, monkeypatch, words, verdict, reason):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (answer,) = explain("--json", *words.split())
    assert answer["verdict"] == verdict and reason in answer["reason"]
    assert not list(tmp_path.glob("containment-*")) and not furnished.state.exists()
