"""An editor opens inside, and the variables that direnv set are named."""

import json
import sys

import pexpect
import pytest

from containment.host.provisions import Provisions
from containment.host.toolchains.editor import add_editor
from containment.policy.policy import Policy
from tests.toolchains.asking import left_out, let_in, surveyed
from tests.toolchains.test_tools import lay_out

COMMIT = "git commit -q --allow-empty && git log -1 --format=%s"
WRITES = '#!/bin/sh\necho "by $(basename $0) $1" > "$2"\n'


@pytest.mark.slow
@pytest.mark.parametrize("editor", ["vim", "code --wait"])
def test_git_opens_an_editor(person, editor):
    lay_out(person, {"bin/code": "#!/bin/sh\nexit 1\n"}, path=["bin"])
    arguments = ["-m", "containment", "run", "--", "sh", "-c", COMMIT + " | tr a-z A-Z"]
    variables = person.environment | {"EDITOR": editor, "VISUAL": editor}
    with pexpect.spawn(sys.executable, arguments, cwd=person.repository, env=variables, timeout=60) as screen:
        screen.expect("COMMIT_EDITMSG")
        screen.send("ityped inside\x1b:wq\r")
        screen.expect("TYPED INSIDE")
        screen.expect(pexpect.EOF)


@pytest.mark.parametrize("editor", ["mine -w", "~/elsewhere/mine -w"])
def test_the_persons_own_editor_comes_and_stands_in_for_one_that_cannot(person, editor):
    lay_out(person, {"bin/mine": WRITES, "elsewhere/mine": WRITES, "bin/code": WRITES}, path=["bin"])
    variables = {"EDITOR": editor, "VISUAL": "code --wait"}
    assert person.sh(COMMIT, env=variables).stdout == "by mine -w\n"
    assert list(left_out(person, variables)) == ["the editor in VISUAL"]
    assert person.sh("echo $VISUAL", "--env", "VISUAL", env=variables).stdout == "code --wait\n"


@pytest.mark.parametrize("editor", ["missing", "/no/such", "'unclosed", "notepad.exe"])
def test_an_editor_that_is_not_there_is_replaced(person, editor):
    lay_out(person, {"bin/editor": WRITES}, path=["bin"])
    assert surveyed(person, {"EDITOR": editor}).environment["EDITOR"] == "editor"


def test_in_an_image_the_editor_is_chosen_when_it_opens(as_person, monkeypatch):
    monkeypatch.setenv("EDITOR", "/opt/bin/mine -w")
    add_editor(found := Provisions(), Policy(image="any"), as_person.repository)
    (script,) = found.home_files.values()
    for name, arguments, expected in (("vi", "a b", "by vi a\n"), ("mine", "b", "by mine -w\n")):
        lay_out(as_person, {f"image/{name}": WRITES.replace("$(basename $0)", name)})
        image = {"PATH": f"{as_person.home}/image"}
        as_person.call("/bin/sh", "-c", script.decode(), "sh", *arguments.split(), env=image)
        assert (as_person.repository / "b").read_text() == expected


@pytest.mark.slow
def test_direnvs_variables_are_named_and_one_command_passes_those_that_are_no_secret(person):
    lines = ["APP_MODE=dev", "PORT=8080", "DB_URL=postgres://me:hush-7c1e9a@db/app", "STRIPE_KEY=hush"]
    lines += ["GOFLAGS=-race", "TMPDIR=/var/tmp", f"PATH=$PWD/bin:{person.root}/far:$PATH"]
    (person.root / "far").mkdir()
    person.commit({".gitignore": ".envrc\n", "bin/x": ""})
    person.write({".envrc": "".join(f"export {line}\n" for line in lines) + "echo >> ../ran\n"})
    person.call("direnv", "allow")
    assert not left_out(person)
    person.environment |= json.loads(person.call("direnv", "export", "json").stdout)
    named = left_out(person)
    plain, secrets = named.pop("direnv's APP_MODE, PORT"), named.pop("direnv's DB_URL, STRIPE_KEY")
    assert list(named) == [f"direnv's {person.root}/far on PATH"] and not secrets.command
    show = "echo $APP_MODE $PORT $DB_URL $STRIPE_KEY $GOFLAGS"
    result = person.sh(show)
    assert result.stdout == "-race\n" and "--env APP_MODE --env PORT" in result.stderr
    let_in(person, plain)
    assert person.sh(show).stdout == "dev 8080 -race\n"
    assert plain.what not in left_out(person)
    assert (person.home / "ran").read_text() == "\n"


@pytest.mark.parametrize("record", ["?", "abcd", "eJwDAAAAAAE="])
def test_a_damaged_record_of_direnvs_is_named(person, record):
    assert list(left_out(person, {"DIRENV_DIFF": record})) == ["direnv's variables"]


def test_a_tool_that_nobody_uses_is_not_imported(person):
    code = """if True:
        import pathlib, sys
        from containment.host.toolchains.provide import provide_toolchains
        from containment.policy.policy import Policy
        provide_toolchains(Policy(), pathlib.Path.cwd(), list, [])
        print(*(name.removeprefix("containment.host.toolchains.") for name in sys.modules))"""

    def imported():
        printed = person.call(sys.executable, "-c", code, env={"PATH": "/nowhere"}).stdout
        return {"bun", "cargo", "direnv", "go", "java", "poetry", "yarn"} & set(printed.split())

    assert imported() == set()
    person.write({"go.mod": "", "../.yarnrc": ""})
    assert imported() == {"go", "yarn"}
