"""With an image, a package is chosen for that image, whose files are only data."""

import pytest

from containment.host.packages.apt import Apt
from tests.containers import images
from tests.packages.managing import manager, refusal
from tests.support.box import Box
from tests.support.engines import give_engine
from tests.support.repositories import AptRepository, Link, tar_of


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
    said = refusal(manager(Apt, root, is_vouched=False).look_up, "greeter")
    assert f"--allow 127.0.0.1:{theirs.server.port}" in said and said.count("plain HTTP or HTTPS") == 2
    assert not theirs.server.requests
    assert manager(Apt, root).look_up("greeter").archives

    as_person.write(settings_of(own, "ran"), root)
    assert manager(Apt, root, is_vouched=False).look_up("greeter").archives[0].version == "9.0"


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

    flags = ("--backend", backend, "--allow", f"127.0.0.1:{theirs.server.port}")
    box = Box(person, *flags, "--image", "localhost/with-apt:1")
    assert "containment request package greeter" in box.fails("apt-get install greeter")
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

    theirs.server.requests.clear()
    assert person.inside("box", "greeter").stdout == "greeter 1.0\n" and not theirs.server.requests
    said = person.sh("containment request package greeter", *flags, "--image", images.TINY, status=1).stderr
    assert "neither apt nor dnf" in said
    assert not [it for it in engine.api.containers(all=True) if "containment-packages" in it["Names"][0]]
