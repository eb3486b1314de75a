"""Packages, which come back after a resume or a thaw, under a team's policy."""

from tests.ceiling.member import names_the_policy
from tests.support.box import Box
from tests.support.repositories import AptRepository, program

GREET = "greeter || echo missing"


def test_a_package_comes_back_only_as_far_as_the_policy_permits(member):
    with AptRepository(member.root / "apt") as apt:
        apt.add("greeter", {"usr/bin/greeter": program("hello"), "usr/share/greeter/text": "hello"})
        apt.give(member)
        with open(member.environment["APT_CONFIG"], "a") as settings:  # a member may have no other user id
            print('\nAPT::Sandbox::User "root";', file=settings)
        member.set_policy("network.ceiling = []")
        box = Box(member)
        member.refused("grant", "box", "package", "greeter", "--yes")
        assert not apt.server.accepted
        box.ok("touch made")
        box.finish()

        member.set_policy("")
        resumed = member.start("resume", "box")
        print("echo ready", file=resumed.stdin, flush=True)
        assert resumed.stdout.readline() == "ready\n"
        member.containment("grant", "box", "package", "greeter", "--yes")
        resumed.communicate()

    member.set_policy('hatches.longest = "1h"\npaths.deny = ["/usr/share/doc"]')
    assert member.inside("box", f"{GREET}; test ! -e /usr/share/doc").stdout == "hello\n"
    first, second = member.log("box", "grant")
    assert first["seconds"] is None and second["seconds"] <= 3600
    member.set_policy('hatches.kinds = ["net"]')
    said = member.inside("box", GREET)
    assert said.stdout == "missing\n" and names_the_policy(said.stderr)
