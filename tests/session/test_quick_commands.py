"""`ls`, `status`, `peek` and completions load little, and say just what they would with all of the code."""

import json
import os
import re
import shutil
import signal
import sys

import pytest

from containment import directories, memo, usual_directories
from containment.cli.main import parser_for, usual_arguments
from containment.files import remove_tree
from tests.support.person import eventually, listener_of

HEAVY = {"argparse", "dataclasses", "hashlib", "pathlib", "platformdirs", "rich", "shutil", "typing"}
COUNT_MODULES = """
import os, sys
from containment.cli.main import dispatch
dispatch(sys.argv[1:])
print(*sys.modules, file=sys.stderr)
"""


def run(person, *words):
    """What a command prints, and whether it did without the heavy modules. `-S` skips `.pth` files."""
    path = {"PYTHONPATH": os.pathsep.join([person.environment["PYTHONPATH"], *filter(None, sys.path)])}
    result = person.call(sys.executable, "-S", "-c", COUNT_MODULES, *words, env=path)
    return re.sub(r"\w+ ago *", "", result.stdout), not HEAVY & set(result.stderr.split())


def quickly(person, *words):
    said, was_quick = run(person, *words)
    assert was_quick
    return said


def in_full(person, *words):
    said, was_quick = run(person, *words)
    assert not was_quick
    return said


@pytest.fixture
def kept(person):
    person.sh("touch one two", "--name", "kept")
    return person.state / "sessions/kept"


@pytest.mark.slow
def test_the_quick_and_the_full_answers_are_the_same(person, kept):
    person.detach("running", "sh", "-c", "echo ready; read _")
    eventually(lambda: "ready" in person.peek("running"))
    person.wait("running")
    person.containment("grant", "running", "net", "docs.test", "--for", "session")

    def without_use(said):
        return re.sub(r'(?m)^use .*\n|"usage": \{[^}]*\}', "", said)

    for flags in ([], ["--json"]):
        for name in ("kept", "running"):  # a prefix takes the full way
            said = quickly(person, "status", name, *flags)
            assert without_use(said) == without_use(in_full(person, "status", name[:3], *flags))
        said = quickly(person, "ls", *flags)
        (kept / "status.memo").write_text('{"format": 1, "resu')
        assert without_use(said) == without_use(in_full(person, "ls", *flags))
    assert "net docs.test" in quickly(person, "status", "running")
    assert quickly(person, "peek", "running") == in_full(person, "peek", "run") == "ready\n"

    os.kill(listener_of(person.state / "sessions/running/control.sock"), signal.SIGKILL)
    eventually(lambda: person.states() == {"kept": "kept", "running": "kept"})
    assert "running  kept" in quickly(person, "ls")


@pytest.mark.slow
def test_a_memo_hides_no_damage(person, kept):
    tree = json.loads((kept / "workspace/state.json").read_text())["checkpoints"][-1]["tree"]
    parts = ["session.json", "workspace/state.json", "workspace/store/HEAD", "workspace/store/objects"]
    for part in map(kept.joinpath, parts):
        assert "damaged" not in quickly(person, "ls")
        part.rename(person.root / "aside")
        assert "damaged" in in_full(person, "ls")
        (person.root / "aside").rename(part)
        person.containment("ls")
    (kept / "workspace/decisions.json").write_text("{")
    assert "damaged" in in_full(person, "ls")
    (kept / "workspace/decisions.json").unlink()

    person.containment("status", "kept")  # the renames have outdated the memo of the changes too
    assert "2 files" in quickly(person, "status", "kept")
    objects = kept / "workspace/store/objects"
    for holder in (objects / "pack", objects / tree[:2]):
        remove_tree(holder)
    person.containment("ls")
    assert "cannot be read" in person.containment("status", "kept", status=125).stderr


def test_a_session_whose_folder_was_renamed_is_shown_by_its_new_name(person, kept):
    assert "kept" in quickly(person, "status", "kept")
    kept.rename(kept.with_name("renamed"))
    assert person.json("status", "renamed")["name"] == "renamed"
    assert person.states() == {"renamed": "kept"}


def test_after_a_merge_the_changes_follow_the_checkout(person, kept):
    person.containment("merge", "kept", "--branch", "side")
    assert len(person.json("status", "kept")["changes"]) == 2
    person.git("merge", "-q", "side")
    assert person.json("status", "kept")["changes"] == []


def test_completions_follow_the_sessions_the_path_and_the_profiles(person):
    def complete(*words):
        return quickly(person, "completions", "bash", "--", *words).split()

    for words in (["mine"], ["merge", ""]):
        assert in_full(person, "completions", "bash", "--", *words) == ""
    person.write({"sessions/new/session.json": "", "sessions/starting/starting": ""}, person.state)
    assert complete("merge", "") == ["new"]
    assert complete("--level", "h") == ["hardened"] and complete("--of") == ["--offline"]

    person.write({"profiles/mine.toml": ""}, person.config)
    assert in_full(person, "completions", "bash", "--", "mine") == ""
    person.environment["PATH"] += f":{person.root}"
    (person.root / "mine").symlink_to("/bin/true")
    assert complete("mine") == ["mine"]
    (person.root / "mine").unlink()
    (person.root / "mine").mkdir()
    assert complete("mine") == []


def test_completions_follow_the_xdg_variables(person):
    def complete(**folders):
        moved = {name: str(person.root / folder) for name, folder in folders.items()}
        return person.containment("completions", "bash", "--", "mine", env=moved).stdout.split()

    person.write({"c/containment/profiles/mine.toml": "", "d/containment/agents/mine/bin/x": ""}, person.root)
    assert complete(XDG_DATA_HOME="d") == []
    assert complete(XDG_CONFIG_HOME="c", XDG_DATA_HOME="d") == ["mine"]
    assert complete(XDG_CONFIG_HOME="c") == []


@pytest.mark.parametrize(
    "line",
    ["ls", "ls --all --json", "status a", "status a --json", "peek a", "completions zsh"]
    + [f"completions fish -- {typed}" for typed in ("", "run -", "run -- a", "-- a")],
)
def test_the_usual_forms_mean_what_the_parser_makes_of_them(line):
    name, *words = line.split(" ")
    parsed = vars(parser_for(name).parse_args(words))
    del parsed["run"]
    assert usual_arguments([name, *words]) == parsed


@pytest.mark.parametrize("value", [None, "", " ", "/else/where/", "/a b ", "relative", "~/mine"])
@pytest.mark.parametrize("kind", ["state", "cache"])
def test_the_usual_directories_are_those_of_platformdirs(monkeypatch, kind, value):
    monkeypatch.delenv(variable := f"XDG_{kind.upper()}_HOME", raising=False)
    if value is not None:
        monkeypatch.setenv(variable, value)
    found = os.path.normpath(getattr(usual_directories, kind)())
    assert found == str(getattr(directories, f"{kind}_directory")())


def test_a_memo_is_outdated_by_a_change_during_the_work_a_copy_or_an_upgrade(tmp_path, monkeypatch):
    (folder := tmp_path / "first").mkdir()
    file, source = str(folder / "memo"), folder / "source"
    assert memo.remember(file, [source], lambda: source.write_text("new")) == 3
    assert memo.recall(file) is None
    memo.remember(file, [source], source.read_text)
    assert memo.recall(file) == "new"
    assert memo.recall(f"{shutil.copytree(folder, tmp_path / 'copy')}/memo") is None
    for name in ("_INSTALLATION", "__version__"):  # Nix gives two versions one inode for a file they share
        with monkeypatch.context() as patch:
            patch.setattr(memo, name, "other")
            assert memo.recall(file) is None

    remove_tree(folder)
    assert memo.remember(file, [source], lambda: "all the same") == "all the same" and not folder.exists()
