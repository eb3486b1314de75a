"""What a person is told to do when a session hits a limit."""

from tests.ceiling.member import names_the_policy

FLOOD = "head -c 8M /dev/zero > ~/big; sleep 600"


def test_it_suggests_the_flag_only_if_the_team_permits_more(member):
    member.set_policy('limits.disk = "4M"')
    member.sh(FLOOD, "--name", "own", "--disk", "3M", status=143)
    member.sh(FLOOD, "--name", "teams", status=143)
    own, teams = (member.log(name, "limit")[0]["text"] for name in ("own", "teams"))
    assert own.endswith("Raise it with --disk.") and not names_the_policy(own)
    assert names_the_policy(teams) and "--disk" not in teams
