"""A project's tests run at once, offline, and the host's copies never change."""

import json
import os
import sys
import venv

import pexpect
import pytest

from containment.host.config import load_policy
from containment.host.toolchains.dependencies import provide_dependencies
from containment.host.toolchains.provide import provide_toolchains
from containment.policy.policy import Policy
from tests.support.person import AGENTS
from tests.support.servers import HttpServer
from tests.toolchains.asking import left_out, let_in
from tests.toolchains.registries import contents, npm_package, npm_registry, python_index


@pytest.mark.slow
def test_a_pnpm_monorepo(person):
    (person.home / "bin").mkdir()
    (person.home / "bin/pnpm").symlink_to(AGENTS / "pnpm")
    person.environment["PATH"] += f":{person.home}/bin"
    app = {"name": "app", "scripts": {"test": "alpha && node -p \"require('lib')\""}}
    app["dependencies"] = {"alpha": "1.0.0", "lib": "workspace:*"}
    person.commit(
        {
            ".gitignore": "node_modules\n",
            "package.json": "{}",
            "pnpm-workspace.yaml": "packages: [packages/*]\n",
            "packages/app/package.json": json.dumps(app),
            "packages/lib/package.json": '{"name": "lib", "version": "1.0.0"}',
            "packages/lib/index.js": "module.exports = 'before'",
        }
    )
    with HttpServer() as registry:
        registry.handle = npm_registry(registry.url, {"alpha": npm_package("alpha")})
        person.write({".npmrc": f"registry={registry.url}"}, under=person.home)
        person.call("pnpm", "install")
    folders = (
        person.repository / "node_modules",
        person.repository / "packages",
        person.home / ".local/share/pnpm",
    )
    before = contents(*folders)
    script = """sed -i s/before/after/ packages/lib/index.js && pnpm -s --filter app test &&
        rm -r node_modules/.pnpm/alpha* && pnpm -s install --offline --force &&
        packages/app/node_modules/.bin/alpha"""
    assert person.sh(script, "--offline", "--name", "s").stdout == "alpha ran\nafter\nalpha ran\n"
    assert contents(*folders) == before
    assert "node_modules" not in person.containment("diff", "s").stdout


@pytest.mark.both_users
def test_a_uv_project(person, with_uv):
    (person.root / "disk").mkdir()
    (person.home / ".cache").symlink_to(person.root / "disk")
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["alpha"]'
    person.commit({"pyproject.toml": project, "check.py": "import alpha; alpha.main()"})
    with HttpServer(python_index()) as index:
        person.write({".config/uv/uv.toml": f'index-url = "{index.url}/simple"'}, under=person.home)
        person.call("uv", "sync", "--python", sys.executable)
    folders = person.repository / ".venv", person.home / ".cache/uv"
    before = contents(*folders)
    script = "uv run check.py && rm -r .venv/lib/*/site-packages/alpha* && uv run --offline check.py"
    assert person.sh(script, "--offline", "--name", "s").stdout == "alpha ran\nalpha ran\n"
    assert contents(*folders) == before
    assert person.containment("diff", "s").stdout == ""


@pytest.mark.both_users
def test_dependencies_are_copy_on_write_with_a_bubblewrap_that_has_no_overlays(person):
    old = '#!/bin/sh\n[ "$1" != --help ] || { /usr/bin/bwrap --help | grep -v overlay; exit; }\n'
    person.write({"bin/bwrap": old + 'exec /usr/bin/bwrap "$@"'}, person.root)
    (person.root / "bin/bwrap").chmod(0o755)
    person.environment["PATH"] = f"{person.root}/bin:{person.environment['PATH']}"
    person.commit({".gitignore": "node_modules\n", "a,b:c/package.json": "{}"})
    person.write({"a,b:c/node_modules/x/file": "host\n"})
    script = "cd a*/node_modules && cat x/file && rm -r x && mkdir x && echo inside > x/file && touch ../new"
    assert person.sh(script, "--name", "s").stdout == "host\n"
    assert person.containment("exec", "s", "--", "cat", "a,b:c/node_modules/x/file").stdout == "inside\n"
    assert (person.repository / "a,b:c/node_modules/x/file").read_text() == "host\n"
    assert [start["lacking"] for start in person.log("s", "start")] == [[], []]


def test_a_project_cannot_steer_what_is_mounted(as_person):
    root, private = as_person.repository, as_person.home / "private/v10"
    as_person.write({"python3": "#!/bin/sh\n"}, under=private)
    (private / "python3").chmod(0o755)
    files = {
        "node_modules/.modules.yaml": f"storeDir: {private}\n",
        ".venv/pyvenv.cfg": "",
        ".venv/bin/x": "",
    }
    as_person.write(files | {"a/x": "", "a/target/x": "", "b/target/x": "", "b/Cargo.toml": ""})
    (root / ".venv/bin/python").symlink_to(private / "python3")
    (root / "a/node_modules").symlink_to(private)
    found = provide_dependencies(
        root, ["node_modules/", ".venv/", "a/node_modules", "a/target/", "b/target/"]
    )
    assert {mount.source for mount in found.mounts} == {
        root / it for it in ("node_modules", ".venv", "b/target")
    }


@pytest.mark.parametrize(
    "files",
    [
        {"pip.conf": "index-url = https://me:hunter2@r.test/"},
        {"bin/activate": "export SECRET_KEY=hunter2"},
        {"bin/activate": "# filler\n" * 2000 + "export SECRET_KEY=hunter2"},
        {"bin/activate.fish": "set -gx SECRET_KEY hunter2"},
        {"bin/postactivate": "export SECRET_KEY=hunter2"},
        {"lib/python3.99/site-packages/sitecustomize.py": "os.environ['GH_TOKEN'] = 'hunter2'"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_virtual_environment_with_a_secret_in_it_stays_out(as_person, files):
    root = as_person.repository
    venv.create(root / ".venv", symlinks=True)
    assert root / ".venv" in [mount.target for mount in provide_dependencies(root, [".venv/"]).mounts]
    as_person.write(files, under=root / ".venv")
    found = provide_dependencies(root, [".venv/"])
    assert not found.mounts
    assert f".venv/{next(iter(files))}" in found.left_out[0].reason


def test_a_dependency_folder_with_a_secret_comes_when_that_is_revealed(person):
    person.commit({".gitignore": "node_modules\n"})
    person.write({"node_modules/.npmrc": "//r.test/:_authToken=hunter2024\n", "node_modules/a": "here\n"})
    person.sh("cat node_modules/a", status=1)
    let_in(person, left_out(person)["node_modules"])
    assert person.sh("cat node_modules/a").stdout == "here\n"


@pytest.mark.parametrize("level", ["standard", "hardened", "paranoid"])
def test_shared_caches_come_only_at_standard(as_person, level):
    home, store = as_person.home, ".local/share/pnpm/store"
    caches = [".cargo/registry", "go/pkg/mod", ".cache/uv", ".local/share/uv/python", ".cache/ms-playwright"]
    caches += [".cache/pnpm", f"{store}/v10", f"{store}/v11/links"]
    as_person.write({f"{name}/files/00/other": "" for name in caches}, under=home)
    as_person.write(dict.fromkeys(("Cargo.toml", "go.mod", "uv.lock", "node_modules/playwright-core/x"), ""))
    as_person.write({"node_modules/.modules.yaml": f"storeDir: {home}/{store}/v10\n"})
    os.environ["PATH"] += f":{home}/.local/share/pnpm"
    policy = Policy(level=level, downloads=False)
    found = provide_toolchains(policy, as_person.repository, lambda: ["node_modules/"], [])
    shared = {home / name for name in caches if level == "standard"}
    assert {mount.source for mount in found.mounts} == {as_person.repository / "node_modules", *shared}
    assert {home / name for name in caches if f"({home / name})" not in str(found.left_out)} == shared


def test_other_projects_crates_cannot_be_read_at_hardened(person):
    person.commit({"Cargo.toml": ""})
    person.write({".cargo/registry/src/other": "theirs\n"}, under=person.home)
    registry = person.home / ".cargo/registry"
    script = f"cat ~/.cargo/registry/src/other {registry}/src/other; true"
    assert person.sh(script).stdout == "theirs\n"
    result = person.sh(script, "--level", "hardened")
    assert result.stdout == ""
    assert f"Cargo's crates ({registry})" in left_out(person, level="hardened")
    result = person.sh(script, "--level", "hardened", "--mount", registry)
    assert result.stdout == "theirs\n"
    assert not left_out(person, level="hardened", mount=[str(registry)])


def test_playwrights_browsers_come_only_with_a_project_that_uses_it(as_person):
    browsers = as_person.home / ".cache/ms-playwright"
    browsers.mkdir(parents=True)
    as_person.write({"a/node_modules/x": "", "b/node_modules/playwright-core/x": ""})
    assert provide_dependencies(as_person.repository, ["a/node_modules/"]).environment == {}
    found = provide_dependencies(as_person.repository, ["b/node_modules/"])
    assert found.environment == {"PLAYWRIGHT_BROWSERS_PATH": str(browsers)}
    assert found.mounts[-1].source == browsers


def test_the_first_run_lists_what_is_left_out_and_remembers_the_answer(as_person):
    def start():
        code = """if True:
            import pathlib, containment.cli.offers as offers, containment.workspace.checkout as it
            offers.offer_carry(it.Checkout.find(pathlib.Path.cwd()))"""
        return pexpect.spawn(sys.executable, ["-c", code], timeout=60, encoding="utf-8")

    ignored = ["big.bin", "data/a", ".env", "node_modules/a", "__pycache__/a"]
    as_person.commit({".gitignore": "".join(f"{path.split('/')[0]}\n" for path in ignored)})
    as_person.write(dict.fromkeys(ignored, "here\n"))
    with start() as terminal:
        terminal.expect(r"Secrets stay out: \.env.* 1  big\.bin\s+2  data/\s+To bring")
        for answer in ("7", "2"):
            terminal.expect("Enter for none:")
            terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    assert load_policy(as_person.repository, {})[0].carry == ("data",)
    with start() as terminal:
        assert terminal.read() == ""
    assert as_person.sh("ls -d big.bin data/a .env", status=None).stdout == "data/a\n"


@pytest.mark.heavy
def test_headless_chromium_runs_on_a_throwaway_profile(person):
    person.commit({"page.html": "<script>document.write('sum ' + (40 + 2))</script>"})
    script = """python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &
        until curl -so /dev/null localhost:8000; do sleep 0.1; done
        chromium --headless --no-sandbox --dump-dom http://localhost:8000/page.html"""
    assert "sum 42" in person.sh(script, "--offline").stdout
    assert not (person.home / ".config/chromium").exists()
