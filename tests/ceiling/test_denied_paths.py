"""No mount, grant, setting or link shows a path that the team's policy denies."""

import json
import os
import pwd
import re
import shutil
from types import SimpleNamespace

import pytest

from containment.errors import ContainmentError
from containment.host.denied_paths import denial_overlapping
from containment.host.team_policy import _homes
from containment.host.within_ceiling import plan_within
from containment.policy.ceiling import Ceiling
from containment.policy.plan import Mount
from containment.tui import file_drop
from tests.ceiling.member import names_the_policy
from tests.support.box import Box

SECRET = "customer-list"


@pytest.fixture
def data(member):
    member.write({"data/denied/file": SECRET, "data/open/file": "public"}, member.home)
    (member.home / "link").symlink_to("data/denied")
    member.set_policy('paths.deny = ["~/data/denied"]')
    return member.home / "data"


@pytest.mark.slow
def test_no_mount_or_grant_is_within_above_or_linked_to_it(member, data):
    box = Box(member, "--mount", data / "open")
    assert (
        box.ok(f"cat {data}/open/file {box.grant('path', str(data / 'open'))['usage']}/file") == "public" * 2
    )
    for path in (data / "denied/file", data, member.home / "link"):
        member.refused("run", "--mount", path, "true")
    member.refused("grant", "box", "path", member.home / "link", "--yes")
    for path in ("~/data/denied/file", "~/data/denied/missing"):  # alike, so it tells nothing of the files
        assert names_the_policy(box.fails(f"containment request path {path}"))
    member.refused("run", "--grant", f"path={data}", "true")
    member.refused("config", "add", "mounts", data)
    for answer in member.json("explain", "--path", data, "--path", member.home / "link"):
        assert answer["verdict"] == "absent" and names_the_policy(answer["reason"])


def test_tools_and_the_agents_set_up_come_in_without_it(member, data):
    notes, memory = data / "denied/notes.md", re.sub(r"[^A-Za-z0-9]", "-", str(member.repository))
    script = f"tool; cd ~/.claude; cat commands/* {notes} settings.json projects/*/memory/*; true"
    files = {
        "data/denied/tool": f"#!/bin/sh\necho {SECRET}\n",
        "data/denied/notes.md": SECRET,
        "bin/claude": f"#!/bin/sh\n{script}\n",
        ".claude/CLAUDE.md": f"@{notes}\n",
        ".claude/commands/a.md": "own\n",
        ".claude/settings.json": json.dumps({"outputStyle": SECRET}),
        f".claude/projects/{memory}/memory/MEMORY.md": SECRET,
    }
    member.write(files, member.home)
    for program in ("data/denied/tool", "bin/claude"):
        (member.home / program).chmod(0o755)
    (member.home / ".claude/commands/b.md").symlink_to(notes)
    member.environment["PATH"] += f":{member.home}/bin:{data}/denied"

    member.set_policy("")
    assert member.containment("run", "claude").stdout.count(SECRET) == 5
    member.set_policy('paths.deny = ["~/data/denied", "~/.claude/projects", "~/.claude/settings.json"]')
    said = member.containment("run", "--name", "box", "claude").stdout
    assert SECRET not in said and "own" in said
    assert names_the_policy(member.containment("status", "box", "--left-out").stdout)


@pytest.mark.slow
def test_within_the_project_it_must_be_ignored_and_is_never_carried(member, data):
    member.commit({".gitignore": "local\n.env\n", "tracked/file": SECRET})
    member.write({"local/denied/file": SECRET, "local/open/file": "public", ".env": SECRET})
    (member.repository / "local/open/link").symlink_to(data / "denied/file")
    settings = 'carry = ["local", "file", "local/*", "local/open"]\nreveal = [".env"]'
    member.write({"config.toml": settings}, member.config)
    script = "cat local/*/* .env; true"
    assert member.sh(script).stdout.count(SECRET) == 2
    member.set_policy('paths.deny = ["~/project/local/denied", "~/project/.env", "~/data"]')
    said = member.sh(script)
    assert said.stdout == "public" and "leaves out of carry: local; file; local/*" in said.stderr
    for path in ("~/project/tracked", "~"):
        member.set_policy(f'paths.deny = ["{path}"]')
        member.refused("run", "true")
    member.git("worktree", "add", linked := member.root / "linked")  # its history is in the denied one
    member.refused("run", "true", cwd=linked)


def test_neither_a_git_hook_nor_a_dropped_file_comes_from_it(member, data, monkeypatch):
    member.write({"denied/pre-commit": f"#!/bin/sh\necho {SECRET}\n"}, data)
    (data / "denied/pre-commit").chmod(0o755)
    member.git("config", "core.hooksPath", data / "denied")
    commit = "git commit -q --allow-empty -m empty 2>&1"
    assert SECRET not in member.sh(commit).stdout
    member.set_policy("")
    assert SECRET in member.sh(commit).stdout

    monkeypatch.setattr(file_drop, "load_ceiling", lambda: Ceiling("policy", denied_paths=(data / "denied",)))
    assert file_drop._read(data / "open/file") == b"public"
    with pytest.raises(ContainmentError, match="denies the path"):
        file_drop._read(data / "denied/file")


def test_a_part_of_the_system_can_be_denied(member):
    script = f"test -e {(denied := '/usr/share/doc')} && echo there; {shutil.which('git')} --version"
    assert member.sh(script).stdout.startswith("there")
    member.set_policy(f'paths.deny = ["{denied}"]')
    assert member.sh(script).stdout.startswith("git version")


def test_a_plan_that_still_shows_it_stops_the_start(tmp_path):
    plan = SimpleNamespace(system=(), image=None, mounts=[Mount(tmp_path, tmp_path)])
    with pytest.raises(ContainmentError, match="denies the path"):
        plan_within(Ceiling("policy", denied_paths=(tmp_path / "denied",)), plan)


def test_another_home_lifts_nothing(monkeypatch):
    monkeypatch.setenv("HOME", "/elsewhere")
    assert pwd.getpwuid(os.getuid()).pw_dir in map(str, _homes())


def test_a_denied_link_a_hard_link_and_a_path_yet_to_be_made_count(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("real")
    os.link(tmp_path / "file", tmp_path / "same")
    ceiling = Ceiling("policy", denied_paths=(tmp_path / "link", tmp_path / "file", tmp_path / "new/secret"))
    denied = [
        name for name in ("real/a", "same", "new", "realm") if denial_overlapping(ceiling, tmp_path / name)
    ]
    assert denied == ["real/a", "same", "new"]
