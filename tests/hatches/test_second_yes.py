"""Which paths need the second yes: those that give a secret, or let the agent write what the host runs."""

import os

import pytest

from containment.session.handle import Session
from containment.session.hatches.path_warnings import TOO_LARGE, path_warnings
from tests.support.box import Box
from tests.support.terminal import Terminal

TOKEN = "ghp_" + "aB3dE6gH9jK2" * 3
KEY = "-----BEGIN PRIVATE KEY-----\n"
FILES = {
    **dict.fromkeys(("other/prod.env", "other/.envrc", "other/.netrc", "other/.git-credentials"), "A=1"),
    **dict.fromkeys(("other/docs/notes.md", "notes.txt", "data/a.csv", "data/deep/b.csv"), "text"),
    **dict.fromkeys(("other/.husky/_/h", "other/.github/workflows/ci.yml", "other/ci/hooks/.keep"), ""),
    **dict.fromkeys(("edited/.vscode/tasks.json", "obeyed/AGENTS.md", "served/.mcp.json"), ""),
    **dict.fromkeys(("built/package.json", "env/lib/site-packages/a/b.py", "homes/old/.zshrc"), ""),
    **dict.fromkeys(("tools/.keep", "modules/a.py", "settings/autostart/a.desktop", "bin/.keep"), ""),
    **dict.fromkeys(("dotfiles/zsh", "dotfiles2/units/a.service", "work/env.sh", "hooks/.keep"), ""),
    **dict.fromkeys((".config/systemd/user/.keep", "git/more", "cluster/access", "vault/logins"), ""),
    **dict.fromkeys(("deep/a/b/.dev.vars", "safe/passwords.kdbx", "settings/gh/hosts.yml"), ""),
    "samples/.env.example": "A=",
    "samples/public.pem": "-----BEGIN CERTIFICATE-----\n",
    "samples/.npmrc": "save-exact=true\n",
    "keys/server.pem": KEY,
    "registry/.npmrc": "//r.test/:_authToken=abc\n",
    "pasted.txt": f"my token is {TOKEN}\n",
    "scripts/deploy": "#!/bin/sh\n",
    **dict.fromkeys(("sourced/up.sh", "wrappers/up"), f"#!/bin/sh\nexport GH_TOKEN={TOKEN}\n"),
    ".bashrc": '[ -f ~/work/env.sh ] && . "$HOME/work/env.sh"\n',
}
SECRETS = """
    other/prod.env other/.envrc other/.netrc other/.git-credentials other deep safe keys registry pasted.txt
    cloned/.git/config cloned cluster vault/logins settings/gh sourced wrappers
"""
RUN = """
    other/.git/hooks other/.git/config other/.git/info other/.git repos/one repos bare.git/hooks bares linked
    other/.husky/_ other/.github/workflows/ci.yml other/.github other/ci/hooks other/ci hooks git/more
    edited edited/.vscode/tasks.json obeyed obeyed/AGENTS.md served built env/lib/site-packages/a homes
    tools modules settings/autostart bin .config/systemd/user .bashrc dotfiles dotfiles2/units work/env.sh
    scripts scripts/deploy
"""
ROUTINE = "notes.txt data data/deep other/docs other/docs/notes.md samples flat"


@pytest.fixture
def home(as_person, monkeypatch):
    person, home = as_person, as_person.home
    person.write(FILES | {"flat/photo.jpg": "JFIF"}, under=home)
    for name in ("scripts/deploy", "wrappers/up", "flat/photo.jpg"):
        (home / name).chmod(0o755)
    links = {".zshrc": "dotfiles/zsh", ".config/systemd/user/a.service": "dotfiles2/units/a.service"}
    for link, place in (links | {".netrc": "vault/logins"}).items():
        (home / link).symlink_to(home / place)
    for words in ("other", "repos/one", "cloned", "--bare bare.git", "--bare bares/two"):
        person.git("init", "-q", *words.split(), cwd=home)
    person.git("worktree", "add", "-q", home / "linked")
    person.git("config", "core.hooksPath", "ci/hooks", cwd=home / "other")
    person.git("config", "--global", "core.hooksPath", "~/hooks")
    person.git("config", "--global", "includeIf.gitdir:/work/.path", "git/more")
    person.git("remote", "add", "origin", "https://me:made-up@git.test/r", cwd=home / "cloned")
    variables = {"PYTHONPATH": "modules", "XDG_CONFIG_HOME": "settings", "KUBECONFIG": "cluster/access"}
    for name, place in variables.items():
        monkeypatch.setenv(name, str(home / place))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{home}/tools")
    return home


def warned(home, names, writable):
    return [name for name in names.split() if path_warnings(home / name, writable, checkout=())]


def test_a_secret_needs_it_to_be_read_or_written(home):
    assert warned(home, SECRETS, False) == warned(home, SECRETS, True) == SECRETS.split()


def test_what_the_host_runs_needs_it_only_to_be_written(home):
    assert all((home / name).exists() for name in RUN.split())
    assert warned(home, RUN, True) == RUN.split()
    assert warned(home, RUN, False) == []


def test_a_routine_path_needs_none(home):
    assert warned(home, ROUTINE, False) == warned(home, ROUTINE, True) == []


def test_the_look_is_bounded_and_says_when_it_gave_up(home, monkeypatch):
    os.mkfifo(home / "data/pipe.pem")
    (home / "data/loop").symlink_to(home / "data")
    assert warned(home, "data", True) == []
    monkeypatch.setattr("containment.session.hatches.path_warnings._SEARCH_BUDGET", -1)
    assert path_warnings(home / "data", True, checkout=()) == [TOO_LARGE]
    assert warned(home, "notes.txt", True) == []


@pytest.mark.slow
@pytest.mark.parametrize(("target", "words"), [("other/.git/hooks:rw", "git runs"), ("prod.env", "a secret")])
def test_every_way_of_showing_a_path_says_the_same(as_person, target, words):
    person, path = as_person, f"{as_person.home}/{target}"
    person.git("init", "-q", "other", cwd=person.home)
    person.write({"prod.env": "A=1", "notes/a": ""}, under=person.home)
    box = Box(person)
    (warning,) = Session("box").preview("path", path)["warnings"]
    assert words in warning and warning in box.host("grant", "path", path, status=125).stderr

    box.send(f"containment request path {path}")
    request = box.request()
    assert request["warnings"] == [warning]
    assert warning in box.host("approve", request["id"], status=125).stderr
    assert person.json("grants", "box") == []
    box.host("approve", request["id"], "--yes")
    assert box.receive().status == 0

    notes = f"{person.home}/notes:rw"
    box.host("grant", "path", notes)
    assert warning in person.sh("true", "--grant", f"path={path}").stderr
    assert warning in person.sh("true", "--mount", path).stderr
    assert person.sh("true", "--mount", notes).stderr == ""


def test_the_tui_asks_twice_with_the_same_words(person):
    person.git("init", "-q", "other", cwd=person.home)
    script = "containment request path ~/other/.git/hooks:rw && echo got-$((6 * 7)); read _"
    with Terminal(person, "--name", "box", "sh", "-c", script) as terminal:
        terminal.wait_for("1 waiting")
        terminal.command("a2")
        terminal.wait_for("Are you sure?", "directory:")
        assert person.json("grants", "box") == []
        terminal.type("y")
        terminal.wait_for("got-42")
