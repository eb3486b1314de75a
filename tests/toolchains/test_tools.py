"""Tools under HOME start inside, and what lies beside them is absent."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from containment.host.config import load_policy
from containment.host.toolchains import search_path
from containment.host.toolchains.programs import provide_program
from containment.host.toolchains.provide import provide_toolchains
from tests.toolchains.registries import npm_package, wheel

SECRET = "hush-7c1e9a"
AGENT = "#!/usr/bin/env node\nconsole.log(require('helper'), process.argv[1])\n"
HELPER = "module.exports = 'agent ran'"


def lay_out(person, files, links=(), secrets=(), path=()):
    """Files, links and secrets in HOME; a file that starts with #! can be run."""
    person.write(files | dict.fromkeys(secrets, SECRET), under=person.home)
    for name in (name for name, text in files.items() if text.startswith("#!")):
        (person.home / name).chmod(0o755)
    for name, target in dict(links).items():
        (person.home / name).parent.mkdir(parents=True, exist_ok=True)
        (person.home / name).symlink_to(target)
    person.environment["PATH"] = ":".join(
        [*(str(person.home / it) for it in path), person.environment["PATH"]]
    )


def says(text):
    return f"#!/bin/sh\necho {text}\n"


def run_and_search(person, script):
    """What a script prints; then no secret may be found in the person's HOME, nor anything written to it."""
    assert SECRET in person.call("grep", "-r", SECRET, person.home).stdout
    write = f"find {person.home}/.[a-z]* -type f -exec sh -c 'echo >> $0' {{}} ';' -print"
    printed = person.sh(f"{script} && {{ grep -rl {SECRET} {person.home} ~; {write}; true; }}").stdout
    return printed.replace(str(person.home), "~").splitlines()


@pytest.mark.both_users
def test_an_agent_as_nvm_installs_it(person):
    version = ".nvm/versions/node/v22.0.0"
    package = f"{version}/lib/node_modules/agent"
    lay_out(
        person,
        {f"{package}/cli.js": AGENT, f"{package}/node_modules/helper.js": HELPER},
        {f"{version}/bin/agent": "../lib/node_modules/agent/cli.js", ".nvm/current": person.home / version},
        [".nvm/token", f"{version}/etc/npmrc", f"{version}/token", f"{version}/bin/token", ".npmrc"],
        [".nvm/current/bin"],
    )
    shutil.copy(shutil.which("node"), person.home / version / "bin")
    assert person.containment("run", "--", "agent").stdout.startswith("agent ran")
    assert run_and_search(person, "agent && node -p process.execPath") == [
        "agent ran ~/.nvm/current/bin/agent",
        f"~/{version}/bin/node",
    ]


def test_an_agent_as_bun_installs_it(person):
    modules = ".bun/install/global/node_modules"
    lay_out(
        person,
        {f"{modules}/agent/cli.js": AGENT, f"{modules}/helper.js": HELPER},
        {".bun/bin/agent": "../install/global/node_modules/agent/cli.js"},
        [".bun/token", ".bun/bin/token", ".bun/install/global/.npmrc", ".bunfig.toml"],
        [".bun/bin"],
    )
    assert person.containment("run", "--", "agent").stdout.startswith("agent ran")
    assert run_and_search(person, "agent") == ["agent ran ~/.bun/bin/agent"]


def test_version_managers_find_their_roots_and_their_chosen_versions(person):
    def shim(path):
        return f'#!/bin/sh\n. "{path}"\n'

    mise, pnpm = ".local/share/mise", ".local/share/pnpm"
    files = {
        ".pyenv/shims/a": shim("$PYENV_ROOT/versions/$(cat $PYENV_ROOT/version)/bin/a"),
        ".pyenv/version": "3.99",
        ".pyenv/versions/3.99/bin/a": says("pyenv"),
        ".asdf/shims/b": shim("$ASDF_DATA_DIR/installs/$(tr ' ' / < ~/.tool-versions)/bin/b"),
        ".tool-versions": "b 1.0",
        ".asdf/installs/b/1.0/bin/b": says("asdf"),
        ".local/bin/mise": shim("$MISE_DATA_DIR/installs/c/$(grep -o 2.0 ~/.config/mise/config.toml)/c"),
        ".config/mise/config.toml": f'tools.c = "2.0"\nenv.TOKEN = "{SECRET}"',
        f"{mise}/installs/c/2.0/c": says("mise"),
        ".volta/bin/volta-shim": shim("$VOLTA_HOME/tools/image/d/1.0/bin/d"),
        ".volta/tools/image/d/1.0/bin/d": says("volta"),
        ".cargo/bin/rustup": shim("$RUSTUP_HOME/toolchains/stable/bin/e"),
        ".rustup/toolchains/stable/bin/e": says("rustup"),
        ".linuxbrew/Cellar/f/1/bin/f": shim("$HOMEBREW_PREFIX/opt/f/libexec/f"),
        ".linuxbrew/Cellar/f/1/libexec/f": says("brew"),
        f"{pnpm}/g": '#!/bin/sh\nbasedir=$(dirname "$0")\nexec sh  "$basedir/global/5/node_modules/g/g" "$@"',
        f"{pnpm}/global/5/node_modules/g/g": "echo pnpm",
    }
    links = {
        f"{mise}/shims/c": person.home / ".local/bin/mise",
        ".volta/bin/d": "volta-shim",
        ".cargo/bin/e": "rustup",
        ".linuxbrew/bin/f": "../Cellar/f/1/bin/f",
        ".linuxbrew/opt/f": "../Cellar/f/1",
    }
    secrets = [".pyenv/versions/3.99/pip.conf", ".asdf/installs/b/1.0/.npm/token", ".cargo/credentials.toml"]
    secrets += [
        ".volta/tools/image/d/1.0/etc/npmrc",
        ".volta/hooks.json",
        ".linuxbrew/etc/npmrc",
        f"{pnpm}/.npmrc",
    ]
    path = [
        ".pyenv/shims",
        ".asdf/shims",
        f"{mise}/shims",
        ".volta/bin",
        ".cargo/bin",
        ".linuxbrew/bin",
        pnpm,
    ]
    lay_out(person, files, links, secrets, path)
    expected = ["pyenv", "asdf", "mise", "volta", "rustup", "brew", "pnpm"]
    assert run_and_search(person, "a && b && c && d && e && f && g") == expected


def test_what_pipx_pip_and_the_person_put_in_local_bin(person):
    venv = person.home / ".local/share/pipx/venvs/alpha"
    person.write({f"{name}-1.0-py3-none-any.whl": wheel(name) for name in ("alpha", "beta")}, person.root)
    person.call(sys.executable, "-m", "uv", "venv", "-q", "--no-config", venv)
    person.call(sys.executable, "-m", "uv", "pip", "install", "-p", venv, *person.root.glob("alpha*"))
    person.call(
        "pip", "install", "--user", "--break-system-packages", "--no-index", *person.root.glob("beta*")
    )
    lay_out(
        person,
        {
            ".local/bin/own": says("own"),
            ".local/bin/deploy": says(f"{SECRET} glpat-" + "a1B2c3D4e5F6g7H8i9J0"),
        },
        {".local/bin/alpha": venv / "bin/alpha"},
        [".local/share/agent/auth.json", ".local/bin/.env", f"{venv}/pip.conf"],
        [".local/bin"],
    )
    assert run_and_search(person, "alpha && beta && own") == ["alpha ran", "beta ran", "own"]


def shown(found, path):
    return any(path.is_relative_to(mount.source) for mount in found.mounts)


def on_path(person):
    os.environ["PATH"] = person.environment["PATH"]
    return provide_toolchains(
        load_policy(person.repository, {"offline": True})[0], person.repository, list, []
    )


def test_what_is_remembered_follows_every_change(as_person):
    home = as_person.home
    lay_out(as_person, {"node/bin/a": says("a"), "node/lib/node_modules/x": ""}, path=["node/bin", "bin"])
    assert shown(on_path(as_person), home / "node/bin/token")
    lay_out(as_person, {"bin/b": says("b")}, secrets=["node/bin/token"])
    found = on_path(as_person)
    assert [shown(found, home / name) for name in ("node/bin/a", "bin/b", "node/bin/token")] == [
        True,
        True,
        False,
    ]
    for remembered in (home / ".cache").rglob("*.json"):
        remembered.write_text("[")
    assert on_path(as_person) == found


@pytest.mark.parametrize("prefix", [".", ".local"])
def test_an_install_right_in_home_does_not_bring_home(as_person, prefix):
    files = {f"{prefix}/bin/node": says("node"), f"{prefix}/lib/node_modules/x": ""}
    lay_out(
        as_person, files, secrets=[f"{prefix}/share/token", f"{prefix}/token"], path=[f"{prefix}/bin", "."]
    )
    for found in (on_path(as_person), provide_program(as_person.home / prefix / "bin/node")):
        assert [shown(found, as_person.home / name) for name in files] == [True, True]
        assert not any(shown(found, as_person.home / prefix / name) for name in ("share/token", "token"))


def test_the_real_checkout_is_never_laid_over_the_worktree(as_person):
    links = {"bin/tool": "../project/tool", "bin/loop": "loop", "bin/gone": "nothing"}
    lay_out(
        as_person, {"project/tool": says("a"), "project/bin/b": says("b")}, links, path=["bin", "project/bin"]
    )
    found = on_path(as_person)
    assert not any(mount.source.is_relative_to(as_person.home) for mount in found.mounts)
    assert found.links[as_person.home / "bin/tool"] == "../project/tool"
    assert str(as_person.repository / "bin") in found.path
    assert (
        provide_program(as_person.home / "bin/loop").mounts == provide_program(Path("/bin/sh")).mounts == []
    )


def test_a_link_from_the_systems_folder_brings_its_program(as_person, monkeypatch):
    lay_out(as_person, {"unpacked/tool": says("a")}, {"../system/tool": as_person.home / "unpacked/tool"})
    folder = as_person.root / "system"
    monkeypatch.setattr(search_path, "LINKED_FROM", folder)
    monkeypatch.setattr(search_path, "is_system", lambda path: path == folder)
    as_person.environment["PATH"] = str(folder)
    assert [mount.source for mount in on_path(as_person).mounts] == [as_person.home / "unpacked/tool"]


def test_a_script_brings_its_interpreter_but_no_other_file_that_it_names(as_person):
    home = as_person.home
    files = {"a": f"#!{home}/b", "b": f"#!/bin/sh\nexec {home}/c {home}/.ssh/id", "c": f"#!{home}/.ssh/id"}
    lay_out(as_person, files, secrets=[".ssh/id"])
    assert [mount.source.name for mount in provide_program(home / "a").mounts] == ["a", "b", "c"]


@pytest.mark.slow
def test_saved_tools_reach_later_sessions_of_this_repository_and_nothing_else_does(person):
    person.commit({"alpha.tgz": npm_package("alpha"), "beta-1.0-py3-none-any.whl": wheel("beta")})
    install = (
        "npm i -gs --offline ./alpha.tgz && pip install -q --user --no-index *.whl && echo x > ~/.bashrc"
    )
    use = "alpha; beta; cat ~/.bashrc; true"
    assert person.sh(f"{install}; {use}", "--name", "first").stdout == "alpha ran\nbeta ran\nx\n"
    assert not (person.home / ".local/bin").exists()
    assert person.sh(use, "--name", "second").stdout == ""
    assert "installed no tool" in person.containment("save-tools", "second", status=125).stderr
    assert person.containment("exec", "first", "--", "alpha").stdout == "alpha ran\n"
    assert "no 'gamma'" in person.containment("exec", "first", "--", "gamma", status=127).stderr
    person.containment("run", "--", "alpha", status=127)
    assert "alpha, beta" in person.containment("save-tools", "first").stdout
    assert person.containment("run", "--", "alpha").stdout == "alpha ran\n"
    assert person.sh(use).stdout == "alpha ran\nbeta ran\n"
    person.git("clone", "-q", ".", person.home / "other")
    assert person.sh(use, cwd=person.home / "other").stdout == ""
    person.containment("save-tools", "--forget")
    assert person.sh(use).stdout == ""
