"""Services for tests. Their images are made of this machine's programs, since none can be pulled."""

import asyncio
import io
import json
import re
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from containment.policy.compose.spec import ServicePort, ServiceSpec
from containment.policy.plan import Limits
from containment.sandbox.services.runner import ServiceRunner
from tests.containers import images
from tests.support import engines
from tests.support.person import eventually

POSTGRES = "localhost/postgres:1"
POSTGRES_BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/missing/postgresql/bin"))
_DATA = "/var/lib/postgresql/data"
_TOOLS = ["sh", "cat", "env", "id", "mkdir", "chmod", "chown", "setpriv", "sleep", "locale"]
# As the official image's: it starts as root, takes the data folder, and runs again as its user.
_ENTRYPOINT = """#!/bin/sh
set -e
case "$1" in -*) set -- postgres "$@";; esac
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    mkdir -p "$PGDATA"
    chown -R postgres "$PGDATA" /var/run/postgresql
    chmod 700 "$PGDATA"
    exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    if [ -z "$POSTGRES_PASSWORD" ] && [ "$POSTGRES_HOST_AUTH_METHOD" != trust ]; then
        echo "Error: Database is uninitialized and superuser password is not specified." >&2
        exit 1
    fi
    user=${POSTGRES_USER:-postgres}
    database=${POSTGRES_DB:-$user}
    echo "${POSTGRES_PASSWORD:-unused}" > /tmp/password
    initdb --no-sync --encoding UTF8 --username "$user" --pwfile /tmp/password
    echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
    echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >> "$PGDATA/pg_hba.conf"
    if [ "$database" != postgres ]; then
        pg_ctl -o "-c listen_addresses=''" -w start
        psql -U "$user" -d postgres -c "CREATE DATABASE \\"$database\\""
        pg_ctl -m fast -w stop
    fi
fi
exec "$@"
"""
EVALUATOR_PORT = 7000
_EVALUATOR = f"""
import ast, json, os, socket, socketserver
from pathlib import Path
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if line := self.rfile.readline():
            *steps, last = ast.parse(json.loads(line)).body
            try:
                exec(ast.unparse(steps), globals())
                value = eval(ast.unparse(last), globals())
            except Exception as error:
                value = type(error).__name__
            self.wfile.write(json.dumps(value, default=str).encode())
socketserver.ThreadingTCPServer(("", {EVALUATOR_PORT}), Handler).serve_forever()
"""


def _postgres_archive():
    assert POSTGRES_BIN.exists(), "these tests need PostgreSQL: run scripts/setup.sh"
    programs = [POSTGRES_BIN / name for name in ("postgres", "initdb", "pg_ctl", "psql", "pg_isready")]
    programs += [shutil.which(name, path="/usr/bin") for name in _TOOLS]
    modules = [POSTGRES_BIN.parent / f"lib/{name}.so" for name in ("plpgsql", "dict_snowball")]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    shared = [f"/usr/share/postgresql/{POSTGRES_BIN.parent.name}", "/usr/share/zoneinfo/UTC"]
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n",
        "etc/group": "root:x:0:\npostgres:x:999:\n",
        "usr/local/bin/docker-entrypoint.sh": _ENTRYPOINT,
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in {*programs, *modules, *shared, "/bin/sh", *re.findall(r"(/\S+) \(0x", linked)}:
            tar.add(path, filter=lambda entry: None if entry.name.endswith(("/man", "/extension")) else entry)
        tar.add(f"{shared[0]}/extension", filter=_only_plpgsql)
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
        for name, owner in (("tmp", 0), ("var/run/postgresql", 999), (_DATA[1:], 999)):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, 0o1777, owner, owner
            tar.addfile(entry)
    return archive.getvalue()


def _only_plpgsql(entry):
    return entry if entry.isdir() or "/plpgsql" in entry.name else None


def give_postgres(engine, name=POSTGRES):
    """A real PostgreSQL on port 5432. It takes POSTGRES_PASSWORD, _USER, _DB and _HOST_AUTH_METHOD."""
    if not any(name in (image["RepoTags"] or ()) for image in engine.api.images()):
        changes = [
            f"ENV PATH={POSTGRES_BIN}:/usr/local/bin:/usr/bin:/bin",
            f"ENV PGDATA={_DATA}",
            f"VOLUME {_DATA}",
            "EXPOSE 5432",
            'ENTRYPOINT ["docker-entrypoint.sh"]',
            'CMD ["postgres"]',
        ]
        engine.api.import_image_from_data(_postgres_archive(), name, changes=changes)
    return name


def give_python(engine):
    """An image with `sh` and `python3`, no command and no port. /data and /tmp are its volumes."""
    return images.give(engine, images.BASE)


class Services:
    """A session's `ServiceRunner`, for tests without an event loop: its own runs on a thread."""

    def __init__(self, root, backend, **limits):
        self.data, self.ended, self.notices = root / "services", {}, []
        root.mkdir(exist_ok=True)
        self.runner = ServiceRunner(
            self.data,
            root / "scratch",
            Limits(**limits),
            backend,
            self.ended.__setitem__,
            self.notices.append,
        )
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def begin(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def do(self, work):
        return self.begin(work).result(120)

    def start(self, spec, condition="service_started"):
        self.do(self.runner.start(spec, condition))

    def stop(self, name):
        self._loop.call_soon_threadsafe(self.runner.stop, name)

    def dial(self, name, port):
        stream = self.do(self.runner.dial(name, port))
        stream.settimeout(60)
        return stream

    def evaluate(self, name, code):
        """The value of Python code in a service that `evaluator` describes, or the name of its exception."""
        with self.dial(name, EVALUATOR_PORT) as stream, stream.makefile() as answer:
            stream.sendall(json.dumps(code).encode() + b"\n")
            return json.load(answer)

    def close(self):
        if not self._loop.is_closed():
            self.do(self.runner.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


def evaluator(name, **fields):
    """A service that runs each line of Python that it is sent. The last expression is the answer."""
    command = "python3", "-c", _EVALUATOR
    return ServiceSpec(
        name, images.BASE, **{"command": command, "ports": (ServicePort(EVALUATOR_PORT),)} | fields
    )


def left_in(engine):
    """The names of the engine's containers, volumes and networks, but for the networks that it always has."""
    volumes = [each["Name"] for each in engine.api.volumes()["Volumes"] or ()]
    networks = {each["Name"] for each in engine.api.networks()} - {"host", "none", "bridge", "podman"}
    return [*engine.containers(), *volumes, *networks]


@pytest.fixture(params=["docker", "podman"])
def open_services(request, as_person, monkeypatch):
    """Opens the services of a session, by its name, as an ordinary user who has `.engine`."""
    engines.give_engine(as_person, request, request.param)
    monkeypatch.setenv(as_person.engine.variable, as_person.engine.address)
    give_python(as_person.engine)

    def open_(session="first", **limits):
        opened.append(Services(as_person.root / session, request.param, **limits))
        return opened[-1]

    opened, open_.engine, open_.backend = [], as_person.engine, request.param
    yield open_
    for services in opened:
        services.close()
    eventually(lambda: not left_in(as_person.engine))
