"""With an image, a package is chosen for that image, whose files are only data."""

import os
import socket

import pytest

from containment.host.packages.apt import Apt
from containment.host.packages.managers import PackageSystem, SourceGate
from containment.host.packages.messages import SourceAnswer
from tests.containers import images
from tests.packages.managing import age_lists, manager, refusal
from tests.support.box import Box
from tests.support.engines import give_engine
from tests.support.repositories import AptRepository, Link, tar_of
from tests.support.servers import Authority, Reply


@pytest.fixture
def repositories(person):
    """The machine's source, and the image's."""
    with AptRepository(person.root / "own") as own, AptRepository(person.root / "theirs") as theirs:
        own.add("greeter", version="9.0")
        own.mark_installed("libgreeting")
        own.give(person)
        theirs.add("greeter", Depends="libgreeting, libbase")
        for name in ("libgreeting", "libbase"):
            theirs.add(name)
        theirs.mark_installed("libbase")
        theirs.publish()
        yield own, theirs


def settings_of(repository, mark):
    return {
        "etc/apt/sources.list": f"deb [signed-by=/usr/share/keyrings/key.asc] {repository.server.url}/ ./\n",
        "usr/share/keyrings/key.asc": repository.key.public.read_text(),
        "etc/apt/apt.conf.d/hook": f'APT::Update::Pre-Invoke {{"touch {mark}";}};\n',
        "var/lib/dpkg/status": repository.status.read_text(),
    }


def test_an_image_cannot_aim_the_host_at_its_own_files_or_a_private_address(repositories, as_person):
    own, theirs = repositories
    root = as_person.root / "image"
    as_person.write(settings_of(theirs, "ran"), root)
    others = f"deb file:{own.root} ./\ndeb http://public.test?@127.0.0.1:{theirs.server.port}/ ./\n"
    as_person.write({"etc/apt/sources.list.d/others.list": others}, root)
    said = refusal(manager(Apt, root, SourceAnswer("", is_allowed=True)).look_up, "greeter")
    assert f"private address. It needs --allow 127.0.0.1:{theirs.server.port}" in said
    assert said.count("plain HTTP or HTTPS") == 2
    assert not theirs.server.requests
    assert manager(Apt, root).look_up("greeter").archives

    as_person.write(settings_of(own, "ran"), root)
    assert manager(Apt, root, SourceAnswer("")).look_up("greeter").archives[0].version == "9.0"


def test_a_host_that_only_the_image_names_is_not_even_resolved_until_it_is_allowed(tmp_path, monkeypatch):
    resolved, system = [], PackageSystem("image", tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, port: resolved.append(host) or [])
    gate = SourceGate(system, lambda host, port: SourceAnswer("", is_allowed=host == "allowed.test"))
    assert not gate.admits("https://other.test/a") and "`net other.test:443`" in gate.notes[0]
    assert gate.admits("https://allowed.test/a") and resolved == ["allowed.test"]


def test_an_image_gets_no_redirect_none_of_the_host_s_keys_and_few_sources(repositories, as_person):
    own, theirs = repositories
    root = as_person.root / "image"
    as_person.write(settings_of(theirs, "ran") | {"etc/apt/sources.list": theirs.source}, root)
    assert "could not be fetched" in refusal(manager(Apt, root).look_up, "greeter")

    as_person.write(settings_of(own, "ran"), root)
    (root / "etc/apt/sources.list").write_text(settings_of(theirs, "ran")["etc/apt/sources.list"])
    theirs.server.handle = lambda it: Reply(b"", status=302, headers={"Location": own.server.url + it.path})
    assert "302" in refusal(manager(Apt, root).look_up, "greeter") and not own.server.requests

    as_person.write({"etc/apt/sources.list": theirs.source * 201}, root)
    assert "more than 200 sources" in refusal(manager, Apt, root)


@pytest.mark.parametrize("setting", ["https::SslCert", "https::127.0.0.1::SslCert"])
def test_the_person_s_logins_go_only_to_their_own_sources(as_person, setting):
    authority = Authority(as_person.root)
    with AptRepository(as_person.root / "apt", tls=authority.context()) as apt:
        apt.add("greeter")
        os.environ["APT_CONFIG"] = apt.give(as_person).root.joinpath("apt.conf").as_posix()
        login = "machine 127.0.0.1 login me password hunter2\n"
        trust = f'Acquire::https::CaInfo "{authority.path}";\n'
        as_person.write({"auth.conf": login, "apt.conf.d/trust": trust}, apt.etc)
        assert manager(Apt).look_up("greeter") and "authorization" in apt.server.requests[0].headers

        apt.server.requests.clear()
        as_person.write({"apt.conf.d/client": f'Acquire::{setting} "/unreadable.pem";\n'}, apt.etc)
        as_person.write(settings_of(apt, "ran"), root := as_person.root / "image")
        assert manager(Apt, root).look_up("greeter").archives
        assert not any("authorization" in request.headers for request in apt.server.requests)
        age_lists(4000)
        assert "client certificate" in manager(Apt).look_up("greeter").notes[0]


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["docker", "podman"])
def test_a_package_is_chosen_for_the_image(person, repositories, request, backend):
    own, theirs = repositories
    give_engine(person, request, backend)
    engine = person.engine
    files = settings_of(theirs, mark := person.root / "ran")
    files["usr/share/keyrings/real.asc"] = files["usr/share/keyrings/key.asc"]
    files["usr/share/keyrings/key.asc"] = Link("real.asc")
    files["etc/apt/sources.list.d/host.list"] = Link(str(own.etc / "sources.list"))
    made = engine.api.create_container(images.give(engine, images.TINY), "true")
    engine.api.put_archive(made, "/", tar_of(files))
    engine.api.commit(made, "localhost/with-apt", "1")
    engine.api.remove_container(made, v=True)

    flags, source = ("--backend", backend), f"127.0.0.1:{theirs.server.port}"
    box = Box(person, *flags, "--image", "localhost/with-apt:1")
    assert "containment request package greeter" in box.fails("apt-get install greeter")
    assert f"`net {source}`" in box.fails("containment request package greeter")
    assert not theirs.server.requests
    box.host("grant", "net", source, "--yes")
    box.send("containment request package greeter && greeter && libgreeting")
    asked = box.request()
    assert asked["contents"][1:] == [
        "It brings:",
        "  libgreeting 1.0 (20.2 KiB)",
        "From:",
        f"  {theirs.server.url}/ ./",
    ]
    box.host("approve", asked["id"])
    assert box.receive().text.endswith("greeter 1.0\nlibgreeting 1.0")
    box.finish()
    assert not mark.exists() and not own.server.requests
    assert not [it for it in engine.api.containers(all=True) if "containment-image" in it["Names"][0]]
    if backend != "docker":  # the rest does not depend on the engine
        return

    theirs.server.requests.clear()
    assert person.inside("box", "greeter").stdout == "greeter 1.0\n" and not theirs.server.requests
    said = person.sh("containment request package greeter", *flags, "--image", images.TINY, status=1).stderr
    assert "neither apt nor dnf" in said
