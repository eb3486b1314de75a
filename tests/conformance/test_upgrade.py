"""A session keeps the code that it started with."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from containment.sandbox import processes
from tests.support import person as people
from tests.support.box import FETCH, Box
from tests.support.installation import Installation
from tests.support.person import eventually
from tests.support.servers import Authority, HttpServer

KEY = 'credentials.tracker = { env = "TRACKER", hosts = ["keyed.test"] }\nnetwork.allow = ["keyed.test"]\n'
# `containment`, but once its supervisor has loaded `preload`, it makes the log and writes each import to it.
LOG_IMPORTS = """
import sys, threading
def log_imports():
    import containment.session.preload  # waits until it is loaded
    log = open({log!r}, "w", buffering=1)
    sys.addaudithook(lambda event, arguments: event == "import" and print(arguments[0], file=log))
def notice_preload(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("session/preload.py"):
        threading.Thread(target=log_imports).start()
sys.addaudithook(notice_preload)
from containment.cli.main import main
main()
"""


def helpers_of(person):
    """The host's processes that are this person's confined helper."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes()
            is_ours = os.fsencode(person.root) in words + (process / "mountinfo").read_bytes()
            if is_ours and re.search(rb"/inside\0(workspace|syscall_proxy\0\d+)\0$", words):
                found.add(int(process.name))
    return found


@pytest.mark.slow_variants
def test_all_goes_on_after_the_installation_is_deleted(person, tmp_path):
    installed = Installation(person)

    def start(*flags):
        with installed.in_use():
            box = Box(person, *flags)
        installed.delete()
        return box

    use_every_part(person, tmp_path, start)


@pytest.mark.slow
def test_a_running_supervisor_loads_no_more_code(person, tmp_path):
    log = person.root / "imports"

    def start(*flags):
        with mock.patch.object(
            people, "CONTAINMENT", (sys.executable, "-c", LOG_IMPORTS.format(log=str(log)))
        ):
            box = Box(person, *flags)
        eventually(log.exists)
        return box

    use_every_part(person, tmp_path, start)
    assert [it for it in log.read_text().split() if it.split(".")[0] not in sys.stdlib_module_names] == []


def use_every_part(person, tmp_path, start):
    authority = Authority(tmp_path)
    person.environment |= authority.environment | {"TRACKER": "made-up-key"}
    person.config.mkdir(parents=True, exist_ok=True)
    with (person.config / "config.toml").open("a") as config:
        config.write(KEY)
    with HttpServer(tls=authority) as keyed, HttpServer() as web:
        box = start(*person.flags, "--resolve", keyed.pin("keyed.test"), "--resolve", web.pin("docs.test"))

        box.send("containment request net docs.test:80")
        box.host("approve", box.request()["id"], "--always")
        assert box.receive().status == 0
        assert box.ok(f"{FETCH} http://docs.test/") == "hello"
        box.ok(f'{FETCH} -H "Authorization: Bearer $TRACKER" https://keyed.test/')
        assert keyed.requests[0].headers["authorization"] == "Bearer made-up-key"
        box.grant("host-port", web.port)
        assert box.ok(f"{FETCH} {web.url}") == "hello"
    if "direct-network" not in person.lacks:
        box.ok("getent hosts docs.test")
    refusal = "another machine" if "path-grants" in person.lacks else "real checkout"
    assert refusal in box.host("grant", "path", ".git", status=125).stderr
    box.host("grant", "command", "echo", "outside", "--yes")
    assert box.ok("containment request command echo outside") == "outside"
    assert box.host("exec", "--", "echo", "beside").stdout == "beside\n"

    box.ok("echo first > kept")
    first = person.json("checkpoints", "box")[-1]["id"]
    if hasattr(person, "link"):  # to another machine, where a cut brings a new helper
        person.link.cut()
        person.link.mend()
        eventually(lambda: person.log("box", "reconnect"))
    elif "gvisor" not in person.flags:  # whose processes the host cannot see
        helpers = eventually(lambda: helpers_of(person))
        processes.signal_all(helpers, signal.SIGKILL)
        eventually(lambda: helpers_of(person) - helpers)
    box.ok("echo second > kept")
    assert "+second" in box.host("diff").stdout
    box.host("rollback", first)
    person.commit({"newer": "the person's"})
    box.host("sync")
    assert box.ok("cat kept newer") == "first\nthe person's"

    box.ok("git add kept && git commit -qm Keep")
    assert "Session box is kept, with 1 changed file" in box.finish()
    assert box.process.returncode == 0 and not (person.state / "sessions/box/faults.log").exists()
    box.host("merge")
    assert (person.repository / "kept").read_text() == "first\n"
