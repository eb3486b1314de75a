"""Packages, install scripts and services under a team's policy."""

import pytest

from tests.ceiling.member import names_the_policy
from tests.services.projects import DIRECT, compose, image_for, web
from tests.support.box import Box
from tests.support.repositories import AptRepository, program
from tests.support.servers import HttpServer
from tests.toolchains.releases import RAN, Releases

GREET = "greeter || echo missing"


def test_a_package_comes_back_only_as_far_as_the_policy_permits(member):
    with AptRepository(member.root / "apt") as apt:
        apt.add("greeter", {"usr/bin/greeter": program("hello"), "usr/share/greeter/text": "hello"})
        apt.give(member)
        member.set_policy("network.ceiling = []")
        assert names_the_policy(member.sh("containment request package greeter", status=1).stderr)
        assert not apt.server.accepted

        member.set_policy(f'network.ceiling = ["localhost:{apt.server.port}"]\nhatches.grants = []')
        box = Box(member)
        assert "this session only" in member.refused("grant", "box", "package", "greeter", "--always")
        assert box.ok(f"touch made; {GREET}") == "hello"
        box.finish()

    member.set_policy('hatches.longest = "1h"\npaths.deny = ["/usr/share/doc"]')
    assert member.inside("box", f"{GREET}; test ! -e /usr/share/doc").stdout == "hello\n"
    first, second = member.log("box", "grant")
    assert first["seconds"] is None and second["seconds"] <= 3600
    member.set_policy('hatches.kinds = ["net"]')
    said = member.inside("box", f"{GREET}; apt install greeter 2>&1", status=1)
    assert said.stdout.startswith("missing\n")
    assert names_the_policy(said.stdout) and names_the_policy(said.stderr)


@pytest.mark.slow
def test_no_variable_turns_install_scripts_on_and_only_a_permitted_grant_runs_one(member):
    member.commit({".gitignore": "node_modules\n", "package.json": "{}"})
    with HttpServer(releases := Releases()) as server:
        releases.url = server.url
        releases.add_scripted("alpha", "1.0.0")
        releases.add_scripted("alpha", "1.1.0", age=1)
        member.write({".npmrc": f"registry={server.url}/\naudit=false\nupdate-notifier=false"}, member.home)
        names = "NPM_CONFIG_IGNORE_SCRIPTS", "npm_config_ignore_scripts", "npm_config_before"
        flags = [
            f"--env={name}={value}" for name, value in zip(names, ("false", "false", "2999"), strict=True)
        ]
        flags += "--env=npm_config_min_release_age=0", "--env=OTHER=kept"
        install = f"npm install alpha >&2; {RAN}; echo $OTHER"
        member.set_policy("")
        assert member.sh(install, *flags).stdout == "alpha 1.1.0\nkept\n"

        strict = 'install_scripts = false\nmin_package_age = "7d"\nhatches.longest = "1h"'
        member.set_policy(f'{strict}\nhatches.kinds = ["net"]')
        said = member.sh(install, *flags)
        told = [line for line in said.stderr.splitlines() if names_the_policy(line)]
        assert said.stdout == "kept\n" and f"leaves out of env: {'; '.join(names)}" in told[0]
        assert "no install-script grant" in told[1]

        member.set_policy(strict)
        said = member.sh(install, *flags, "--name", "box", "--grant", "install-script=alpha@1.0.0")
        assert said.stdout == "alpha 1.0.0\nkept\n" and member.log("box", "grant")[0]["seconds"] <= 3600


@pytest.mark.heavy
def test_a_service_runs_within_the_ceiling_and_no_image_is_pulled_from_beyond_it(member, request):
    image = image_for(member, request)
    member.commit({"compose.yaml": compose(db=web(image, "db", 18001), far={"image": "out.test/far"})})
    member.set_policy('network.ceiling = []\nhatches.longest = "1h"\nlimits.memory = "256M"')
    box = Box(member)
    assert names_the_policy(box.fails("containment request service far"))
    said = box.host("grant", "service", "db", "--for", "session", "--yes")
    assert names_the_policy(said.stdout) and "at most 256 MiB of memory" in said.stderr
    assert box.ok(f"{DIRECT} db:8000 localhost:18001; curl -sS db:8000").count("I am db") == 3
