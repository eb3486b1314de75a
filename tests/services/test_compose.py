"""From the text of a Compose file to what would run: what real files need, and what hostile ones try."""

import contextlib
import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from containment.errors import ContainmentError
from containment.policy.compose import keys
from containment.policy.compose.describe import describe
from containment.policy.compose.images import is_reference
from containment.policy.compose.names import may_be_real
from containment.policy.compose.selection import select
from containment.policy.compose.service import ComposeServiceReader
from containment.policy.compose.spec import (
    ServiceFile,
    ServiceHealthCheck,
    ServicePort,
    ServiceSpec,
    ServiceTmpfs,
    ServiceVolume,
)
from containment.policy.hosts import HostPattern
from containment.session.services.messages import FROM_PARSER

REAL = """\
version: "3.9"
name: shop
x-defaults: &defaults
  restart: unless-stopped
  logging: {driver: json-file}
  environment: &shared
    TZ: UTC
services:
  web:
    build: .
    volumes: [".:/app"]
    env_file: .env
    links: ["db:database"]
  api:
    <<: *defaults
    image: registry.test:5000/shop/api:1.2
    command: serve --title "a b" --price $$5
    entrypoint: []
    user: "1000:1000"
    working_dir: /srv/
    environment:
      <<: *shared
      DEBUG: no
      RATE: 1.10
      EMPTY: ""
    ports:
      - 22:22
      - 127.0.0.1:${API_PORT:-8081}:80/tcp
      - "[::1]:9000-9001:9100-9101"
      - 53:53/udp
      - {target: 443, published: "8443", host_ip: 0.0.0.0}
      - 7000
    expose: [80, 7001]
    read_only: true
    tmpfs: /run:size=1m,mode=755,noexec
    depends_on:
      db: {condition: service_healthy, restart: true}
      tracing: {condition: service_started, required: false}
    deploy: {resources: {limits: {memory: 512M}}}
    networks: {back: {aliases: [API.internal]}}
  db:
    image: postgres:16-alpine
    container_name: shop-db
    privileged: false
    cap_add: []
    security_opt: ["no-new-privileges:true"]
    shm_size: 128mb
    stop_signal: SIGINT
    environment:
      - POSTGRES_PASSWORD=${PASSWORD:-a=b}
      - discovery.type=single-node
    ports: [5432:5432]
    volumes:
      - data:/var/lib/postgresql/data
      - /scratch
      - {type: volume, source: data, target: /copy, read_only: true, volume: {nocopy: true}}
      - {type: tmpfs, target: /dev/shm, tmpfs: {size: 1024}}
    configs:
      - {source: seed, target: /docker-entrypoint-initdb.d/seed.sql, mode: 0440, uid: "999"}
    healthcheck:
      test: pg_isready -U $$POSTGRES_USER
      interval: 1m30s
      timeout: 500ms
      start_period: 0s
      retries: 5
volumes:
  data: {name: the_persons_own}
networks:
  back:
configs:
  seed:
    content: |
      create table t ();
      select 1;
"""


def chosen(text, name="db", override=None):
    files = {"compose.yaml": text} | ({"compose.override.yaml": override} if override else {})
    return select({path: it if isinstance(it, bytes) else it.encode() for path, it in files.items()}, name)


def db(lines, top=""):
    return f"services:\n  db:\n    image: postgres\n{textwrap.indent(lines, '    ')}\n{top}\n"


def refusal(text, name="db"):
    with pytest.raises(ContainmentError) as caught:
        chosen(text, name)
    assert caught.value.fix and str(caught.value).replace("\n", "").isprintable()
    return str(caught.value)


@pytest.mark.parametrize(
    "text", [REAL.encode(), b"\xef\xbb\xbf" + REAL.replace("\n", "\r\n").encode(), REAL.encode("utf-16")]
)
def test_a_real_file_is_read_as_compose_reads_it(text):
    selection = chosen(text, "api")
    database, api = selection.specs
    published = {22: 22, 80: 8081, 9100: 9000, 9101: 9001, 443: 8443, 7000: None, 7001: None}
    assert api == ServiceSpec(
        "api",
        "registry.test:5000/shop/api:1.2",
        command=("serve", "--title", "a b", "--price", "$5"),
        entrypoint=(),
        environment={"TZ": "UTC", "DEBUG": "no", "RATE": "1.10", "EMPTY": ""},
        user="1000:1000",
        working_dir="/srv",
        ports=tuple(ServicePort(*each) for each in published.items()),
        tmpfs=(ServiceTmpfs("/run", 1 << 20, 0o755),),
        depends_on={"db": "service_healthy"},
        aliases=("api.internal",),
        memory=512 << 20,
        read_only=True,
    )
    assert database == ServiceSpec(
        "db",
        "postgres:16-alpine",
        environment={"POSTGRES_PASSWORD": "a=b", "discovery.type": "single-node"},
        ports=(ServicePort(5432, 5432),),
        volumes=(
            ServiceVolume("/var/lib/postgresql/data", "data"),
            ServiceVolume("/scratch"),
            ServiceVolume("/copy", "data", read_only=True),
        ),
        tmpfs=(ServiceTmpfs("/dev/shm", 1024),),
        files=(
            ServiceFile(
                "/docker-entrypoint-initdb.d/seed.sql", "create table t ();\nselect 1;\n", 0o440, 999
            ),
        ),
        healthcheck=ServiceHealthCheck(("CMD-SHELL", "pg_isready -U $POSTGRES_USER"), 90, 0.5, None, 5),
        aliases=("shop-db", "database"),
        shm_size=128 << 20,
        stop_signal="SIGINT",
    )
    assert chosen(text).specs == (database,)
    assert FROM_PARSER.decode(FROM_PARSER.encode(selection)) == selection
    said = "".join(selection.remarks)
    for word in (
        "${API_PORT}",
        "${PASSWORD}",
        "api.restart",
        "53/udp",
        "container_name",
        "volumes.data.name",
    ):
        assert word in said


def test_every_field_of_a_spec_changes_what_is_shown():
    specs = [*chosen(REAL, "api").specs, *chosen(db("hostname: box")).specs]
    blank = ServiceSpec("", "")
    for field in vars(blank).keys() - {"name", "image"}:
        spec = next(each for each in specs if getattr(each, field) != getattr(blank, field))
        assert describe(spec) != describe(ServiceSpec(**vars(spec) | {field: getattr(blank, field)})), field


def test_nothing_is_shown_that_would_not_apply():
    lines = "read_only: true\nconfigs: [c]\nmem_limit: 0\nhealthcheck: {test: [CMD-SHELL, a b, c]}"
    selection = chosen(db(lines, "configs: {c: {content: x}}"))
    assert describe(selection.specs[0]) == [
        "  file: /c, mode 444, owner 0:0",
        "    | x",
        "  health check: sh -c 'a b' c",
    ]
    assert "db.read_only" in selection.remarks[0]


def test_no_value_can_forge_a_line_or_an_escape_sequence():
    text = db(
        'environment: {A: "x\\n  user: root\\e[2J"}\ncommand: ["\\u202e"]\nconfigs: [c]',
        'configs: {c: {content: "one\\r\\e[1A\\nuser: root"}}',
    )
    lines = describe(chosen(text).specs[0])
    assert all(line.isprintable() and not line.startswith("  user") for line in lines)
    assert "\\x1b" in refusal(db('"\\e[2J": 1'))


def test_no_long_value_can_forge_a_line_where_the_screen_breaks_it():
    forged = " " * 70 + "cache: redis:7"
    value = f"x{forged}{'界' * 60}{forged}"
    selection = chosen(db(f"user: a\ncommand: ['{value}']\nnetworks: {{default: {{aliases: ['{forged}']}}}}"))
    for first, *rest in (describe(selection.specs[0])[:-1], selection.remarks):
        assert rest and all(line.startswith("      … ") for line in rest)
        assert all(len(line) + line.count("界") <= 72 for line in (first, *rest))
    assert value in "".join(describe(selection.specs[0])).replace("      … ", "")


def test_an_override_file_merges_and_can_take_away_what_is_refused():
    base = db(
        "build: .\nenvironment: [A=1, B=2, C]\ncommand: [a]\nports: [1:1]\nexpose: [9]\n"
        "volumes: ['${DATA:-./data}:/data']\nhealthcheck: {test: [CMD, a], retries: 2}"
    )
    override = """
        services:
          db:
            build: !reset
            environment: {B: 3, C: !reset null}
            command: [b]
            ports: [2:2, 1:1]
            expose: !override [8]
            volumes: [data:/data]
            healthcheck: {test: [CMD, b]}
        volumes: {data: }
    """
    assert all(word in refusal(base) for word in ("db.build", "db.environment.C", "./data", "!reset"))
    (spec,) = chosen(base, override=override).specs
    assert (spec.environment, spec.command) == ({"A": "1", "B": "3"}, ("b",))
    assert [port.target for port in spec.ports] == [1, 2, 8]
    assert spec.volumes == (ServiceVolume("/data", "data"),)
    assert spec.healthcheck == ServiceHealthCheck(("CMD", "b"), retries=2)


HOSTILE = [
    ("privileged: true", "", "db.privileged"),
    ("privileged: ${X:-false}", "", "db.privileged"),
    ("<<: {privileged: yes}", "", "db.privileged"),
    ("cap_add: [SYS_ADMIN]", "", "db.cap_add"),
    ("security_opt: [no-new-privileges, seccomp=unconfined]", "", "db.security_opt"),
    ("devices: [/dev/sda]", "", "db.devices"),
    ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "", "devices of the host"),
    *((f"{key}: host", "", f"db.{key}") for key in ("network_mode", "pid", "ipc", "uts", "userns_mode")),
    ("volumes: [/var/run/docker.sock:/s]", "", "mount /var/run/docker.sock from the host"),
    *(
        (f"volumes: ['{source}:/s']", "", "from the host")
        for source in (".", "..", "~/.ssh", "a/b", "${X:-/}")
    ),
    ("volumes: [{type: bind, source: data, target: /s}]", "volumes: {data: }", "from the host"),
    ("volumes: [{type: volume, source: /etc, target: /s}]", "", "mount /etc from the host"),
    ("volumes: [{target: '/s:/etc'}]", "", "no colon"),
    ("volumes: [/x/../proc/sys]", "", "Nothing can be put at /proc/sys"),
    ("volumes: [v:/s]", "", "v is not declared"),
    ("volumes: [v:/s]", "volumes: {v: {driver_opts: {o: bind, device: /}}}", "volumes.v.driver_opts"),
    ("volumes: [v:/s]", "volumes: {v: {driver: local-persist}}", "volumes.v.driver"),
    ("volumes: [v:/s]", "volumes: {v: {external: {name: real}}}", "volumes.v.external"),
    ("volumes_from: [other]", "", "db.volumes_from"),
    ("networks: [n]", "networks: {n: {driver: macvlan}}", "networks.n.driver"),
    ("", "networks: {default: {external: true}}", "networks.default.external"),
    ("networks:", "networks: {default: {external: true}}", "networks.default.external"),
    ("build: .", "", "db.build"),
    ("extends: {file: /etc/x.yaml, service: x}", "", "db.extends"),
    ("", "include: [../other.yaml]", "include: It would read"),
    ("env_file: ~/.aws/credentials", "", "db.env_file"),
    ("secrets: [s]", "secrets: {s: {file: ~/.netrc}}", "db.secrets"),
    ("configs: [c]", "configs: {c: {file: /etc/shadow}}", "by `file`"),
    ("configs: [c]", "configs: {c: {environment: TOKEN}}", "by `environment`"),
    ("configs: [c]", "configs: {c: {content: $TOKEN}}", "${TOKEN} would read"),
    ("environment: [TOKEN]", "", "db.environment.TOKEN"),
    ("environment: {TOKEN: }", "", "db.environment.TOKEN"),
    ("environment: {'AWS_*': x}", "", "not a variable's name"),
    *(
        (f"command: echo {use}", "", "${TOKEN} would read")
        for use in ("$TOKEN", "${TOKEN}", "${TOKEN:?no}", "${A:-$TOKEN}", "${A-${B:-${TOKEN}}}")
    ),
    ("command: echo ${A:-x", "", "not closed"),
    ("command: echo " + "${A:-" * 50 + "}" * 50, "", "nested too deep"),
    ('command: ["\\0"]', "", "not plain text"),
    ('command: ["\\ud800"]', "", "not plain text"),
    ("ports: [1-65535:1-65535]", "", "more than 32 ports"),
    ("ports: [3128:80]", "", "gateway's own"),
    ("ports: [1:1, 1:2]", "", "published by db already"),
    ("depends_on: [db]", "", "in a circle"),
    ("depends_on: [gone]", "", "no such service"),
    ("depends_on: [localhost]", "  localhost: {image: a}", "not localhost"),
    ("depends_on: ['127.0.0.1']", "  127.0.0.1: {image: a}", "must be a host name"),
    ("depends_on: [DB]", "  DB: {image: a}", "both called db"),
    ("depends_on: [other]", "  other: {image: a, privileged: true}", "other.privileged"),
    ("made_up: 1", "", "db.made_up: This key is not supported"),
    ("environment: {A: " + "x" * 40_000 + "}", "", "characters to show"),
]


@pytest.mark.parametrize(("lines", "top", "said"), HOSTILE, ids=range(len(HOSTILE)))
def test_what_would_reach_the_host_is_refused_by_name(lines, top, said):
    assert said in refusal(db(lines, top))


def test_every_refusal_comes_at_once():
    said = refusal(db("\n".join(f"{key}: x" for key in keys.REFUSED_KEYS)))
    assert all(f"db.{key}: " in said for key in keys.REFUSED_KEYS)


def test_a_variable_is_never_taken_from_the_environment(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    (spec,) = chosen(db("command: a${TOKEN:-b}${TOKEN:+$OTHER}${TOKEN-${TOKEN:-c}} $$TOKEN {x} $ $1")).specs
    assert spec.command == ("abc", "$TOKEN", "{x}", "$", "$1")


_ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
_MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 20)
)
_DEEP_BY_ALIAS = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
_CHAIN = "".join(f"  s{n}: {{image: a, depends_on: [s{n + 1}]}}\n" for n in range(50))
BROKEN = [
    (_ALIAS_BOMB, "too large"),
    (_MERGE_BOMB, "too large"),
    (_DEEP_BY_ALIAS, "nested more than"),
    ("[" * 5000, "nested more than"),
    ("a: &a [*a]", "no anchor that is complete"),
    ("a: !!python/object/apply:os.system [id]", "tag"),
    ("a: 1\nb: 2\na: 3", "line 3: the key a is there twice"),
    ("? [a]\n: b", "a key is not text"),
    ("services:\n\tdb:", "compose.yaml, line 2"),
    (b"a: \xff", "not valid text"),
    ('a: "\\UFFFFFFFF"', "compose.yaml"),
    ("- a", "not a Compose file"),
    ("", "no service called db"),
    ("services: [db]", "not a mapping"),
    ("services: {web: , cache: }", "Its services: web, cache."),
    ("services: {db: }", "no image"),
    (db("depends_on: [s0]", _CHAIN), "more than 12 services"),
]


@pytest.mark.parametrize(("text", "said"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_or_explosive_file_gets_a_cause_and_a_fix(text, said):
    assert said in refusal(text)


_READ_KEYS = [name.removeprefix("_read_") for name in vars(ComposeServiceReader) if name.startswith("_read_")]
_INNER_KEYS = (
    "db v type source target published test mode size tmpfs content aliases resources limits external"
)
_WORDS = [
    "",
    "db",
    "v",
    "tmpfs",
    "volume",
    "/a",
    "v:/a",
    "/a:size=,mode=",
    "1:1",
    "9-1",
    "0",
    "$",
    "CMD",
    "1s",
]
_VALUES = st.recursive(
    st.none() | st.sampled_from(_WORDS) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_INNER_KEYS.split()), inner),
    max_leaves=8,
)


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from([*_READ_KEYS, *keys.HARMLESS_VALUES]), _VALUES, max_size=3),
    st.dictionaries(st.sampled_from(["volumes", "configs", "networks"]), _VALUES),
)
def test_any_shape_is_refused_or_makes_a_valid_spec(service, top):
    with contextlib.suppress(ContainmentError):
        selection = chosen(json.dumps({"services": {"db": {"image": "a"} | service}, **top}))
        assert FROM_PARSER.decode(FROM_PARSER.encode(selection)) == selection


def test_an_image_is_only_ever_a_name_in_a_registry():
    for image in ("postgres", "docker:27", "a/b_c:1.0", "Host/a", f"r.test:5000/a@sha256:{'0' * 64}"):
        assert is_reference(image), image
    for image in ("-a", "/a", "../a", "a b", "A", "oci-archive:a", "dir:5/a", "docker://a", "a?b", "a" * 500):
        assert not is_reference(image), image


def test_a_name_that_could_be_a_real_host_is_told_apart():
    known = [HostPattern("gitlab"), HostPattern("corp.internal", subdomains=True)]
    names = ("db", "my_db", "s3.test", "api.anthropic.com", "gitlab", "git.corp.internal")
    assert [name for name in names if not may_be_real(name, known)] == ["db", "my_db", "s3.test"]
