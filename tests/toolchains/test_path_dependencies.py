"""A package that a project takes from outside itself stays out, and the mount that is offered brings it."""

import json
import venv

import pytest
import uv

from tests.toolchains.asking import left_out, let_in
from tests.toolchains.registries import cargo_manifest


def works_once_mounted(person, script, expected, *names):
    for name in names:
        result = person.sh(script, "--offline", status=None)
        assert result.returncode != 0 and f"--mount {name}" in result.stderr
        let_in(person, left_out(person)[name])
    assert person.sh(f"({script}) 2>&1", "--offline").stdout == expected
    assert not left_out(person)


@pytest.mark.slow
def test_a_node_package(person):
    person.write({"package.json": '{"name": "lib"}', "index.js": "console.log('lib')"}, person.home / "lib")
    person.commit(
        {".gitignore": "node_modules\n", "package.json": '{"dependencies": {"lib": "file:../lib"}}'}
    )
    person.call("npm", "install", "--offline", "--no-audit")
    script = "node -e 'require(\"lib\")'"
    assert person.sh(script, "--mount", "../lib").stdout == "lib\n"
    works_once_mounted(person, script, "lib\n", "../lib")


@pytest.mark.slow
def test_a_crate_in_another_workspace_and_then_the_crate_that_it_needs(person):
    files = {
        "other/Cargo.toml": '[workspace]\nmembers = ["lib"]',
        "other/lib/Cargo.toml": cargo_manifest("lib", 'deep = { path = "../../deep" }'),
        "other/lib/src/lib.rs": "pub use deep::NAME;",
        "deep/Cargo.toml": cargo_manifest("deep"),
        "deep/src/lib.rs": 'pub const NAME: &str = "deep";',
        ".cargo/config.toml": "source.crates-io.replace-with = 'x'\nsource.x.directory = 'project'",
    }
    person.write(files, person.home)
    main = 'fn main() { println!("{}", lib::NAME); }'
    person.commit({"Cargo.toml": cargo_manifest("app", 'lib.path = "../other/lib"'), "src/main.rs": main})
    works_once_mounted(person, "cargo run -q --offline", "deep\n", "../other", "../deep")


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"go.mod": "module app\ngo 1.18\nrequire a.test/lib v0.0.0\nreplace a.test/lib => ../lib // ours\n"},
        {"go.mod": "module app\ngo 1.18\n", "go.work": 'go 1.18\r\nuse (\r\n\t.\r\n\t"../lib"\r\n)\r\n'},
    ],
    ids=["replace", "go.work"],
)
def test_a_go_module(person, files):
    library = {"go.mod": "module a.test/lib\n", "lib.go": 'package lib\nconst Name = "lib"\n'}
    person.write(library, person.home / "lib")
    person.commit(files | {"a.go": 'package main\nimport "a.test/lib"\nfunc main() { println(lib.Name) }\n'})
    works_once_mounted(person, "go run .", "lib\n", "../lib")


@pytest.mark.slow
def test_an_editable_python_package(person):
    backend = """import zipfile
def build_editable(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/lib-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("lib.pth", __file__.replace("backend.py", "src"))
        wheel.writestr("lib-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n")
        wheel.writestr("lib-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("lib-1.dist-info/RECORD", "")
    return "lib-1-py3-none-any.whl"
"""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    library = person.home / "lib"
    person.write({"pyproject.toml": project, "backend.py": backend, "src/lib.py": "print('lib')"}, library)
    person.commit({".gitignore": ".venv\n"})
    venv.create(person.repository / ".venv", symlinks=True)
    person.call(uv.find_uv_bin(), "pip", "install", "-p", ".venv", "--no-config", "--offline", "-e", library)
    works_once_mounted(person, ".venv/bin/python -c 'import lib'", "lib\n", "../lib")


@pytest.mark.parametrize(
    "files",
    [
        {"packages/a/package.json": '\ufeff{"devDependencies": {"lib": "link:../../../lib"}}'},
        {"pyproject.toml": "[tool.uv.sources]\nlib = { path = '../lib', editable = true }"},
        {"pyproject.toml": "[tool.poetry.dependencies]\nlib = { path = '../lib' }"},
        {"requirements.txt": "a==1\r\n-e ../lib[test]\r\n"},
        {"Cargo.toml": "[target.'cfg(unix)'.dev-dependencies]\nlib.path = '../lib'"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_each_way_to_name_one(person, files):
    person.write(dict.fromkeys(("package.json", "setup.py", "Cargo.toml"), ""), person.home / "lib")
    person.write(files)
    assert list(left_out(person, offline=True)) == ["../lib"]


def test_a_package_that_npm_link_put_there(person):
    person.write({"lib/package.json": "{}"}, person.home)
    person.commit({".gitignore": "node_modules\n"})
    (person.repository / "node_modules/@corp").mkdir(parents=True)
    (person.repository / "node_modules/@corp/lib").symlink_to("../../../lib")
    assert list(left_out(person)) == ["../lib"]


def test_a_clone_gets_no_offer_for_what_is_not_a_package(person):
    person.write({".ssh/id": "", "package.json": "{}", "lib/package.json": "{}"}, person.home)
    (person.home / "up").symlink_to(".")
    paths = ["../.ssh", "~/.ssh/id", "..", "../up", "/", "../missing", "../a\0b", "../" + "a" * 999]
    manifest = {
        "dependencies": {str(number): f"file:{path}" for number, path in enumerate([*paths, "../lib"])}
    }
    person.write({"package.json": json.dumps(manifest), "a/Cargo.toml": "[ ../ "})
    person.write({"b/package.json": json.dumps({"dependencies": {"a": "file:../../\ud800"}})})
    assert list(left_out(person)) == ["../lib"]
