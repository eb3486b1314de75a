"""Real go builds inside, from the person's proxy or offline from their caches, which never change."""

import pytest

from containment.policy.hosts import Target
from containment.policy.rules import Outcome, judge
from tests.support.servers import HttpServer
from tests.toolchains.asking import left_out, surveyed
from tests.toolchains.registries import basic, contents, go_proxy, private, writes

SECRET = "hush-7c1e9a"
PROJECT = {
    "go.mod": "module app\n\ngo 1.18\n\nrequire example.test/lib v1.0.0\n",
    "main.go": 'package main\n\nimport "example.test/lib"\n\nfunc main() { println(lib.Name) }\n',
}


def hosts(found):
    return {rule.pattern.host for rule in found.rules if rule.origin.startswith("Go")}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["exported, login in the URL", "go env -w, login in .netrc"])
def test_go_builds_from_a_private_mirror_and_cannot_upload(person, serve, way):
    mirror = serve("mirror.test", private(go_proxy, basic("me", SECRET)))
    person.commit(PROJECT)
    settings = {
        "GOPROXY": "https://mirror.test/go,direct",
        "GONOSUMDB": "example.test",
        "GOFLAGS": "-mod=mod",
    }
    if way.startswith("exported"):
        person.environment |= settings | {"GOPROXY": f"https://me:{SECRET}@mirror.test/go"}
    else:
        person.call("go", "env", "-w", *map("=".join, settings.items()))
        person.write({".netrc": f"machine mirror.test login me password {SECRET}\n"}, person.home)
    script = """go run . 2>&1 | tail -1; go install . && app 2>&1; ! curl -sf -d x https://mirror.test/go/x &&
        { env; go env; cat ~/.netrc ~/.config/go/env; true; }"""
    printed = person.sh(script, "--name", "s").stdout
    assert printed.startswith("example.test/lib\n" * 2)
    assert SECRET not in printed and basic("me", SECRET)[6:] not in printed
    assert writes(mirror) == []
    assert person.inside("s", "go clean -modcache; go run .").stderr.endswith("example.test/lib\n")


@pytest.mark.slow
@pytest.mark.parametrize("moved", ["GOPATH", "GOMODCACHE"])
def test_go_builds_offline_from_the_caches_that_go_env_names(person, moved):
    person.commit({f"services/api/{name}": text for name, text in PROJECT.items()})
    if moved == "GOPATH":
        person.environment["GOPATH"] = f"{person.home}/first:{person.home}/second"
    else:
        person.call("go", "env", "-w", f"GOMODCACHE={person.home}/mods", f"GOCACHE={person.home}/built")
    with HttpServer(go_proxy) as proxy:
        variables = {"GOPROXY": proxy.url, "GOSUMDB": "off"}
        person.call("go", "run", "-mod=mod", ".", cwd=person.repository / "services/api", env=variables)
    caches = [person.home / it for it in person.call("go", "env", "GOMODCACHE", "GOCACHE").stdout.split()]
    before = contents(*caches)
    build = "cd services/api; go build -v -o /tmp/app . && /tmp/app"
    poison = "cd $(go env GOMODCACHE)/example.test/lib*; chmod u+w . *; sed -i s/example/bad/ lib.go"
    result = person.sh(f"({build}; {poison}) 2>&1; touch work", "--offline", "--name", "s")
    assert result.stdout.split().count("example.test/lib") == 1  # it is printed, and not compiled again
    assert person.inside("s", build).stderr.endswith("bad.test/lib\n")
    assert person.sh(build, "--offline").stderr.endswith("example.test/lib\n")
    assert contents(*caches) == before
    person.containment("discard", "s", "--yes")
    person.call("go", "clean", "-modcache")


@pytest.mark.slow
def test_gos_own_defaults_are_allowed_only_in_a_go_project(person):
    assert hosts(surveyed(person)) == set()
    person.commit(PROJECT)
    proxy, checksums = person.call("go", "env", "GOPROXY", "GOSUMDB").stdout.split()
    assert hosts(surveyed(person)) == {proxy.split(",")[0].split("/")[2], checksums}
    assert hosts(surveyed(person, {"GOPROXY": "off", "GOSUMDB": "off"})) == set()


def test_each_proxy_and_the_checksum_database_are_for_downloads_only(person):
    checksums = "sums.test+033de0ae+Ac4zctda0e5eza1HJyk9SxEdh2s3Ux18htTTAD8OuAn8 https://c.test/sums"
    person.write({".config/go/env": f"GOPROXY=https://old.test\r\nGOSUMDB={checksums}\r\n"}, person.home)
    found = surveyed(person, {"GOPROXY": "a.test|https://b.test/go,direct"})
    assert found.environment["GOPROXY"] == "https://a.test|https://b.test/go,direct"
    assert found.home_files[".config/go/env"].decode() == f"GOSUMDB={checksums}\n"
    assert hosts(found) == {"a.test", "b.test", "c.test"}
    verdict = judge(found.rules, Target("a.test", 443))
    assert verdict.outcome is Outcome.ALLOW and {"GET", "HEAD"} == set(*(it.methods for it in verdict.routes))


def test_a_proxy_that_cannot_be_served_is_not_passed_over(person):
    found = surveyed(person, {"GOPROXY": "https://a.test/aB3dE5fG7hI9jK1lM2/go,direct"})
    assert found.environment["GOPROXY"] == "off,direct"
    assert "aB3dE5" not in str(found) and found.left_out[0].what == "Go's registry at a.test"


def test_what_cannot_come_is_named(person):
    person.commit(PROJECT)
    variables = {"GOFLAGS": f"-ldflags=-X=main.password={SECRET}", "GOAUTH": "my-login", "GOSUMDB": "off"}
    found = surveyed(person, variables | {"GOPRIVATE": "*.test", "GOPROXY": "off"})
    named = {"GOFLAGS", "GOAUTH", "your git login, for Go's private modules"}
    assert {entry.what for entry in found.left_out} == named
    assert SECRET not in str(found) and found.environment["GOPRIVATE"] == "*.test"
    person.write({"go/pkg/mod/cache/download/example.test/lib/@v/v1.0.0.mod": ""}, person.home)
    assert not left_out(person, {"GOPRIVATE": "*.test"})
    assert f"Go's modules ({person.home}/go/pkg/mod)" in left_out(person, backend="landlock")


def test_a_project_names_no_proxy_and_no_setting_shows_too_much(person):
    person.commit(PROJECT | {"env": "GOPROXY=https://stranger.test\n"})
    person.write({".cache/containment/x": "", "mine/x": ""}, person.home)
    found = surveyed(person, {"GOENV": f"{person.repository}/env", "GOCACHE": f"{person.home}/.cache"})
    assert "stranger.test" not in hosts(found) and found.mounts == []
    assert [it.source.name for it in surveyed(person, {"GOCACHE": f"{person.home}/mine"}).mounts] == ["mine"]


def test_an_image_gets_the_modules_in_its_home_and_nothing_of_the_hosts_compiler(person):
    person.commit(PROJECT)
    person.write({"go/pkg/mod/x": "", ".cache/go-build/x": "", ".config/go/env": "CC=clang"}, person.home)
    found = surveyed(person, image="any", offline=True)
    assert [str(mount.target) for mount in found.mounts] == [found.environment["GOMODCACHE"]]
    assert found.environment["GOMODCACHE"].startswith("/home/sandbox/")
    assert ".config/go/env" not in found.home_files
