"""The way from inside to a real service: by name and on localhost, until the last grant for it ends."""

import pytest

from containment.session.handle import Session
from tests.conformance.conftest import CASES
from tests.services.projects import DIRECT, PROXIED, KeptConnection, compose, image_for, web
from tests.support.box import FETCH, Box
from tests.support.person import eventually
from tests.support.servers import Authority, HttpServer

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]
_EACH_BACKEND = [pytest.param(case, id=case.name) for case in CASES if case.name == case.backend]


@pytest.mark.parametrize("case", _EACH_BACKEND)
def test_it_answers_by_name_and_on_localhost_on_every_backend(person, request, case):
    case.prepare(person, request)
    image = image_for(person, request)
    services = {"api": web(image, "api", 18000, depends_on=["My_db"]), "My_db": web(image, "db", 18001)}
    person.write({"compose.yaml": compose(**services)})
    box = Box(person, "--backend", case.backend)
    ways = {
        f"{DIRECT} http://api:8000": "api",
        f"{DIRECT} http://my_db:8000": "db",
        f"{DIRECT} http://localhost:18000": "api",
        f"{DIRECT} http://127.0.0.1:18001": "db",
        f"{FETCH} http://api:8000": "api",
        f"{PROXIED} --proxytunnel http://My_db:8000": "db",
        f"{PROXIED} http://localhost:18001": "db",
    }
    every_way = "; ".join(f"{way} 2>&1 | head -1" for way in ways)
    assert "I am" not in box.ok(every_way)

    grant = box.grant("service", "api", time="30m")
    assert "api is at api:8000 and localhost:18000; My_db is at my_db:8000 and" in grant["usage"]
    assert [line.partition(".")[0] for line in box.ok(every_way).splitlines()] == [
        f"I am {name}" for name in ways.values()
    ]
    box.fails(f"{DIRECT} http://localhost:8000")
    box.fails(f"{DIRECT} -f http://other:8000")

    box.host("revoke", grant["id"])
    assert "I am" not in box.ok(every_way)
    box.finish()
    allowed = [entry for entry in person.log("box", "connection") if entry["verdict"] == "allow"]
    assert [(entry["service"], entry["grant"]) for entry in allowed] == [
        ("api" if name == "api" else "My_db", grant["id"]) for name in ways.values()
    ]
    assert not (person.state / "sessions/box/faults.log").exists()


def test_a_shared_dependency_lasts_until_its_last_grant_ends(person, request):
    image = image_for(person, request)
    needing = {name: web(image, name, depends_on=["db"]) for name in ("api", "jobs")}
    person.write({"compose.yaml": compose(**needing, db=web(image, "db", 18001))})
    box = Box(person)
    api, jobs = box.grant("service", "api"), box.grant("service", "jobs")
    to_api, to_db = KeptConnection(box, "api", 8000), KeptConnection(box, "localhost", 18001)
    assert (to_api.greeting, to_db.greeting) == ("I am api", "I am db")

    box.host("revoke", api["id"])
    assert (to_api.use(), to_db.use()) == ("cut", "I am db")
    assert "I am db" in box.ok(f"{DIRECT} db:8000")

    # The deadline's turn: this grant is the last that needs db.
    last = box.host("grant", "service", "db", "--for", "2s").stdout.partition(":")[0]
    box.host("revoke", jobs["id"])
    assert box.wait_for_end_of({"id": last})["reason"] == "expired"
    assert to_db.use() == "cut"
    box.fails(f"{DIRECT} localhost:18001")
    assert sum(entry["cut"] for entry in person.log("box", "traffic")) == 2
    eventually(lambda: not person.engine.containers())


def test_it_can_be_granted_again_after_a_freeze_and_after_it_died(as_person, request):
    as_person.write({"compose.yaml": compose(db=web(image_for(as_person, request), "db", 18001))})
    box, session = Box(as_person), Session.find("box")
    box.grant("service", "db")
    session.freeze(by="test")
    session.thaw(by="test")
    box.fails(f"{DIRECT} db:8000")

    grant = box.grant("service", "db")
    box.fails(f"{DIRECT} db:8000/die")
    box.wait_for_end_of(grant)
    assert any("status 3" in entry["text"] for entry in as_person.log("box", "notice"))
    box.ok(f"python3 -m http.server 8000 >/dev/null 2>&1 & until {DIRECT} localhost:8000; do sleep 0.1; done")
    assert "port 8000 is in use inside" in box.grant("service", "db")["usage"]
    assert "I am db" in box.ok(f"{DIRECT} localhost:18001") and "I am db" in box.ok(f"{FETCH} db:8000")


def test_a_service_takes_no_real_host_no_key_and_no_port_of_the_host(person, request):
    authority, image = Authority(person.root), image_for(person, request)
    person.environment |= authority.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
    person.environment["BUGS_TOKEN"] = "made-up-token"
    credential = '[credentials.bugs]\nenv = "BUGS_TOKEN"\nhosts = ["bugs"]\ngrant = true\n'
    person.write({"config.toml": credential}, under=person.config)
    aliases = ["api.anthropic.com", "unlisted.example.com", "wiki", "localhost", "ci", "bugs", "store.test"]
    with HttpServer(tls=authority) as provider, HttpServer() as wiki:
        db = web(image, "db", wiki.port, networks={"default": {"aliases": aliases}})
        person.write({"compose.yaml": compose(db=db)})
        box = Box(person, "--resolve", provider.pin("api.anthropic.com"), *wiki.allow("wiki"))
        taken = box.grant("host-port", wiki.port)
        assert "which db publishes, is in use" in box.host("grant", "service", "db", status=125).stderr
        box.host("revoke", taken["id"])
        box.grant("net", "ci")
        shown = box.host("grant", "service", "db").stderr
        assert "not called api.anthropic.com or unlisted.example.com or wiki or ci or bugs inside" in shown
        assert "in use" in box.host("grant", "host-port", wiki.port, status=125).stderr

        with_key = '-H "x-api-key: $ANTHROPIC_API_KEY"'
        box.ok(f"{FETCH} -f -d '{{}}' {with_key} https://api.anthropic.com/v1/messages")
        for host in aliases[:4]:
            assert "I am" not in box.sh(f"{PROXIED} http://{host}:8000; {DIRECT} http://{host}:8000").text
        box.ok(f"{FETCH} -f http://wiki/")
        posing = f"{with_key} -X POST -H 'Host: api.anthropic.com'"
        heard = box.ok(f"{FETCH} {posing} http://store.test:8000/v1/messages")
        assert "I am db" in heard and box.ok("echo $ANTHROPIC_API_KEY") in heard and "made-up" not in heard
    assert (len(provider.requests), len(wiki.requests)) == (1, 1)
    assert "store.test" not in [entry["host"] for entry in person.log("box", "spend")]
