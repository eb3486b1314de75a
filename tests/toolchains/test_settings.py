"""The settings of the Node and Python tools come in, with placeholders for their logins."""

import base64
import hashlib
import json
import tomllib
import venv

import pytest

from tests.support.person import AGENTS
from tests.support.servers import HttpServer
from tests.toolchains.asking import left_out, surveyed
from tests.toolchains.registries import basic, contents, npm_package, npm_registry, private, wheel

SECRET = "hush-7c1e9a"
PACKAGES = {"@corp/alpha": npm_package("@corp/alpha")}


def below(prefixes, handle):
    def handle_below(request):
        for prefix in prefixes:
            request.path = request.path.removeprefix(prefix)
        return handle(request)

    return handle_below


@pytest.mark.parametrize("listing", ["/api/v4/packages/npm", "/api/v4/groups/3/-/packages/npm"])
def test_gitlabs_tarballs_get_the_token_and_the_rest_of_its_api_does_not(person, serve, listing):
    files = "/api/v4/projects/7/packages/npm"
    pages = below([listing, files], npm_registry(f"https://git.test{files}", PACKAGES))
    gitlab = serve("git.test", private(pages, f"Bearer {SECRET}"))
    settings = f"@corp:registry=https://git.test{listing}/\n//git.test{listing}/:_authToken={SECRET}\n"
    person.write({".npmrc": settings}, person.home)
    shut = "user projects/7/variables projects/7/repository/files/packages/npm/x"
    script = f"""npm i -s --no-audit --prefix . @corp/alpha && node_modules/.bin/alpha &&
        for path in {shut}; do curl -so /dev/null -w '%{{http_code}} ' https://git.test/api/v4/$path \\
            -H "Authorization: Bearer $(sed -n s/.*_authToken=//p ~/.npmrc)"; done"""
    assert person.sh(script).stdout == "@corp/alpha ran\n" + "403 " * 3
    assert all("alpha" in request.path for request in gitlab.requests)


def test_npm_keeps_the_persons_choices_and_installs_offline_from_their_cache(person):
    person.commit({".gitignore": "node_modules\n", "package.json": "{}"})
    with HttpServer() as registry:
        registry.handle = npm_registry(registry.url, PACKAGES)
        settings = f"\ufeffregistry={registry.url}\r\nsave-exact=true\r\nomit[]=dev\r\nomit[]=peer\r\n"
        person.write({".npmrc": settings + "cache=~/moved\nmessage=${TOKEN}\ncafile=~/ca.pem\n"}, person.home)
        person.call("npm", "install", "--no-audit", "@corp/alpha")
    person.call("rm", "-r", "node_modules")
    before = contents(person.home / "moved")
    script = "npm ci -s --offline --no-audit && node_modules/.bin/alpha && npm config get save-exact omit"
    printed = person.sh(f"{script} && rm -r ~/.npm/_cacache/content-v2/*", "--offline").stdout
    assert printed == "@corp/alpha ran\nsave-exact=true\nomit=dev,peer\n"
    assert contents(person.home / "moved") == before
    found = surveyed(person, {"TOKEN": SECRET}, offline=True)
    assert [it.what for it in found.left_out] == ["message in ~/.npmrc", "cafile in ~/.npmrc"]
    assert SECRET not in str(found)


def test_pnpm_installs_by_its_own_settings(person, serve):
    serve("npm.test", private(npm_registry("https://npm.test", PACKAGES), f"Bearer {SECRET}"))
    (person.home / "bin").mkdir()
    (person.home / "bin/pnpm").symlink_to(AGENTS / "pnpm")
    person.environment["PATH"] += f":{person.home}/bin"
    settings = f"@corp:registry=https://npm.test/\n//npm.test/:_authToken={SECRET}\nsave-prefix=~\n"
    person.write({".config/pnpm/rc": settings}, person.home)
    person.commit({"package.json": "{}"})
    printed = person.sh("pnpm -s add @corp/alpha && cat package.json ~/.config/pnpm/rc").stdout
    assert '"~1.0.0"' in printed and SECRET not in printed


def brokered(found):
    return {credential.placeholder: credential.secret() for credential in found.credentials}


def test_yarns_logins_are_each_brokered_for_their_own_registry(person):
    settings = f"""
        nodeLinker: node-modules
        npmScopes:
          one: {{npmRegistryServer: "https://r.test/a", npmAuthToken: "${{TOKEN}}", npmAlwaysAuth: true}}
          two: {{npmRegistryServer: "https://r.test/a", npmAuthToken: "{SECRET}-2"}}
          three: {{npmAuthToken: "{SECRET}-3"}}
        npmRegistries:
          //other.test: {{npmAuthIdent: "me:{SECRET}"}}
        """
    person.write({".yarnrc.yml": settings, ".yarnrc": 'registry "https://old.test"\n'}, person.home)
    found = surveyed(person, {"TOKEN": SECRET})
    inside, logins = json.loads(found.home_files[".yarnrc.yml"]), brokered(found)
    assert [logins[it["npmAuthToken"]] for it in inside["npmScopes"].values()] == [SECRET, f"{SECRET}-2"]
    assert logins[inside["npmRegistries"]["//other.test"]["npmAuthIdent"]] == basic("me", SECRET)[6:]
    assert inside["nodeLinker"] == "node-modules" and inside["npmScopes"]["one"]["npmAlwaysAuth"]
    assert {"r.test", "other.test", "old.test"} <= {rule.pattern.host for rule in found.rules}
    assert [it.what for it in found.left_out] == ["Yarn's login for @three"] and SECRET not in str(found)


def test_buns_logins_are_brokered(person):
    settings = f"""[install]
        exact = true
        registry = "https://me:{SECRET}@r.test/"
        scopes.corp = {{ url = "https://other.test/", token = "$TOKEN" }}"""
    person.write({".bunfig.toml": settings}, person.home)
    found = surveyed(person, {"TOKEN": SECRET})
    inside, logins = tomllib.loads(found.home_files[".bunfig.toml"].decode())["install"], brokered(found)
    assert logins[inside["scopes"]["corp"]["token"]] == SECRET and inside["exact"]
    main = basic(inside["registry"]["username"], inside["registry"]["password"])
    assert logins[main[6:]] == basic("me", SECRET)[6:] and SECRET not in str(found)


def test_poetrys_login_goes_only_where_the_persons_own_settings_say(person):
    source = '[[tool.poetry.source]]\nname = "theirs"\nurl = "https://stranger.test/simple"'
    person.commit({"pyproject.toml": source})
    login = f'{{ username = "me", password = "{SECRET}" }}'
    files = {
        "config.toml": 'virtualenvs.in-project = true\nrepositories.our-own.url = "https://r.test/legacy/"',
        "auth.toml": f"[http-basic]\nour-own = {login}\ntheirs = {login}\n[pypi-token]\npypi = '{SECRET}'",
    }
    person.write(files, person.home / ".config/pypoetry")
    found = surveyed(person)
    stand_in = (found.environment[f"POETRY_HTTP_BASIC_OUR_OWN_{it}"] for it in ("USERNAME", "PASSWORD"))
    assert brokered(found) == {basic(*stand_in)[6:]: basic("me", SECRET)[6:]}
    assert "stranger.test" not in str(found) and SECRET not in str(found)
    assert "Poetry's login for theirs" in [it.what for it in found.left_out]
    assert b"in-project = true" in found.home_files[".config/pypoetry/config.toml"]


def test_poetrys_environment_for_this_project_comes_and_no_other(person):
    person.commit({"pyproject.toml": "", "poetry.lock": ""})
    mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(person.repository)).digest()).decode()[:8]
    shelf = person.home / ".cache/pypoetry/virtualenvs"
    for name in (f"app-{mark}-py3.11", "app-AAAAAAAA-py3.11"):
        venv.create(shelf / name, symlinks=True)
    script = f"cd {shelf}; ls; */bin/python -c 'print(1)' && rm */pyvenv.cfg"
    assert person.sh(script, "--offline").stdout == f"app-{mark}-py3.11\n1\n"
    assert len(list(shelf.glob("*/pyvenv.cfg"))) == 2


def test_pip_keeps_the_persons_choices_constraints_and_folder_of_wheels(person):
    settings = f"[global]\nno-index = true\nfind-links = {person.home}/wheels\nconstraint = ~/pins.txt\n"
    files = {"pip.conf": settings, "pins.txt": "beta<1\n"}
    files |= {f"wheels/{name}-1.0-py3-none-any.whl": wheel(name) for name in ("alpha", "beta")}
    person.write(files, person.home)
    script = "pip install -q --user alpha && alpha && ! pip install -q --user beta"
    assert person.sh(script, "--offline").stdout == "alpha ran\n"
    person.write({"wheels/taxes.pdf": "", "pins.txt": f"--index-url https://me:{SECRET}@r.test"}, person.home)
    assert set(left_out(person)) == {f"pip's packages ({person.home}/wheels)", "pip's constraints"}


def test_uvs_choices_and_moved_cache_come_and_cannot_switch_scripts_back_on(person):
    person.commit({"uv.lock": "", ".containment.toml": "install_scripts = false"})
    settings = f'index-strategy = "unsafe-best-match"\ncache-dir = "{person.home}/moved"'
    person.write({".config/uv/uv.toml": settings, "moved/x": ""}, person.home)
    found = surveyed(person, {"UV_NO_BUILD": "0", "UV_FROZEN": "1", "UV_PUBLISH_TOKEN": SECRET})
    assert found.home_files[".config/uv/uv.toml"] == b'index-strategy = "unsafe-best-match"\n'
    expected = {"UV_CACHE_DIR": f"{person.home}/moved", "UV_FROZEN": "1", "UV_NO_BUILD": "1"}
    assert {name: it for name, it in found.environment.items() if name.startswith("UV_")} == expected
    assert [it.what for it in found.left_out] == ["UV_PUBLISH_TOKEN"]


@pytest.mark.parametrize("name", ["pip.conf", ".config/uv/uv.toml", ".bunfig.toml", ".yarnrc.yml"])
def test_a_malformed_file_is_named_with_its_line(person, name):
    person.write({name: f"# fine\n}} {SECRET}\n"}, person.home)
    (entry,) = [it for it in left_out(person).values() if it.what == str(person.home / name)]
    assert entry.reason == "It has a syntax error in line 2."
