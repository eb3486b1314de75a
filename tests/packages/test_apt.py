"""What the real apt is made to answer and to fetch, and what it is kept from doing."""

import os
import shutil

import pytest

from containment.errors import ContainmentError
from containment.host.packages import cache
from containment.host.packages.apt import Apt
from containment.host.packages.apt_sources import read_sources
from containment.host.packages.managers import PackageSystem, brief
from containment.host.packages.messages import LookUpPackage
from containment.session.hatches import package_program
from tests.packages.managing import VOUCHED, age_lists, files_of, manager, refusal
from tests.support.repositories import AptRepository, deb_of, program


@pytest.fixture
def apt(as_person):
    with AptRepository(as_person.root / "apt") as apt:
        apt.add("greeter", Depends="libgreeting (>= 1.0)", Recommends="extra")
        for name in ("libgreeting", "extra"):
            apt.add(name)
        apt.give(as_person)
        os.environ["APT_CONFIG"] = as_person.environment["APT_CONFIG"]
        yield apt


def look_up(name):
    return manager(Apt).look_up(name)


def versions(bundle):
    return [f"{each.name} {each.version}" for each in bundle.archives]


def test_a_name_is_matched_exactly(apt):
    apt.add("g++", version="4:12.2-3+b1")
    apt.add("mailer", Provides="mail-agent")
    assert versions(look_up("greeter")) == ["greeter 1.0", "libgreeting 1.0"]
    assert "usr/bin/g++" in files_of(manager(Apt), look_up("g++"))
    for pattern in ("gree.er", "greeter+", "Greeter", "greete"):
        assert f"no package called {pattern}.\nDid you mean greeter" in refusal(look_up, pattern)
    assert refusal(look_up, "mail-agent") == "mail-agent is a virtual package.\nAsk for one of: mailer."


def test_what_the_system_has_gets_a_true_answer(apt):
    apt.mark_installed("libgreeting", "0.9")
    apt.mark_installed("rival")
    apt.add("jealous", Conflicts="rival")
    apt.add("needy", Depends="absent")
    assert not look_up("libgreeting").archives
    (note,) = look_up("greeter").notes
    assert note.startswith("It wants libgreeting 1.0, but this machine has 0.9, whose files stay.")
    assert look_up("jealous").notes == [
        "It conflicts with rival, which this machine has, and whose files stay."
    ]
    assert "needy : Depends: absent but it is not installable" in refusal(look_up, "needy")


def test_a_bundle_beyond_the_limit_is_refused(apt, monkeypatch):
    apt.add("huge", Installed_Size=9 << 20)
    monkeypatch.setattr(package_program, "_ask", lambda host, port: VOUCHED)

    def ask_for(name):
        return package_program._do(LookUpPackage("bwrap", None, name, None), PackageSystem("any"))

    assert ask_for("greeter")
    assert "9 GiB unpacked. The limits are 2 GiB and 8 GiB" in refusal(ask_for, "huge")


def test_old_lists_are_fetched_again_and_serve_while_the_source_is_down(apt):
    shown = look_up("greeter")
    count = len(apt.server.requests)
    assert look_up("greeter") == shown and "no package" in refusal(look_up, "newcomer")
    assert len(apt.server.requests) == count

    apt.add("newcomer")
    age_lists(60)
    assert versions(look_up("newcomer")) == ["newcomer 1.0"]

    apt.add("greeter", version="2.0")
    apt.remove("greeter")
    assert "404" in refusal(files_of, manager(Apt), shown)
    assert versions(look_up("greeter")) == ["greeter 2.0"]

    apt.files.clear()
    age_lists(4000)
    stale = look_up("greeter")
    assert versions(stale) == ["greeter 2.0"] and "could not be fetched" in stale.notes[0]


@pytest.mark.parametrize("flaw", ["unsigned", "other key", "trusted=yes", "allow-insecure=yes", "list"])
def test_a_source_without_a_good_signature_is_not_used(apt, as_person, flaw):
    lax = "Acquire::AllowInsecureRepositories true;\nAPT::Get::AllowUnauthenticated true;\n"
    (apt.etc / "apt.conf.d/lax").write_text(lax)
    with AptRepository(as_person.root / "other") as other:
        other.add("intruder")
        other.publish()
        source = other.source.replace("[", f"[{flaw} ") if "=" in flaw else other.source
        if flaw == "unsigned":
            other.files["Release"] = other.key.gpg("--decrypt", input=other.files.pop("InRelease"))
        elif flaw == "other key":
            shutil.copy(apt.key.public, other.key.public)
        elif flaw == "list":
            other.files["Packages"] = other.files["Packages"].replace(b"made-up", b"changed")
        (apt.etc / "sources.list.d/other.list").write_text(source)
        said = refusal(look_up, "intruder")
        assert "no package called intruder" in said and other.server.url in said
        assert versions(look_up("extra")) == ["extra 1.0"]


def test_a_file_that_differs_from_what_was_shown_is_refused(apt):
    shown = look_up("extra")
    good = apt.files["pool/extra_1.0.deb"]
    apt.files["pool/extra_1.0.deb"] = good.replace(b"echo extra", b"echo other")
    assert "Hash Sum mismatch" in refusal(files_of, manager(Apt), shown)

    apt.add("extra", {"usr/bin/extra": program("signed again")})
    assert "is not the file that was shown" in refusal(files_of, manager(Apt), shown)
    assert not cache.layer_folder(shown.key).exists()

    (apt.root / "cache/archives").mkdir(parents=True)
    kept = apt.root / "cache/archives/extra_1.0_all.deb"  # by the person's own apt
    kept.write_bytes(good.replace(b"echo extra", b"echo other"))
    assert "is not the file that was shown" in refusal(files_of, manager(Apt), shown)
    kept.write_bytes(good)
    assert files_of(manager(Apt), shown) == {"usr/bin/extra": program("extra 1.0")}


@pytest.mark.both_users
def test_no_hook_and_no_script_runs_and_apt_s_own_folders_stay_as_they_were(apt, as_person):
    mark = as_person.root / "ran"
    hooks = ("APT::Update::Pre-Invoke", "APT::Update::Post-Invoke-Success", "APT::Install::Pre-Invoke")
    hooks += ("AptCli::Hooks::Install", "Binary::apt-get::APT::Update::Post-Invoke")
    (apt.etc / "apt.conf.d/hooks").write_text("".join(f'{hook} {{"touch {mark}";}};\n' for hook in hooks))
    script = (
        f"#!/bin/sh\ntouch {mark}\nupdate-alternatives --install /usr/bin/nick nick /usr/bin/scripted 5\n"
    )
    apt.add("scripted", scripts={"preinst": script, "postinst": script})
    before = sorted(apt.root.rglob("*"))
    assert files_of(manager(Apt), look_up("scripted"))["usr/bin/nick"] == "-> /usr/bin/scripted"
    assert not mark.exists() and sorted(apt.root.rglob("*")) == before
    as_person.call("apt-get", "update")
    assert mark.exists()


def test_a_login_or_a_token_in_a_source_s_address_stays_out_of_errors(apt):
    secret = apt.source.replace("http://", "http://me:hunter2@").replace("/ ./", "/token123/ ./")
    (apt.etc / "sources.list.d/secret.list").write_text(secret)
    said = refusal(look_up, "absent")
    assert "could not be fetched" in said and "hunter2" not in said and "token123" not in said
    assert "hunter2" not in repr(look_up("extra"))


@pytest.mark.parametrize(
    ("said", "passed_on"),
    [
        ("http://me:hun/t@r2@a.test:81/token/x 404 [IP: 10.0.0.1 81]", "http://a.test:81 404"),
        ("for https://a.test?key=token [down]", "for https://a.test [down]"),
        ("store:/home/me/lists/a.test_token_Packages is bad", "store:… is bad"),
        ("Could not connect to a.test:80 (10.0.0.1). - refused", "Could not connect to a.test:80. - refused"),
        ("a : Depends: b (>= 1.2), /usr/bin/c", "a : Depends: b (>= 1.2), /usr/bin/c"),
    ],
)
def test_a_manager_s_words_are_passed_on_without_logins_paths_or_addresses(said, passed_on):
    assert brief(said) == passed_on


def test_a_list_that_hides_a_file_s_size_is_refused(apt):
    apt._paragraphs["extra_1.0.deb"] = apt._paragraphs["extra_1.0.deb"].replace("\nSize: ", "\nSize: +")
    apt.publish()
    assert "lacks a strong checksum, a size" in refusal(look_up, "extra")


def test_a_damaged_archive_leaves_no_layer(apt):
    control = "Package: cut\nVersion: 1\nArchitecture: all\nDescription: cut short\n"
    apt._offer("cut_1.deb", control, deb_of(control, {"usr/share/cut": "x" * 50_000})[:-30_000])
    with pytest.raises(ContainmentError, match="may be damaged"):
        files_of(manager(Apt), look_up("cut"))
    assert [path.name[:4] for path in cache.packages_directory().iterdir()] == ["apt-"]


def test_both_formats_of_sources_are_read(apt):
    key = "".join(f" {line or '.'}\n" for line in apt.key.public.read_text().splitlines())
    (apt.etc / "sources.list").write_text("# deb http://off.test/ a b\ndeb-src http://source.test/ a b\n")
    (apt.etc / "sources.list.d/old.list.save").write_text("deb http://saved.test/ a b\n")
    (apt.etc / "sources.list.d/new.sources").write_text(
        f"Types: deb-src deb\n# a remark\nURIs: {apt.server.url}/\nSuites: ./\nSigned-By:\n{key}\n"
        "Enabled: no\nTypes: deb\nURIs: http://disabled.test/\nSuites: a\n"
    )
    assert look_up("extra").sources == [f"{apt.server.url}/ ./"]

    (apt.etc / "sources.list").write_text(
        "deb [ arch=amd64,i386 Trusted=1 ] http://a.test/ one main free # x\n"
    )
    source = read_sources(apt.etc / "sources.list", apt.root / "none")[0]
    assert source.skips_signatures and source.label == "http://a.test/ one main free"
    assert "architectures: amd64 i386\n" in source.paragraph()
