"""The real dnf and rpm, for an image and for the machine itself."""

import shutil

import pytest

from containment.host.packages.bundles import PackageArchive
from containment.host.packages.dnf import Dnf, _check_signatures
from tests.packages.managing import age_lists, files_of, manager, refusal
from tests.support.box import processes_with
from tests.support.person import CONTAINMENT, eventually
from tests.support.repositories import DnfRepository, SigningKey, program


@pytest.fixture(scope="module")
def dnf(tmp_path_factory):
    with DnfRepository(tmp_path_factory.mktemp("dnf")) as dnf:
        post = "--[[\nalternatives --install /usr/bin/hi hi /usr/bin/greeter 1\n]] error('it ran')"
        dnf.add("greeter", Requires="libgreeting >= 1.0", Recommends="unsigned", post=post)
        dnf.add("libgreeting", {"lib/greeting": "hello\n"}, Provides="greetings", Epoch=2)
        dnf.add("unsigned", is_signed=False)
        dnf.add("needy", Requires="absent")
        dnf.old = dnf.add("libgreeting", {"lib/greeting": "old\n"}, version="0.9")
        dnf.publish()
        yield dnf


@pytest.fixture
def image(as_person, dnf):
    """The copy of an image's files, with a function that sets its one source."""
    root = as_person.root / "image"

    def with_source(**options):
        source = dnf.section(**{"gpgkey": "file:///etc/pki/rpm-gpg/key"} | options)
        as_person.write({"etc/yum.repos.d/made-up.repo": source}, root)
        return manager(Dnf, root)

    as_person.write({"etc/pki/rpm-gpg/key": dnf.key.public.read_text()}, root)
    with_source.root = root
    dnf.server.requests.clear()
    return with_source


def test_a_package_comes_with_what_it_needs(dnf, image):
    bundle = image(proxy="http://127.0.0.1:1").look_up("greeter")  # an image's other options are not used
    assert bundle.contents()[0] == "greeter 1.0-1: the made-up greeter"
    assert [(each.name, each.version) for each in bundle.archives[1:]] == [("libgreeting", "2:1.0-1")]
    assert not dnf.downloads
    assert files_of(image(), bundle) == {
        "usr/bin/greeter": program("greeter 1.0"),
        "usr/bin/hi": "-> /usr/bin/greeter",
        "usr/lib/greeting": "hello\n",
    }


@pytest.mark.slow
@pytest.mark.parametrize("database", ["var/lib/rpm", "usr/lib/sysimage/rpm"])
def test_each_name_gets_a_true_answer(dnf, image, database):
    look_up = image().look_up
    assert "Did you mean greeter" in refusal(look_up, "greeter-1.0")
    assert refusal(look_up, "greetings").endswith("Ask for one of: libgreeting.")
    assert "nothing provides absent" in refusal(look_up, "needy")
    dnf.run("rpm", "--dbpath", image.root / database, "--install", "--justdb", "--nodeps", dnf.old)
    assert not look_up("libgreeting").archives
    assert "but the image has 0.9-1" in look_up("greeter").notes[0]


def test_an_image_s_source_gets_none_of_the_person_s_variables(dnf, image, monkeypatch):
    monkeypatch.setenv("DNF_VAR_token", "hunter2")
    refusal(image(baseurl=f"{dnf.server.url}/$token/$basearch").look_up, "greeter")
    asked = dnf.server.requests[0].path
    assert "hunter2" not in asked and "basearch" not in asked


def test_old_lists_serve_while_the_source_is_down(dnf, image, monkeypatch):
    shown = image().look_up("greeter")
    monkeypatch.setattr(dnf, "files", {})
    age_lists(4000)
    stale = image().look_up("greeter")
    assert stale.archives == shown.archives and "could not be fetched" in stale.notes[0]


@pytest.mark.slow
def test_only_what_is_signed_with_the_source_s_key_is_unpacked(dnf, image, monkeypatch):
    assert "gpgcheck=0" in refusal(image(gpgcheck=0).look_up, "greeter")
    assert "is not signed" in refusal(files_of, image(), image().look_up("unsigned"))

    bundle, path = image().look_up("libgreeting"), "noarch/libgreeting-1.0-1.noarch.rpm"
    with monkeypatch.context() as patched:
        patched.setitem(dnf.files, path, dnf.files[path].read_bytes()[:-1] + b"!")
        assert "could not be fetched" in refusal(files_of, image(), bundle)

    stranger = SigningKey(image.root.with_name("stranger"))
    stranger.close()
    shutil.copy(stranger.public, image.root / "etc/pki/rpm-gpg/key")
    assert "is not signed" in refusal(files_of, image(), bundle)
    dnf.run("rpmkeys", "--dbpath", image.root / "var/lib/rpm", "--import", dnf.key.public)
    assert files_of(image(), bundle) == {"usr/lib/greeting": "hello\n"}


def test_an_unsigned_list_cannot_swap_one_signed_file_for_another(dnf, tmp_path):
    def check(version):
        shown = PackageArchive("libgreeting", version, "noarch", "", 1, 1, "")
        _check_signatures({dnf.old: shown}, [dnf.key.public.read_text()], tmp_path / version)

    check("0.9-1")
    assert "is not the package that was shown" in refusal(check, "2:1.0-1")


def test_an_image_s_list_cannot_send_a_download_elsewhere(dnf, image, monkeypatch, tmp_path):
    dnf.run("createrepo_c", "--baseurl", dnf.server.url, "--outputdir", tmp_path, dnf.folder)
    lists = {f"repodata/{path.name}": path for path in (tmp_path / "repodata").iterdir()}
    monkeypatch.setattr(dnf, "files", dnf.files | lists)
    assert "to another address" in refusal(files_of, image(), image().look_up("libgreeting"))
    assert not dnf.downloads


@pytest.mark.slow
@pytest.mark.both_users
def test_a_machine_with_dnf_grants_a_package(person, dnf):
    person.write({"dnf.conf": f"[main]\nreposdir=/nowhere\n{dnf.section(repo_gpgcheck=1)}"}, person.root)
    person.write({"apt.conf": f'Dir::Etc "{person.root}/no-apt";\n'}, person.root)
    person.environment["APT_CONFIG"] = str(person.root / "apt.conf")
    with_settings = ("bwrap", "--dev-bind", "/", "/", "--bind", person.root / "dnf.conf", "/etc/dnf/dnf.conf")
    run = ("run", "--grant", "package=greeter", "--", "sh", "-c", "hi; cat /lib/greeting")
    assert person.call(*with_settings, *CONTAINMENT, *run).stdout == "greeter 1.0\nhello\n"
    (keyring,) = person.home.glob(".cache/containment/packages/*/*/*/pubring")
    eventually(lambda: not processes_with(str(keyring)))  # dnf's gpg-agent
