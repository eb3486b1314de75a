"""Docker over SSH: the person's ssh and its config, the two containers, and each failure's words."""

import base64
import contextlib
import hashlib
import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import pytest

from containment.cli.image import build_image
from containment.errors import ContainmentError
from containment.policy.plan import Limits, Plan
from containment.policy.policy import Policy
from containment.sandbox.base import Unavailable
from containment.sandbox.choice import backend_named, choose_backend, expected_policy, local_backend
from containment.sandbox.containers import images as engine_images
from containment.sandbox.remote.containers import StreamReader
from containment.sandbox.remote.layout import RemoteLayout, lay_out
from containment.sandbox.remote.upload import Upload
from containment.sandbox.ssh import channels
from containment.sandbox.ssh.backend import DockerOverSsh
from containment.sandbox.ssh.containers import SshContainers
from containment.sandbox.ssh.destination import SshDestination
from containment.sandbox.storage import RemoteEnded, RemoteOutOfMemory, Unreachable
from tests.containers import images
from tests.services.projects import compose, web
from tests.support.box import FETCH, Box
from tests.support.engines import engine_for
from tests.support.person import eventually
from tests.support.services import give_python
from tests.support.sshd import IMAGE, give_ssh_engine

heavy = pytest.mark.heavy


@pytest.fixture
def far(as_person, request, monkeypatch):
    """The person, whose Docker is on another machine, for the command line and for direct calls."""
    give_ssh_engine(as_person, request)
    for name, value in as_person.environment.items():
        monkeypatch.setenv(name, value)
    channels._channels_of.cache_clear()
    return as_person


def configure(person, *lines):
    """Put lines first in the person's ssh config, where they win."""
    person.ssh_config.write_text("\n".join([*lines, person.ssh_config.read_text()]))


def reach(address, monkeypatch, **settings):
    """Probe the engine with a new login."""
    channels._channels_of.cache_clear()
    monkeypatch.setenv("DOCKER_HOST", address)
    return choose_backend(Policy(**{"backend": "docker", "image": IMAGE} | settings))


def refusal(address, monkeypatch, **settings):
    with pytest.raises(Unavailable) as caught:
        reach(address, monkeypatch, **settings)
    return str(caught.value)


def add_context(person, name, address):
    meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": address, "SkipTLSVerify": False}}}
    path = f".docker/contexts/meta/{hashlib.sha256(name.encode()).hexdigest()}/meta.json"
    person.write(
        {path: json.dumps(meta), ".docker/config.json": json.dumps({"currentContext": name})}, person.home
    )


def start_containers(script, limits=Limits()):
    """A run's containers, with a shell script in place of the relay."""

    class WithScript(RemoteLayout):
        sandbox_command = ("sh", "-c", script)

    layout = WithScript(**vars(lay_out(Plan("box", (), Path("/"), {}, limits=limits, image=IMAGE), 60)))
    containers = backend_named("docker").new_containers("box")
    containers.start_helper_container(layout)
    upload = Upload(containers, IMAGE)
    upload.add_plan(Plan("box", (), Path("/"), {}), layout)
    upload.finish()
    containers.start_sandbox_container(layout)
    return containers


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(containers, container, *command):
    with contextlib.closing(containers.run(container, command)) as stream:
        return StreamReader(stream).read().decode()


@pytest.mark.parametrize(
    ("address", "arguments", "command"),
    [
        ("ssh://Big", "Big", "docker system dial-stdio"),
        ("ssh://me%40corp@[::1]:2222/", "-l me@corp -p 2222 ::1", "docker system dial-stdio"),
        ("ssh://far/run/a%20b;c", "far", "docker --host 'unix:///run/a b;c' system dial-stdio"),
    ],
)
def test_an_address_becomes_words_for_ssh(address, arguments, command):
    destination = SshDestination.of(address)
    assert (destination.arguments, destination.command) == (arguments.split(), command)


@pytest.mark.parametrize(
    "rest",
    ["", "-oProxyCommand=x", "-v@far", "me:made-up@far", "far:port", "a$(b)", "a`b`@far", "[", "far?x"],
)
def test_an_address_that_could_be_more_than_a_name_is_refused(rest):
    with pytest.raises(Unavailable, match="not valid") as caught:
        SshDestination.of(f"ssh://{rest}")
    assert "made-up" not in str(caught.value)


def test_the_address_decides_where_docker_runs_and_the_others_refuse_it(as_person, monkeypatch):
    assert not backend_named("docker").capabilities.remote
    add_context(as_person, "big", "ssh://far.test")
    assert not backend_named("docker").capabilities.remote
    monkeypatch.delenv("DOCKER_HOST")
    backend = backend_named("docker")
    assert (backend.name, backend.policy.image) == ("docker", "localhost/containment")
    assert backend.capabilities.remote
    monkeypatch.setenv("CONTAINER_HOST", "ssh://far.test")
    for name in ("gvisor", "podman"):
        with pytest.raises(Unavailable, match="only the docker backend"):
            backend_named(name).probe()


def test_a_local_docker_loads_nothing_of_the_remote_code(person):
    code = """
import sys
from containment.sandbox.choice import backend_named
backend_named("docker")
print([name for name in sys.modules if "sandbox.remote" in name or "sandbox.ssh" in name])
"""
    assert person.call(sys.executable, "-c", code).stdout == "[]\n"


def test_a_session_goes_to_another_machine_only_if_the_backend_is_named(as_person, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://far.test")
    monkeypatch.setattr(DockerOverSsh, "probe", lambda self: None)
    with pytest.raises(Unavailable, match=r"(?s)\(ssh://far.test\).*Use --backend docker"):
        choose_backend(Policy(image=IMAGE))
    assert not expected_policy(Policy(image=IMAGE)).capabilities.remote
    assert choose_backend(Policy(backend="docker")).destination == "ssh://far.test"


def test_services_and_helpers_look_for_an_engine_on_this_machine(as_person, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://far.test")
    monkeypatch.setattr(
        "containment.sandbox.containers.address._DOCKER_SOCKET", f"unix://{as_person.root}/usual"
    )
    monkeypatch.setattr("containment.sandbox.choice.FALLBACK", "docker")
    monkeypatch.setattr("containment.sandbox.choice.DEFAULT_ORDER", ("podman",))
    for find in (local_backend, lambda: engine_images.find_local_engine("docker")):
        with pytest.raises(Unavailable, match=f"nothing answers at unix://{as_person.root}/usual"):
            find()
    add_context(as_person, "here", here := f"unix://{as_person.root}/here")
    with pytest.raises(Unavailable, match=f"nothing answers at {here}"):
        engine_images.find_local_engine("docker")


_PONG = r"HTTP/1.1 200 OK\r\nApi-Version: 1.41\r\nContent-Length: 0\r\n\r\n"
_ANSWERS = {
    "a shell that never stops printing": "exec yes",
    "no HTTP": r"printf 'SSH\033[2J\n'",
    "no JSON": r"printf 'HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{'",
    "other JSON": r"printf 'HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n[1]'",
    "a flood": r"printf 'HTTP/1.1 200 OK\r\n\r\n'; exec head -c 100M /dev/zero",
    "a redirect": r"printf 'HTTP/1.1 307 Go\r\nLocation: /info\r\nContent-Length: 0\r\n\r\n'",
    "escape sequences": r"printf '\033]0;title\007' >&2",
}


def refusal_after(person, monkeypatch, answer, pong=_PONG):
    """What is said of an `ssh` that answers each ping with `pong`, and anything else by a shell command."""
    script = f"""#!/bin/sh
        [ "$1" = -Ocheck ] && exit 1
        while read -r request; do
            while read -r line && [ ${{#line}} -gt 1 ]; do :; done
            case $request in */_ping*) printf '{pong}'; {":" if pong else answer};; *) {answer}; exit;; esac
        done
    """
    person.write({"bin/ssh": script}, person.root)
    (person.root / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{person.root}/bin:{os.environ['PATH']}")
    return refusal("ssh://far.test", monkeypatch)


@pytest.mark.slow_variants
@pytest.mark.parametrize("kind", _ANSWERS)
def test_whatever_the_other_machine_answers_ends_in_a_plain_error(as_person, monkeypatch, kind):
    said = refusal_after(as_person, monkeypatch, _ANSWERS[kind], "" if "shell" in kind else _PONG)
    assert "did not reach Docker on far.test" in said and "\033" not in said


def test_podman_behind_a_docker_command_is_refused(as_person, monkeypatch):
    pong = _PONG.replace("Api-", r"Libpod-Api-Version: 4.3\r\nApi-")
    assert "is Podman" in refusal_after(as_person, monkeypatch, ":", pong)


@heavy
def test_each_failure_names_its_cause_and_fix(far, monkeypatch):
    folder = far.ssh_config.parent
    far.write({"changed": f"far {(far.engine.folder / 'key.pub').read_text()}"}, folder)
    configure(
        far,
        "Host unknown\n UserKnownHostsFile /dev/null",
        f"Host changed\n UserKnownHostsFile {folder}/changed",
        "Host closed\n Port 1",
        "Host behind\n ProxyJump closed",
    )
    for address, cause, fix in [
        ("unknown", "does not know the host key of unknown", "Run `ssh unknown` once"),
        ("changed", "host key of changed has changed", "Ask its owner"),
        ("stranger@far", "far refused your login", "ssh-add"),
        ("closed", "port 1: Connection refused", "`ssh closed docker version`"),
        ("behind", "port 1: Connection refused", "`ssh behind docker version`"),
        ("bare@far", "no `docker` on far", "Install Docker there"),
        ("outsider@far", "may not use Docker's socket", "usermod"),
        ("far/run/absent.sock", "Docker is not running on far", "systemctl start docker"),
    ]:
        said = refusal(f"ssh://{address}", monkeypatch)
        assert cause in said and fix in said
    assert "docker --host ssh://far pull absent:1" in refusal("ssh://far", monkeypatch, image="absent:1")
    assert "containment image build" in refusal("ssh://far", monkeypatch, image=None)
    assert "no runtime called 'kata'" in refusal("ssh://far", monkeypatch, runtime="kata")
    with pytest.raises(ContainmentError, match="lacks python3"):
        reach("ssh://far", monkeypatch, image=images.give(far.engine, images.TINY)).examine()
    assert "container on far" in reach("ssh://far", monkeypatch).examine().enforced
    assert not far.engine.containers() and not far.engine.api.volumes()["Volumes"]
    monkeypatch.setenv("PATH", "/nowhere")
    assert "Install OpenSSH" in refusal("ssh://far", monkeypatch)


@heavy
def test_nothing_is_forwarded_whatever_the_config_says(far, monkeypatch):
    look = "test -e /tmp/way-back && rm /tmp/way-back"
    with running("ssh-agent", "-D", "-a", path := str(far.root / "agent")):
        eventually(Path(path).exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", path)
        configure(far, "ForwardAgent yes", "RequestTTY force", "RemoteForward /tmp/way-back 127.0.0.1:1")
        reach("ssh://far", monkeypatch)
        assert far.engine.logins.read_text().splitlines()[-1] == "docker system dial-stdio"
        far.call("ssh", "-oClearAllForwardings=yes", "far", look, status=1)
        far.call("ssh", "far", look, env={"SSH_AUTH_SOCK": path})
        assert far.engine.logins.read_text().splitlines()[-1] == f"agent tty {look}"


@heavy
def test_a_jump_host_a_socket_and_a_remote_command_in_the_config(far, monkeypatch):
    configure(far, "Host Inner\n ProxyJump far\n Port 22\n RemoteCommand tmux\n ControlMaster auto")
    reach(f"ssh://person@Inner{far.engine.socket}", monkeypatch)
    assert far.engine.logins.read_text().endswith(f"--host {far.engine.address} system dial-stdio\n")


@heavy
def test_the_persons_master_is_used_until_it_goes_silent(far, monkeypatch):
    configure(far, f"ControlPath {far.root}/master")
    with running("ssh", "-MN", "far") as master:
        eventually((far.root / "master").exists)
        reach("ssh://far", monkeypatch)
        assert far.link.connections == 1
        far.link.swallow()
        far.link.mend()
        reach("ssh://far", monkeypatch)
        assert far.link.connections == 2 and master.poll() is None


@heavy
def test_an_ended_container_tells_why_and_a_cut_is_no_end(far):
    wait = "until [ -e /tmp/go ]; do sleep 0.05; done; . /tmp/go"
    for script, kind, words in [
        ("exit 124", RemoteEnded, "nobody reconnected"),
        ("exec python3 -c 'b\"x\" * (200 << 20)'", RemoteOutOfMemory, "out of memory"),
        (None, RemoteEnded, "removed from outside"),
    ]:
        containers = start_containers(wait, Limits(memory=64 << 20))
        name = containers.address["name"]
        assert containers.why_ended("sandbox") is None
        if script:
            output_of(containers, "sandbox", "sh", "-c", 'echo "$0" > /tmp/a; mv /tmp/a /tmp/go', script)
        else:
            far.engine.api.remove_container(name, force=True)
        eventually(lambda name=name: name not in far.engine.containers())
        ended = containers.why_ended("sandbox")
        assert type(ended) is kind and words in ended.cause
        assert output_of(containers, "sandbox", "echo") == ""
        assert output_of(containers, "helper", "echo", "here") == "here\n"
    far.engine.api.remove_container(f"{name}-helper", force=True)  # which leaves its volume
    far.link.cut()
    with pytest.raises(Unreachable):
        eventually(lambda: not containers.why_ended("helper"))
    far.link.mend()
    SshContainers(containers.address).remove()
    assert not far.engine.api.volumes({"label": f"containment.container={name}-helper"})["Volumes"]


@heavy
def test_a_session_takes_one_login_and_the_engine_learns_nothing_of_it(far):
    box = Box(far, *far.flags, "--env", "SECRET_NAME=made-up-value", "--memory", "512M")
    assert box.ok("echo $SECRET_NAME | tee made") == "made-up-value"
    assert far.link.connections == 1
    names = far.engine.containers()
    assert len(names) == 2
    for name in names:
        found = far.engine.api.inspect_container(name)
        host = found["HostConfig"]
        assert "SECRET_NAME" not in json.dumps(found) and not found["Config"]["User"].startswith("0")
        assert (host["NetworkMode"], host["LogConfig"]["Type"], host["CapDrop"]) == ("none", "none", ["ALL"])
        assert host["Memory"] == (0 if name.endswith("-helper") else 512 << 20)
    box.fails("ls /storage")
    box.finish()
    eventually(lambda: not far.engine.containers() and not far.link.open_connections)
    assert not far.engine.api.volumes()["Volumes"]
    assert "+made-up-value" in box.host("diff").stdout


@heavy
def test_an_image_is_built_there_without_the_persons_logins(far, monkeypatch):
    login = base64.b64encode(b"me:made-up").decode()
    settings = {
        "auths": {"registry.test": {"auth": login}},
        "proxies": {"default": {"httpProxy": "http://p.test"}},
    }
    far.write({".docker/config.json": json.dumps(settings)}, far.home)
    pieces, send = [], HTTPConnection.send
    monkeypatch.setattr(HTTPConnection, "send", lambda self, data: pieces.append(data) or send(self, data))
    build_image(None, IMAGE, [], "built:1")
    sent = b"".join(pieces).lower()
    assert b"/build?" in sent and b"x-registry" not in sent and b"p.test" not in sent
    assert "built:1" in [each["name"] for each in far.json("image", "ls")]
    assert "Removed 0" in far.containment("image", "prune").stdout


@heavy
def test_with_nobody_connected_docker_removes_it_all(far):
    far.configure('remote.reconnect_timeout = "5s"')
    Box(far, *far.flags)
    assert far.engine.api.volumes()["Volumes"]
    far.link.cut()
    eventually(lambda: not far.engine.containers() and not far.engine.api.volumes()["Volumes"])


@heavy
def test_a_runtime_is_used_there(far):
    far.configure('runtime = "runsc"')
    far.sh("uname -r > made", *far.flags, "--name", "box")
    assert "+4.4.0\n" in far.containment("diff", "box").stdout  # the release that gVisor claims


@heavy
def test_a_service_runs_on_the_local_contexts_engine(person, request):
    here = engine_for("docker", request)
    person.write({"compose.yaml": compose(api=web(give_python(here), "api"))})
    add_context(person, "here", here.address)
    give_ssh_engine(person, request)
    box = Box(person, *person.flags)
    box.grant("service", "api")
    assert "I am api" in box.ok(f"{FETCH} http://api:8000")
    assert here.containers() and len(person.engine.containers()) == 2
    box.finish()
