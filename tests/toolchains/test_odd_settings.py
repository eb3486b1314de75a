"""Settings that are spelt unusually, damaged, or chosen by the project."""

import os

import pytest

from tests.support.servers import Reply
from tests.toolchains.asking import left_out, surveyed

SECRET = "hushhush"  # no scan would know it for one
MANIFESTS = "pom.xml build.gradle go.mod Cargo.toml pyproject.toml poetry.lock uv.lock yarn.lock bun.lock"
FILES = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .pip/pip.conf .config/uv/uv.toml .config/pypoetry/config.toml
    .config/go/env .cargo/config.toml .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
""".split()  # noqa: SIM905
SERVER = "<servers><server><id>corp</id><password>${pw}</password></server></servers>"
INIT = ".gradle/init.gradle"


@pytest.fixture(autouse=True)
def uses_every_tool(person):
    person.commit(dict.fromkeys(MANIFESTS.split(), ""))


def with_properties(properties, more=""):
    profile = f"<profile><properties>{properties}</properties></profile>"
    return f"<settings>{more}<profiles>{profile}</profiles></settings>"


def repository(login, url="base()", kind=""):
    return f"maven {{ url {url}\ncredentials{kind} {{\n{login}\n}} }}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".yarnrc", f'"//r.test/:_authToken" "{SECRET}"'),
        (".npmrc", f"https://r.test/:_password={SECRET}"),
        (".m2/settings.xml", with_properties(f"<pw>{SECRET}</pw>", SERVER)),
        (".m2/settings.xml", with_properties(f"<url>https://r.test/?token={SECRET}</url>")),
        (".gradle/gradle.properties", f"scripts=https://{SECRET}@r.test/"),
        (INIT, f'ext.token = System.getenv("A") ?: "{SECRET}"'),
        (INIT, f'def password = """{SECRET}"""'),
        (INIT, f'apply from: "https://r.test/a.gradle?token={SECRET}"'),
        (INIT, f'apply from: "https://{SECRET}@r.test/a.gradle"'),
        (INIT, f'def pw = "{SECRET}"\n' + repository("password pw")),
        (INIT, f'def pw = find("a") ?: "{SECRET}"\n' + repository("password pw", '"https://r.test"')),
        (INIT, repository(f'name = "Key"\nvalue = "{SECRET}"', kind="(HttpHeaderCredentials)")),
        ("POETRY_PYPI_TOKEN_CORP", SECRET),
        ("PIP_CONSTRAINT", f"https://{SECRET}@r.test/constraints.txt"),
    ],
)
def test_a_login_in_an_unusual_place_stays_outside_and_is_named(person, name, text):
    variables, before = {name: text} if name.isupper() else {}, left_out(person, offline=True)
    person.write({} if variables else {name: text}, person.home)
    found = surveyed(person, variables, offline=True)
    assert SECRET not in str(found) and len(found.left_out) > len(before)


def test_gradles_login_for_what_is_no_repository_opens_nothing(person):
    lines = f"jiraUrl=https://jira.test\njiraUser=me\njiraToken={SECRET}\nreportUrl=https://chat.test\n"
    lines += f"corpRepoUrl=https://corp.test/libs\ncorpUser=me\ncorpToken={SECRET}\n"
    person.write({".gradle/gradle.properties": lines}, person.home)
    found = surveyed(person)
    assert [rule.pattern.host for rule in found.rules if rule.pattern.host.endswith(".test")] == ["corp.test"]
    assert [it.name for it in found.credentials] == ["Gradle:corp.test"] and SECRET not in str(found)


def test_a_login_for_all_of_artifactory_does_not_fetch_its_keys(person, serve):
    server = serve("r.test", lambda _: Reply(b"served\n"))
    lines = (
        f"artifactory_contextUrl=https://r.test/artifactory\nartifactory_user=me\nartifactory_key={SECRET}"
    )
    person.write({".gradle/gradle.properties": lines}, person.home)
    script = """. ~/.gradle/login; for page in libs/a.pom api/security/apiKey api/npm/auth; do
        curl -sf -u "$artifactory_user:$artifactory_key" https://r.test/artifactory/$page; done; true"""
    login = "grep ^artifactory ~/.gradle/gradle.properties > ~/.gradle/login"
    assert person.sh(f"{login}; {script}").stdout == "served\n"
    assert [request.path for request in server.requests] == ["/artifactory/libs/a.pom"]


def test_a_link_in_the_project_brings_nothing_in(person):
    person.write({"notes/diary": f"GOFLAGS={SECRET}\n"}, person.home)
    for name, target in {"cache": "../notes", "file": "../notes/diary"}.items():
        (person.repository / name).symlink_to(target)
    cache, file = str(person.repository / "cache"), str(person.repository / "file")
    variables = {"GOMODCACHE": cache, "GOENV": file, "PIP_CONSTRAINT": file, "PIP_FIND_LINKS": cache}
    variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={cache}"
    found = surveyed(person, variables, offline=True)
    assert SECRET not in str(found) and person.home / "notes" not in [it.source for it in found.mounts]
    assert {file, f"Go's modules ({cache})"} <= {it.what for it in found.left_out}
    found = surveyed(person, {"GOMODCACHE": str(person.home / "notes")}, offline=True)
    assert person.home / "notes" in [it.source for it in found.mounts]


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, lambda path: path.symlink_to(path), lambda path: path.write_text("a=/b\n", "utf-16"),
     lambda path: path.write_text("#" * (2 << 20))],
    ids=["pipe", "loop", "utf-16", "huge"],
)  # fmt: skip
def test_a_file_that_cannot_be_used_is_named(person, make):
    paths = [person.home / name for name in FILES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    named = " ".join(left_out(person, {"PIP_CONFIG_FILE": ""}, offline=True))
    assert [path for path in paths if str(path) not in named] == []


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        (".cargo/config.toml", 'a = "/\\u0000"', "not a valid character"),
        (".gradle/gradle.properties", "a=b\nsystemProp.maven.repo.local=/\\u0000", "Line 2"),
        (".netrc", f"machine go.test\nlogin me\n{SECRET} a", "line 3"),
    ],
)
def test_a_damaged_file_is_named(person, name, text, reason):
    person.write({name: text}, person.home)
    found = surveyed(person, {"GOPROXY": "https://go.test"}, offline=True)
    assert any(name in it.what and reason in it.reason for it in found.left_out) and SECRET not in str(found)


def test_a_manifest_made_to_be_slow_does_not_stop_the_start(person):
    size = 400_000
    person.write({"go.mod": "../\n" + " " * size + "x", "Cargo.toml": 'x = "../"\n' + "a." * size + "a = 1"})
    person.sh("true", "--offline")
