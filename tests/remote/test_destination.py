"""A session that runs again does not follow the environment to or from another machine."""

import pytest

from tests.support.sshd import give_ssh_engine


@pytest.mark.heavy
def test_a_session_moves_only_if_its_backend_is_named_again(person, request):
    give_ssh_engine(person, request)
    person.sh("echo run >> runs", *person.flags, "--name", "one")
    connections = person.link.connections
    for address, named in (("ssh://other", "ssh://other"), (f"unix://{person.root}/here", "this machine")):
        for command in (["resume", "one"], ["exec", "one", "--", "true"], ["check", "one", "--", "true"]):
            said = person.containment(*command, env={"DOCKER_HOST": address}, status=125).stderr
            assert f"ran at ssh://far, and docker now leads to {named}." in said
    assert person.link.connections == connections
    person.environment["DOCKER_HOST"] = "ssh://other"
    person.containment("resume", "one", *person.flags)
    assert person.inside("one", "cat runs").stdout == "run\nrun\n"
