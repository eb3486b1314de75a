"""Services on a real Docker and a real rootless Podman: starting, reaching, stopping, and their data."""

# ruff: noqa: F811

import json
import socket
import struct

import pytest

from containment.errors import ContainmentError
from containment.host.config import BUILT_IMAGE
from containment.policy.compose.spec import (
    ServiceFile,
    ServiceHealthCheck,
    ServiceSpec,
    ServiceTmpfs,
    ServiceVolume,
)
from containment.sandbox.containers.engine import Engine
from tests.containers.images import BASE
from tests.support.person import eventually
from tests.support.services import Services, evaluator, give_postgres, left_in, open_services  # noqa: F401

heavy = pytest.mark.heavy
on_docker = pytest.mark.parametrize("open_services", ["docker"], indirect=True)


def job(name, script, **fields):
    return ServiceSpec(name, BASE, ("sh", "-c", script), **fields)


def test_with_no_engine_the_error_says_how_to_get_each(as_person):
    services = Services(as_person.root / "session", "bwrap")
    with pytest.raises(ContainmentError, match="Services need Docker or Podman") as failure:
        services.do(services.runner.engine())
    services.close()
    assert "Install Docker" in failure.value.fix and "Install Podman" in failure.value.fix


@heavy
def test_postgres_starts_as_root_asks_for_its_password_and_keeps_its_data(open_services):
    image = give_postgres(open_services.engine)
    variables = {"POSTGRES_PASSWORD": "made-up", "POSTGRES_DB": "shop"}
    check = ServiceHealthCheck(("CMD-SHELL", "pg_isready -U postgres"))
    database = ServiceSpec("db", image, environment=variables, healthcheck=check)

    def run_sql(services, text):
        command = "psql", "-h", "db", "-U", "postgres", "-v", "ON_ERROR_STOP=1", "-c", text, "shop"
        client = ServiceSpec("client", image, command, environment={"PGPASSWORD": "made-up"})
        services.start(client, "service_completed_successfully")

    first = open_services()
    assert first.do(first.runner.engine()) == open_services.backend
    assert first.do(first.runner.image(image)).ports == (5432,)
    first.start(database, "service_healthy")
    with first.dial("db", 5432) as stream:
        hello = b"\0\3\0\0user\0postgres\0\0"
        stream.sendall(struct.pack(">I", len(hello) + 4) + hello)
        assert b"SCRAM" in stream.recv(100)  # on 127.0.0.1 it would trust anybody
    run_sql(first, "create table kept (n int)")
    first.close()
    assert left_in(open_services.engine) == [] and not first.ended and not first.notices

    resumed = open_services()
    resumed.start(database, "service_healthy")
    run_sql(resumed, "select * from kept")


@heavy
def test_a_spec_is_run_as_written_and_services_reach_each_other_by_name(open_services):
    services, shared = open_services(), ServiceVolume("/shared", "shared")
    services.start(evaluator("first", volumes=(shared,)))
    second = evaluator(
        "Second",
        environment={"GREETING": "a b=$HOME"},
        user="12:34",
        working_dir="/usr",
        hostname="other",
        aliases=("cache.internal",),
        volumes=(ServiceVolume("/shared", "shared", read_only=True),),
        tmpfs=(ServiceTmpfs("/fast", 1 << 20),),
        files=(ServiceFile("/etc/app/settings", "é\n", 0o440, 12, 56),),
    )
    services.start(second)
    services.start(second)  # as for a second grant
    seen = "os.environ['GREETING'], os.environ['FROM_IMAGE'], os.getuid(), os.getcwd(), socket.gethostname()"
    assert services.evaluate("Second", seen) == ["a b=$HOME", "yes", 12, "/usr", "other"]
    file = "p = Path('/etc/app/settings'); p.read_text('utf-8'), p.stat().st_mode & 0o777, p.stat().st_gid"
    assert services.evaluate("Second", file) == ["é\n", 0o440, 56]
    assert services.evaluate("Second", "Path('/fast/f').write_bytes(bytes(1000))") == 1000
    assert services.evaluate("Second", "Path('/fast/f').write_bytes(bytes(2 << 20))") == "OSError"
    assert services.evaluate("first", "Path('/shared/f').write_text('both')") == 4
    assert services.evaluate("Second", "Path('/shared/f').read_text()") == "both"
    assert services.evaluate("Second", "Path('/shared/g').touch()") == "OSError"

    # Both listen on the same port, and the first was started before the second existed.
    ask = (
        "s = socket.create_connection(({!r}, 7000)); s.send(b'\"os.getuid()\"\\n'); s.recv(9).decode()".format
    )
    assert [services.evaluate("first", ask(name)) for name in ("second", "cache.internal")] == ["12", "12"]
    assert services.evaluate("Second", ask("first")) == "0"
    with pytest.raises(ConnectionRefusedError):
        services.dial("first", 7001)
    with pytest.raises(ContainmentError, match="running with other settings"):
        services.start(evaluator("first"))

    with services.dial("Second", 7000):  # keeps its old network namespace alive
        services.stop("Second")
        eventually(lambda: services.evaluate("first", ask("second")) == "gaierror")
        services.start(second)
        assert services.evaluate("first", ask("second")) == "12"
    assert not services.ended


@heavy
@on_docker
def test_data_comes_back_as_it_was_and_a_damaged_archive_is_set_aside(open_services):
    services, spec = open_services(), evaluator("app", volumes=(ServiceVolume("/usr/lib/seeded", "files"),))
    services.start(spec)
    services.evaluate(
        "app",
        "os.chdir('/data'); os.mkdir('d'); Path('d/f').write_bytes(bytes(range(256)) * 4000); "
        "os.link('d/f', 'h');"
        "os.symlink('/etc/passwd', 'link'); os.chown('d/f', 7, 8); os.chmod('d', 0o700); os.chown('.', 9, 9);"
        "open(b'\\xff', 'w').close()",
    )
    listing = (
        "sorted((os.fsencode(p).hex(), *p.lstat()[3:6], p.lstat().st_mode, p.is_file() and p.stat().st_size)"
        " for p in [Path('/data'), *Path('/data').rglob('*')])"
    )
    before = services.evaluate("app", listing)
    services.stop("app")
    services.start(spec)  # at once, while it is being saved
    assert len(before) == 6 and services.evaluate("app", listing) == before
    services.close()
    assert {path.suffix for path in services.data.iterdir()} == {".tar"}

    archive = max(services.data.iterdir(), key=lambda path: path.stat().st_size)
    archive.write_bytes(archive.read_bytes()[:500_000])
    resumed = open_services()
    resumed.start(spec)
    assert resumed.evaluate("app", "os.listdir('/data')") == []
    assert "app's /data is damaged" in resumed.notices[0] and archive.with_suffix(".damaged").exists()


@heavy
@on_docker
def test_a_failed_start_says_why_and_saves_nothing(open_services):
    services = open_services()
    with pytest.raises(ContainmentError, match=r"(?s)exited with status 3.*no password") as failure:
        services.start(
            evaluator("app", command=("sh", "-c", r"echo > /data/half; echo 'no password\033[2J'; exit 3"))
        )
    assert "\x1b" not in str(failure.value)
    check = ServiceHealthCheck(("CMD-SHELL", "echo still sick; exit 1"), interval=0.1, retries=2)
    with pytest.raises(ContainmentError, match=r"(?s)was not healthy.*still sick"):
        services.start(evaluator("app", healthcheck=check))
    with pytest.raises(
        ContainmentError, match=r"(?s)service app did not start.*missing-program.*Compose file"
    ):
        services.start(evaluator("app", command=("missing-program",)))
    with pytest.raises(ContainmentError, match="has no image localhost/absent:1"):
        services.start(ServiceSpec("app", "localhost/absent:1"))
    services.close()
    assert not services.data.exists() and not services.ended


@heavy
@on_docker
def test_a_service_that_dies_is_reported_and_a_job_that_completes_is_not(open_services):
    services = open_services()
    services.start(job("migrate", "true"))
    with pytest.raises(ContainmentError, match="exited with status 4"):
        services.start(job("seed", "exit 4"), "service_completed_successfully")
    services.start(evaluator("app"))
    with services.dial("app", 7000) as stream:
        stream.sendall(b"\"Path('/data/f').touch(); print('last words', flush=True); os._exit(5)\"\n")
        eventually(lambda: services.ended)
    assert list(services.ended) == ["app"]
    assert "exited with status 5" in services.ended["app"] and "last words" in services.ended["app"]
    services.start(evaluator("app"))
    assert services.evaluate("app", "os.listdir('/data')") == ["f"]


@heavy
@on_docker
def test_a_cancelled_start_leaves_nothing(open_services):
    services = open_services()
    starting = services.begin(
        services.runner.start(evaluator("app", command=("python3", "-c", "import signal; signal.pause()")))
    )
    eventually(open_services.engine.containers)
    starting.cancel()
    services.stop("app")
    eventually(lambda: [name.endswith("-links") for name in left_in(open_services.engine)] == [True])


@heavy
@on_docker
def test_where_sockets_cannot_be_passed_the_bytes_take_the_engines_stream(open_services):
    built = open_services.engine.api.tag(BASE, *BUILT_IMAGE.split(":"))
    engine = Engine("docker", open_services.engine.address)
    engine.facts = engine.facts._replace(shares_host=False)
    engine.remember_success("", [])
    try:
        services = open_services()
        services.start(evaluator("app"))
        with services.dial("app", 7000) as stream:
            assert built and stream.family == socket.AF_UNIX
        assert services.evaluate("app", f"{'x' * 3_000_000!r} * 2") == "x" * 6_000_000
        with pytest.raises(ConnectionRefusedError):
            services.dial("app", 7001)
        services.close()
    finally:
        open_services.engine.api.remove_image(BUILT_IMAGE)


@heavy
@on_docker
def test_its_data_outlives_a_stop_and_goes_with_the_session(open_services, as_person):
    service = {"image": BASE, "command": list(evaluator("app").command), "ports": ["7000:7000"]}
    as_person.commit({"compose.yaml": json.dumps({"services": {"app": service}})})
    code = json.dumps("open('/data/runs', 'a').write('x'); Path('/data/runs').read_text()")
    client = (
        f"import socket; s = socket.create_connection(('app', 7000)); s.send({code!r}.encode() + b'\\n'); "
    )
    command = "/usr/bin/python3", "-c", client + "print(s.recv(99).decode())"
    as_person.write({"config.toml": '[hatches]\ngrants = ["service=app"]\n'}, as_person.config)
    first = as_person.containment("run", "--name", "box", "--", *command)
    assert first.stdout == '"x"\n' and left_in(open_services.engine) == []
    as_person.containment("prune")
    assert as_person.containment("exec", "box", "--", *command).stdout == '"xx"\n'
    as_person.containment("discard", "box", "--now")
    assert not list(as_person.home.rglob("*.tar")) and left_in(open_services.engine) == []


def test_saved_data_counts_towards_the_sessions_disk_limit(person):
    person.sh("touch work", "--name", "box", "--disk", "4M")
    (session,) = person.home.glob(".local/state/containment/sessions/box")
    person.write({"services/1-any.tar": "x" * (5 << 20)}, session)
    person.containment("exec", "box", "--", "sleep", "600", status=143)
    assert person.log("box", "limit")[0]["limit"] == "disk"
