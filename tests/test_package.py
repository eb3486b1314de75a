"""The package as a stranger gets it."""

import ast
import collections
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from containment import __version__
from containment.cli.commands import COMMANDS
from containment.cli.main import parser_for
from tests.support.installation import Installation
from tests.support.person import CONTAINMENT, PROJECT
from tests.support.terminal import Terminal

LAYERS = "cli tui checks session forge workspace gateway sandbox terminal host policy inside".split()  # noqa: SIM905


@pytest.mark.slow
def test_the_wheel_does_the_main_job_from_outside_the_checkout(person, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    person.environment["PYTHONPATH"] = str(site)
    person.write({"containment/inside/__init__.py": "# the wheel's"}, under=site)
    person.write({"config.toml": 'tui.theme = "light"\n'}, under=person.config)

    script = "cp /run/containment/inside/__init__.py made; containment request -h | head -1; read _"
    with Terminal(person, "--name", "box", "sh", "-c", script) as terminal:
        terminal.wait_for("usage: containment request")
        assert "theme" not in terminal.screen
        terminal.type("\r")
        terminal.wait_for("keep for later")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    person.containment("merge", "box")
    assert (person.repository / "made").read_text() == "# the wheel's"
    assert len(list(site.glob("containment/themes/*.toml"))) == len(list(PROJECT.glob("themes/*.toml"))) > 3


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installer_makes_a_working_command(person, source):
    """The libraries are the tests' own, since there is no registry."""
    clone, installed = person.root / "clone", Installation(person)
    installed.delete(installed.package)
    for part in installed.package.parent.glob("containment-*.dist-info"):
        part.unlink()
    person.git("init", "-q", clone)
    parts = "pyproject.toml", "README.md", ".gitignore", "containment", "themes"
    person.git("--work-tree", PROJECT, "add", *parts, cwd=clone)
    person.git("commit", "-qm", "release", cwd=clone)
    wanted = f"git+file://{clone}"
    if source == "wheel":
        person.git("reset", "-q", "--hard", cwd=clone)
        person.call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=clone)
        (wanted,) = clone.glob("dist/*.whl")
    uv = Path(sys.executable).with_name("uv")
    person.call(
        uv, "pip", "install", "--offline", "--no-deps", "--no-build-isolation", "-p", installed.root, wanted
    )
    installed.delete(clone)

    del person.environment["PYTHONPATH"]
    command = installed.root / "bin/containment"
    assert person.call(command, "--version").stdout == f"containment {__version__}\n"
    person.call(command, "run", "--name", "box", "--", "touch", "made")
    person.call(command, "merge", "box")
    assert (person.repository / "made").exists() and list(installed.package.glob("themes/*.toml"))


@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_it_runs_on_a_python_that_was_built_for_an_old_c_library(person, backend):
    lacking = "os.memfd_create, os.pidfd_open, signal.pidfd_send_signal"
    person.write({"sitecustomize.py": f"import os, signal\ndel {lacking}"}, person.root)
    person.environment["PYTHONPATH"] += f":{person.root}"
    assert person.call(sys.executable, "-c", "import os; os.pidfd_open", status=1)
    assert person.sh("echo ran", "--backend", backend).stdout == "ran\n"


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_every_command_has_help(command):
    assert parser_for(command).format_help().startswith(f"usage: containment {command or ''}")


@pytest.mark.slow
def test_version_and_completion_in_bash(person):
    assert person.containment("--version").stdout == f"containment {__version__}\n"
    person.sh("touch file", "--name", "feature")
    script = f"""
        containment() {{ {shlex.join(CONTAINMENT)} "$@"; }}
        eval "$(containment completions bash)"
        try() {{ COMP_WORDS=(containment "$@"); COMP_CWORD=$#; _containment; echo "${{COMPREPLY[*]}}"; }}
        try rev; try merge ""; try run --level h; try grant feature p; try --off
    """
    said = person.call("bash", "-c", script).stdout
    assert said.splitlines() == ["review revoke", "feature", "hardened", "publish path package", "--offline"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    wrong = []
    for rank, layer in enumerate(LAYERS):
        for path in (PROJECT / "containment" / layer).rglob("*.py"):
            for top, second, *_ in (f"{name}.".split(".") for name in imports_of(path)):
                if (
                    (top == "containment" and second in LAYERS[:rank])
                    or (top == "textual" and layer != "tui")
                    or (layer == "inside" and top not in sys.stdlib_module_names)
                ):
                    wrong.append(f"{path.relative_to(PROJECT)} imports {top}.{second}")
    assert not wrong


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in (PROJECT / "containment").rglob("*.py"))
    names = [
        node.name.lstrip("_") for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    ]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_every_module_says_what_it_is_for():
    modules = (PROJECT / "containment").rglob("*.py")
    assert [path for path in modules if not ast.get_docstring(ast.parse(path.read_text()))] == []
