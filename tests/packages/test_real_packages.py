"""Real Debian packages, granted to a real session: PostgreSQL, ffmpeg, a library's headers and figlet."""

import contextlib
import os
import shutil

import pytest

from containment.session.handle import Session
from tests.conformance.conftest import CASES
from tests.support.box import Box
from tests.support.engines import as_ordinary_user
from tests.support.person import TOOLS, eventually
from tests.support.repositories import AptRepository

pytestmark = pytest.mark.slow

START_POSTGRES = """
    export PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
    initdb --no-sync --auth trust /tmp/pg && pg_ctl -D /tmp/pg -o "-k /tmp" -l /tmp/pg.log start
"""
QUERY = "$(echo /usr/lib/postgresql/*/bin)/psql -h localhost -At postgres -c 'select 6 * 7'"


def offer_real_packages(apt, person, *prefixes):
    folder = TOOLS / "packages"
    assert (folder / "status").exists(), f"Run: python scripts/fetch_packages.py {folder}"
    for package in sorted(folder.glob("*.deb")):
        if package.name.startswith(prefixes or ""):
            apt.add_file(package)
    shutil.copyfile(folder / "status", apt.status)
    apt.give(person)


@pytest.fixture
def apt(tmp_path):
    with AptRepository(tmp_path / "apt") as repository:
        yield repository


@pytest.mark.both_users
def test_postgresql_serves_until_its_grant_ends(person, tmp_path, request):
    if not os.getuid():  # PostgreSQL refuses root
        request.addfinalizer((stack := contextlib.ExitStack()).close)
        stack.enter_context(as_ordinary_user(person.root))
    # The machine may have its own. A folder that this variable names is kept out of the sandbox.
    person.environment["NETRC"] = "/usr/lib/postgresql:/usr/share/postgresql"
    with AptRepository(tmp_path / "apt") as apt:
        offer_real_packages(apt, person)
        box = Box(person)
        box.fails("ls /usr/lib/postgresql || ls /usr/share/postgresql")
        grant = box.grant("package", "postgresql")
    box.ok(START_POSTGRES)
    assert box.ok(QUERY) == "42"
    server = box.ok("head -1 /tmp/pg/postmaster.pid")

    box.host("revoke", grant["id"])
    eventually(lambda: box.sh(f"kill -0 {server}").status)
    box.fails(f"{QUERY} || grep -l 'postgres[:]' /proc/[0-9]*/cmdline")


def test_ffmpeg_encodes_and_a_program_compiles_against_a_library(person, apt):
    source = '#include <cjson/cJSON.h>\nint main() { return cJSON_Parse("42")->valueint; }\n'
    person.commit({"answer.c": source})
    offer_real_packages(apt, person)
    box = Box(person)
    box.fails("command -v ffmpeg || gcc answer.c -lcjson")

    shown = box.host("grant", "package", "ffmpeg").stderr
    assert "libavcodec" in shown and len(shown.splitlines()) < 60  # however many it brings
    (ffmpeg,) = person.json("grants", "box")
    box.grant("package", "libcjson-dev")
    box.ok("ffmpeg -f lavfi -i testsrc=duration=0.2:size=64x64 -c:v libx264 /tmp/made.mp4")
    assert box.ok("ffprobe -v error -show_entries stream=codec_name -of csv=p=0 /tmp/made.mp4") == "h264"

    box.host("revoke", ffmpeg["id"])  # both bring libcjson1
    box.fails("command -v ffmpeg")
    assert box.sh("gcc answer.c -lcjson -o /tmp/answer && /tmp/answer").status == 42


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[pytest.mark.heavy] * case.heavy)
        for case in CASES
        if case.name in ("bwrap", "gvisor", "vm")  # a session treats docker and podman as it does bwrap
    ],
)
def test_figlet_finds_its_fonts_through_a_freeze_and_a_resume(as_person, tmp_path, request, case):
    person = as_person
    case.prepare(person, request)
    with AptRepository(tmp_path / "apt") as apt:
        offer_real_packages(apt, person, "figlet")
        box = Box(person, "--backend", case.backend)
        box.fails("figlet x")
        box.host("grant", "package", "figlet")
    assert "/_/\\_\\" in box.ok("figlet x")

    session = Session(box.name)
    session.freeze(by="test")
    session.thaw(by="test")
    box.ok("figlet x")
    box.finish()
    assert "/_/\\_\\" in person.inside(box.name, "figlet x").stdout
