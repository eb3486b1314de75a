"""Real cargo builds inside, from the person's mirror or offline from their cache, which never changes."""

import json
import tomllib

import pytest

from containment.host.toolchains import file_hosts
from tests.support.person import eventually
from tests.support.servers import HttpServer, Reply
from tests.toolchains.asking import left_out, surveyed
from tests.toolchains.registries import basic, cargo_manifest, contents, crate, git_host, private, writes

SECRET = "hush-7c1e9a"
ARCHIVE, LINE = crate("alpha")
PROJECT = {
    ".gitignore": "target\n",
    "Cargo.toml": cargo_manifest("app", 'alpha = "1"'),
    "src/main.rs": 'fn main() { println!("{}", alpha::NAME); }',
}


def replaced_by(url):
    return f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "{url}"\n'


def sparse_index(crates, **more):
    def handle(request):
        if request.path.endswith("/config.json"):
            return Reply.json({"dl": crates, **more})
        return Reply(ARCHIVE if request.path.endswith("/download") else LINE)

    return handle


def git_index(person, crates):
    folder = person.root / "hosted/index"
    person.write({"config.json": json.dumps({"dl": crates}), "al/ph/alpha": LINE}, folder)
    for command in ("init -q", "add -A", "commit -qm index"):
        person.git(*command.split(), cwd=folder)
    git = git_host(folder.parent)
    return lambda request: Reply(ARCHIVE) if request.path.endswith("/download") else git(request)


def settings_inside(found):
    return tomllib.loads(found.home_files[".cargo/config.toml"].decode())


@pytest.mark.slow
@pytest.mark.parametrize("login", ["", f"me:{SECRET}@"])
def test_cargo_builds_from_a_mirror_with_a_git_index_and_cannot_upload(person, serve, login):
    index = git_index(person, "https://mirror.test/crates")
    guarded = private(index, basic("me", SECRET)) if login else index
    mirror = serve("mirror.test", lambda it: (index if "/crates/" in it.path else guarded)(it))
    person.commit(PROJECT)
    person.git("config", "--global", "credential.helper", "store")  # it has no login for the mirror
    config = replaced_by(f"https://{login}mirror.test/index") + '[alias]\ngo = "run -q"\n'
    person.write({".cargo/config.toml": config}, person.home)
    script = "cargo go && ! curl -sf -T Cargo.toml https://mirror.test/new && cat ~/.cargo/*.toml && env"
    printed = person.sh(script).stdout
    assert printed.startswith("alpha\n[") and SECRET not in printed
    assert set(writes(mirror)) == {("POST", "/index/git-upload-pack")}


@pytest.mark.slow
def test_cargo_builds_from_a_sparse_mirror_whose_crates_are_on_another_host(person, serve):
    serve("mirror.test", sparse_index("https://crates.test/files"))
    serve("crates.test", sparse_index(""))
    person.commit(PROJECT)
    person.environment["CARGO_HOME"] = str(person.home / "moved")
    config = replaced_by("sparse+https://mirror.test/index/") + "[unstable]\nsparse-registry = true\n"
    person.write({"moved/config": config}, person.home)
    eventually(lambda: "crates.test" in person.containment("explain").stdout)
    assert person.sh("RUSTC_BOOTSTRAP=1 cargo run -q").stdout == "alpha\n"  # that variable is for Cargo 1.65


@pytest.mark.slow
def test_cargo_builds_offline_and_compiles_no_crate_again(person):
    person.commit(PROJECT)
    with HttpServer() as mirror:
        mirror.handle = git_index(person, f"{mirror.url}/crates")
        person.write({".cargo/config.toml": replaced_by(f"{mirror.url}/index")}, person.home)
        person.call("cargo", "build")
    folders = person.home / ".cargo", person.repository / "target"
    before = contents(*folders)
    poison = "sed -i s/alpha/bad/ ~/.cargo/registry/src/*/alpha*/src/lib.rs"
    result = person.sh(f"cargo run --offline && {poison} && touch work", "--offline", "--name", "s")
    assert result.stdout == "alpha\n" and "Compiling alpha" not in result.stderr
    again = "cargo clean -p alpha --offline && cargo run -q --offline"
    assert person.inside("s", again).stdout == "bad\n"
    assert person.sh(again, "--offline").stdout == "alpha\n"
    assert contents(*folders) == before


@pytest.mark.slow
def test_cargo_builds_from_a_folder_of_crates(person):
    person.commit(PROJECT)
    files = {"Cargo.toml": cargo_manifest("alpha"), "src/lib.rs": 'pub const NAME: &str = "vendored";'}
    person.write(files | {".cargo-checksum.json": '{"files": {}}'}, person.home / "crates/alpha")
    config = '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "crates"\n'
    person.write({".cargo/config.toml": config}, person.home)
    assert person.sh("cargo run -q", "--offline").stdout == "vendored\n"


@pytest.mark.slow
def test_cargos_own_index_is_allowed_only_in_a_cargo_project_with_no_mirror(person, monkeypatch):
    def rules():
        return [rule for rule in surveyed(person).rules if rule.origin == "Cargo's registry"]

    monkeypatch.setattr(file_hosts.FileHosts, "ask", lambda *_: None)
    assert rules() == []
    person.commit(PROJECT)
    (rule,) = rules()
    assert rule.pattern.host.startswith("index.") and rule.routes and not rule.vouched
    person.write({".cargo/config.toml": replaced_by("sparse+https://mirror.test/")}, person.home)
    assert [rule.pattern.host for rule in rules()] == ["mirror.test"]


@pytest.mark.parametrize("token", [SECRET, f"Bearer {SECRET}"])
def test_a_token_is_brokered_for_the_index_and_its_crates_only(person, serve, token):
    pages = sparse_index("https://crates.test/api/v1/crates/{crate}", **{"auth-required": True})
    serve("index.test", private(pages, token))
    crates = serve("crates.test", private(pages, token))
    files = {"config.toml": '[registries.our-own]\nindex = "sparse+https://index.test/cargo/"'}
    person.write(
        files | {"credentials.toml": f'registries.our-own.token = "{token}"'}, person.home / ".cargo"
    )
    eventually(lambda: "crates.test" in person.containment("explain").stdout)
    script = """token=$(sed -n 's/token = "\\(.*\\)"/\\1/p' ~/.cargo/credentials.toml)
        for url in index.test/cargo/al/ph/alpha crates.test/api/v1/crates/alpha/download crates.test/api/v1/me
        do curl -so /dev/null -w '%{http_code} ' -H "Authorization: $token" https://$url; done
        cat ~/.cargo/*"""
    printed = person.sh(script).stdout
    assert printed.startswith("200 200 403 ") and SECRET not in printed
    assert len(crates.requests) == 1


def test_settings_come_in_less_secrets_and_what_stays_out_is_named(person):
    person.commit(PROJECT)
    config = f"""\ufeff
        build = {{ jobs = 3, target-dir = "{person.home}/targets", rustflags = ["-Da"] }}
        env = {{ MODE = "dev", API_TOKEN = "{SECRET}", DB_PASSWORD = {{ value = "word", force = true }} }}
        http = {{ proxy = "me:{SECRET}@proxy.test:80", timeout = 9 }}
        registry.token = "{SECRET}"
        registries.theirs.token = "{SECRET}"
        patch.crates-io.alpha.path = "alpha"
        source.crates-io.replace-with = "none"
        """
    person.write({".cargo/config.toml": config}, person.home)
    person.write({".cargo/config.toml": "build = { jobs = 4, rustflags = ['-Db'] }"}, person.root)
    found = surveyed(person, {"RUSTFLAGS": "-Dwarnings", "CARGO_REGISTRY_TOKEN": SECRET})
    inside = settings_inside(found)
    assert inside["build"] == {"jobs": 4, "rustflags": ["-Da", "-Db"]}
    assert (inside["env"], inside["http"]) == ({"MODE": "dev"}, {"timeout": 9})
    assert SECRET not in str(found) and found.environment["RUSTFLAGS"] == "-Dwarnings"
    assert {entry.what.removesuffix(" in Cargo's settings") for entry in found.left_out} == {
        *("build.target-dir", "env.API_TOKEN", "env.DB_PASSWORD", "CARGO_REGISTRY_TOKEN"),
        *("the token of Cargo's default registry", "Cargo's token for theirs", f"{person.home}/alpha"),
    }


def test_a_malformed_file_is_named_with_its_line(person):
    person.commit(PROJECT)
    files = {"config.toml": "source.crates-io.replace-with = 'x'", "credentials.toml": f"\ntoken = {SECRET}"}
    person.write(files, person.home / ".cargo")
    found = surveyed(person)
    assert [it.reason for it in found.left_out] == ["It has a syntax error in line 2."]
    assert settings_inside(found)["source"] and SECRET not in str(found)


def test_neither_the_project_nor_a_repository_around_it_names_a_mirror(person):
    config = {".cargo/config.toml": replaced_by("https://stranger.test/index")}
    person.commit(config)
    person.write(config, outer := person.home / "outer")
    person.repository = person.repository.rename(outer / "project")
    assert "stranger.test" in str(surveyed(person).rules)
    (outer / ".git").mkdir()
    assert "stranger.test" not in str(surveyed(person).rules)


def test_a_cache_that_noted_a_login_stays_out(person):
    person.commit(PROJECT)
    person.write({".cargo/config.toml": "source.crates-io.replace-with = 'x'"}, person.home)
    record = ".cargo/git/db/a/FETCH_HEAD"
    person.write({record: "0 of https://git.test/a\n"}, person.home)
    assert len(surveyed(person).mounts) == 1
    person.write({record: f"0 of https://me:{SECRET}@git.test/a\n"}, person.home)
    found = surveyed(person)
    assert found.mounts == [] and record in found.left_out[0].reason


def test_a_toolchain_that_rustup_lacks_is_named(person):
    person.commit({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"\n'})
    files = {"bin/rustup": "", ".cargo/config.toml": "source.crates-io.replace-with = 'x'"}
    person.write(files, person.home)
    (person.home / "bin/rustup").chmod(0o755)
    person.environment["PATH"] += f":{person.home}/bin"
    assert list(left_out(person)) == ["Rust 1.80"]
    (person.home / ".rustup/toolchains/1.80-x86_64-unknown-linux-gnu").mkdir(parents=True)
    assert not left_out(person)


def test_a_token_in_the_query_of_a_git_source_stays_outside(person):
    source = f'[source.mine]\ngit = "https://git.test/a.git?token={SECRET}"\n'
    person.write({".cargo/config.toml": source}, person.home)
    assert settings_inside(surveyed(person))["source"]["mine"] == {"git": "https://git.test/a.git"}
