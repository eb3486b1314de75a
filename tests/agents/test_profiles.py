"""Finding an agent, a person's own profiles, and resuming."""

import os

import pytest

from containment.errors import NOT_FOUND, ContainmentError
from containment.host.agents import installed, wants_resume
from containment.policy.hosts import HostPattern
from containment.policy.policy import CredentialSetting

OWN = ".config/containment/profiles/cat.toml"


@pytest.mark.parametrize("name", ["no-such-agent", "/no/such/agent", "../outside.sh", ""])
def test_a_missing_program_is_status_127(surveyed, name):
    with pytest.raises(ContainmentError, match="no program named") as caught:
        surveyed(name)
    assert caught.value.status == NOT_FOUND


def test_a_program_of_the_worktree_or_an_image_is_not_looked_for(surveyed):
    assert surveyed("./script.sh", "a").command == ("./script.sh", "a")
    found = surveyed("aider", image="example")
    assert found.agent == "aider"
    assert "AIDER_ANALYTICS" in found.environment


def test_installed_lists_the_agents_on_the_path(surveyed, home):
    home({OWN: ""})
    assert set(installed()) >= {"opencode", "claude", "codex", "gemini", "cat"}


def test_a_person_adds_an_agent_without_code(surveyed, home):
    profile = """
        providers = ["mine"]
        side_hosts = ["telemetry.test"]
        instructions = [".cat/RULES.md"]
        environment = { CAT_HOME = "{home}/.cat" }
        resume = { arguments = ["--again"], options = ["--model"] }
    """
    home({OWN: profile})
    mine = CredentialSetting("mine", env="CAT_KEY", hosts=(HostPattern.parse("cat.test:443"),))
    policy = {"credentials": (mine,), "downloads": False}
    found = surveyed("cat", "--model", "m", "hello", env={"CAT_KEY": "key"}, resuming=True, **policy)
    assert found.command == ("cat", "--again", "--model", "m")
    assert found.allowed == {"cat.test:443"}
    assert found.environment["CAT_HOME"] == "/home/sandbox/.cat"
    assert b"sandbox" in found.files[".cat/RULES.md"]
    assert "No key" not in found.notices


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("hosts = [", "cannot be read"),
        ("version = 2", "not a version 1"),
        ("host = []", "`host` is not a key"),
        ('hosts = "a.test"', "`hosts` must be a list"),
        ('hosts = ["a b"]', "not a host name"),
        ("[[settings]]\nstate = true", r"`settings\[\].file` is missing"),
        ('copy = ["../other"]', "plain path from HOME"),
        ('instructions = ["/etc/passwd"]', "plain path from HOME"),
        ('providers = ["antropic"]', "'antropic', which is not known"),
        ('[[logins]]\nfile = "a.json"\nsecret = "key"', "needs a `provider`"),
    ],
)
def test_a_bad_profile_is_refused_with_the_cause(surveyed, home, profile, cause):
    home({OWN: profile})
    with pytest.raises(ContainmentError, match=cause):
        surveyed("cat")
    assert surveyed("sh").agent == "sh"


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("opencode run -m a/b --format json fix it", "--continue -m a/b"),
        ("opencode --prompt fix --agent=plan", "--continue --agent=plan"),
        ("claude -c --verbose fix", "--verbose"),
        (
            "claude --disallowedTools Bash Edit -p fix --model m",
            "--disallowedTools Bash Edit --model m",
        ),
        ("codex exec -c a=1 --json -- --model", "resume --last --include-non-interactive -c a=1"),
        ("gemini -y -p fix", "--resume latest -y"),
        ("sh -c true", "-c true"),
    ],
)
def test_resuming_keeps_the_options_and_drops_the_prompt(surveyed, first, again):
    command = " ".join(surveyed(*first.split(), resuming=True).command)
    assert command.endswith(f" {again}")
    assert "fix" not in command


def test_the_newest_conversation_is_resumed_and_with_none_it_starts_afresh(surveyed, home, person):
    home({OWN.replace("cat", "echo"): 'resume = { arguments = ["--id"], conversations = "talks/*.json" }'})
    command = surveyed("echo", "prompt", resuming=True).command
    assert person.call(*command).stdout == "\n"
    home({"talks/old.json": "", "talks/the new; one.json": ""})
    os.utime(person.home / "talks/old.json", (0, 0))
    assert person.call(*command).stdout == "--id the new; one\n"


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("claude -c", True),
        ("/opt/claude --model m --continue", True),
        ("opencode run -c more", True),
        ("codex resume --last", True),
        ("gemini --resume=latest", True),
        ("claude -- -c", False),
        ("codex -c a=1", False),
        ("codex --profile resume", False),
        ("sh -c true", False),
        ("", False),
    ],
)
def test_the_agents_own_way_to_resume(as_person, command, wanted):
    assert wants_resume(command.split()) == wanted
