"""What a service cannot reach, use up or leave behind, on a real Docker and a real rootless Podman."""

# ruff: noqa: F811

import base64
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.policy.compose.spec import ServiceFile, ServiceSpec, ServiceTmpfs, ServiceVolume
from containment.sandbox.services.config import ServiceConfig
from containment.sandbox.services.messages import DriverSettings, ServiceImage
from tests.containers.images import BASE, give_tiny_with
from tests.support import engines
from tests.support.box import Box
from tests.support.person import PROJECT, eventually
from tests.support.services import EVALUATOR_PORT, evaluator, left_in, open_services  # noqa: F401

heavy = pytest.mark.heavy
on_docker = pytest.mark.parametrize("open_services", ["docker"], indirect=True)
SETTINGS = DriverSettings("bwrap", "", "", 1 << 30, 100, None, 1 << 30)


@pytest.mark.parametrize(
    ("fields", "declared", "why"),
    [
        ({"volumes": (ServiceVolume("/a,type=bind,source=/"),)}, {}, "cannot be the place of a volume"),
        ({"tmpfs": (ServiceTmpfs("/a:size=1t"),)}, {}, "cannot be the place of a volume"),
        ({}, {"Volumes": {"/a,source=theirs": {}}}, "cannot be the place of a volume"),
        ({}, {"Volumes": {"/proc/1": {}}}, "cannot be the place of a volume"),
        ({}, {"Volumes": {"/..": {}}}, "cannot be the place of a volume"),
        ({}, {"Volumes": {f"/{n}": {} for n in range(9)}}, "more than 8 volumes"),
        ({}, {"Env": ["SECRET"]}, "takes the variable SECRET from the host"),
        ({"entrypoint": ("/sbin/init",)}, {}, "starts systemd"),
        ({"entrypoint": ()}, {}, "has a command"),
    ],
)
def test_what_an_engine_would_misread_is_refused(fields, declared, why):
    image = {"Id": "id", "Config": {"Cmd": ["server"], "Volumes": {"data/": {}}, "Env": ["A="]}}
    assert ServiceConfig(ServiceSpec("db", BASE), image, SETTINGS).volumes == [ServiceVolume("/data")]
    with pytest.raises(ContainmentError, match=why):
        ServiceConfig(
            ServiceSpec("db", BASE, **fields), image | {"Config": image["Config"] | declared}, SETTINGS
        )


@heavy
def test_a_service_has_no_way_out_and_nothing_of_the_hosts(open_services, as_person, request):
    if open_services.backend == "podman":  # as on RHEL, whose subscription it gives to every container
        home, settings = open_services.engine.folder / "home", ".config/containers/mounts.conf"
        as_person.write({"secrets/key": "made-up", settings: f"{home}/secrets:/run/secrets\n"}, home)
        request.addfinalizer((home / settings).unlink)
    ours, theirs = open_services("ours"), open_services("theirs")
    ours.start(evaluator("app", files=(ServiceFile("/run/secrets/own", "text"),)))
    ours.start(evaluator("peer"))
    theirs.start(evaluator("other"))
    theirs.evaluate("other", "kept = socket.create_server(('', 7001)); Path('/data/theirs').touch()")

    def run(code):
        return ours.evaluate("app", code)

    # Its only route leads to its peer, so no address of the engine, the host or the world is in reach.
    routes = [line.split() for line in run("Path('/proc/net/route').read_text()").splitlines()[1:]]
    assert [(route[1], route[2], route[7]) for route in routes] == [("0300D50A", "00000000", "FFFFFFFF")]
    assert run("[name for _, name in socket.if_nameindex() if name.startswith('eth')]") == [routes[0][0]]
    reach = "socket.create_connection(({!r}, {}), 5).close()".format
    address = theirs.evaluate("other", "socket.gethostbyname('other')")
    assert theirs.evaluate("other", reach(address, 7001)) is None and run(reach("peer", 7000)) is None
    assert run(reach(address, 7001)) == "ConnectionRefusedError" and run(reach("other", 7001)) == "gaierror"
    assert set(run("Path('/etc/hosts').read_text().split()[1::2]")) == {"localhost", "app", "peer"}
    assert run("Path('/etc/resolv.conf').read_text()") in ("", "FileNotFoundError")
    assert run("os.listdir('/data')") == []

    status = dict(line.split(":\t") for line in run("Path('/proc/self/status').read_text()").splitlines())
    assert (status["CapBnd"], status["NoNewPrivs"], status["Seccomp"]) == ("00000000000004eb", "1", "2")
    assert run("os.listdir('/run/secrets')") == ["own"]
    assert run("'root' in os.listdir('/proc/self'), os.listdir('/proc/1')") == [True, []]
    assert run("any(' /proc/keys ' in it for it in open('/proc/self/mountinfo'))")
    lower = "import resource; resource.prlimit({}, resource.RLIMIT_NOFILE, (99, 99)) and None".format
    assert (run(lower("os.getpid()")), run(lower(1))) == (None, "PermissionError")
    assert run("[os.kill(1, number) for number in (2, 9, 15, 19)]") == [None] * 4  # all without effect
    assert run("[p for p in Path('/run').rglob('*') if p.is_socket()]") == []
    for container in open_services.engine.api.containers():
        assert not [port for port in container["Ports"] or () if port.get("PublicPort")]


# Its first thread ends, after which the process's own status shows no memory.
_WITHOUT_FIRST_THREAD = """
import ctypes, threading, time
def grow():
    while "RssAnon" in Path("/proc/self/status").read_text():
        time.sleep(0.01)
    kept = b"x" * (300 << 20)
    time.sleep(100)
if not os.fork():
    threading.Thread(target=grow).start()
    ctypes.CDLL(None).syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)
os._exit(os.wait()[1])
"""


@heavy
def test_a_service_is_stopped_at_each_limit(open_services):
    services = open_services(memory=100 << 20, pids=40, disk=20 << 20)
    floods = {
        "memory": _WITHOUT_FIRST_THREAD,
        "volume": "Path('/data/f').write_bytes(b'x' * (30 << 20))",
        "layer": "Path('/f').write_bytes(b'x' * (30 << 20))",
        "threads": "from threading import *; [Thread(target=Event().wait).start() for _ in range(80)]",
    }
    for starting in [services.begin(services.runner.start(evaluator(name))) for name in floods]:
        starting.result(120)
    assert services.evaluate("memory", "len(b'x' * (20 << 20))") == 20 << 20
    assert services.evaluate("volume", "Path('/data/f').write_bytes(b'x' * (5 << 20))") == 5 << 20
    answers = {}
    for name, code in floods.items():
        with services.dial(name, EVALUATOR_PORT) as stream, contextlib.suppress(ConnectionResetError):
            stream.sendall(json.dumps(code).encode() + b"\n")
            answers[name] = stream.recv(100)
    eventually(lambda: {"memory", "volume", "layer"} <= services.ended.keys())
    assert "memory limit" in services.ended["memory"]
    assert all("not saved: its files outgrew 20" in services.ended[name] for name in ("volume", "layer"))
    if answers.get("threads") != b'"RuntimeError"':  # an engine without cgroups
        assert "limit of 40 processes" in eventually(lambda: services.ended.get("threads"))
    services.close()
    assert sum(path.stat().st_size for path in services.data.iterdir()) < 1 << 20


@heavy
def test_links_in_an_image_lead_nowhere_on_the_host(open_services, as_person):
    """They are where a volume is mounted, and where a config is written."""
    host, root = as_person.root / "host", as_person.root / "image"
    as_person.write({"secret": "", "config": "the host's"}, host)
    (root / str(host)[1:]).mkdir(parents=True)
    for name, target in (("volume", host), ("config", host / "config"), ("folder", f"../../../../..{host}")):
        (root / name).symlink_to(target)
    image = give_tiny_with(open_services.engine, "links", root, ["VOLUME /volume"])
    files = ServiceFile("/config", "ours\n"), ServiceFile("/folder/new", "ours\n")
    script = "[ -d /volume/ ] && [ ! -e /volume/secret ] && echo > /volume/made"
    services = open_services()
    services.start(
        ServiceSpec("app", image, ("sh", "-c", script), files=files), "service_completed_successfully"
    )
    assert {path.name: path.read_text() for path in host.iterdir()} == {"secret": "", "config": "the host's"}


def driver_of(supervisor):
    children = (path.read_text().split() for path in Path(f"/proc/{supervisor}/task").glob("*/children"))
    for pid in (int(each) for some in children for each in some):
        if b"services.driver" in Path(f"/proc/{pid}/cmdline").read_bytes():
            return pid
    return None


@heavy
@pytest.mark.parametrize(
    ("open_services", "moment"),
    [("docker", "holder"), ("docker", "granted"), ("podman", "service")],
    indirect=["open_services"],
)
def test_nothing_is_left_after_a_kill(open_services, as_person, moment):
    """The driver's process group is killed at this moment of a start, and in a second, the supervisor's."""
    engine, spec = open_services.engine, evaluator("app")
    service = {"image": BASE, "command": list(spec.command), "ports": ["7000:7000"]}
    as_person.commit({"compose.yaml": json.dumps({"services": {"app": service}})})
    box = Box(as_person)
    for victim in (driver_of, lambda supervisor: supervisor):
        granting = as_person.start("grant", "box", "service", "app", "--for", "5m", "--yes")
        if moment == "granted":
            assert granting.wait() == 0, granting.stderr.read()
        else:
            eventually(lambda: any(f"-{moment}" in name[21:] for name in engine.containers()))
        group = os.getpgid(victim(box.supervisor()))
        assert group != os.getpgrp()
        os.killpg(group, signal.SIGKILL)
        granting.wait()
        eventually(lambda: not left_in(engine))
        if victim is driver_of:
            eventually(lambda: not as_person.json("grants", "box"))
    assert moment != "granted" or "is lost" in as_person.log("box", "notice")[0]["text"]


_REGISTRY = """
import gzip, hashlib, http.server, json, os
KIND = "application/vnd.docker."
def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()
def link(kind, content):
    return {"mediaType": KIND + kind, "size": len(content), "digest": digest(content)}
layer = gzip.compress(bytes(1024))
config = json.dumps({
    "architecture": {"x86_64": "amd64"}.get(os.uname().machine, "arm64"), "os": "linux",
    "config": {"ExposedPorts": {"81/tcp": {}, "82/udp": {}}},
    "rootfs": {"type": "layers", "diff_ids": [digest(bytes(1024))]},
}).encode()
manifest = json.dumps({
    "schemaVersion": 2, "mediaType": KIND + "distribution.manifest.v2+json",
    "config": link("container.image.v1+json", config), "layers": [link("image.rootfs.diff.tar.gzip", layer)],
}).encode()
public = {"1": manifest} | {digest(each): each for each in (manifest, config, layer)}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.headers["Authorization"], flush=True)
        body = public.get(self.path.rpartition("/")[2], b"") if "/public/" in self.path else b""
        body = b'{"token": "anybody"}' if self.path.startswith("/token") else body
        self.send_response(200 if body else 401)
        self.send_header("WWW-Authenticate", 'Bearer realm="http://127.0.0.1:5000/token"')
        self.send_header("Content-Type", KIND + "distribution.manifest.v2+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))
    do_HEAD = do_GET
    def log_message(self, *_):
        pass
server = http.server.HTTPServer(("127.0.0.1", 5000), Handler)
print(flush=True)
server.serve_forever()
"""


@pytest.fixture(params=["docker", "podman"])
def registry(request):
    """A registry that wants a login, on the loopback of an engine's own network. It prints each one."""
    engine = engines.engine_for(request.param, request)
    with engine.start_in_network(sys.executable, "-c", _REGISTRY) as server:
        server.stdout.readline()
        yield server
        server.kill()


@heavy
@pytest.mark.parametrize(("registry", "open_services"), [("docker",) * 2, ("podman",) * 2], indirect=True)
def test_a_pull_sends_none_of_the_persons_logins(registry, open_services, as_person):
    engine, services = open_services.engine, open_services()
    public, private = "127.0.0.1:5000/public:1", "127.0.0.1:5000/private:1"
    stored = json.dumps({"auths": {"127.0.0.1:5000": {"auth": base64.b64encode(b"person:made-up").decode()}}})
    files = dict.fromkeys((".docker/config.json", ".config/containers/auth.json"), stored)
    homes = [as_person.home] + [engine.folder / "home"] * (open_services.backend == "podman")
    with contextlib.ExitStack() as undo:
        for home in homes:
            as_person.write(files, home)
            for name in files:
                undo.callback((home / name).unlink)
        assert services.do(services.runner.image(public)) == ServiceImage(None, (), "127.0.0.1:5000")
        services.do(services.runner.pull(public))
        undo.callback(engine.api.remove_image, public)
        assert services.do(services.runner.image(public)).ports == (81,)
        with pytest.raises(ContainmentError, match=r"(?s)could not pull.*None of your logins is used"):
            services.do(services.runner.pull(private))
        engine.api.pull(public, auth_config={"username": "control", "password": "x"})
    seen = list(iter(registry.stdout.readline, f"Basic {base64.b64encode(b'control:x').decode()}\n"))
    assert set(seen) == {"None\n", "Bearer anybody\n"}


@heavy
@on_docker
def test_verify_finds_the_walls_and_leaves_no_image(open_services, as_person):
    before = open_services.engine.api.images(quiet=True)
    report = json.loads(as_person.containment("verify", "--json", "--only=services").stdout)
    assert len(report["probes"]) == 10
    assert [probe for probe in report["probes"] if probe["verdict"] != "blocked"] == []
    ours = [
        tag for it in open_services.engine.api.images() for tag in it["RepoTags"] or () if "verify" in tag
    ]
    assert before and not ours


_WEAKENING = """
import os
from containment.sandbox.services import config
config.CAPABILITIES += ("MKNOD", "SYS_PTRACE")
config.HOLDER_PROCESS = "/proc/none"
config.ServiceConfig._environment = lambda *_: dict(os.environ)
"""


@heavy
@on_docker
def test_verify_notices_a_missing_wall(open_services, as_person):
    as_person.write({"sitecustomize.py": _WEAKENING}, as_person.root / "site")
    as_person.environment["PYTHONPATH"] = f"{as_person.root / 'site'}:{PROJECT}"
    report = json.loads(as_person.containment("verify", "--json", "--only=services", status=1).stdout)
    breaches = {probe["name"] for probe in report["probes"] if probe["verdict"] == "breach"}
    assert breaches == {"service-device", "service-holder", "service-environment"}
