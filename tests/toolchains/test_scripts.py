"""A tool's script or settings file that holds a secret stays out, by whichever route it would come."""

import json
import os
import sys
import venv
from pathlib import Path

import pytest

from containment.host.toolchains.programs import provide_program
from containment.host.toolchains.script_scanner import ScriptScanner
from tests.support.person import AGENTS
from tests.support.secrets import SAMPLES, noise
from tests.toolchains.asking import left_out
from tests.toolchains.test_tools import lay_out, on_path, says, shown

TOKEN = "ghp_" + noise(36)
WRAPPER = f"#!/bin/sh\nexport GH_TOKEN={TOKEN}\necho wrapped\n"


def search(person):
    return f"grep -rl {TOKEN[:12]} {person.home} ~ /opt/saved-tools 2>/dev/null; true"


@pytest.mark.slow
def test_a_wrapper_is_named_and_comes_only_when_it_is_mounted(person):
    lay_out(person, {".local/bin/wrapper": WRAPPER, ".local/bin/own": says("own")}, path=[".local/bin"])
    wrapper = person.home / ".local/bin/wrapper"
    for _ in range(2):  # the second start remembers what the first found
        result = person.sh(f"own; {search(person)}")
        assert result.stdout == "own\n"
    assert "a GitHub token in line 2" in left_out(person)["~/.local/bin/wrapper"].reason
    for command in ("wrapper", wrapper, "../.local/bin/wrapper"):
        refusal = person.containment("run", "--", command, status=125).stderr
        assert f"{wrapper} is not run" in refusal and f"--mount {wrapper}" in refusal
        assert TOKEN not in refusal
    result = person.containment("run", "--mount", wrapper, "--", "wrapper")
    assert result.stdout == "wrapped\n"
    assert f"{wrapper} looks like a secret" in result.stderr and "left out" not in result.stderr


def test_a_script_is_judged_again_when_it_changes(person):
    lay_out(person, {"bin/wrapper": says("clean")}, path=["bin"])
    assert person.containment("run", "--name", "s", "--", "sh", "-c", "wrapper | tee a").stdout == "clean\n"
    (person.home / "bin/wrapper").write_text(WRAPPER)
    assert person.containment("exec", "s", "--", "sh", "-c", search(person)).stdout == ""
    (person.home / "bin/wrapper").write_text(says("again"))
    assert person.containment("exec", "s", "--", "wrapper").stdout == "again\n"


@pytest.mark.both_users
def test_a_virtual_environment_on_path_works_without_its_scripts_that_hold_keys(person):
    folder = person.home / "venvs/a"
    venv.create(folder, symlinks=True)
    lay_out(person, {}, path=["venvs/a/bin"])
    script = f"python -c 'import sys; print(sys.prefix)'; ls {folder}/bin | grep ^activate; {search(person)}"
    assert person.sh(script).stdout.split() == [str(folder), "activate", "activate.csh", "activate.fish"]
    lines = {
        "bin/activate": f"export GH_TOKEN={TOKEN}",
        "bin/activate.fish": "set -gx DB_PASSWORD hunter2",
        f"lib/python3.{sys.version_info.minor}/site-packages/sitecustomize.py": f"KEY = '{TOKEN}'",
    }
    for name, line in lines.items():
        with (folder / name).open("a") as file:
            file.write(f"\n{line}\n")
    result = person.sh(script)
    assert result.stdout.split() == [str(folder), "activate.csh"]
    assert {it.values for it in left_out(person).values()} == {(str(folder / name),) for name in lines}


@pytest.mark.parametrize(
    ("name", "others", "links", "folder"),
    [
        ("dotfiles/a", {}, {"bin/a": "../dotfiles/a"}, "bin"),
        ("hidden/a", {"bin/a": "#!/bin/sh\nexec HOME/hidden/a"}, {}, "bin"),
        ("node/bin/a", {"node/lib/node_modules/x": ""}, {}, "node/bin"),
        ("node/lib/node_modules/npm/npmrc", {"node/bin/a": says("a")}, {}, "node/bin"),
        ("go/go.env", {"go/pkg/tool/x": "", "go/bin/a": says("a")}, {}, "go/bin"),
        (".pyenv/versions/3/bin/a", {".pyenv/shims/a": says("a")}, {}, ".pyenv/shims"),
        (".pyenv/shims/a", {".pyenv/shims/b": says("b")}, {}, ".pyenv/shims"),
        (
            ".sdkman/candidates/m/1/conf/settings.xml",
            {".sdkman/candidates/m/1/bin/a": says("a")},
            {},
            ".sdkman/candidates/m/1/bin",
        ),
        (
            ".linuxbrew/Cellar/a/1/a",
            {".linuxbrew/Cellar/a/1/data": ""},
            {".linuxbrew/bin/a": "../Cellar/a/1/a"},
            ".linuxbrew/bin",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_route_is_checked(as_person, name, others, links, folder):
    home = as_person.home
    others = {other: text.replace("HOME", str(home)) for other, text in others.items()}
    lay_out(as_person, others | {name: says("clean")}, links, path=[folder])
    assert shown(on_path(as_person), home / name)
    (home / name).write_text(WRAPPER)
    for found in (on_path(as_person), provide_program(home / folder / "a")):
        assert not shown(found, home / name)
        assert list(found.withheld) == [home / name]
        assert all(shown(found, home / other) for other in others)


def test_no_shape_comes_in_with_a_script(as_person):
    scripts = {f"bin/{number}": f"#!/bin/sh\n{sample.text}\n" for number, sample in enumerate(SAMPLES)}
    lay_out(as_person, scripts | {"bin/clean": says("a")}, path=["bin"])
    assert [mount.source.name for mount in on_path(as_person).mounts] == ["clean"]
    assert TOKEN not in "".join(path.read_text() for path in (as_person.home / ".cache").rglob("*.json"))


def test_the_script_of_an_mcp_server_is_checked(person):
    lay_out(person, {"tools/server": WRAPPER, "bin/claude": f"#!/bin/sh\n{search(person)}"}, path=["bin"])
    servers = {"mcpServers": {"a": {"command": f"{person.home}/tools/server"}}}
    person.write({".claude.json": json.dumps(servers)}, under=person.home)
    result = person.containment("run", "--", "claude")
    assert result.stdout == f"{person.home}/bin/claude\n"  # it holds what it searches for
    assert f"--mount {person.home}/tools/server" in result.stderr


def test_a_key_among_mises_tools_is_taken_out(as_person):
    config = f'tools.a = {{ version = "1", url = "https://me:{TOKEN}@a.test/a" }}'
    files = {".local/share/mise/shims/a": says("a"), ".config/mise/config.toml": config}
    lay_out(as_person, files, path=[".local/share/mise/shims"])
    found = on_path(as_person)
    assert b'version = "1"' in found.home_files[".config/mise/config.toml"]
    assert TOKEN not in repr(found)
    assert "mise/config.toml" in found.left_out[0].what


@pytest.mark.slow
def test_a_script_with_a_key_is_not_saved_for_later_sessions(person):
    write = "mkdir -p ~/.local/bin; cat > ~/.local/bin/a; chmod +x ~/.local/bin/a"
    person.sh(f"{write}; touch work", "--name", "s", input=WRAPPER)
    assert (
        "a holds what looks like a GitHub token" in person.containment("save-tools", "s", status=125).stderr
    )
    person.containment("exec", "s", "--", "sh", "-c", write, input=says("clean"))
    person.containment("save-tools", "s")
    assert person.sh("a").stdout == "clean\n"
    (saved,) = (person.home / ".local/share/containment").rglob("bin/a")
    saved.write_text(WRAPPER)  # as an earlier release could save it
    result = person.sh(search(person))
    assert result.stdout == ""
    assert "the tools saved from s" in left_out(person)


def test_real_scripts_raise_no_alarm(as_person):
    folders = (Path(sys.executable).parent, AGENTS, Path("/usr/bin"))
    files = [Path(os.path.realpath(file)) for folder in folders for file in folder.iterdir()]
    assert len(files) > 100
    scanner = ScriptScanner()
    assert [file for file in files if scanner.secret_in(file)] == []
