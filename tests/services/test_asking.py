"""Asking for a service: which file is read, what the person is shown, and what is refused unasked."""

import os

import pytest

from containment.session.handle import Session
from tests.services.projects import DIRECT, compose, image_for, web, write_inside
from tests.support.box import Box
from tests.support.services import give_postgres

ASK = "containment request service"
heavy = pytest.mark.heavy


def test_with_no_engine_it_says_so_and_suggests_a_package(person):
    person.write({"compose.yaml": compose(db={"image": "postgres"})})
    box = Box(person)
    said = box.fails(f"{ASK} db")
    assert "Docker" in said and "containment request package" in said
    assert person.json("requests", "box") == []
    assert "ask for: service db" in box.sh("curl -sS http://db:5432").text


@heavy
def test_what_runs_is_what_was_shown_whatever_the_agent_writes_afterwards(person, request):
    image = image_for(person, request)
    box = Box(person)
    assert "has no Compose file" in box.fails(f"{ASK} db")
    write_inside(box, compose(db=web(image, "shown", 18001, restart="always"), app={"privileged": True}))
    assert "app.privileged" in box.fails(f"{ASK} app")
    box.ok(f"{ASK} db > /tmp/said 2>&1 &")
    asked = box.request()
    shown = "\n".join(asked["contents"])
    for words in (
        "NOT as in your checkout",
        f"db: {image}",
        "serve_forever",
        "localhost:18001",
        "db.restart",
    ):
        assert words in shown
    assert not asked["warnings"] and not person.engine.containers()

    write_inside(box, compose(db=web(image, "swapped", 18001), api=web(image, "api", depends_on=["db"])))
    box.host("approve", asked["id"])
    assert "I am shown" in box.ok(f"{DIRECT} db:8000")
    assert "db is running with other settings" in box.fails(f"{ASK} api")
    box.ok("rm compose.yaml")
    assert "db is at db:8000 and localhost:18001" in box.ok(f"{ASK} db")


@heavy
def test_what_runs_is_the_image_that_was_shown_wherever_its_tag_leads(person, request):
    image, moving = image_for(person, request), "localhost/moving"
    api = person.engine.api
    first, second = (api.inspect_image(it)["Id"][7:19] for it in (image, give_postgres(person.engine)))
    services = {"db": web(moving, "db"), "api": web(image, "api", depends_on=["db"]), "hid": {"image": first}}
    person.write({"compose.yaml": compose(**services)})
    api.tag(second, moving)
    request.addfinalizer(lambda: api.remove_image(moving))
    box = Box(person)
    assert "is an image's id" in box.fails(f"{ASK} hid")

    box.send(f"{ASK} db")
    asked = box.request()
    api.tag(first, moving)
    box.host("approve", asked["id"], status=125)
    assert "no longer the image that was shown" in box.receive().text

    box.grant("service", "db")
    api.tag(second, moving)
    shown = box.host("grant", "service", "api").stderr
    assert f"with db ({moving})" in shown and first in shown and second not in shown


@heavy
def test_the_file_is_found_as_compose_finds_it_and_no_link_leads_out(person, request):
    image_for(person, request)
    person.write({"outside.yaml": compose(outside={})}, under=person.home)
    person.commit({"docker-compose.yml": compose(top={}), "a b/[c]/keep": "", ".gitignore": "ignored*\n"})
    person.repository /= "a b/[c]"
    box = Box(person)

    def listed(script):
        return box.fails(f"{script}; {ASK} unknown")

    assert "Its services: top." in listed("true")
    write_inside(box, compose(near={}), "../real")
    assert "Its services: near." in listed(
        "ln -s real ../compose.yml; mkdir compose.yaml; touch compose.yaml/a"
    )
    write_inside(box, compose(more={}), "../compose.override.yml")
    assert "Its services: near, more." in listed("true")
    for target in (person.home / "outside.yaml", "../../outside.yaml", "compose.yml", "[c]"):
        assert "leads to no file of the project" in listed(f"ln -sfn '{target}' ../compose.yml")
    assert "larger than 256 KiB" in listed("rm ../compose.yml; head -c 300000 /dev/zero > ../compose.yml")


@heavy
def test_a_pull_needs_a_second_yes_and_a_registry_that_is_not_denied(as_person, request):
    person, image = as_person, image_for(as_person, request)
    images = {"near": "localhost:5000/stolen-words", "denied": "denied.test/a", "later": "later.test/a"}
    person.write({"compose.yaml": compose(**{name: web(it, name) for name, it in images.items()})})
    box = Box(person, "--deny", "denied.test")
    assert "denied.test:443 is denied" in box.fails(f"{ASK} denied")
    box.ok(f"{ASK} near > /dev/null 2>&1 &")
    asked = box.request()
    assert "pulled from localhost:5000, a private address" in asked["warnings"][0]
    assert "--yes" in box.host("approve", asked["id"], status=125).stderr
    assert not person.log("box", "prepare")
    assert "could not pull" in box.host("approve", asked["id"], "--yes", status=125).stderr
    assert "pulls nothing" in person.sh("true", "--grant", "service=near", status=None).stderr

    box.send(f"{ASK} later")
    asked = box.request()
    Session.find("box").block("later.test", by="test")
    box.host("approve", asked["id"], "--yes", status=125)
    assert "later.test:443 is denied" in box.receive().text

    box.send(f"{ASK} near")
    asked = box.request()
    person.engine.api.tag(image, images["near"])  # as a pull would leave it
    request.addfinalizer(lambda: person.engine.api.remove_image(images["near"]))
    box.host("approve", asked["id"], "--yes")
    assert "near is at near:8000" in box.receive().text


@heavy
def test_a_grant_from_the_settings_runs_the_persons_file_and_never_the_agents(person, request):
    image = image_for(person, request)
    person.commit({"compose.yaml": compose(db=web(image, "the person's"))})
    person.write({"config.toml": 'hatches.grants = ["service=db"]\n'}, under=person.config)
    box = Box(person)
    write_inside(box, compose(db=web(image, "the agent's")))
    box.finish()
    assert "I am the person's" in person.containment("check", "box", "--", "curl", "-sS", "db:8000").stdout
    assert "I am the person's" in person.inside("box", f"{DIRECT} db:8000").stdout

    os.replace(person.repository / "compose.yaml", person.home / "outside.yaml")
    (person.repository / "compose.yaml").symlink_to(person.home / "outside.yaml")
    assert "leads to no file of the project" in person.sh("true").stderr


@heavy
def test_a_job_runs_first_and_a_failed_start_leaves_nothing_in_a_read_only_session(person, request):
    image = image_for(person, request)
    after = {"condition": "service_completed_successfully"}
    services = {
        "seed": {"image": image, "command": "sh -c 'exit 0'"},
        "broken": {"image": image, "command": "sh -c 'echo no table; exit 4'"},
        "api": web(image, "api", depends_on={"seed": after}),
        "late": web(image, "late", depends_on={"api": None, "broken": after}),
    }
    person.write({"compose.yaml": compose(**services)})
    box = Box(person, "--read-only")
    assert "no table" in box.host("grant", "service", "late", status=125).stderr
    box.fails(f"{DIRECT} api:8000")
    granted = box.host("grant", "service", "api")
    assert ", as in your checkout" in granted.stderr and "seed is" not in granted.stdout
    assert "I am api" in box.ok(f"{DIRECT} api:8000")
