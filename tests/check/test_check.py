"""`containment check`, with real sandboxes: what it runs on, what it lacks, and what it leaves."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from containment.session.check.result import CheckResult
from containment.session.check.staleness import check_warning
from containment.session.handle import Session
from containment.workspace import rejections
from containment.workspace.selection import Selection
from containment.workspace.store import Store
from tests.support.box import Box, odd_number, processes_with
from tests.support.person import eventually
from tests.support.servers import HttpServer
from tests.support.terminal import Terminal

LINES = "".join(f"line {number}\n" for number in range(1, 41))


def check(person, script, **options):
    return person.containment("check", "one", "--", "sh", "-c", script, **options)


def stored(person):
    return json.loads((person.state / "sessions/one/check.json").read_text())


def leftovers(person):
    return list((person.state / "checks").iterdir())


def open_review():
    return Store(Session("one").folder.workspace).review()


def warning(selection=None, branch=None):
    with open_review() as review:
        return check_warning(review, selection or Selection(), branch)


def start_waiting(person, number):
    process = person.start("check", "one", "--", "sh", "-c", f"echo begun; exec sleep {number}")
    assert process.stdout.readline() == "begun\n"
    return process


@pytest.mark.slow
def test_it_runs_on_the_accepted_changes_merged_onto_the_checkout_as_it_is_now(as_person):
    person = as_person
    person.commit({"list": LINES, "old": "", "sub/file": ""})
    work = "cd ..; sed -i 's/^line 2$/two/; s/^line 39$/no/' list; rm old; touch new unwanted"
    person.sh(work, "--name", "one", cwd=person.repository / "sub")
    with open_review() as review:
        rejections.remember(review, Selection(frozenset({"unwanted"}), frozenset({("list", 1)})))
    person.commit({"list": LINES.replace("line 20\n", "twenty\n")})
    person.write({"uncommitted": ""})
    before = (
        person.git("status", "--porcelain"),
        person.git("count-objects"),
        person.containment("diff").stdout,
    )

    said = check(person, "ls; grep -v ^line list; echo made > made; echo bad >&2; exit 7", status=7)
    assert said.stdout.split() == ["README.md", "list", "new", "sub", "uncommitted", "two", "twenty"]
    assert "without what you rejected" in said.stderr and "failed with status 7" in said.stderr
    assert before == (
        person.git("status", "--porcelain"),
        person.git("count-objects"),
        person.containment("diff").stdout,
    )
    assert {"bad", "twenty"} <= set(stored(person)["output"].split())
    (event,) = person.log("one", "check")
    assert (event["outcome"], event["status"], event["branch"]) == ("failed", 7, None)
    assert not leftovers(person)

    listing = "find . -path ./.git -prune -o -type f -exec cksum {} + | sort"
    checked = check(person, listing).stdout
    person.containment("merge", "one")
    assert person.call("sh", "-c", listing).stdout == checked


def test_it_has_a_new_sessions_dependencies_and_none_of_the_agents_leftovers(person):
    person.commit({".gitignore": "node_modules\nbuild\nlocal.conf\n"})
    person.write({"node_modules/a/index.js": "mine\n", "local.conf": "mine\n", ".env": "KEY=secret\n"})
    person.write({"config.toml": 'carry = ["local.conf"]\n'}, person.config)
    leave = "echo agent | tee node_modules/a/index.js node_modules/b local.conf build ~/left /tmp/left work"
    person.sh(leave, "--name", "one")
    look = "cat node_modules/a/index.js local.conf; ls node_modules/b build ~/left .env work; true"
    assert person.inside("one", look.replace("; true", "|| true")).stdout.split()[:2] == ["agent", "agent"]
    for _ in range(2):  # nor an earlier check's
        assert check(person, f"{look}; {leave} >/dev/null").stdout.split() == ["mine", "mine", "work"]
    assert (person.repository / "node_modules/a/index.js").read_text() == "mine\n"


def test_it_has_the_sessions_walls_and_no_model_keys_or_grants(person):
    with HttpServer() as allowed, HttpServer() as granted, HttpServer() as model:
        person.environment |= {"ANTHROPIC_API_KEY": "sk-ant-made-up", "OPENAI_API_KEY": "sk-made-up"}
        person.environment["ANTHROPIC_BASE_URL"] = f"http://model.test:{model.port}"
        person.write({"config.toml": 'hatches.grants = ["net=granted.test:80"]\n'}, person.config)
        flags = list(allowed.allow("allowed.test"))
        flags += ["--resolve", granted.pin("granted.test"), "--resolve", model.pin("model.test")]
        script = f"""
            for host in allowed.test granted.test model.test:{model.port}; do
                curl -sf -XPOST -o /dev/null http://$host/v1/messages && echo $host
            done
            env | grep -o '^.*_API_KEY' | sort; touch work
        """
        had = person.sh(script, "--name", "one", "--env", "OPENAI_API_KEY", *flags).stdout.split()
        assert had == [
            *("allowed.test", "granted.test", f"model.test:{model.port}"),
            *("ANTHROPIC_API_KEY", "OPENAI_API_KEY"),
        ]
        asking = "curl -s http://granted.test >&2; containment request net granted.test || echo refused"
        said = check(person, f"{script}\n{asking}")
    assert "granted.test:80 is not allowed. Only the person's settings" in said.stderr
    assert said.stdout.split()[0] == "allowed.test" and said.stdout.split()[-1] == "refused"
    assert not set(had[1:]) & set(said.stdout.split())
    assert "lacks OPENAI_API_KEY" in said.stderr and "no grants" in said.stderr
    (event,) = person.log("one", "check")
    assert event["allowed"] == ["allowed.test:80"] and "granted.test:80" in event["refused"]


def test_a_host_that_the_person_blocked_stays_blocked(as_person):
    with HttpServer() as server:
        Box(as_person, *server.allow("allowed.test"), name="one")
        check(as_person, "curl -sf http://allowed.test")
        Session("one").block("allowed.test", by="test")
        assert (
            "allowed.test:80 (deny-rule" in check(as_person, "curl -sf http://allowed.test", status=22).stderr
        )


def test_a_folder_that_is_no_repository_can_be_checked(person):
    shutil.rmtree(person.repository / ".git")
    with Terminal(person, "run", "--name", "one", "--", "touch", "work") as terminal:
        terminal.wait_for("[y/N]")
        terminal.type("y\r")
        assert terminal.wait_for_exit() == 0
    assert check(person, "ls").stdout.split() == ["README.md", "work"]


@pytest.mark.slow
def test_the_command_is_the_persons_and_never_the_agents(person):
    person.sh("""echo 'check = "echo agent"' > .containment.toml""", "--name", "one")
    assert "no command to check with" in person.containment("check", status=125).stderr
    person.write({".containment.toml": 'check = "echo agent"\n'})
    assert "not trusted" in person.containment("check", "one", status=125).stderr
    assert person.containment("check", "--", "echo", "typed", "--").stdout == "typed --\n"
    assert person.containment("check", "one").stdout == "typed --\n"
    person.write({"config.toml": 'check = "echo set && cat"\n'}, person.config)
    assert person.containment("check", "one", input="not for the command").stdout == "set\n"


def test_bad_input_is_refused_with_a_way_on(person):
    person.sh("touch work", "--name", "one")
    for words, cause in (
        (["one", "make"], "'make' is not expected"),
        (["one", "--"], "no command after --"),
        (["other", "--", "true"], "No session is called"),
    ):
        assert cause in person.containment("check", *words, status=125).stderr
    assert "no program named" in person.containment("check", "one", "--", "nonesuch", status=127).stderr
    assert stored(person)["outcome"] == "error" and not leftovers(person)


def test_a_conflict_is_named_and_nothing_runs(as_person):
    person = as_person
    person.sh("echo agent > README.md; echo agent > notes", "--name", "one")
    person.commit({"README.md": "mine\n", ".gitignore": "notes\n"})
    person.write({"notes": "mine\n"})
    said = check(person, "echo ran", status=125)
    assert not said.stdout and "2 conflicts with your checkout" in said.stderr
    assert "README.md: both changed" in said.stderr and "notes: an ignored" in said.stderr
    assert warning().endswith("met a conflict.") and not leftovers(person)
    (person.repository / "notes").unlink()
    assert "stale" in warning()


@pytest.mark.slow
def test_after_a_merge_to_a_branch_that_branch_is_the_target(as_person):
    person = as_person
    person.sh("echo 1 > first", "--name", "one")
    person.containment("merge", "one", "--branch", "topic")
    assert check(person, "cat first").stdout == "1\n"
    person.git("switch", "-q", "topic")
    person.commit({"theirs": "", "both": "theirs\n"})
    person.git("switch", "-q", "main")
    assert warning(branch="topic").endswith("the branch topic has changed.")
    person.commit({"on-main": ""})
    person.inside("one", "echo 2 >> first; touch second")
    said = check(person, "ls; cat first; git log -1 --format=%H")
    files = ["README.md", "both", "first", "second", "theirs"]
    assert said.stdout.split() == [*files, "1", "2", person.git("rev-parse", "topic")]
    assert warning(branch="topic") == "" and warning().endswith("it ran on the branch topic.")

    person.inside("one", "echo agent > both")
    assert "git switch topic && containment sync one" in check(person, "true", status=125).stderr
    person.git("switch", "-q", "topic")
    person.containment("sync", "one", status=None)
    person.inside("one", "echo joined > both")
    person.git("switch", "-q", "main")
    assert check(person, "cat both first").stdout == "joined\n1\n2\n"


@pytest.mark.slow
def test_a_result_is_stale_once_other_files_would_land(as_person):
    person = as_person
    person.sh("touch a b", "--name", "one")
    assert warning() == ""
    check(person, "false", status=1)
    assert warning() == "The check (false) failed with status 1."
    person.write({"mine": ""})
    check(person, "true")
    assert warning(branch="new").endswith("with your uncommitted work, which the branch will lack.")
    person.commit({})  # the files are the same
    assert warning() == warning(branch="new") == ""
    assert warning(Selection(frozenset("a"))).endswith("passed, but is stale: your selection has changed.")
    person.write({"mine": "edited"})
    assert warning().endswith("your checkout has changed.")
    person.write({"mine": ""})
    person.containment("merge", "one")
    assert warning() == ""
    check(person, "ls a b")  # of a merged session
    assert person.json("status", "one")["state"] == "merged"
    person.inside("one", "touch c")
    assert "is stale: the work has changed." in person.containment("merge", "one").stderr


@pytest.mark.parametrize(
    "damage", ["", "[]", {"format": 2}, {"command": [1]}, {"outcome": "?"}, {"output": 1}, {"landing": ""}]
)
def test_a_damaged_result_counts_as_none(as_person, damage):
    folder = Session("one").folder
    result = CheckResult("check-0", 0, ["true"], True, "c1", "", "", [], [], landing="0", outcome="passed")
    with result.running(folder):
        assert CheckResult.load(folder) == result
    folder.check.write_text(json.dumps(vars(result) | damage) if isinstance(damage, dict) else damage)
    assert CheckResult.load(folder) is None


@pytest.mark.slow
def test_two_at_once_beside_the_running_agent_are_hidden_and_the_later_counts(person):
    box = Box(person, name="one")
    box.ok("echo live > work")
    first = start_waiting(person, number := odd_number())
    assert [each["name"] for each in person.json("ls", "--all")] == ["one"]
    person.containment("prune")
    assert check(person, "cat work").stdout == "live\n"
    assert len(leftovers(person)) == 1
    os.kill(eventually(lambda: processes_with(number))[0], signal.SIGUSR1)
    assert first.wait() == 128 + signal.SIGUSR1
    assert stored(person)["outcome"] == "passed" and not leftovers(person)
    assert [event["outcome"] for event in person.log("one", "check")] == ["passed", "failed"]
    box.ok("true")


@pytest.mark.slow_variants
@pytest.mark.parametrize("victim", ["front end", "supervisor", "both"])
def test_a_kill_leaves_nothing_and_is_no_pass(as_person, victim):
    person = as_person
    person.sh("touch work", "--name", "one")
    process = start_waiting(person, number := odd_number())
    assert warning().endswith("is still running.")
    supervisor = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
    if victim == "both":
        process.send_signal(signal.SIGSTOP)
    if victim in ("supervisor", "both"):
        os.kill(supervisor, signal.SIGKILL)
    if victim != "supervisor":
        process.kill()
    assert process.wait() != 0
    eventually(lambda: not processes_with(number) and warning().endswith("was stopped."))
    if victim == "both":
        person.containment("prune")
    eventually(lambda: not leftovers(person))
    assert person.states() == {"one": "kept"}


def test_a_command_that_catches_the_interrupt_has_not_passed(person):
    person.sh("touch work", "--name", "one")
    script = "trap 'exit 0' INT TERM; echo begun; sleep 900 & wait"
    for number, status in ((signal.SIGINT, 130), (signal.SIGHUP, 143)):
        process = person.start("check", "--", "sh", "-c", script)
        assert process.stdout.readline() == "begun\n"
        process.send_signal(number)
        assert process.wait() == status and stored(person)["outcome"] == "stopped"
        assert not leftovers(person)


@pytest.mark.slow
def test_history_that_the_session_lacks_stays_hidden(person):
    person.commit({"second": ""})
    person.sh("touch work", "--name", "whole")
    person.write({"config.toml": "full_history = false\n"}, person.config)
    person.sh("touch work", "--name", "one")
    (person.config / "config.toml").unlink()
    for name, commits in (("whole", "2\n"), ("one", "1\n")):
        assert person.containment("check", name, "--", "git", "rev-list", "--count", "HEAD").stdout == commits


def test_a_session_that_is_deleted_meanwhile_stays_deleted(person):
    person.sh("touch work", "--name", "one")
    process = start_waiting(person, odd_number())
    person.containment("discard", "one", "--now", "--yes")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert not list((person.state / "sessions").iterdir()) and not leftovers(person)


@pytest.mark.slow
def test_the_sessions_time_limit_ends_it(person):
    person.sh("touch work", "--name", "one")
    person.write({"config.toml": 'limits.timeout = "1s"\n'}, person.config)
    check(person, "trap 'exit 0' TERM; sleep 900 & wait", status=124)
    assert (stored(person)["outcome"], stored(person)["problem"]) == (
        "failed",
        "It was ended at a limit: timeout.",
    )


def test_output_stays_text_and_only_its_end_is_kept(person):
    person.sh("touch work", "--name", "one")
    token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hL3nR6"
    person.write({"say": f"seq 50000; printf '1%%\\r\\033[31mred\\033[m \\033]0;title\\a {token}\\n'"})
    with Terminal(person, "check", "one", "--", "sh", "say") as terminal:
        assert terminal.wait_for_exit() == 0
        assert b"\x1b]0;title" not in terminal.output and "\\x1b]0;title" in terminal.screen
    lines = stored(person)["output"].split("\n")
    assert len(lines) == 200 and lines[-2:] == ["50000", "red \\x1b]0;title\\x07 withheld-by-containment"]

    process = person.start("check", "one", "--", "seq", "500000")
    process.stdout.close()  # as `| head` does
    assert process.wait() == 0


def test_held_output_stays_held(person):
    person.sh("touch work", "--name", "one")
    person.write({"config.toml": "hold_output = true\n"}, person.config)
    assert check(person, "echo result").stdout == ""
    assert person.containment("release", "one", "--yes").stdout == "result\n"


@pytest.mark.slow
def test_a_link_in_the_work_leads_the_host_nowhere(person):
    outside = person.root / "outside"
    outside.mkdir()
    person.commit({".gitignore": "node_modules\nlocal.conf\n", "app/index.js": ""})
    person.sh(f"rm -r app; ln -s {outside} app", "--name", "one")
    person.containment("merge", "one", "--branch", "topic", "--yes")
    person.write({"app/node_modules/a/index.js": "", "app/local.conf": ""})
    person.write({"config.toml": 'carry = ["local.conf"]\n'}, person.config)
    said = check(person, "true", status=None)
    assert not list(outside.iterdir()) and not leftovers(person) and "bug" not in said.stderr
