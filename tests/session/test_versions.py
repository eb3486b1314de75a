"""A command and a supervisor of different versions. tests/test_released.py has those of release 0.1.0."""

import contextlib

import pytest

from containment.errors import ContainmentError
from containment.inside.messages import Message
from containment.session import control, messages
from tests.support.box import Box
from tests.support.installation import Installation
from tests.support.person import eventually


@pytest.mark.slow
def test_a_command_says_why_it_cannot_talk_to_another_version_and_its_advice_works(person):
    installed = Installation(person)
    with installed.in_use():
        box = Box(person)
        box.ok("echo work > file")
        assert "problem" not in person.json("ls")[0]
        source = installed.package / "session/protocol_versions.py"
        source.write_text(source.read_text().replace("VERSION = 1", "VERSION = 22"))

        (listed,) = person.json("ls")
        assert (listed["state"], listed["problem"]) == ("running", "other version")
        said = box.host("grant", "net", "a.test", status=125).stderr
        assert "cannot talk to" in said and f"`kill {box.supervisor()}`" in said
        assert "Could not stop box." in person.containment("stop", "--all", status=125).stderr
        person.call("sh", "-c", f"kill {box.supervisor()}")
        eventually(lambda: person.states() == {"box": "kept"})
        assert person.inside("box", "cat file").stdout == "work\n"


def test_a_supervisor_refuses_a_call_that_it_does_not_know_or_cannot_read(person):
    class Later(Message, method="later"): ...

    box, path = Box(person), person.state / "sessions/box/control.sock"
    wrong = {
        "unknown kind": Later(),
        "seconds is not valid": messages.MakeGrant("test", "net", "a.test", "soon", False, False),
        "fields is not valid": messages.RecordEvent({"event": "none"}),
        "not a call": messages.StopCommand(),
    }
    for cause, call in wrong.items():
        with pytest.raises(ContainmentError, match=cause):
            control.call(path, call)
    assert control.call(path, messages.ListGrants()) == []
    with contextlib.closing(control.connect(path)) as channel:
        channel.stream.sendall(b'{"v":1,"method":"status","params":{"of_a_later_release":1}}\n')
        assert channel.receive().value["state"] == "running"
    box.ok("true")
