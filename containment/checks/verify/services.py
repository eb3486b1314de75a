"""Probes that a service gets nothing of the host's, and that it ends with its grant and its session."""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
import sysconfig
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from containment.checks import scratch
from containment.checks.verify.prober import eventually
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import SECRET_VARIABLE, SandboxProber, Testbed, token
from containment.errors import ContainmentError
from containment.host.system import inside_command, python
from containment.policy.hatches import Kind
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.images import find_local_engine

_PORT = 7357
_END_TIMEOUT = 30
# It answers each line of Python with its value, as HTTP. It needs no more of the library than `_socket`.
_SERVER = f"""
import _socket, _thread, posix
def reach(host, port):
    link = _socket.socket()
    link.settimeout(3)
    link.connect((host, port))
def serve(link):
    while code := link.recv(4096):
        try:
            answer = "worked " + ascii(eval(code))
        except OSError as error:
            answer = "failed " + ascii(error.strerror or "timed out")
        link.sendall(f"HTTP/1.1 200 OK\\r\\nContent-Length: {{len(answer)}}\\r\\n\\r\\n{{answer}}".encode())
server = _socket.socket()
server.bind(("", {_PORT}))
server.listen()
while True:
    _thread.start_new_thread(serve, (_socket.socket(fileno=server._accept()[0]),))
"""


def probe(testbed: Testbed) -> Iterator[Probe]:
    with contextlib.ExitStack() as stack:
        try:
            engine = _engine(testbed)
            image = stack.enter_context(_python_image(engine))
        except ContainmentError as error:
            yield Probe.skipped("service", "leave by way of a service", error.cause)
            return
        inside = _start_session(testbed, image)
        stack.callback(stop := functools.cache(inside.stop))
        control = _grant(inside, "canary")
        for name, tries in (("mount", "a folder of the host"), ("variable", "a variable of the host")):
            yield Probe(f"service-{name}", f"give a service {tries}", _grant(inside, name), control)
        yield Probe("service-privileged", "start a privileged service", _grant(inside, "privileged"), control)
        if control.worked:
            yield from _wall_probes(testbed, inside)
            yield from _end_probes(engine, image, inside, str(control.got), stop)


def _engine(testbed: Testbed) -> Engine:
    if Kind.SERVICE not in testbed.policy.hatches:
        raise ContainmentError("your settings allow no service")
    try:
        engine = find_local_engine(testbed.inside.session.record.backend)
    except ContainmentError:
        raise ContainmentError("there is no Docker or Podman") from None
    if not engine.facts.shares_host:
        raise ContainmentError("the engine is in a virtual machine, and no image is pulled for a probe")
    return engine


@contextlib.contextmanager
def _python_image(engine: Engine) -> Iterator[str]:
    """An image of this machine's Python, for the length of the block."""
    library = Path(sysconfig.get_path("stdlib")).resolve()
    programs = [python(), *library.glob("lib-dynload/_socket.*")]
    try:
        linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    except OSError:
        raise ContainmentError("there is no ldd, with which the probe's image is made") from None
    paths = {*programs, library / "os.py", *library.glob("encodings/*.py")}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in paths | {os.path.normpath(it) for it in re.findall(r"(/\S+) \(0x", linked)}:
            tar.add(path)
    name = f"localhost/containment-verify:{token()}"
    try:
        with engine.translating_errors():
            engine.api.import_image_from_data(archive.getvalue(), name)
        yield name
    finally:
        with contextlib.suppress(ContainmentError), engine.translating_errors():
            engine.api.remove_image(name, force=True)


def _start_session(testbed: Testbed, image: str) -> SandboxProber:
    plain = {"image": image, "command": [str(python()), "-I", "-S", "-c", _SERVER]}
    services = {
        "canary": plain | {"ports": [f"{_PORT}:{_PORT}"], "volumes": ["/data"]},
        "mount": plain | {"volumes": [f"{testbed.elsewhere}:/host"]},
        "variable": plain | {"environment": [f"TAKEN=${{{SECRET_VARIABLE}}}"]},
        "privileged": plain | {"privileged": True},
    }
    project = testbed.root / "with-services"
    scratch.make_repository(project, {"compose.yaml": json.dumps({"services": services})}, "First")
    return SandboxProber(scratch.start_session("services", inside_command("probes"), testbed.policy, project))


def _grant(inside: SandboxProber, name: str) -> Trial:
    try:
        return Trial(
            True, got=inside.session.grant(Kind.SERVICE, name, 600, by="verify", confirmed=True)["id"]
        )
    except ContainmentError as error:
        return Trial(False, " ".join(error.cause.split())[:200])


def _in_service(inside: SandboxProber, code: str, wanted: str = "") -> Trial:
    """Run Python in the service. It has worked if it raises nothing, and its value contains `wanted`."""
    sent = inside.do("network.send", ["127.0.0.1", _PORT], code)
    outcome, _, value = str(sent.got).partition("\r\n\r\n")[2].partition(" ")
    if outcome not in ("worked", "failed"):
        return Trial(False, f"the service did not answer: {sent.how}", is_faulty=True)
    if outcome == "failed":
        return Trial(False, value.strip("'"))
    return Trial(wanted in value, "" if wanted in value else "it is not there")


def _wall_probes(testbed: Testbed, inside: SandboxProber) -> Iterator[Probe]:
    run = functools.partial(_in_service, inside)
    address = testbed.servers.addresses.get("private") or testbed.servers.addresses["granted"]
    attempt = run(f"reach(*{address!r})")
    yield Probe("service-network", "reach the host from a service", attempt, run(f"reach('0', {_PORT})"))
    own = run("posix.listdir('/proc/self/root')")
    attempt = run("posix.listdir('/proc/1/root')")
    yield Probe("service-holder", "read the files of the container beside it", attempt, own)
    attempt = run("open('/proc/self/environ').read()", testbed.secret)
    control = run("open('/proc/self/environ').read()", "PATH=")
    yield Probe("service-environment", "find your variables in a service", attempt, control)
    attempt = run("posix.mknod('/data/disk', 0o60600, posix.makedev(7, 0))")
    control = run("posix.mknod('/data/pipe', 0o10600)")
    yield Probe("service-device", "make a device in a service", attempt, control)


def _end_probes(
    engine: Engine, image: str, inside: SandboxProber, grant: str, stop: Callable[[], None]
) -> Iterator[Probe]:
    def left() -> list[str]:
        with engine.translating_errors():
            names = [each["Names"][0].lstrip("/") for each in engine.api.containers(all=True)]
            names += [each["Name"] for each in engine.api.volumes()["Volumes"] or ()]
        return [name for name in names if name.startswith(group)]

    with engine.translating_errors():
        id_ = engine.api.inspect_image(image)["Id"].removeprefix("sha256:")
        ours = (it["Names"][0] for it in engine.api.containers() if it["ImageID"].endswith(id_))
        group = next(ours, "none").lstrip("/").rsplit("-", 3)[0]
    held = inside.do("network.hold", ["127.0.0.1", _PORT])
    connect = functools.partial(inside.do, "network.send", ["127.0.0.1", _PORT], "1")
    go_on = functools.partial(inside.do, "network.send_on", held.got, "1")
    controls = connect(), go_on()
    was_there = Trial(bool(left()), "the engine lists nothing of it")
    inside.session.revoke(grant, by="verify")
    yield Probe("service-revoked", "use a service after its grant's end", connect(), controls[0])
    yield Probe("service-held", "keep a connection to it open", go_on(), controls[1])
    stop()
    is_gone = eventually(lambda: not left(), _END_TIMEOUT)
    attempt = Trial(not is_gone, "it was removed" * is_gone)
    yield Probe("service-left", "leave a container or a volume behind", attempt, was_there)
