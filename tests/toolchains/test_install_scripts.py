"""With install scripts off, a script that a real package manager skips becomes a request."""

import json
import os

import pytest

from containment.session.handle import Session
from tests.support.box import Box, odd_number, processes_with
from tests.support.person import eventually
from tests.support.servers import HttpServer
from tests.toolchains.asking import surveyed
from tests.toolchains.registries import basic, private, tarball, wheel
from tests.toolchains.releases import RAN

PIP = "pip install -q --user"


@pytest.fixture(autouse=True)
def scripts_off(person):
    person.commit(
        {
            ".containment.toml": "install_scripts = false",
            ".gitignore": "node_modules\n.venv\n",
            "package.json": '{"name": "mine", "version": "1.0.0", "scripts": {"test": "echo tested"}}',
        }
    )


def waiting(box):
    return {request["target"]: request for request in box.person.json("requests", box.name)}


def shown(request):
    return "\n".join(request["contents"])


def approve(box, target, *flags):
    """Say yes, and wait as the agent would."""
    box.host("approve", waiting(box)[target]["id"], *flags)
    return box.sh(f"containment request install-script {target}")


@pytest.mark.slow
def test_a_skipped_script_is_shown_and_a_yes_runs_that_one_version_and_content(person, releases):
    releases.add_scripted("@corp/alpha", "1.0.0", "the first")
    releases.add_scripted("@corp/alpha", "2.0.0")
    releases.add_scripted("beta")
    releases.add_npm("plain")
    box = Box(person)
    said = box.ok("npm install @corp/alpha@1 beta plain")
    assert "containment request install-script @corp/alpha@1.0.0" in said and "plain@" not in said
    asked = waiting(box)
    assert set(asked) == {"@corp/alpha@1.0.0", "beta@1.0.0"} and box.ok(RAN) == ""
    text = shown(asked["@corp/alpha@1.0.0"])
    assert "postinstall:\n  | node setup.js" in text and "  | // the first" in text
    assert "File lib/note.js" in text and "never shown" not in text and "inside the sandbox" in text

    box.host("approve", asked["@corp/alpha@1.0.0"]["id"])  # nothing inside waits for it
    eventually(lambda: any("has run" in it["text"] for it in person.log(box.name, "notice")))
    box.host("deny", asked["beta@1.0.0"]["id"], "--session")
    assert "has run" in box.ok("containment request install-script @corp/alpha@1.0.0")
    assert box.ok(RAN) == "@corp/alpha 1.0.0"

    assert "The person said no" in box.ok("npm ci")
    assert box.ok(RAN) == "@corp/alpha 1.0.0\n@corp/alpha 1.0.0" and not waiting(box)

    box.ok("rm ~/ran; echo // more >> node_modules/@corp/alpha/unrelated.js; npm rebuild @corp/alpha")
    assert "differs" in box.request()["detail"] and box.ok(RAN) == ""
    box.ok("npm install @corp/alpha@2")
    assert "@corp/alpha@2.0.0" in waiting(box) and box.ok(RAN) == ""


def test_a_yes_does_not_cover_what_was_changed_after_it_was_shown(person, releases):
    releases.add_scripted("alpha")
    box = Box(person)
    box.ok("npm install alpha && echo // swapped >> node_modules/alpha/lib/note.js")
    first = box.request()
    assert "swapped" not in shown(first)
    box.host("approve", first["id"])
    assert "swapped" in shown(box.request()) and box.ok(RAN) == ""
    assert approve(box, "alpha@1.0.0").status == 0 and box.ok(RAN) == "alpha 1.0.0"


@pytest.mark.slow
@pytest.mark.usefixtures("as_person")
def test_it_holds_after_a_thaw_a_resume_and_for_the_project_but_not_for_other_content(person, releases):
    releases.add_scripted("alpha")
    again = f"rm -rf ~/ran node_modules package-lock.json; npm install -s --prefer-online alpha; {RAN}"
    box = Box(person)
    box.ok("npm install alpha")
    assert approve(box, "alpha@1.0.0").status == 0
    Session("box").freeze(by="test")
    Session("box").thaw(by="test")
    eventually(lambda: person.json("grants", "box"))
    assert box.ok(again).endswith("has run.\nalpha 1.0.0")
    box.finish()
    assert person.inside("box", again).stdout == "alpha 1.0.0\n"
    assert person.sh(again).stdout == ""  # another session was granted nothing
    person.containment("config", "add", "--here", "hatches.grants", "install-script=alpha@1.0.0")
    assert person.sh(again).stdout == "alpha 1.0.0\n"

    (record,) = (person.state / "install-scripts").iterdir()
    stored = record.read_text()
    record.write_text("{")
    assert person.sh(again).stdout == ""
    record.write_text(stored)

    releases.add_scripted("alpha", remark="published again")
    result = person.sh(again)
    assert result.stdout == "" and "The person is asked" in result.stderr


@pytest.mark.slow
def test_a_grant_that_showed_nothing_covers_only_what_the_registry_has_under_that_name(person, releases):
    releases.add_scripted("alpha")
    claim = {"name": "alpha", "version": "1.0.0", "scripts": {"install": "echo impostor >> ~/ran"}}
    releases.add_npm("alpha", "2.0.0", {"package.json": json.dumps(claim)})
    releases.add_npm("@other/alpha", files={"package.json": json.dumps(claim)})
    box = Box(person, "--grant", "install-script=alpha@1.0.0")
    assert "has run" in box.ok("npm install alpha@1")
    box.ok("npm install alpha@2 @other/alpha")
    assert box.ok(RAN) == "alpha 1.0.0" and "impostor" in shown(box.request())
    box.host("deny", box.request()["id"])
    box.ok("npm uninstall alpha")
    assert "ANOTHER NAME" in shown(box.request()) and box.ok(RAN) == "alpha 1.0.0"


def test_no_other_package_gets_its_program_run_by_an_allowed_script(person, releases):
    def add_programs(package, *names):
        files = {name: f"#!/bin/sh\necho {package} {name} >> ~/ran" for name in names}
        releases.add_npm(package, files=files, bin={name: name for name in names})

    add_programs("stranger", "sed", "node")
    add_programs("needed", "uname", "helper")
    files = {"a.js": "require('child_process').execSync('sed --version; uname; helper')"}
    releases.add_npm("alpha", files=files, scripts={"install": "node a.js"}, dependencies={"needed": "1"})
    box = Box(person)
    box.ok("npm install alpha stranger")
    assert approve(box, "alpha@1.0.0").status == 0 and box.ok(RAN) == "needed helper"


@pytest.mark.slow
def test_a_dependency_from_git_cannot_name_the_program_that_npm_takes_for_git(person):
    script = """cd /tmp; printf '#!/bin/sh\\necho ran >> ~/ran; exec git "$@"' > own; chmod +x own
        make() { git init -q $1; echo "$2" > $1/package.json; echo git=/tmp/own > $1/.npmrc
            git -C $1 add .; git -C $1 commit -qm first; }
        make inner '{"name": "inner", "version": "1.0.0"}'
        make outer '{"name": "outer", "version": "1.0.0", "scripts": {"prepare": "true"},
            "dependencies": {"inner": "git+file:///tmp/inner"}}'
        npm install -s --offline git+file:///tmp/outer && ls node_modules"""
    assert person.sh(f"{script}; {RAN}").stdout == "inner\nouter\n"


@pytest.mark.parametrize("ending", ["revoke", "kill"])
def test_the_end_of_a_grant_ends_its_script(person, releases, ending):
    number = odd_number()
    releases.add_npm("slow", scripts={"install": f"sleep {number}"})
    box = Box(person)
    box.ok("npm install slow")
    box.host("approve", box.request()["id"])
    eventually(lambda: processes_with(number))
    if ending == "revoke":
        box.host("revoke", person.json("grants", box.name)[0]["id"])
    else:
        os.kill(box.supervisor(), 9)
    eventually(lambda: not processes_with(number))
    if ending != "kill":
        assert "The person is asked" in box.ok("npm rebuild")


@pytest.mark.slow
def test_a_failure_is_told_and_tried_again_and_an_optional_one_fails_no_install(person, releases):
    script = "echo made > output; test -e ~/ready || { echo not ready; exit 7; }"
    releases.add_npm("fragile", scripts={"preinstall": script})
    box = Box(person)
    box.ok("npm install fragile")
    said = approve(box, "fragile@1.0.0")
    assert said.status == 7 and "not ready" in said.text
    assert box.sh("npm ci").status == 7
    assert "failed with status 7" in box.ok("npm install -O fragile && npm ci")
    assert "has run" in box.ok("touch ~/ready; containment request install-script fragile@1.0.0")


def test_what_is_shown_is_bounded_and_stays_text_and_binding_gyp_counts(person, releases):
    hostile = "\x1b[2J\nFile other.js, 1 byte:\n" + "//\n" * 5000 + "hidden()"
    releases.add_npm("long", files={"a.js": hostile}, scripts={"install": "npm run real", "real": "node a"})
    releases.add_npm("native", files={"binding.gyp": "{'targets': []}"})
    releases.add_npm("tool", files={"run.js": "#!/bin/sh\n# of the tool"}, bin={"tool": "run.js"})
    releases.add_npm("user", scripts={"install": "tool"}, dependencies={"tool": "1"})
    box = Box(person)
    box.ok("npm install long native user")
    asked = {target: shown(request) for target, request in waiting(box).items()}
    assert "install:\n  | node-gyp rebuild\nFile binding.gyp" in asked["native@1.0.0"]
    assert "File ../tool/run.js" in asked["user@1.0.0"] and "# of the tool" in asked["user@1.0.0"]
    text = asked["long@1.0.0"]
    assert "real:\n  | node a" in text and "\x1b" not in text and "\n  | File other.js" in text
    assert "hidden" not in text and "NOT SHOWN: 12," in text
    assert "Run the install first" in box.fails("containment request install-script absent@1.0.0")


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["pnpm", "yarn"])
def test_the_other_managers_ask_too(person, releases, with_tool, manager):
    with_tool(manager)
    releases.add_scripted("alpha")
    releases.add_npm("outer", dependencies={"alpha": "1"})
    box = Box(person)
    box.ok(f"{manager} add outer")
    assert box.ok(RAN) == "" and approve(box, "alpha@1.0.0").status == 0
    assert (
        box.ok(f"rm -r node_modules; {manager} install >/dev/null 2>&1; {RAN}") == "alpha 1.0.0\nalpha 1.0.0"
    )
    assert "tested" in box.ok(f"{manager} run test")


@pytest.mark.slow
def test_what_was_built_outside_is_not_asked_for_and_the_projects_own_script_is_named(person, releases):
    releases.add_scripted("alpha")
    releases.add_npm("plain")
    person.commit(
        {"package.json": json.dumps({"scripts": {"prepare": "true"}, "dependencies": {"alpha": "1"}})}
    )
    person.call("npm", "install")
    box = Box(person)
    assert "npm run prepare" in box.ok("npm install plain && npm install")
    assert not waiting(box)


@pytest.mark.slow
def test_at_hardened_the_script_is_named_with_the_setting(person, releases):
    releases.add_scripted("alpha")
    flags = "--level", "hardened", "--allow", releases.url.removeprefix("http://")
    result = person.sh(f"cd /tmp && npm install -s alpha; {RAN}", "--name", "s", *flags)
    assert result.stdout == "" and not person.log("s", "request")
    assert "alpha@1.0.0 has an install script" in result.stderr and "hatches.kinds" in result.stderr
    person.commit({"alpha.tgz": releases.files["/alpha/-/alpha-1.0.0.tgz"]})
    said = person.sh("npm install -s ./alpha.tgz", "--offline").stderr  # where that setting would not help
    assert "alpha@1.0.0 has an install script" in said and "hatches.kinds" not in said
    person.write({"config.toml": 'level = "hardened"\nhatches.kinds = ["install-script"]'}, person.config)
    assert "The person is asked" in person.sh("cd /tmp && npm install -s alpha", *flags[2:]).stderr


def test_with_scripts_on_nothing_is_wrapped(person):
    person.commit({"poetry.lock": ""})
    found = surveyed(person)
    assert found.files and "builds: Poetry." in found.notices[0]
    person.commit({".containment.toml": ""})
    found = surveyed(person)
    assert not found.files and "PIP_PYTHON" not in found.environment and ".yarnrc" not in found.home_files


@pytest.mark.slow
def test_a_stand_in_passes_on_what_installs_nothing_also_behind_a_shim_that_hands_back(person):
    shim = '#!/bin/sh\nexec /run/containment/bin/npm "$@"\n'
    person.write({"bin/npm": shim}, person.home)
    (person.home / "bin/npm").chmod(0o755)
    person.commit({"pnpm-lock.yaml": ""})
    script = "npm test -s; npm run -s absent; echo $?; command -v pnpm; pip config get global.absent; echo $?"
    path = {"PATH": f"{person.home}/bin:{person.environment['PATH']}"}
    assert person.sh(script, env=path).stdout == "tested\n1\n1\n"


@pytest.mark.slow
@pytest.mark.parametrize("install", [".venv/bin/python -m pip install -q", "uv pip install"])
def test_a_package_with_no_wheel_is_shown_and_a_yes_builds_that_version(person, releases, with_uv, install):
    for version in ("1.0", "1.10", "2.0"):
        releases.add_source("alpha", version, f"source of {version}")
    box = Box(person)
    box.ok("python3 -m venv --system-site-packages --without-pip .venv")
    assert "alpha@1.10 has no wheel" in box.fails(f"{install} 'alpha<2'")
    assert "source of 1.10" in shown(box.request()) and box.ok(RAN) == ""
    assert approve(box, "alpha@1.10").status == 0
    box.ok(f"{install} 'alpha<2'")
    assert box.ok(f".venv/bin/python -c 'import alpha'; {RAN}") == "alpha 1.10\nalpha 1.10"
    box.fails(f"{install} alpha==2.0")
    assert box.request()["target"] == "alpha@2.0" and box.ok(RAN) == "alpha 1.10"
    box.fails(f"{install} absent")
    assert len(waiting(box)) == 1


@pytest.mark.slow
def test_a_source_that_could_unpack_to_other_files_than_are_shown_is_not_asked_for(person, releases):
    files = {"alpha-1.0/setup.py": "# harmless", "setup.py": "# what pip would run"}
    releases.add_python("alpha", "alpha-1.0.tar.gz", tarball(".", files))
    said = person.sh(f"{PIP} alpha", "--name", "s", status=1).stderr
    assert "do not lie plainly in one folder" in said and not person.log("s", "request")


@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_pip_keeps_its_interpreter_behind_the_stand_in(person, backend):
    person.commit({"alpha-1.0-py3-none-any.whl": wheel("alpha")})
    script = """python3 -m venv --system-site-packages --without-pip .venv && . .venv/bin/activate &&
        python -m pip install -q --no-index *.whl && .venv/bin/alpha"""
    assert person.sh(script, "--backend", backend).stdout == "alpha ran\n"


@pytest.mark.slow
def test_a_standing_grant_builds_within_the_install_from_a_private_index(person, releases):
    releases.add_source("alpha", "1.0")
    with HttpServer(private(releases, basic("me", "hush"))) as server:
        index = {"PIP_INDEX_URL": server.url.replace("://", "://me:hush@") + "/simple"}
        script = f"{PIP} alpha && python3 -c 'import alpha'"
        assert person.sh(script, "--grant", "install-script=alpha@1.0", env=index).stdout == "alpha 1.0\n"


@pytest.mark.slow
def test_a_uv_project_builds_the_allowed_version_and_its_lock_file_names_the_index(person, releases, with_uv):
    releases.add_source("alpha", "1.0")
    person.commit({"pyproject.toml": '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'})
    box = Box(person)
    box.fails("uv add alpha")
    assert box.ok(RAN) == "" and approve(box, "alpha@1.0").status == 0
    releases.add_source("alpha", "2.0")
    box.ok("uv add 'alpha<2'")
    assert "install-scripts" not in (lock := box.ok("cat uv.lock"))
    for command in ("uv sync --locked && .venv/bin/python", "uv run python"):
        assert box.ok(f"rm -r .venv; {command} -c 'import alpha'").endswith("alpha 1.0")
    assert box.ok("cat uv.lock") == lock
    box.fails("uv add 'alpha>=2'")
    assert "2.0" not in box.ok(RAN) and box.request()["target"] == "alpha@2.0"
    box.host("revoke", person.json("grants", box.name)[0]["id"])
    assert "alpha@1.0 has no wheel" in box.fails("rm -r .venv; uv run true")
