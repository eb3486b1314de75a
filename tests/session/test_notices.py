"""What a start says, what it does not say twice, and the commands that let a thing in."""

import base64
import json
import shlex
import subprocess

import pytest

from tests.checks.test_doctor import doctor, install
from tests.support.person import CONTAINMENT
from tests.support.terminal import DOWN, ESCAPE, Terminal

OWN_SANDBOX = "own sandbox"
SECRET = "API_TOKEN=made-up-value\n"


def link_outside(person, *names):
    """Tracked links to files beside the repository, which stay out."""
    for name in names:
        person.write({f"shared/{name}": "from outside\n"}, person.home)
        (person.repository / name).symlink_to(f"../shared/{name}")
    person.commit({})


def with_claude(person, script=""):
    """A stand-in whose settings give cause for a standing notice."""
    person.environment["PATH"] = install(person, claude=script, codex="")
    person.write({".claude/settings.json": '{"sandbox": {"enabled": true}}'}, person.home)


def said(person, *flags, agent="true", **options):
    return person.containment("run", *flags, "--", agent, **options).stderr


def type_command(person, command, **options):
    """Through a shell, as the person would paste it."""
    script = f'containment() {{ {shlex.join(CONTAINMENT)} "$@"; }}; {command}'
    return person.call("sh", "-c", script, **options)


def listed(person, *words):
    return {thing["what"]: thing for thing in person.json(*words)["left_out"]}


@pytest.mark.slow
def test_one_line_is_said_once_and_again_when_the_list_changes(person):
    link_outside(person, "a")
    (line,) = said(person).splitlines()
    assert "1 thing left out: a (--mount ../shared/a)." in line
    assert line.endswith("containment explain true")
    assert said(person, "--name", "quiet") == ""
    assert listed(person, "status", "quiet") == listed(person, "explain", "true") != {}
    assert [entry["count"] for entry in person.log("quiet", "left-out")] == [1]
    assert "left-out    1 thing left out: a (" in person.containment("log", "quiet").stdout
    assert "1 thing: containment status quiet --left-out" in person.containment("status", "quiet").stdout
    assert "config add --here mounts" in person.containment("status", "quiet", "--left-out").stdout
    link_outside(person, "b")
    assert "2 things left out, 1 of them new: b (--mount ../shared/b)." in said(person)
    assert "1 thing left out. " in said(person, "--mount", "../shared/a")
    assert "2 things left out: " in said(person, agent="sh")


@pytest.mark.slow
def test_a_standing_notice_is_said_once_and_stays_on_record(person):
    with_claude(person, "echo more >> file")
    person.commit({".containment.toml": 'network.allow = ["a.test"]'})
    first = said(person, "--name", "one", agent="claude")
    assert OWN_SANDBOX in first and "is not trusted" in first
    later = person.containment("resume", "one").stderr + said(person, "--name", "two", agent="claude")
    assert OWN_SANDBOX not in later and "is not trusted" not in later
    assert person.inside("one", "true").stderr == ""
    assert OWN_SANDBOX in str(person.log("two", "notice"))
    assert OWN_SANDBOX in person.containment("explain", "claude").stdout
    person.git("clone", "-q", ".", other := person.home / "other")
    assert OWN_SANDBOX in said(person, agent="claude", cwd=other)
    person.write({".claude/settings.json": "{}"}, person.home)
    assert OWN_SANDBOX not in said(person, agent="claude")
    with_claude(person)
    assert OWN_SANDBOX in said(person, agent="claude")


def test_warnings_and_the_answers_to_options_are_said_every_time(person):
    person.write({"notes/.env": SECRET, "granted/.env": SECRET}, person.home)
    flags = "--mount", "../notes", "--grant", "path=../granted", "--env", "ABSENT"
    for _ in range(2):
        lines = said(person, *flags)
        assert all(words in lines for words in ("Mounted ", "Granted path", "ABSENT is not set"))


@pytest.mark.slow
def test_what_the_person_did_not_see_does_not_count_as_said(person):
    link_outside(person, "a")
    said(person, "--backend", "docker", status=125)
    command = [*CONTAINMENT, "run", "--", "true"]
    subprocess.run(
        command, cwd=person.repository, env=person.environment, stderr=subprocess.DEVNULL, check=True
    )
    assert "left out" in said(person)
    with Terminal(person, "run", "--", "true") as terminal:
        assert (
            terminal.wait_for_exit() == 0 and "left out" in terminal.screen
        )  # so far only a script was told
    with Terminal(person, "run", "--", "true") as terminal:
        assert terminal.wait_for_exit() == 0 and "left out" not in terminal.screen


@pytest.mark.slow
def test_damage_to_what_was_said_is_harmless_and_so_are_two_starts_at_once(person):
    link_outside(person, "a")
    both = [person.start("run", "--", "true") for _ in range(2)]
    assert "left out" in "".join(each.communicate()[1] for each in both)
    assert [each.returncode for each in both] == [0, 0]
    (file,) = (person.state / "said").iterdir()
    stored = json.loads(file.read_text())
    assert stored["format"] == 1
    for damage in ("{", "[]", '{"format": 1, "marks": [{}]}', json.dumps(stored | {"format": 2})):
        file.write_text(damage)
        assert "left out" in said(person)
    assert said(person) == ""
    file.unlink()
    file.mkdir()
    assert "left out" in said(person)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["resume", "exec"])
def test_each_printed_command_reaches_a_kept_session(person, how):
    link_outside(person, "it's $HOME")
    person.commit({".gitignore": "*.env\n", "deep/file": ""})
    person.write({"-[a].env": SECRET})
    script = "echo x >> work; cat ./it* ./-*.env; true"
    assert person.sh(script, "--name", "one").stdout == ""
    things = listed(person, "status", "one")
    assert len(things) == 2
    for thing in things.values():
        answer = type_command(person, thing["command"], cwd=person.repository / "deep").stderr
        assert "A kept session (one) gets it at its next resume or exec." in answer
    result = person.containment("resume", "one") if how == "resume" else person.inside("one", script)
    assert result.stdout == f"from outside\n{SECRET}" and "left out" not in result.stderr
    assert listed(person, "status", "one") == listed(person, "explain") == {}


def test_carry_reaches_a_kept_session(person):
    person.commit({".gitignore": "local.json\n"})
    person.write({"local.json": "mine"})
    person.sh("touch work; test ! -e local.json", "--name", "one")
    person.containment("config", "add", "--here", "carry", "local.json")
    assert person.inside("one", "cat local.json").stdout == "mine"


@pytest.mark.slow
def test_variables_are_passed_by_name_and_no_value_is_stored(person):
    person.sh('touch work; echo "$MODE $TRUE $OLD"', "--name", "one")
    person.containment("config", "set", "--here", "env", "OLD=kept")
    add = "config", "add", "--here", "env"
    assert "Not set now: TRUE." in person.containment(*add, "MODE", "TRUE", env={"MODE": "hush"}).stderr
    assert "hush" not in person.containment(*add, "KEY=hush", status=125).stderr
    assert "hush" not in (person.config / "managed.toml").read_text()
    assert person.containment("resume", "one", env={"MODE": "a", "TRUE": "b"}).stdout == "a b kept\n"
    assert person.inside("one", "echo $MODE", env={"MODE": "c"}).stdout == "c\n"
    person.git("clone", "-q", ".", other := person.home / "other")
    assert person.sh("echo $MODE", cwd=other, env={"MODE": "c"}).stdout == "\n"


def test_a_running_session_gets_it_in_the_way_that_config_add_says(person):
    running = person.start("run", "--name", "one", "--", "sh", "-c", 'touch work; echo "[$MODE]"; cat')
    assert running.stdout.readline() == "[]\n"
    answer = person.containment("config", "add", "--here", "env", "MODE").stderr
    (line,) = (line for line in answer.splitlines() if "running session (one)" in line)
    assert type_command(person, line.split("`")[1], env={"MODE": "dev"}).stdout.endswith("[dev]\n")


def test_a_file_that_is_revealed_reaches_a_running_session_at_once(person):
    person.commit({".gitignore": ".env\n"})
    person.write({".env": SECRET})
    running = person.start("run", "--name", "one", "--", "sh", "-c", "echo ready; read _; cat .env; read _")
    assert running.stdout.readline() == "ready\n"
    command = listed(person, "status", "one")[".env"]["command"]
    assert "A running session (one) has it now." in type_command(person, command).stderr
    assert listed(person, "status", "one") == {}
    assert running.communicate("\n\n")[0] == SECRET


def test_a_mount_that_every_start_would_refuse_is_not_saved(person):
    add = "config", "add", "--here", "mounts"
    assert "is inside the project" in person.containment(*add, "README.md", status=125).stderr
    assert "containment's own files" in person.containment(*add, "~", status=125).stderr
    assert not (person.config / "managed.toml").exists()
    person.write({".ssh/id_ed25519": ""}, person.home)
    assert "holds secrets" in person.containment(*add, "~/.ssh").stderr
    assert "does not exist" in person.containment(*add, "../absent").stderr


@pytest.mark.slow
def test_the_tui_points_to_its_key_and_lists_hundreds(person):
    link_outside(person, *(f"file{number:03}" for number in range(300)), "x[red]\x1b[2J")
    with_claude(person, "echo drawn; cat")
    with Terminal(person, "claude") as terminal:  # killed before anyone has read it
        terminal.wait_for("301 things left out")
    with Terminal(person, "--name", "one", "claude", size=(200, 50)) as terminal:
        terminal.wait_for("301 things left out", "Ctrl+\\ l", "drawn", "301 left out")
        terminal.command("l")
        terminal.wait_for("Left out  301", "file010", "containment config add --here mounts")
        terminal.type("/x[\r")
        terminal.wait_for("1 of 301", r"x[red]\x1b[2J", "No command can name it")
        terminal.type(ESCAPE)
        terminal.wait_for("Left out  301")
        terminal.type(f"/file29\r{DOWN}\r")
        terminal.wait_for("10 of 301", "Copied")
        command = listed(person, "status", "one")["file291"]["command"]
        assert base64.b64encode(command.encode()) in terminal.output
        terminal.quit()
        terminal.wait_for_exit()
    with Terminal(person, "claude", size=(200, 50)) as terminal:
        terminal.wait_for("drawn", "301 left out")
        assert "things left out" not in terminal.screen and OWN_SANDBOX not in terminal.screen
        terminal.command("s")
        terminal.wait_for(OWN_SANDBOX)


def test_doctor_names_what_each_agent_lacks_and_survives_one_that_would_be_refused(person):
    with_claude(person)
    person.write({".codex/config.toml": "model = "}, person.home)
    person.commit({".gitignore": "settings.local.json\n"})
    person.write({".claude/settings.local.json": '{"env": {"ANTHROPIC_API_KEY": "made-up"}}'})
    checks = doctor(person)
    assert checks["claude"]["health"] == "warning" and "would not start" in checks["claude"]["detail"]
    assert "Left out: " in checks["codex"]["fix"] and "config.toml" in checks["codex"]["fix"]
    assert checks["codex"]["fix"].endswith("containment explain codex")
