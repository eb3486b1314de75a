"""A missing agent is offered for install, and is installed from within a sandbox."""

import io
import json
import shutil
import tarfile

import pytest

from containment.host.agents import installation_for
from tests.support.servers import Authority, HttpServer, Reply
from tests.support.terminal import Terminal

# While it is being installed, it also tries to leave its mark in the person's HOME.
PROGRAM = '#!/bin/sh\ntouch {home}/planted 2>/dev/null\necho "the agent got: $*"\n'


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def downloads(person, home):
    """Stands for opencode's releases and for an npm registry."""
    program = PROGRAM.format(home=person.home)

    def handle(request):
        name = request.path.split("/")[1]
        if request.headers["host"] == "github.com":
            return Reply(
                status=302, headers={"Location": "https://release-assets.githubusercontent.com/asset"}
            )
        if name == "asset":
            return Reply(archive({"opencode": program}))
        manifest = {"name": name, "version": "1.0.0"}
        if request.path.endswith(".tgz"):
            return Reply(
                archive({"package/package.json": json.dumps(manifest), "package/bin/opencode": program})
            )
        manifest["dist"] = {"tarball": f"https://packages.test/{name}/-/{name}-1.0.0.tgz"}
        return Reply.json({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}})

    authority = Authority(person.root)
    with HttpServer(handle, tls=authority) as server:
        pins = [
            server.pin(host)
            for host in ("github.com", "release-assets.githubusercontent.com", "packages.test")
        ]
        home({".config/containment/config.toml": f"[network]\nresolve = {json.dumps(pins)}\n"})
        home({".npmrc": "registry=https://packages.test/\n"})
        person.environment |= authority.environment
        yield server


def only_on_path(person, *programs):
    folder = person.root / "bin"
    folder.mkdir()
    for program in ("git", "bwrap", *programs):
        (folder / program).symlink_to(shutil.which(program))
    person.environment["PATH"] = str(folder)


def answer(person, word):
    with Terminal(person, "opencode", "hello") as terminal:
        terminal.wait_for("Install it?")
        terminal.type(f"{word}\r")
        return terminal.wait_for_exit(), terminal.output.decode(errors="replace")


@pytest.mark.slow_variants
@pytest.mark.parametrize(("programs", "host"), [((), "github.com"), (("node", "npm"), "packages.test")])
def test_a_missing_agent_is_installed_and_started(person, downloads, programs, host):
    only_on_path(person, *programs)
    status, screen = answer(person, "y")
    assert status == 0, screen
    assert host in {request.headers["host"] for request in downloads.requests}
    assert not (person.home / "planted").exists()
    assert [session["agent"] for session in person.json("ls")] == ["opencode"]
    assert person.containment("run", "--", "opencode", "again").stdout == "the agent got: again\n"


def test_nothing_is_installed_without_a_yes(person, downloads):
    only_on_path(person)
    assert answer(person, "n")[0] == 127
    person.containment("run", "--", "opencode", input="y\n", status=127)
    assert not downloads.requests


def test_a_download_that_fails_leaves_nothing(person, downloads):
    only_on_path(person)
    downloads.handle = lambda request: Reply(archive({"opencode": "#!/bin/sh\n" * 9999})[:-40])
    status, screen = answer(person, "y")
    assert status == 125
    assert "could not be installed" in screen
    assert "Traceback" not in screen
    assert not (person.home / ".local/share/containment/agents/opencode").exists()


def test_only_what_this_machine_can_install_is_offered(as_person, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    offered = [name for name in ("opencode", "gemini", "aider", "sh", "./opencode") if installation_for(name)]
    assert offered == ["opencode", "aider"]


def test_a_program_that_fails_is_left_to_say_why(person, downloads):
    only_on_path(person)
    downloads.handle = lambda request: Reply(archive({"opencode": "#!/bin/sh\necho no luck; exit 3\n"}))
    status, screen = answer(person, "y")
    assert status == 125
    assert "no luck" in screen
    assert "non-zero" not in screen
