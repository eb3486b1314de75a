"""A package's grant from the request to its end, in real sessions."""

import asyncio
import os
import resource
import shutil
import signal
import threading
from unittest import mock

import pytest

from containment.errors import ContainmentError
from containment.host.packages.stand_ins import stand_in, stand_in_names
from containment.policy.ceiling import Ceiling
from containment.policy.policy import Policy
from containment.session import control
from containment.session.hatches.packages import PackageHatch
from containment.session.messages import FreezeSession, ThawSession
from tests.support.box import Box, processes_with
from tests.support.person import CONTAINMENT, eventually
from tests.support.repositories import AptRepository, program


@pytest.fixture
def apt(person):
    with AptRepository(person.root / "apt") as apt:
        apt.add("libgreeting", {"usr/share/greeting/text": "hello\n"})
        for name in ("greeter", "welcomer"):
            files = {f"usr/bin/{name}": "#!/bin/sh\ncat /usr/share/greeting/text\n"}
            apt.add(name, files, Depends="libgreeting", Description="says [b]hello\x1b[2J")
        yield apt.give(person)


def layers(person):
    return list(person.home.glob(".cache/containment/packages/1/layer-*"))


@pytest.mark.both_users
def test_the_person_sees_all_that_comes_and_only_a_yes_downloads_it(person, apt):
    box = Box(person)
    box.fails("greeter")
    box.send("containment request package greeter && greeter")
    request = box.request()
    assert request["detail"] == "2 packages, 40.4 KiB to download, 8 KiB unpacked"
    assert request["contents"] == [
        "greeter 1.0: says [b]hello\\x1b[2J",
        "It brings:",
        "  libgreeting 1.0 (20.2 KiB)",
        "From:",
        f"  {apt.server.url}/ ./",
    ]
    assert not any("greet" in request.path for request in apt.server.requests)

    apt.add("libgreeting", {"usr/share/greeting/text": "newer\n"}, version="2.0")
    box.host("approve", request["id"])
    assert box.receive().text.endswith("Its install scripts did not run.\nhello")
    assert apt.downloads == ["greeter_1.0.deb", "libgreeting_1.0.deb"]
    assert "Read-only" in box.fails("echo changed > /usr/share/greeting/text")
    assert "is here" in box.ok("containment request package greeter")
    assert not shutil.which("greeter") and not list((apt.root / "lists").iterdir())


@pytest.mark.slow
def test_two_grants_share_a_dependency_and_each_ends_alone(person, apt):
    box = Box(person)
    first, _ = box.grant("package", "greeter"), box.grant("package", "welcomer")
    again = box.grant("package", "greeter")
    box.host("revoke", first["id"])
    assert box.ok("greeter; welcomer") == "hello\nhello"
    box.host("revoke", again["id"])
    box.fails("greeter")
    assert box.ok("welcomer") == "hello"

    box.host("grant", "package", "greeter", "--for", "1s")
    eventually(lambda: len(person.log("box", "grant-end")) == 3)
    box.fails("greeter")
    assert apt.downloads.count("greeter_1.0.deb") == 1


@pytest.mark.slow
def test_the_same_versions_come_back_after_a_kill_without_apt_or_a_network(person, apt):
    box = Box(person)
    box.host("grant", "package", "greeter")
    os.kill(box.supervisor(), signal.SIGKILL)
    box.finish()
    apt.add("greeter", {"usr/bin/greeter": program("newer")}, version="2.0")
    person.containment("prune")
    broken = {"APT_CONFIG": "/nowhere"}
    apt.server.requests.clear()
    assert person.inside("box", "greeter", env=broken).stdout == "hello\n"
    assert not apt.server.requests

    (layer,) = layers(person)
    (layer / "files/usr/share/greeting/text").write_text("")  # as after a power cut
    assert person.inside("box", "greeter").stdout == "hello\n"
    shutil.rmtree(person.home / ".cache")
    assert person.inside("box", "greeter").stdout == "hello\n"

    (person.state / "sessions/box/packages.json").write_text('{"format": 1, "packages": [{"name": 3}]}')
    assert person.inside("box", "greeter").stdout == "newer\n"


@pytest.mark.slow
def test_a_thaw_and_a_fork_keep_the_versions_and_a_new_request_takes_new_ones(person, apt):
    box = Box(person)
    box.host("grant", "package", "greeter")
    apt.add("greeter", {"usr/bin/greeter": program("newer")}, version="2.0")
    box.finish()
    box.host("fork", "--name", "copy")
    shutil.rmtree(next(person.home.glob(".cache/containment/packages/1/apt-*")))
    apt.server.requests.clear()
    assert person.inside("copy", "greeter").stdout == "hello\n"

    resumed = person.start("exec", "box", "--", "sh", "-c", "greeter; read _; greeter; read _; greeter")

    def next_line():
        print(file=resumed.stdin, flush=True)
        return resumed.stdout.readline()

    assert resumed.stdout.readline() == "hello\n"
    for message in (FreezeSession("test"), ThawSession("test")):
        control.call(person.state / "sessions/box/control.sock", message, 60)
    assert next_line() == "hello\n" and not apt.server.requests
    box.host("revoke", person.json("grants", "box")[0]["id"])
    box.host("grant", "package", "greeter")
    assert next_line() == "newer\n"


@pytest.mark.slow
def test_sessions_share_a_layer_and_prune_deletes_it_once_none_has_it(person, apt):
    starting = [person.start("run", "--grant", "package=greeter", "--", "env", "greeter") for _ in range(2)]
    for said, remarks in (process.communicate() for process in starting):
        assert said == "hello\n", remarks
    box = Box(person, "--grant", "package=greeter")
    (person.state / "sessions/box/packages.json").unlink()
    person.containment("prune")
    assert box.ok("greeter") == "hello" and len(layers(person)) == 1
    box.finish()
    person.containment("prune")
    assert not list(person.home.glob(".cache/containment/packages/1/*"))


def test_a_package_that_is_installed_is_no_request_and_stops_no_start(person, apt):
    apt.mark_installed("greeter")
    box = Box(person, "--grant", "package=greeter")
    assert "is installed already" in box.fails("containment request package greeter")
    assert "Started without" not in box.finish() and not apt.downloads


@pytest.mark.slow
@pytest.mark.parametrize("end", ["deny", "kill", "start given up"])
def test_a_download_ends_with_its_request_or_its_supervisor(person, apt, end):
    answer, asked, release = apt.server.handle, threading.Event(), threading.Event()

    def stall(request):
        if not request.path.endswith(".deb"):
            return answer(request)
        asked.set()
        release.wait(170)
        return None

    apt.server.handle = stall
    if end == "start given up":
        waiting = person.start("run", "--grant", "package=greeter", "--", "true")
    else:
        box = Box(person)
        box.send("containment request package greeter")
        waiting = person.start("approve", "box", id := box.request()["id"])
    assert asked.wait(60)
    lists = next(person.home.glob(".cache/containment/packages/1/apt-*"))
    (downloading,) = processes_with(str(lists / "apt.conf"))
    assert resource.prlimit(int(downloading), resource.RLIMIT_DATA)[1] == 4 << 30
    if end == "deny":  # meanwhile, a look-up need not wait
        assert "no package called absent" in box.host("grant", "package", "absent", status=125).stderr
        box.host("deny", id)
    else:
        os.kill(box.supervisor() if end == "kill" else waiting.pid, signal.SIGKILL)
    assert waiting.wait() != 0
    eventually(lambda: not processes_with(str(lists / "apt.conf")))
    release.set()
    assert not layers(person)

    apt.server.handle = answer
    assert person.sh("greeter", "--grant", "package=greeter").stdout == "hello\n"
    assert not list(lists.parent.glob("draft-*"))


@pytest.mark.parametrize(
    ("flags", "why"),
    [(["--offline"], "allows no package grant"), (["--deny", "{host}"], "is denied")],
)
def test_a_source_that_the_session_may_not_reach_is_not_contacted(person, apt, flags, why):
    flags = [flag.format(host=f"127.0.0.1:{apt.server.port}") for flag in flags]
    said = person.sh("containment request package greeter", *flags, status=1).stderr
    assert why in said and not apt.server.requests


def test_a_flood_of_names_is_refused_for_a_while_but_stops_no_standing_grant(tmp_path):
    context = mock.Mock()
    context.locked.folder.packages, context.registry.clock.return_value = tmp_path / "none", 0

    async def flood():
        hatch = PackageHatch(context)
        hatch._run = mock.AsyncMock(side_effect=ContainmentError("unknown"))

        async def answers(count, is_standing=False):
            asking = (hatch.propose(f"name{number}", is_standing=is_standing) for number in range(count))
            return [error.cause for error in await asyncio.gather(*asking, return_exceptions=True)]

        for _ in range(5):
            assert await answers(9) == ["unknown"] * 8 + ["8 packages are being looked up."]
        assert await answers(1) == ["This session has looked up 40 packages within 10m."]
        assert await answers(1, is_standing=True) == ["unknown"]
        context.registry.clock.return_value = 600
        assert await answers(1) == ["unknown"]

    asyncio.run(flood())


def test_no_stand_in_makes_the_system_look_like_another(monkeypatch):
    monkeypatch.setattr(os.path, "exists", lambda path: path == "/usr/bin/dnf")
    assert stand_in_names(Policy()) == ["dnf", "sudo"]
    assert stand_in_names(Policy(image="any")) == ["apt", "apt-get", "dnf", "sudo"]


def test_root_of_a_user_namespace_gets_a_package(person, apt):
    run = ("run", "--grant", "package=greeter", "--", "sh", "-c", "greeter")
    assert person.call("unshare", "--map-root-user", *CONTAINMENT, *run).stdout == "hello\n"


def test_the_stand_in_names_a_team_s_policy_as_text(person):
    ceiling = Ceiling(file="policy.toml", contact="it's $(touch ran)", limits={"hatches.kinds": frozenset()})
    person.write({"apt": stand_in(Policy(hatches=frozenset(), ceiling=ceiling))})
    assert "it's $(touch ran)" in person.call("sh", "apt", "install", "jq", status=1).stderr
    assert not (person.repository / "ran").exists()


def test_installing_inside_explains_how_to_ask(person):
    box = Box(person)
    for command in (
        "apt install figlet",
        "apt-get -o Dpkg::Use-Pty=0 install -y figlet=2.2 jq",
        "sudo apt-get update && sudo -E DEBIAN_FRONTEND=noninteractive /usr/bin/apt-get install figlet",
        "dnf -y install figlet",
        "sudo -u root yum install figlet",
    ):
        said = box.sh(command)
        assert said.status == 1 and "  containment request package figlet --reason" in said.text, command
    assert "has no root" in box.fails("sudo touch made") and "has no root" in box.fails("sudo")
    assert "read-only" in box.fails("apt-get remove git")
    assert "has no package lists" in box.sh("apt search figlet").text
    assert box.ok("apt-get --version").startswith("apt ")


@pytest.mark.parametrize("flags", [["--level", "hardened"], ["--backend", "landlock"]])
def test_a_session_that_cannot_ask_says_so(person, apt, flags):
    said = person.sh("apt install greeter; containment request package greeter", *flags, status=1).stderr
    assert "cannot be given a system package" in said and "request package greeter" not in said
    assert "not granted" in said and not apt.server.requests
