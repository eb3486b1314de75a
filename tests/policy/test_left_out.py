"""The command of a thing that is left out names that thing, and nothing wider, whatever it is called."""

import shlex
from pathlib import Path

import pytest

from containment.cli.main import dispatch, parser_for
from containment.cli.options import flags_of
from containment.host.config import load_policy
from containment.policy.left_out import LeftOut, start_line, views
from containment.policy.plan import Access
from containment.workspace.secret_files import matches

NAMES = [
    "plain",
    "-rf",
    "--here",
    "a b",
    "it's",
    "$(x)",
    "$HOME",
    "~",
    "~x",
    "x:rw",
    "a:b",
    "true",
    "[1]",
    "{}",
]
NAMES += ["*", ".en?", " first", "last ", "é"]


def view(thing, root, directory=None):
    (found,) = views([thing], root, directory or root)
    return found


@pytest.mark.parametrize("name", [name for name in NAMES if name != "last "])
def test_a_mount_is_that_path_read_only_from_any_folder(as_person, monkeypatch, name):
    root, wanted = as_person.repository, [(as_person.home / "beside" / name, Access.READ)]
    as_person.write({"deep/file": ""})
    monkeypatch.chdir(root / "deep")
    found = view(LeftOut(name, "", "mounts", (f"../beside/{name}",)), root, root / "deep")
    flags = flags_of(parser_for("explain").parse_args(shlex.split(found["flag"])))
    assert [(it.source, it.access) for it in load_policy(root, flags)[0].mounts] == wanted
    monkeypatch.chdir(root)
    assert dispatch(shlex.split(found["command"])[1:]) == 0
    assert [(it.source, it.access) for it in load_policy(root, {})[0].mounts] == wanted


@pytest.mark.parametrize("setting", ["reveal", "carry"])
def test_a_file_of_the_project_is_no_pattern(as_person, monkeypatch, setting):
    monkeypatch.chdir(root := as_person.repository)
    for name in NAMES:
        assert dispatch(shlex.split(view(LeftOut(name, "", setting, (name,)), root)["command"])[1:]) == 0
        patterns = getattr(load_policy(root, {})[0], setting)
        assert [other for other in (*NAMES, ".env") if matches(other, patterns[-1:])] == [name]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("mounts", "/a\nb"),
        ("mounts", "/a:/b"),
        ("mounts", "/last "),
        ("reveal", "a\x1b[2J"),
        ("env", "A=1"),
        ("env", "-A"),
    ],
)
def test_what_cannot_be_typed_safely_gets_advice_and_no_command(setting, value):
    found = view(LeftOut(value, "Why.", setting, (value,)), Path("/project"))
    assert not found["command"] and not found["flag"] and found["advice"]


def test_the_line_stays_short_and_names_first_what_an_option_lets_in():
    things = [LeftOut(f"{number}\n{'x' * 500}", "Why.") for number in range(300)]
    things += [
        LeftOut("../lib", "Why.", "mounts", ("../lib",)),
        LeftOut("MODE", "Why.", "env", ("MODE",)),
    ] * 2
    found = views(things, Path("/code/app"), Path("/code/app"))
    line = start_line(len(found), found)
    assert line.startswith("302 things left out: MODE (--env MODE), ../lib (--mount ../lib), 0\\nxxx")
    assert line.endswith("… and 299 more.") and len(line) < 160
    assert start_line(302, found[-1:]) == "302 things left out, 1 of them new: MODE (--env MODE)."
    links = views((LeftOut(name, "", "mounts", (f"/{name}",)) for name in "abcd"), Path("/"), Path("/"))
    assert "a (--mount /a), MODE (--env MODE), b (--mount /b) and 2" in start_line(5, [*links, found[-1]])
    assert start_line(1, []) == "1 thing left out."
