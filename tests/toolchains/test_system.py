"""The system's settings and certificate stores inside, on this machine's layout and on Fedora's."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.person import CONTAINMENT
from tests.support.secrets import noise
from tests.support.servers import Authority, HttpServer, Reply
from tests.toolchains.jvm import FETCH, copy_of_jdk

slow = pytest.mark.slow
GITHUB_TOKEN = f"ghp_{noise(36)}"
URL = "https://repo.test/"
NO_VARIABLES = 'env -i PATH="$PATH" HOME="$HOME"'
HANDSHAKE = "openssl s_client -verify_return_error -connect repo.test:443"
GO = f"""package main
import "net/http"
func main() {{ if _, err := http.Get("{URL}"); err != nil {{ panic(err) }} }}"""


@pytest.fixture
def web(person):
    """A host where the gateway ends TLS."""
    authority = Authority(person.root)
    with HttpServer(lambda _: Reply(b"fetched\n"), tls=authority) as server:
        rule = '{ host = "repo.test", downloads_only = true }'
        config = f'network.allow = [{rule}]\nnetwork.resolve = ["{server.pin("repo.test")}"]'
        person.write({"config.toml": config}, under=person.config)
        person.environment |= authority.environment
        server.authority = authority
        yield server


class Machine:
    """Has an /etc of the test's making, in a mount namespace that only its commands are in."""

    def __init__(self, person):
        self.person, self.etc, self.binds = person, person.root / "etc", []
        self.etc.mkdir()
        for name in ("passwd", "group", "ld.so.cache"):
            shutil.copy(Path("/etc", name), self.etc)
        shutil.copytree("/etc/alternatives", self.etc / "alternatives", symlinks=True)

    def link(self, links):
        for name, target in links.items():
            (self.etc / name).parent.mkdir(parents=True, exist_ok=True)
            (self.etc / name).symlink_to(target)

    def containment(self, *arguments, **options):
        mounts = [shlex.join(["mount", "--bind", str(a), b]) for a, b in [*self.binds, (self.etc, "/etc")]]
        script = " && ".join([*mounts, 'exec "$@"'])
        return self.person.call(
            "unshare", "-rm", "sh", "-c", script, "sh", *CONTAINMENT, *arguments, **options
        )

    def sh(self, script, *flags, **options):
        return self.containment("run", *flags, "--", "sh", "-c", script, **options)

    def left_out(self):
        return {
            it["what"]: it["reason"]
            for it in json.loads(self.containment("explain", "--json").stdout)["left_out"]
        }


@pytest.fixture
def machine(person):
    return Machine(person)


@pytest.fixture
def fedora(machine, web):
    """Fedora 44's stores, which alone trust the server."""
    del machine.person.environment["SSL_CERT_FILE"]
    extracted, root = "/etc/pki/ca-trust/extracted", web.authority.path.read_bytes()
    name = (
        machine.person.call("openssl", "x509", "-hash", "-noout", input=root.decode()).stdout.strip() + ".0"
    )
    files = {"pem/tls-ca-bundle.pem": root, f"pem/directory-hash/{name}": root, "java/cacerts": ""}
    machine.person.write(files, machine.etc / "pki/ca-trust/extracted")
    machine.link(
        {
            f"pki/tls/certs/{name}": f"{extracted}/pem/directory-hash/{name}",
            "ssl/certs": "../pki/tls/certs",
            "pki/java/cacerts": f"{extracted}/java/cacerts",
        }
    )
    return machine


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "client",
    [
        f"curl -sf {URL}",
        f"python3 -c 'import urllib.request as r; r.urlopen(\"{URL}\")'",
        f"{HANDSHAKE} -no-CApath",
        f"{HANDSHAKE} -no-CAfile -no-CAstore",
        pytest.param(f"wget -q -O- {URL}", marks=slow),
        pytest.param("/usr/bin/go run main.go", marks=slow),
        pytest.param(f"ruby -r open-uri -e 'URI.open(\"{URL}\")'", marks=slow),
        pytest.param(
            f"perl -MHTTP::Tiny -e 'exit !HTTP::Tiny->new(verify_SSL => 1)->get(\"{URL}\")->{{success}}'",
            marks=slow,
        ),
        pytest.param(f"chromium --headless --no-sandbox --dump-dom {URL} | grep fetched", marks=slow),
    ],
)
def test_a_client_trusts_the_session_with_no_variable_set(person, web, client):
    person.commit({"main.go": GO})
    person.sh(f"{NO_VARIABLES} {client}")


def test_the_systems_own_cas_stay_and_no_other_sessions_comes(person, web):
    own = "/run/containment/trust/session-ca.pem"
    person.write({"other.pem": person.sh(f"cat {own}").stdout})
    root = next(Path("/etc/ssl/certs").glob("*.0"))
    verify = "openssl verify -no_check_time -no-CAfile -no-CAstore -CApath /etc/ssl/certs"
    person.sh(
        f"{verify} {root} {own} && ! {verify} other.pem && ! curl -sf --cacert other.pem --capath /tmp {URL}"
    )


def test_a_deleted_cache_is_made_again(person, web):
    for _ in range(2):
        person.sh(f"{NO_VARIABLES} curl -sf {URL}")
        shutil.rmtree(person.home / ".cache/containment/covers")


def test_without_a_cache_the_variables_still_work_and_the_rest_is_named(person, web):
    person.write({".cache/containment/covers": "in the way"}, person.home)
    person.sh(f"curl -sf {URL}")
    assert any("session's CA" in it["what"] for it in person.json("explain")["left_out"])


@pytest.mark.parametrize("has_bundle", [True, False])
def test_fedoras_roots_are_found(fedora, has_bundle):
    pem = fedora.etc / "pki/ca-trust/extracted/pem"
    next(pem.glob("directory-hash/*" if has_bundle else "*.pem")).unlink()
    anchor = "grep -q BEGIN /etc/pki/ca-trust/source/anchors/*"
    fedora.sh(f"curl -sf {URL} && {NO_VARIABLES} {HANDSHAKE} && {anchor}")


@slow
@pytest.mark.parametrize("folder", ["java/java-17-openjdk/java-17", "another-name"])
def test_fedoras_jdk_has_its_settings(fedora, person, folder):
    home = copy_of_jdk(person.root / "jvm/java-17")
    (home / "lib/security/cacerts").unlink()
    (home / "lib/security/cacerts").symlink_to("/etc/pki/java/cacerts")
    (fedora.etc / folder / "lib").mkdir(parents=True)
    for part in ("conf", "lib/security"):
        shutil.move(home / part, fedora.etc / folder / part)
        (home / part).symlink_to(f"/etc/{folder}/{part}")
    fedora.binds.append((home.parent, "/usr/lib/jvm"))
    person.commit({"Fetch.java": FETCH})
    path = {"PATH": "/usr/lib/jvm/java-17/bin:/usr/bin"}
    assert fedora.sh(f"java Fetch.java {URL}", env=path).stdout == "fetched\n"


@pytest.mark.both_users
def test_settings_come_and_their_secrets_do_not(machine, person):
    certificate = Authority(person.root).path.read_text()
    files = {
        "vim/vimrc": "set number\n",
        "vim/vimrc.local": f"let g:token = '{GITHUB_TOKEN}'\n",
        "vim/closed": "hush",
        "java/security/client.p12": "\0hush",
        "vim/shut/file": "hush",
        "company/colours.vim": "blue\n",
        "company/other": "hush",
        "shadow": "hush",
        "wgetrc": "https_proxy = http://hush.test\n",
        "maven/settings.xml": "<settings><!-- hush --></settings>",
        "ssl/certs/server.pem": f"{certificate}hush, a key\n",
        "gitconfig": "[init]\ndefaultBranch = trunk\n[http]\nextraHeader = X-Key: hush\n",
    }
    person.write(files, machine.etc)
    machine.link(
        {"vim/colours.vim": "../company/colours.vim", "vim/shadow": "/etc/shadow", "vim/all": "/etc"}
    )
    for name, mode in {"vim/closed": 0o600, "vim/shut": 0o700, "shadow": 0o640}.items():
        (machine.etc / name).chmod(mode)
    script = (
        "cat /etc/vim/vimrc /etc/vim/colours.vim; git config init.defaultBranch; grep -rlE 'hush|ghp_' /etc ~"
    )
    assert machine.sh(script, status=1).stdout == "set number\nblue\ntrunk\n"
    named = machine.left_out()
    assert {"/etc/vim/closed", "/etc/vim/shut", "/etc/wgetrc"} < set(named)
    assert "GitHub token in line 1" in named["/etc/vim/vimrc.local"]
    machine.sh("grep ghp_ /etc/vim/vimrc.local", "--mount", "/etc/vim/vimrc.local")


@pytest.mark.both_users
@pytest.mark.parametrize("level", ["standard", "hardened"])
def test_a_tools_home_in_a_system_folder_shows_its_programs_and_no_login(machine, person, level):
    places = {"CARGO_HOME": "cargo", "GRADLE_USER_HOME": "gradle", "GOENV": "go.env", "NETRC": "netrc"}
    environment = {name: f"/usr/src/{place}" for name, place in places.items()}
    environment |= {"npm_config_userconfig": "/usr/src/npmrc", "PATH": "/usr/src/maven/bin:/usr/bin:/bin"}
    login = "<server><id>corp</id><password>hush</password></server>"
    files = {
        "cargo/bin/tool": "program\n",
        "cargo/registry/crate": "cached\n",
        "cargo/credentials.toml": 'registry.token = "hush"',
        "cargo/config.toml": 'registries.corp.token = "hush"',
        "gradle/gradle.properties": "corpPassword=hush",
        "go.env": "GOPROXY=https://me:hush@go.test",
        "netrc": "machine go.test login me password hush",
        "npmrc": "_auth=hush",
        "maven/bin/mvn": "",
        "maven/lib/maven-model-builder.jar": "",
        "maven/conf/settings.xml": f"<settings><servers>{login}</servers></settings>",
    }
    person.write(files, person.root / "src")
    (person.root / "src/maven/bin/mvn").chmod(0o755)
    machine.binds.append((person.root / "src", "/usr/src"))
    person.commit({"Cargo.toml": ""})
    script = "cat /usr/src/cargo/*/* ~/.cargo/registry/crate; grep -rl hush /usr/src ~"
    printed = machine.sh(script, "--level", level, env=environment, status=1).stdout
    assert printed == "program\n" + "cached\n" * (level == "standard")


@pytest.mark.slow
def test_a_change_to_the_settings_is_seen_at_the_next_start(machine, person):
    person.write({"vim/vimrc": "set number\n"}, machine.etc)
    machine.sh("test -e /etc/vim/vimrc && ! test -e /etc/nanorc")
    person.write({"vim/vimrc": f"let a = '{GITHUB_TOKEN}'\n"}, machine.etc)
    machine.sh("! test -e /etc/vim/vimrc")
    person.write({"nanorc": "set mouse\n"}, machine.etc)
    machine.sh("test -e /etc/nanorc")
