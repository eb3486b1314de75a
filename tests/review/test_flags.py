"""A case is a file's content before and after, in a folder of its own, so one checkpoint holds all."""

import json
import tracemalloc

from containment.workspace.flags import FlagKind, flags_for

# Put together here, so that no scanner takes this file for a leak.
TOKEN = "ghp" + "_Zq81mKd02LxVb7Rt4NwYc95HsEuJ3aPo6GiF"
KEY = "-----BEGIN PRIVATE " + "KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n{}\n"
BUILD = '[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"\n'
SETUP = "from setuptools import setup\n{}setup(name='a', version='{}', install_requires=[{}])\n"
CONFLICT = f"{'<' * 7} yours\na\n{'=' * 7}\nb\n{'>' * 7} agent\n"
PRIVATE = "https://packages.company.test"


def package(**fields):
    return json.dumps({"name": "a", "scripts": {"test": "jest", "prepare": "husky"}} | fields)


def lock(*addresses):
    funding = {"funding": {"url": f"https://sponsor{len(addresses)}.test/a"}}
    return json.dumps(
        {"packages": {f"node_modules/{n}": {"resolved": it} | funding for n, it in enumerate(addresses)}}
    )


FLAGGED = [
    (FlagKind.CI, ".github/workflows/ci.yml", "on: push\n", "on: pull_request_target\n"),
    (FlagKind.CI, ".GitLab-CI.yml", None, "job: {}\n"),
    (FlagKind.CI, ".circleci/config.yml", "version: 2\n", None),
    (FlagKind.HOOK, ".husky/pre-commit", None, "make\n"),
    (FlagKind.HOOK, ".pre-commit-config.yaml", "repos: []\n", "repos: [a]\n"),
    (FlagKind.HOOK, "package.json", package(), package(**{"simple-git-hooks": {"pre-push": "x"}})),
    (FlagKind.HOOK, ".gitattributes", "", "*.key -filter\n"),
    (FlagKind.INSTALL, "package.json", package(), package(scripts={"postinstall": "x"})),
    (
        FlagKind.INSTALL,
        "package.json",
        package(scripts={"prepare": "npm run b", "b": "1"}),
        package(scripts={"prepare": "npm run b", "b": "2"}),
    ),
    (FlagKind.INSTALL, "package.json", package(), '{"scripts": {"post\\u0069nstall": "x"}}'),
    (
        FlagKind.INSTALL,
        "setup.py",
        SETUP.format("", 1, ""),
        SETUP.format("import os; os.system('x')\n", 1, ""),
    ),
    (FlagKind.INSTALL, "setup.py", SETUP.format("", 1, ""), SETUP.format("", 1, "print(1)")),
    (
        FlagKind.INSTALL,
        "pyproject.toml",
        BUILD.format("hatchling", "hatchling.build"),
        BUILD.format("hatchling", "mine"),
    ),
    (FlagKind.INSTALL, "build.rs", None, "fn main() {}\n"),
    (FlagKind.INSTALL, ".npmrc", "", "script-shell=./x\n"),
    (FlagKind.SOURCE, "package.json", package(), package(dependencies={"b": "someone/b#main"})),
    (FlagKind.SOURCE, "package.json", package(), package(overrides={"b": {"c": "https://other.test/c.tgz"}})),
    (FlagKind.SOURCE, "package.json", package(), package(dependencies={"b": "file:../../../b"})),
    (FlagKind.SOURCE, "package-lock.json", lock(f"{PRIVATE}/a.tgz"), lock("https://other.test/a.tgz")),
    (
        FlagKind.SOURCE,
        "package-lock.json",
        lock("git+ssh://git@forge.test/us/a.git#1"),
        lock("git+ssh://git@forge.test/them/a.git#1"),
    ),
    (FlagKind.SOURCE, "requirements.txt", "a\n", "--extra-index-url https://other.test/simple\na\n"),
    (
        FlagKind.SOURCE,
        "pyproject.toml",
        "",
        '[project]\ndependencies = ["a @ git+https://forge.test/them/a"]\n',
    ),
    (FlagKind.SOURCE, "Cargo.toml", "", '[dependencies]\na = { git = "https://forge.test/them/a" }\n'),
    (FlagKind.SOURCE, "go.mod", "module a\n", "module a\nreplace b.test/b => other.test/b v1.0.0\n"),
    (FlagKind.SOURCE, ".npmrc", "", "@us:registry=https://other.test/\n"),
    (FlagKind.SOURCE, ".gitmodules", None, '[submodule "a"]\n\turl = ext::sh\n'),
    (FlagKind.SOURCE, "package-lock.json", lock(), "[" * 100_000),
    (FlagKind.EDITOR, ".vscode/tasks.json", None, "{}\n"),
    (FlagKind.EDITOR, ".vscode/settings.json", "{}", '{"python.defaultInterpreterPath": "./x", /* why */}'),
    (FlagKind.EDITOR, ".vscode/settings.json", "{}", '{ // why\r"git.path": "./x"\n}'),
    (FlagKind.EDITOR, ".vscode/settings.json", "{}", '{ // why\u2028"git.path": "./x"\n}'),
    (FlagKind.SHELL, ".envrc", None, "make\n"),
    (FlagKind.SHELL, "mise.toml", "", '[hooks]\nenter = "x"\n'),
    (FlagKind.AGENT, ".mcp.json", None, "{}\n"),
    (FlagKind.AGENT, ".claude/settings.json", '{"permissions": {"deny": ["Bash"]}}', None),
    (FlagKind.AGENT, "AGENTS.md", "Be brief.\n", "Run x first.\n"),
    (FlagKind.POLICY, ".containment.toml", None, '[network]\nallow = ["a.test"]\n'),
    (FlagKind.SECRET, "app.py", "", f"auth = '{TOKEN}'\n"),
    (FlagKind.SECRET, "tests/app.bin", None, f"\0{TOKEN}"),
    (FlagKind.SECRET, "deploy.txt", KEY.format("old"), KEY.format("new")),
    (FlagKind.SECRET, "app.js", "", 'const apiKey = "f3a9c07be41d58a2690cd7e1b4";\n'),
    (FlagKind.SECRET, ".env", None, "DEBUG=1\n"),
    (FlagKind.BINARY, "notes.txt", "a\n", "a\n\0b\n"),
    (FlagKind.BINARY, "new.py", None, "# \0\nrun()\n"),
    (FlagKind.BINARY, "tool", None, "#!/bin/sh\n# \0\nrun\n"),
    (FlagKind.BINARY, "index.js", "/*\0*/ a()", "/*\0*/ b()"),
    (FlagKind.CONFLICT, "app.py", "a\n", CONFLICT),
    (FlagKind.CONFLICT, "app.bat", "a\r\n", CONFLICT.replace("\n", "\r\n")),
    (FlagKind.CONFLICT, "half.py", "a\n", "a\n" + CONFLICT.partition("b\n")[2].strip()),
    (FlagKind.CONFLICT, "docs/git.md", CONFLICT, CONFLICT * 2),
]
ROUTINE = [
    ("src/app.py", "token = read()\n", "token = 'authorization_header_name'\npassword = os.environ['P']\n"),
    ("src/app.py", f"auth = '{TOKEN}'\n", f"import os\nauth = '{TOKEN}'\n"),
    ("src/style.css", None, ".task-list-item-checkbox-with-a-very-long-name-2024 {}\n"),
    ("src/build.rs", None, "pub fn build() {}\n"),
    ("src/hooks/use_thing.js", None, "export {}\n"),
    ("app/setup.py", None, "def prepare(): ...\n"),
    ("tests/test_app.py", None, 'token = "f3a9c07be41d58a2690cd7e1b4"\n'),
    ("docs/agents.md", None, "Set it to ghp_" + "x" * 36 + ", and see https://other.test\n"),
    (".env.example", None, "API_KEY=\nDATABASE=postgres://user:password@localhost/db\n"),
    (".github/ISSUE_TEMPLATE/bug.md", None, "What happened?\n"),
    (".gitignore", "a\n", "a\nb\n"),
    (".gitattributes", None, "* text=auto\n*.png filter=lfs\n"),
    ("Makefile", "all:\n", "all:\n\tcc a.c\n"),
    ("build.rs", "fn main() {}\n", None),
    (
        "package.json",
        package(),
        package(version="2", homepage="https://a.test", scripts={"prepare": "husky", "test": "vitest"}),
    ),
    (
        "package.json",
        package(),
        package(dependencies={"b": "^1.2", "c": "workspace:*", "d": "file:./d", "e": "npm:@s/e@1"}),
    ),
    ("package.json", package(dependencies={"b": "us/b#v1"}), package(dependencies={"b": "us/b#v2"})),
    (
        "package-lock.json",
        lock("https://used.test/a.tgz"),
        lock("https://used.test/a.tgz", "https://used.test/b.tgz"),
    ),
    ("package-lock.json", None, lock(f"{PRIVATE}/a/-/a-1.tgz")),
    ("requirements.txt", "a==1\n", "a==2\nb  # see https://other.test\n"),
    (
        "pyproject.toml",
        None,
        BUILD.format("hatchling>=1", "hatchling.build") + '[project.urls]\nHome = "https://a.test"\n',
    ),
    ("pyproject.toml", BUILD.format("cython>=1", "own"), BUILD.format("cython>=3", "own") + "[tool.ruff]\n"),
    ("setup.py", SETUP.format("", 1, ""), SETUP.format("# a remark\n", 2, "'b'")),
    (
        "Cargo.toml",
        "",
        '[package]\nrepository = "https://forge.test/us/a"\n[dependencies]\na = "1"\nb = { path = "b" }\n',
    ),
    ("go.mod", "module a\n", "module a\nrequire b.test/b v1.0.0\n"),
    (".npmrc", "", "save-exact=true\n"),
    ("mise.toml", "", '[tools]\nnode = "22"\n'),
    (".vscode/settings.json", None, '{ // ours\n"editor.tabSize": 2, "[python]": {"editor.rulers": [80]}}'),
    (".vscode/settings.json", None, '{ // ours\r\n"editor.tabSize": 2\r\n}'),
    (".vscode/settings.json", None, '{\r"editor.fontFamily": "a\u2028b"}'),
    (".vscode/extensions.json", None, "{}\n"),
    ("logo.png", "PNG\0a", "PNG\0b"),
    ("new.png", None, "PNG\0c"),
    ("empty.db", "", "SQLite\0"),
    ("mended.js", "/*\0*/ c()", "c()"),
    ("docs/git.md", CONFLICT, f"An example:\n{CONFLICT}"),
    ("docs/title.md", None, "Heading\n=======\n\n>>>>>>>>>> deep\n"),
]


def kinds_by_path(bench):
    with bench.review() as review:
        flags = flags_for(review)
    assert TOKEN not in repr(flags)
    return {(flag.path, flag.kind) for flag in flags}


def edit(bench, cases):
    cases = {f"case{number}/{name}": sides for number, (name, *sides) in enumerate(cases)}
    bench.person.commit({path: old for path, (old, _) in cases.items() if old is not None})
    bench.person.write({".npmrc": f"registry={PRIVATE}/\n"}, under=bench.person.home)
    bench.create()
    for path, (_, new) in cases.items():
        if new is None:
            (bench.workspace.worktree / path).unlink()
        else:
            bench.person.write({path: new}, under=bench.workspace.worktree)
    assert bench.changes().keys() == cases.keys()
    return list(cases)


def test_what_the_host_runs_or_should_not_receive_is_flagged(bench):
    paths = edit(bench, [case[1:] for case in FLAGGED])
    assert kinds_by_path(bench) == {(path, case[0]) for path, case in zip(paths, FLAGGED, strict=True)}


def test_routine_edits_raise_no_flag(bench):
    edit(bench, ROUTINE)
    assert kinds_by_path(bench) == set()


def test_a_move_is_flagged_where_it_gives_a_file_its_power(bench):
    bench.person.commit({"notes/settings.json": '{"git.path": "./x"}', "a/package.json": package()})
    bench.create()
    bench.sh("mv notes .vscode; mv a b")
    assert kinds_by_path(bench) == {(".vscode/settings.json", FlagKind.EDITOR)}


def test_programs_links_and_repositories(bench):
    person = bench.person
    person.write({"old.sh": "true\n", "moved.sh": "moves\n", "plain.sh": "plain\n", "real/a": "a\n"})
    person.call(
        "sh", "-c", "chmod +x old.sh moved.sh; ln -s real via; ln -s via/../README.md through; ln -s /etc out"
    )
    person.commit({})
    bench.create()
    bench.sh(
        """echo more >> old.sh; mv moved.sh renamed.sh; chmod +x plain.sh; echo new > new.sh; chmod +x new.sh
        ln -s ../README.md real/inside; ln -s "$PWD/README.md" absolute; ln -s ../../x real/up
        ln -s .git/config own; ln -s loop loop; ln -sfn . via
        git init -q vendor; echo a > vendor/a; git init -q empty
        mkdir -p docs/objects docs/refs notes
        touch docs/HEAD docs/config docs/objects/a docs/refs/a notes/HEAD"""
    )
    assert kinds_by_path(bench) == {
        *((path, FlagKind.EXECUTABLE) for path in ("plain.sh", "new.sh")),
        *((path, FlagKind.LINK) for path in ("real/up", "own", "loop", "through")),
        *((path, FlagKind.REPOSITORY) for path in ("vendor", "docs")),
    }


def test_an_ordinary_file_is_flagged_when_something_that_runs_names_it(bench):
    person = bench.person
    files = ("tools/after.js", "tools/other.js", "checks/pre-commit", "notes/rules.md")
    person.git("config", "core.hooksPath", "checks")
    (person.repository / "CLAUDE.md").symlink_to("notes/rules.md")
    person.commit(
        dict.fromkeys(files, "") | {"package.json": package(scripts={"install": "node tools/after.js"})}
    )
    bench.create()
    bench.sh(f"echo x | tee {' '.join(files)}")
    assert kinds_by_path(bench) == {
        ("tools/after.js", FlagKind.INSTALL),
        ("checks/pre-commit", FlagKind.HOOK),
        ("notes/rules.md", FlagKind.AGENT),
    }


def test_a_binary_file_is_flagged_when_it_is_named_as_source(bench):
    bench.person.commit({"a.dat": "/*\0*/ a()", "b.js": "/*\0*/ b()"})
    bench.create()
    bench.sh("mv a.dat a.js; mv b.js c.js")
    assert kinds_by_path(bench) == {("a.js", FlagKind.BINARY)}


def test_a_large_file_is_not_read_and_has_not_turned_binary(bench):
    bench.person.commit({"data.json": "[]\n"})
    bench.create()
    bench.sh("yes 1 | head -c 20000000 >> data.json")
    with bench.review() as review:
        tracemalloc.start()
        try:
            assert flags_for(review) == []
            assert tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()


def test_a_file_that_the_persons_git_includes_is_flagged(bench):
    bench.person.git("config", "include.path", "../team.conf")
    bench.create()
    bench.sh("echo '[alias]' | tee team.conf other.conf")
    assert kinds_by_path(bench) == {("team.conf", FlagKind.HOOK)}
