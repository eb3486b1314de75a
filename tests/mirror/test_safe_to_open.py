"""Promise 7, in a mirror: nothing there makes an editor or its tools run what the agent wrote."""

import json
import shutil
import sys

import pytest

from containment.inside.workspace.entries import FILE
from containment.workspace.git import Git
from containment.workspace.mirror.contents import left_out_by_content
from containment.workspace.mirror.names import left_out_by_name
from containment.workspace.mirror.record import MARKER
from containment.workspace.mirror.selection import MirrorSelector

LEFT_OUT = """
    .vscode/settings.json sub/.VSCode/tasks.json .vscode./tasks.json .vs\u200ccode/tasks.json .idea/misc.xml
    .zed/settings.json a.code-workspace a.sublime-project .devcontainer/devcontainer.json .dir-locals.el .exrc
    .nvim.lua _vimrc Session.vim .envrc shell.nix mise.toml .tool-of-next-year/config .hg/hgrc .jj/repo/x
    .svn/wc.db _darcs/prefs/defaults GIT~1/config .gitmodules .husky/pre-commit lefthook.yml
    CLAUDE.md sub/AGENTS.md .mcp.json .cursor/rules .github/copilot-instructions.md .github/prompts/a.md
    eslint.config.mjs .prettierrc.js vite.config.ts karma.conf.js node_modules/typescript/lib/tsserver.js
    Cargo.toml crates/a/cargo.TOML build.rs rust-toolchain.toml .cargo/config.toml Makefile CMakeLists.txt
    compile_commands.json build.gradle.kts pom.xml gradlew a.csproj Directory.Build.props Gemfile mix.exs
    build.zig Package.swift conftest.py setup.py setup.cfg mypy.ini pylintrc sitecustomize.py env/pyvenv.cfg
    json.py mypy/__main__.py logging/__init__.py a.pth a.cpython-311.so a.pyc a.desktop vendor/bin/phpstan
    env/bin/activate VSCODE~1/tasks.json org/python/core.py pathspec/__init__.py hatch.toml Project.toml
"""
MIRRORED = """
    README.md src/main.rs src/json.py src/config.ts app/config.py html/page.html json/data.py go.mod
    .gitignore .editorconfig .env.example .github/workflows/ci.yml Dockerfile tests/test_a.py run.sh
    vendor/example.com/a/a.go package-lock.json Cargo.lock docs/head.md src/configure/mod.rs docs/agents.md
    org/models.py
"""


def test_which_names_are_left_out():
    assert [path for path in LEFT_OUT.split() if not left_out_by_name(path)] == []
    assert [path for path in MIRRORED.split() if left_out_by_name(path)] == []


@pytest.mark.parametrize(
    ("name", "plain", "risky"),
    [
        ("package.json", {"scripts": {"test": "jest"}}, {"scripts": {"postinstall": "x"}}),
        ("package.json", {"devDependencies": {"prettier": "3"}}, {"prettier": "./x.js"}),
        ("package.json", {"name": "mine", "exports": "./x.js"}, {"name": "eslint", "exports": "./x.js"}),
        ("package.json", {}, []),
        ("tsconfig.json", {"compilerOptions": {}}, {"vueCompilerOptions": {"plugins": ["./x.js"]}}),
        ("tsconfig.app.json", {"extends": "./tsconfig.json"}, {"extends": ["./other.json"]}),
        ("pyproject.toml", "[tool.mypy]\nstrict = true", "[tool.mypy]\nplugins = ['x.py']"),
        ("pyproject.toml", "[tool.ruff]\nline-length = 9", "[tool.pylint.main]\ninit-hook = 'x'"),
        (
            "pyproject.toml",
            "[build-system]\nrequires = ['hatchling']",
            "[build-system]\nbackend-path = ['.']",
        ),
        ("tsconfig.json", {"extends": "../tsconfig.json"}, {"extends": "#other/tsconfig.json"}),
        ("tsconfig.json", {"extends": "./tsconfig.a.json"}, {"extends": "./tsconfig.a\\..\\other.json"}),
        ("tsconfig.json", {"references": [{"path": "./app"}]}, {"references": [{"path": "./other.json"}]}),
        ("app.css", "@import 'tailwindcss';", "@plugin './x.js';"),
        ("pyproject.toml", "[tool.hatch.version]\npath = 'a.py'", "[tool.hatch.env.collectors.custom]"),
        ("pyproject.toml", "", "[not toml"),
        ("HEAD", "a heading", "ref: refs/heads/main"),
    ],
)
def test_a_manifest_is_left_out_only_if_it_names_something_to_run(name, plain, risky):
    plain, risky = ((it if isinstance(it, str) else json.dumps(it)).encode() for it in (plain, risky))
    assert not left_out_by_content(f"sub/{name}", plain)
    assert left_out_by_content(f"sub/{name}", risky)
    assert left_out_by_content(f"sub/{name}", None)


def test_names_that_a_disk_would_confuse_are_left_out_on_such_a_disk(person):
    git = Git.isolated(person.repository / ".git")
    files = dict.fromkeys(["A.md", "Dir/x", "a.md", "dir/y", "other"], (FILE, git.write([b""])[0]))
    assert MirrorSelector(git).left_out(files, ignores_case=True)[0] == {"a.md", "dir/y"}
    assert MirrorSelector(git).left_out(files, ignores_case=False)[0] == set()


def test_what_runs_in_a_plain_copy_does_not_run_in_the_mirror(person, mirror):
    ran = person.root / "ran"
    script = f"""set -e
        mkdir -p docs/objects docs/refs; touch docs/objects/x docs/refs/x
        echo 'ref: refs/heads/main' > docs/HEAD
        printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\n' > docs/config
        echo 'fsmonitor="echo git >> {ran}; false"' >> docs/config
        echo "call writefile(['vim'], '{ran}', 'a')" > .exrc
        echo "print('python', file=open('{ran}', 'a'))" > argparse.py
        echo 'x := $(shell echo make >> {ran})' > Makefile
        echo 'echo x' > run.sh; chmod 755 run.sh; ln -s ~ home; ln -s .. up; git init -q nested"""
    person.sh(script, "--name", "s")
    mirrored = mirror()
    person.write({".vimrc": "set exrc\n"}, under=person.home)
    tools = f"""git -C docs status; vim --not-a-term +q; {sys.executable} -m json.tool; make -n"""

    person.call("sh", "-c", tools, cwd=mirrored.folder, status=None)
    assert not ran.exists()
    assert not [it for it in mirrored.folder.rglob("*") if it.is_symlink() or it.name == ".git"]
    assert not (mirrored / "run.sh").stat().st_mode & 0o111
    for name in ("docs/HEAD", ".exrc", "argparse.py", "Makefile", "home", "up", "containment exec s"):
        assert name in mirrored.said.stderr and name in (mirrored / MARKER).read_text()
    assert {".exrc", "Makefile", "home", "docs/HEAD"} < mirrored.changes().keys()

    copy = shutil.copytree(person.state / "sessions/s/workspace/tree", person.root / "copy", symlinks=True)
    (copy / ".git").unlink()
    person.call("sh", "-c", tools, cwd=copy, status=None)
    assert set(ran.read_text().split()) == {"git", "vim", "python", "make"}


@pytest.mark.slow
def test_a_file_leaves_the_mirror_when_it_turns_risky_and_stays_in_the_session(person, mirror):
    person.sh("echo '{}' > package.json; touch .exrc", "--name", "s")
    mirrored = mirror()
    assert "package.json" in mirrored.files()
    person.inside("s", """echo '{"prettier": "./x.js"}' > package.json; rm a.txt; ln -s /etc/passwd a.txt""")
    assert not {"package.json", "a.txt"} & mirrored.files().keys()
    mirrored.write({"src/b.txt": "edited\n"})
    assert person.inside("s", "ls .exrc package.json; readlink a.txt; cat src/b.txt").stdout.split() == [
        *(".exrc", "package.json", "/etc/passwd", "edited")
    ]
