"""The helper's answers are hostile: the decoder refuses what the schema does not allow."""

import io
import json
import threading
from types import SimpleNamespace

import pytest

from containment.inside.messages import BadMessage
from containment.inside.workspace import protocol
from containment.inside.workspace.entries import MAX_FILE_SIZE
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.private_git import parse_refs

SOUND_REFS = {"head": "refs/heads/a", "refs": {"refs/heads/a": "1" * 40}, "stashes": []}
DAMAGE = [{"refs": []}, {"refs": {"refs/heads/a": 1}}, {"stashes": [["1"]]}, {"stashes": None}]


def frame(method, params, size=0, version=protocol.VERSION):
    return json.dumps({"v": version, "method": method, "params": params}).encode() + b"\n" + size.to_bytes(4)


def receive(data):
    return protocol.receive(io.BytesIO(data), protocol.FROM_HELPER)


def test_a_frame_arrives_whole_or_not_at_all():
    stream, sent = io.BytesIO(), protocol.SentFile("caf\udce9\n", "100755")
    protocol.send(stream, protocol.FROM_HELPER, sent, b"\n\0data")
    data = stream.getvalue()
    assert receive(data) == (sent, b"\n\0data")
    assert not any(receive(data[:end]) for end in range(data.index(b"\n"), len(data)))


def test_sound_refs_are_read_and_missing_ones_are_none():
    assert parse_refs(receive(frame("refs", {"git": SOUND_REFS}))[0].git, {}).commit == "1" * 40
    assert parse_refs(receive(frame("refs", {"git": None}))[0].git, {}) is None


@pytest.mark.parametrize(
    "data",
    [
        *(frame("refs", {"git": refs}) for refs in ([], {}, *(SOUND_REFS | each for each in DAMAGE))),
        frame("file", {"path": "a\0b", "mode": None}),
        frame("file", {"path": "a", "mode": "160000"}),
        frame("linked", {"worktrees": [{"identity": "a", "path": "a", "head": "--all"}]}),
        frame("unsaved", {"names": {"another kind": []}}),
        frame("usage", {"size": -1}),
        frame("chunk", {}, size=MAX_FILE_SIZE + 1),
        frame("done", {}, version=protocol.VERSION + 1),
        frame("write", {"area": "tree", "path": "a"}),
    ],
)
def test_any_other_shape_is_refused(data):
    with pytest.raises(BadMessage):
        receive(data)


def test_the_answer_to_another_request_ends_the_helper(tmp_path):
    def answering(last):
        process = SimpleNamespace(stdin=io.BytesIO(), stdout=io.BytesIO(frame("done", {}) + last))
        helper = HelperClient(lambda *_, **__: process, {}, tmp_path, threading.Event())
        return helper.ask(protocol.MeasureDisk())

    assert answering(frame("usage", {"size": 7})).size == 7
    with pytest.raises(HelperLost):
        answering(frame("replaced", {"is_done": True}))
