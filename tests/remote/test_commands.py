"""What the commands say and refuse for a session on another machine, and what its mounts send there."""

import os
import socket
from pathlib import Path

import pytest

from containment.errors import ContainmentError
from containment.policy.plan import CA_BUNDLE, HOME, RUNTIME, Access, Mount, Plan
from containment.sandbox.remote import upload
from containment.sandbox.remote.layout import PLACES, lay_out
from tests.remote.crashes import kill_supervisor
from tests.support.person import eventually, listener_of
from tests.support.sshd import give_ssh_engine


@pytest.fixture
def far(person, request):
    give_ssh_engine(person, request)
    return person


def plan_of(*mounts, files=()):
    return Plan("a", (), Path("/"), {}, mounts=mounts, files=dict.fromkeys(files, b""), image="any")


def test_a_copy_within_a_copy_needs_no_mount_and_an_area_within_one_gets_a_mount_point(tmp_path):
    plan = plan_of(
        Mount(tmp_path, Path("/work")),
        Mount(tmp_path, Path("/work/more")),
        Mount(tmp_path, Path("/work/project"), Access.WRITE, area="tree"),
        Mount(tmp_path, CA_BUNDLE.parent, area="trust"),
        Mount(tmp_path, HOME, Access.WRITE, area="home"),
        files=[RUNTIME / "bin/tool", HOME / ".agent/settings"],
    )
    layout = lay_out(plan, 60)
    targets = [RUNTIME, HOME, HOME / ".agent/settings", Path("/work"), Path("/work/project")]
    assert [mount.target for mount in layout.mounts] == targets
    work = layout.places[Path("/work")]
    assert layout.places[Path("/work/more")] == work / "more"
    assert layout.points[work / "project"] is True
    assert layout.points[PLACES["home"] / ".agent/settings"] is False


def test_what_another_mount_or_a_file_covers_is_not_sent(tmp_path):
    for name in ("notes", "masked", "project/.env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("secret")
    (tmp_path / "link").symlink_to("project")
    plan = plan_of(
        Mount(tmp_path, tmp_path),
        Mount(Path("/nowhere"), tmp_path / "project", Access.WRITE, area="tree"),
        files=[tmp_path / "masked"],
    )
    sent = {source for _, source, _ in upload.copied_paths(plan, lay_out(plan, 60))}
    assert sent == {tmp_path, tmp_path / "notes", tmp_path / "link"}


def test_a_large_copy_is_named_and_one_over_the_limit_is_refused(tmp_path):
    plan = plan_of(Mount(tmp_path, tmp_path, origin="--mount"))
    (tmp_path / "large").touch()
    assert upload.large_copies(plan, lay_out(plan, 60)) == []
    os.truncate(tmp_path / "large", 100 << 20)
    assert upload.large_copies(plan, lay_out(plan, 60)) == [f"{tmp_path} (--mount), 100 MiB"]
    os.truncate(tmp_path / "large", upload.MAX_SIZE + 1)
    with pytest.raises(ContainmentError, match=r"--mount.*limit of 1 GiB"):
        upload.large_copies(plan, lay_out(plan, 60))


def test_explain_says_what_goes_and_what_stays_and_contacts_nobody(person):
    person.commit({".gitignore": "node_modules\n", "package.json": "{}"})
    person.write({"node_modules/left-pad/index.js": ""})
    assert "node_modules" in str(person.json("explain")["files"])
    person.environment["DOCKER_HOST"] = "ssh://nowhere.invalid"
    for flags in (["--backend", "docker"], ["--backend", "kubernetes", "--image", "any"]):
        plan = person.json("explain", *flags)
        assert "node_modules" not in str(plan["files"])
        assert "node_modules" in [thing["what"] for thing in plan["left_out"]]
        assert "another machine" in str(plan["notices"])


def test_an_agent_that_only_the_image_has_is_not_missed_here(person):
    said = person.containment("--detach", "no-such-agent", status=127).stderr
    assert "no program named" in said
    assert "There is no 'no-such-agent'" in person.containment("no-such-agent", status=127).stderr
    assert "needs a terminal" in person.containment("--image", "any", "no-such-agent", status=125).stderr


@pytest.mark.heavy
def test_a_mount_is_a_read_only_copy_and_what_cannot_be_done_is_refused_and_shown(far):
    far.write({"designs/a b/notes.txt": "notes\n"}, far.root)
    designs = far.root / "designs"
    assert "Without :rw" in far.sh(":", *far.flags, "--mount", f"{designs}:rw", status=125).stderr
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(far.root / "s"))
        assert "host-port" in far.sh(":", *far.flags, "--mount", far.root / "s", status=125).stderr
    assert (far.states(), far.engine.containers()) == ({}, [])

    far.detach("one", *far.flags, "--mount", designs, "sleep", "600")
    assert far.inside("one", f"cat '{designs}/a b/notes.txt'; ! touch {designs}/new").stdout == "notes\n"
    assert (
        "--mount PATH" in far.containment("grant", "one", "path", designs, "--for", "1m", status=125).stderr
    )
    assert "image" in far.containment("grant", "one", "package", "figlet", status=125).stderr
    assert "image build AGENT --base" in far.containment("exec", "one", "--", "claude", status=127).stderr
    status = far.json("status", "one")
    assert status["remote"].endswith(" on far")
    assert "no path grants and no packages" in status["lacking"]
    assert {"path", "package", "net"} & set(status["hatches"]) == {"net"}
    assert "runs in" in far.containment("status", "one").stdout


@pytest.mark.heavy
def test_prune_fetches_and_removes_what_a_crash_left_and_spares_a_running_session(far):
    for name in ("crashed", "running"):
        far.detach(name, *far.flags, "sleep", "600")
    far.link.cut()
    kill_supervisor(listener_of(far.state / "sessions/crashed/control.sock"))
    assert len(far.engine.containers()) == 4
    assert "is left, from session crashed" in far.containment("prune").stderr
    far.link.mend()
    assert "which session crashed had left" in far.containment("prune").stderr
    eventually(lambda: all("running" in name for name in far.engine.containers()))
    eventually(lambda: "disconnected" not in far.json("status", "running"))
    assert far.inside("running", "echo alive").stdout == "alive\n"
    assert "had left" not in far.containment("prune").stderr
