"""What an upload sends of a mount, and what it believes of the other machine's answer."""

import io
import json
import os
import socket
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from containment.errors import ContainmentError
from containment.policy.plan import Mount, Plan
from containment.sandbox.remote.layout import lay_out
from containment.sandbox.remote.upload import Upload


def facts(version=(3, 11), has_git=True, **variables):
    return json.dumps([version, "/bin/python3", has_git, "x86_64", variables, ""])


@pytest.fixture
def answering():
    """Starts an upload that is answered with this line, and gives the other end too."""
    ours, theirs = socket.socketpair()
    stream = SimpleNamespace(socket=ours, unwrap=memoryview, stderr=str, close=lambda: ours.shutdown(2))

    def start(line):
        theirs.sendall(f"{line}\ndone\n".encode())
        containers = SimpleNamespace(run=lambda *_: stream, why_ended=lambda _: None, where="there")
        return Upload(containers, "any"), theirs

    with ours, theirs:
        yield start


def test_no_link_is_followed_and_no_owner_set_id_bit_or_pipe_is_sent(answering, tmp_path):
    for name in ("mounted/program", "outside/key"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    (tmp_path / "mounted/program").chmod(0o6777)
    (tmp_path / "mounted/to-folder").symlink_to("../outside")
    (tmp_path / "mounted/to-file").symlink_to("../outside/key")
    os.mkfifo(tmp_path / "mounted/pipe")
    plan = Plan("a", (), Path("/"), {}, mounts=(Mount(tmp_path / "mounted", Path("/opt/m")),), image="any")
    upload, theirs = answering(facts())
    upload.add_plan(plan, lay_out(plan, 60))
    upload.finish()
    with theirs.makefile("rb") as sent, tarfile.open(fileobj=io.BytesIO(sent.read())) as archive:
        entries = {Path(it.name).name: it for it in archive if not it.isdir()}
    assert {name: it.issym() for name, it in entries.items()} == {
        "program": False,
        "to-folder": True,
        "to-file": True,
    }
    assert (entries["program"].mode, entries["program"].uname) == (0o755, "")


def test_the_clusters_variables_are_not_taken_for_the_images(answering):
    upload, _ = answering(facts(KUBERNETES_PORT="443", HOSTNAME="pod", GOPATH="/go"))
    assert upload.facts.environment == {"GOPATH": "/go"}
    upload.finish()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (facts(version=(3, 10)), "lacks a Python as new as 3.11"),
        (facts(has_git=False), "lacks git"),
        (facts(version="new"), "did not reach there"),
        pytest.param("[" * 50_000, "did not reach there", id="nested"),
    ],
)
def test_an_image_or_an_answer_that_will_not_do(answering, line, said):
    with pytest.raises(ContainmentError, match=said):
        answering(line)
