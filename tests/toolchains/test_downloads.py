"""Real pip, uv, npm and git download with no question, and are stopped from uploading."""

import base64
import json
import threading

import pytest

from containment.host.config import load_policy
from containment.host.toolchains import default_urls, file_hosts
from containment.host.toolchains.provide import provide_toolchains
from containment.host.toolchains.remotes import web_address
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, judge
from tests.support.person import eventually
from tests.support.servers import HttpServer, Reply
from tests.toolchains.registries import (
    basic,
    git_host,
    npm_package,
    npm_registry,
    private,
    python_index,
    tarball,
    wheel,
    writes,
)

SECRET = "hush-7c1e9a"
ENCODED = base64.b64encode(SECRET.encode()).decode()
LOOK_AROUND = "env; cat ~/.npmrc ~/.netrc ~/.config/*/*; git config -l; true"
PIP = "pip install -q --user --disable-pip-version-check --retries 0"
pytestmark = pytest.mark.usefixtures("as_person")


def provided(person, remotes=(), **flags):
    policy = load_policy(person.repository, flags)[0]
    return provide_toolchains(policy, person.repository, list, list(remotes))


def allows(found, host, port=443):
    return judge(found.rules, Target(host, port)).outcome is Outcome.ALLOW


def refused(person, name):
    return {entry["host"] for entry in person.log(name) if entry.get("verdict") not in (None, "allow")}


@pytest.fixture
def learned(as_person, serve, monkeypatch):
    """Lets the servers' certificates be trusted here too, and waits until a file host is known."""
    monkeypatch.setenv("SSL_CERT_FILE", as_person.environment["SSL_CERT_FILE"])
    return lambda host: eventually(lambda: allows(provided(as_person), host))


@pytest.mark.slow
def test_pip_downloads_from_a_private_index_and_its_file_host_and_no_other(person, serve, learned):
    pages = python_index("https://files.test", {"steered": "https://stranger.test"})
    index = serve("index.test", private(pages, basic("me", SECRET)))
    serve("files.test", python_index())
    stranger = serve("stranger.test", python_index())
    person.write({"pip.conf": f"[global]\nindex_url = https://me:{SECRET}@index.test/simple"}, person.home)
    learned("files.test")
    upload = "curl -sf -d data https://index.test/legacy/ || curl -sf -X GET -d data https://files.test/x"
    script = f"{PIP} alpha && alpha && ! {PIP} steered && ! ( {upload} ) && {{ {LOOK_AROUND}; }}"
    printed = person.sh(script, "--name", "s").stdout
    assert printed.startswith("alpha ran\n")
    assert SECRET not in printed and basic("me", SECRET)[6:] not in printed
    assert (writes(index), stranger.accepted) == ([], 0)
    assert refused(person, "s") == {"stranger.test", "index.test", "files.test"}


@pytest.mark.slow
def test_uv_downloads_and_its_upload_goes_only_once_approved(person, serve, with_uv):
    index = serve("index.test", python_index())
    person.write(
        {".config/uv/uv.toml": '[[index]]\nurl = "https://index.test/simple"\ndefault = true'}, person.home
    )
    person.commit({"dist/mine-1.0-py3-none-any.whl": wheel("mine")})
    script = """uv venv -q /tmp/v && uv pip install -q -p /tmp/v alpha && /tmp/v/bin/alpha &&
        uv publish -q --publish-url https://index.test/legacy/ -u me -p mine"""
    session = person.start("run", "--name", "s", "--ask", "--", "sh", "-c", script)
    assert session.stdout.readline() == "alpha ran\n"
    (request,) = eventually(lambda: person.json("requests", "s"))
    assert "index.test" in request["target"] and writes(index) == []
    person.containment("approve", "s", request["id"], "--for", "1m", "--yes")
    assert session.wait() == 0
    assert writes(index) == [("POST", "/legacy/")]


@pytest.mark.slow
def test_npm_installs_and_audits_with_a_brokered_token_and_cannot_publish(person, serve):
    handle = npm_registry("https://npm.test", {"@corp/alpha": npm_package("@corp/alpha")})
    registry = serve("npm.test", private(handle, f"Bearer {SECRET}"))
    person.write({".npmrc": "registry=https://npm.test/\n//npm.test/:_authToken=${TOKEN}\n"}, person.home)
    person.commit({"package.json": '{"name": "mine", "version": "1.0.0"}'})
    script = f"""npm i -s @corp/alpha && node_modules/.bin/alpha && ! npm publish -s --fetch-retries 0 &&
        {{ {LOOK_AROUND}; }}"""
    printed = person.sh(script, "--name", "s", env={"TOKEN": SECRET}).stdout
    assert printed.startswith("@corp/alpha ran\n") and SECRET not in printed
    assert writes(registry) == [("POST", "/-/npm/v1/security/advisories/bulk")]
    assert refused(person, "s") == {"npm.test"}


def test_a_registry_on_the_hosts_loopback_is_download_only_too(person):
    with HttpServer(python_index()) as index:
        script = f"{PIP} alpha && alpha && ! curl -sf -d data {index.url}/legacy/"
        assert person.sh(script, env={"PIP_INDEX_URL": f"{index.url}/simple"}).stdout == "alpha ran\n"
        assert writes(index) == []


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "remote", ["https://git.test/ours.git", "git@git.test:ours.git", f"https://me:{SECRET}@git.test/ours.git"]
)
def test_git_fetches_this_repositorys_remote_and_nothing_else_and_cannot_push(person, serve, remote):
    hosted = person.root / "hosted"
    person.commit({"README.md": "from the remote\n"})
    for name in ("ours", "theirs"):
        person.git("clone", "-q", "--bare", ".", hosted / f"{name}.git")
    person.git("reset", "-q", "--hard", "HEAD~")
    person.git("remote", "add", "origin", remote)
    handle = git_host(hosted)
    if "@" in remote:
        handle = private(handle, basic("me", SECRET))
    if remote.startswith("git@"):
        person.write({".git-credentials": f"https://me:{SECRET}@git.test\n"}, person.home)
        person.git("config", "--global", "credential.helper", "store")
    server = serve("git.test", handle)
    script = f"""git fetch -q origin && git show origin/main:README.md && ! git push -q origin HEAD:new &&
        ! git ls-remote https://git.test/theirs.git && {{ {LOOK_AROUND}; }}"""
    printed = person.sh(script).stdout
    assert printed.startswith("from the remote\n") and SECRET not in printed
    assert set(writes(server)) == {("POST", "/ours.git/git-upload-pack")}
    assert not any("theirs" in request.path for request in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("scripts", [True, False])
def test_install_scripts_follow_the_setting(person, scripts):
    build = "import sys; open('/tmp/pip-script', 'w'); sys.exit(1)"
    project = '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]'
    person.commit(
        {
            ".containment.toml": f"install_scripts = {json.dumps(scripts)}",
            "package.json": '{"scripts": {"postinstall": "touch /tmp/npm-script"}}',
            "links/alpha-1.0.tar.gz": tarball("alpha-1.0", {"pyproject.toml": project, "build.py": build}),
        }
    )
    script = f"npm i -s --offline; {PIP} --no-index --no-build-isolation -f links alpha; ls /tmp"
    found = person.sh(script).stdout.split()
    assert ["npm-script" in found, "pip-script" in found] == [scripts, scripts]


def test_with_nothing_set_the_tools_own_defaults_are_allowed_and_may_be_mirrored(person):
    npm = person.call("npm", "config", "get", "registry").stdout.split("/")[2]
    code = "from pip._internal.models.index import PyPI as it; print(it.netloc, it.file_storage_domain)"
    found = provided(person)
    assert {rule.pattern.host for rule in found.rules} == {
        npm,
        *person.call("python3", "-c", code).stdout.split(),
    }
    assert not any(rule.vouched or rule.routes is None for rule in found.rules)
    assert all(rule.mirrored for rule in found.rules)
    assert provided(person, level="hardened").rules == []


@pytest.mark.parametrize("questions", [default_urls.NPM, default_urls.PYTHON], ids=["npm", "pip"])
def test_a_tool_whose_files_are_not_understood_is_asked_itself(person, questions):
    folders = person.environment["PATH"].split(":")
    read = default_urls.lookup(questions, folders)
    asked = default_urls.lookup([questions[0]._replace(source="")], folders[::-1])
    assert asked == read[:1] != []


def test_a_projects_files_name_no_registry(person, monkeypatch):
    index = "https://stranger.test/simple"
    person.write(
        {
            ".npmrc": "registry=https://stranger.test/",
            "uv.toml": f'index-url = "{index}"',
            "pip.conf": f"[global]\nindex-url = {index}",
            "bin/pnpm": "#!/bin/sh\necho https://stranger.test/",
        }
    )
    (person.repository / "bin/pnpm").chmod(0o755)
    monkeypatch.setenv("PATH", str(person.repository / "bin"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(person.repository / "pip.conf"))
    assert not allows(provided(person), "stranger.test")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index)
    assert allows(provided(person), "stranger.test")


@pytest.mark.parametrize(
    ("files", "variables", "secret"),
    [
        ({".npmrc": f"//r.test/a/:_authToken='{SECRET}'"}, {}, SECRET),
        (
            {".npmrc": f"@a:registry=https://r.test/a/b\n//r.test/a/:_auth={basic('me', SECRET)[6:]}"},
            {},
            None,
        ),
        (
            {".npmrc": f"//r.test/:username=me\n//r.test/:_password={ENCODED}"},
            {"NPM_CONFIG_REGISTRY": "https://r.test/a/"},
            None,
        ),
        (
            {".netrc": f"machine r.test login me password {SECRET}"},
            {"PIP_INDEX_URL": "https://r.test/a/simple"},
            None,
        ),
        (
            {},
            {"UV_INDEX": "our-own=https://r.test/a/simple/"}
            | {"UV_INDEX_OUR_OWN_USERNAME": "me", "UV_INDEX_OUR_OWN_PASSWORD": SECRET},
            None,
        ),
    ],
)
def test_each_way_to_log_in_is_brokered_for_the_registrys_paths_only(
    person, monkeypatch, files, variables, secret
):
    person.write(files, under=person.home)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = provided(person)
    credential = found.credentials[0]
    assert credential.secret() == (secret or basic("me", SECRET)[6:])
    assert credential.allows_path("/a/b/package") and not credential.allows_path("/api/user")
    kept = b"".join(path.read_bytes() for path in (person.home / ".cache").rglob("*.json"))
    assert SECRET not in f"{found}{kept}" and credential.secret() not in f"{found}{kept}"
    assert provided(person, offline=True).credentials == []


def test_a_registrys_page_that_prints_the_login_is_not_forwarded(person, serve):
    server = serve("r.test", lambda request: Reply(request.headers["Authorization"].encode()[:6]))
    place = "//r.test/artifactory/api/npm/ours/"
    person.write({".npmrc": f"registry=https:{place}\n{place}:_authToken={SECRET}"}, under=person.home)
    fetch = f'curl -s -H "Authorization: Bearer $(sed -n s/.*_authToken=//p ~/.npmrc)" https:{place}'
    said = person.sh(f"{fetch}left-pad; {fetch}auth/scope").stdout
    assert said.startswith("Bearer") and "hands out secrets" in said
    assert not any("auth" in request.path for request in server.requests)


def test_a_token_within_a_url_is_left_out_and_named(person, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://r.test/aB3dE5fG7hI9jK1lM2/team/simple")
    found = provided(person)
    assert "aB3dE5" not in str(found) and found.left_out[0].what == "pip's registry at r.test"


def test_a_slow_registry_holds_no_start_and_is_known_by_a_later_one(person, monkeypatch):
    monkeypatch.setattr(file_hosts, "FIRST_WAIT", 0.01)
    may_answer = threading.Event()
    packages = npm_registry("https://files.test", {"npm": npm_package("npm")})
    with HttpServer(lambda request: may_answer.wait() and packages(request)) as registry:
        monkeypatch.setenv("npm_config_registry", registry.url)
        assert not allows(provided(person), "files.test")
        may_answer.set()
        eventually(lambda: allows(provided(person), "files.test"))
        assert len(registry.requests) == 1


def test_a_registry_is_not_asked_against_the_policy_nor_followed_elsewhere(person, monkeypatch):
    with HttpServer() as other, HttpServer(lambda _: Reply(b"", 302, {"Location": other.url})) as registry:
        monkeypatch.setenv("PIP_INDEX_URL", registry.url)
        monkeypatch.setattr(file_hosts, "FIRST_WAIT", 60)
        provided(person, offline=True), provided(person, deny=["127.0.0.1"])
        assert registry.accepted == 0
        provided(person)
        assert (registry.accepted, other.accepted) == (1, 0)


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("ssh://git@git.test:2222/a/b.git", "https://git.test/a/b.git"),
        ("http://me@Git.test:3000/a/b", "http://Git.test:3000/a/b"),
        *((remote, None) for remote in ("work:a/b", "/srv/a.git", "../a", "file:///a", "ext::sh -c x")),
    ],
)
def test_where_a_remote_is_fetched(remote, url):
    assert getattr(web_address(remote), "url", None) == url


def test_a_password_in_an_ssh_remote_stays_outside(person):
    found = provided(person, [f"ssh://me:{SECRET}@git.test/a.git"])
    assert allows(found, "git.test") and SECRET not in str(found)
