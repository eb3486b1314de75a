"""The real command on a terminal, over real sessions."""

import re

import pytest

from tests.support.servers import HttpServer
from tests.support.terminal import ENTER, ESCAPE, PREFIX, YES

LINES = "".join(f"line {number}\n" for number in range(1, 41))
EDIT_BOTH_ENDS = "sed -i 's/^line 2$/line two/; s/^line 39$/line needle/' list.txt"
CLEAR = "\x0c"
# It speaks to git as gpg does, and asks on the terminal as pinentry does.
SIGNER = r"""#!/bin/sh
cat > /dev/null
trap 'timeout --foreground 0.3 head -c1 < /dev/tty; exit 1' INT  # slow to let go of the keyboard
printf 'Enter passphrase: ' > /dev/tty
read -r phrase < /dev/tty
printf '\n[GNUPG:] SIG_CREATED D\n' >&2
printf -- '-----BEGIN PGP SIGNATURE-----\nsigned with %s\n-----END PGP SIGNATURE-----\n' "$phrase"
"""


def ends_with(screen, *words):
    assert screen.wait_for_exit() == 0
    screen.wait_for(*words)
    assert screen.is_restored


@pytest.mark.slow
def test_only_what_is_accepted_lands_and_the_rest_stays(person, review, terminal):
    person.commit({"list.txt": LINES})
    screen = review(
        f"{EDIT_BOTH_ENDS}; echo no > unwanted; mkdir .husky; echo x > .husky/pre-push", size=(80, 24)
    )
    assert screen.find("Flagged (1)")[1] < screen.find("list.txt")[1]
    screen.type(" /needle\r ")  # the flagged file, then the hunk that the search finds
    screen.wait_for("2/2 rejected", "1 of 3 files accepted, 1 in part")
    screen.type("hj q")
    ends_with(screen, "Session one is kept")
    screen = terminal("review")
    screen.wait_for("0 of 3 files accepted, 1 in part")
    screen.type("m")
    screen.wait_for("1 file  +1 −1", "│ Update list.txt")
    screen.type(CLEAR + YES)
    screen.wait_for("The message is empty")
    screen.type("Spell it\r\rWith a body." + YES)
    ends_with(screen, "Merged 1 file as", "kept, with 3 changed files", "containment resume one")
    assert person.git("log", "-1", "--format=%B") == "Spell it\n\nWith a body."
    assert person.git("show", "HEAD:list.txt") == LINES.replace("line 2\n", "line two\n").strip()
    assert "what you rejected" in person.containment("merge", status=125).stderr
    assert person.git("ls-files", "-co").split() == ["README.md", "list.txt"]


@pytest.mark.slow
def test_a_drafted_message_is_seen_whole_and_its_flags_need_a_yes(person, review):
    screen = review(
        "echo x > x; git add x; git commit -qm Title -m \"$(seq 50)\" -m 'Reviewed-by: B'",
        size=(100, 30),
    )
    screen.type("m" + YES)
    screen.wait_for("The whole message")
    screen.type("y" + "\x1b[6~" * 5)  # no yes counts before the end was on the screen
    screen.wait_for("Reviewed-by: B", "commit with it")
    screen.type("y")
    screen.wait_for("This merge has 1 flag", "commit message")
    screen.type(f"nm{CLEAR}Mine\r\rSigned-off-by: Test Person{YES}")
    ends_with(screen, "Merged 1 file")
    assert person.git("log", "-1", "--format=%B") == "Mine\n\nSigned-off-by: Test Person"


@pytest.mark.slow
def test_each_rebuilt_commit_is_shown_and_flagged(person, review):
    person.commit({"ci.yml": "on: push\n"})
    screen = review(
        "mkdir -p .github/workflows; git mv ci.yml .github/workflows; git commit -qm There -m 'Its body'; "
        "git mv .github/workflows/ci.yml .; echo x > x; git add x; git commit -qm Back"
    )
    screen.type("m\t\t")
    screen.wait_for("(•) The agent's commits", "Its body")
    screen.type(YES)
    screen.wait_for("This merge has", ".github/workflows/ci.yml")
    assert person.git("log", "-1", "--format=%s") == "change"


@pytest.mark.slow
def test_a_second_round_goes_to_the_same_branch_with_only_what_is_new(person, review, terminal):
    screen = review("echo 1 > a; git add a; git commit -qm First")
    screen.type(f"m\t\t\t{YES}{CLEAR}try{ENTER}")
    ends_with(screen, "on try")
    person.inside("one", "echo 2 >> a; git commit -qam Second")
    screen = terminal("review")
    screen.wait_for("@@")
    screen.type("m\t\t\t" + YES)
    screen.wait_for("try to add what is new")
    screen.type(ENTER)
    ends_with(screen, "on try")
    assert person.git("log", "--format=%B", "main..try").split() == ["Second", "First"]


def test_text_with_a_nul_is_drawn_and_what_no_merge_takes_is_listed(person, review):
    person.commit({"index.js": "a()\n", ".gitignore": "*.log\n"})
    screen = review(r"printf '/*\0*/ b()\n' >> index.js; echo x > notes.log")
    screen.wait_for("/*\\x00*/ b()", "1 not saved")
    screen.click("1 not saved")
    screen.wait_for("notes.log (ignored by git)")


@pytest.mark.slow
def test_flags_and_content_of_earlier_commits_each_need_a_yes(person, review):
    screen = review(
        "echo hunter2 > notes; echo x > run; chmod +x run; git add -A; git commit -qm 'First [b]'; "
        "git rm -q notes; git commit -qm Second"
    )
    screen.wait_for("First [b]", "1 file not in the diff")
    screen.type("m" + YES)
    screen.wait_for("This merge has 1 flag", "a new executable")
    screen.type(ENTER)  # is no yes
    screen.wait_for_absence("This merge has")
    screen.type("m\t\t" + YES)
    screen.wait_for("+ hunter2", "let it land")
    screen.type("y")
    screen.wait_for("This merge has 1 flag")
    assert person.git("log", "--format=%s") == "change"
    screen.type("y")
    ends_with(screen, "Merged 1 file")
    assert person.git("log", "--format=%s").splitlines() == ["Second", "First [b]", "change"]


@pytest.mark.slow
def test_a_conflict_touches_nothing_and_a_refused_branch_can_be_named_again(person, review):
    screen = review("echo agent > README.md", meanwhile=lambda: person.commit({"README.md": "mine\n"}))
    screen.type("m" + YES)
    screen.wait_for("1 conflict", "README.md: both changed the same lines", "k markers", "s sync")
    screen.type(f"b{CLEAR}main{ENTER}")
    screen.wait_for("The branch main exists already")
    screen.type(f"xm{YES}{CLEAR}other{ENTER}")
    ends_with(screen, "on other")
    assert person.git("show", "other:README.md") == "agent"
    assert (person.repository / "README.md").read_text() == "mine\n"


def test_markers_are_written_only_when_chosen(person, review):
    screen = review("echo agent > README.md", meanwhile=lambda: person.write({"README.md": "mine\n"}))
    screen.type("m" + YES)
    screen.wait_for("1 conflict")
    assert (person.repository / "README.md").read_text() == "mine\n"
    screen.type("k")
    ends_with(screen, "Resolve the conflict markers in README.md")
    assert "mine\n=======\nagent\n" in (person.repository / "README.md").read_text()


def test_the_mouse_reaches_everything_and_text_from_inside_stays_text(person, review):
    script = r"""printf '\033]0;owned\007[red]x\n' > "$(printf '[@click=app.quit]a\033[2J')"; echo b > b.txt
        curl -s http://tracker.test || true"""
    screen = review(script, "--grant", "net=docs.test@5m", size=(200, 50), env={"COLORTERM": "truecolor"})
    screen.wait_for("[@click=app.quit]a\\x1b[2J", "\\x1b]0;owned\\x07[red]x", "net docs.test")
    assert b"\x1b]0;owned" not in screen.output
    screen.click("tracker.test")
    screen.wait_for("tracker.test  refused")
    screen.click("✓] A [@")
    screen.wait_for("1 of 2 files accepted")
    screen.click("m merge")
    screen.click("Uncommitted changes")
    screen.wait_for("(•) Uncommitted")
    screen.wait_until(lambda: re.search(r"A pull request.*\n.*\n.*Ctrl\+Y merge", screen.screen))
    screen.wait_until(lambda: screen.screen.count("Ctrl+Y merge") == 1)
    screen.click("Ctrl+Y merge")
    ends_with(screen, "Applied 1 file, uncommitted")
    assert person.git("status", "--porcelain") == "?? b.txt"


def test_signing_gets_the_terminal(person, review):
    person.write({"signer": SIGNER}, under=person.home)
    (person.home / "signer").chmod(0o755)
    person.git("config", "commit.gpgsign", "true")
    person.git("config", "gpg.program", person.home / "signer")
    screen = review("echo a > a")
    screen.type("m" + YES)
    screen.wait_for("Enter passphrase")
    screen.type("\x03")
    screen.wait_for("That did not work", "checkpoint c")
    screen.type("xm" + YES)
    screen.wait_until(lambda: screen.screen.count("Enter passphrase") == 2)
    screen.type("open sesame\r")
    ends_with(screen, "Merged 1 file")
    assert "signed with open sesame" in person.git("cat-file", "commit", "HEAD")


@pytest.mark.slow
def test_during_a_session_what_is_on_screen_lands_and_comments_reach_the_agent(person, terminal):
    agent = (
        "echo seen > a; echo ready; while [ ! -e go ]; do sleep 0.05; done; echo later > a; head -n 1 > heard"
    )
    screen = terminal("--name", "one", "sh", "-c", agent)
    screen.wait_for("ready")
    screen.command("d")
    screen.wait_for("+ seen", "back to the agent")
    person.containment("exec", "one", "--", "touch", "go")
    screen.wait_for("newer work")
    screen.type(f"cwhy this?{ENTER}m{YES}")
    screen.wait_for("Merged 1 file", "About a:1: why this? +seen")
    assert person.git("show", "HEAD:a") == "seen"

    screen.type(ENTER)  # the agent ends, and the review opens with only what is new
    screen.wait_for("keep for later", "- seen", "+ later", "heard")
    person.write({"mine": "m\n", "a": "mine\n"})
    screen.type("m" + YES)
    screen.wait_for("1 conflict")
    screen.type("s")
    screen.wait_for("now has your newer work", "Both sides changed a", "! 1 flag")
    assert "ask the agent" not in screen.screen  # a shell would run the words
    screen.type(ESCAPE)
    screen.wait_for_absence("Both sides changed")
    screen.type("q")
    ends_with(screen, "Session one is kept")


@pytest.mark.slow
def test_keeping_and_discarding(person, review, terminal):
    person.write({"config.toml": '[tui.keys]\nreview-discard = "X"\n'}, under=person.config)
    screen = review("seq 3000 > a", env={"NO_COLOR": "1"})
    screen.type(ENTER + "G")
    screen.wait_for("3000 + 3000")
    screen.resize(20, 5)
    screen.type("?x")
    screen.resize(100, 30)
    screen.type("X")
    screen.wait_for("Discard one?")
    screen.type(ESCAPE)
    screen.wait_for_absence("Discard one?")
    screen.type(f"ctoo many{ENTER}q")
    ends_with(screen, "Session one is kept, with 1 changed file", "too many")

    screen = terminal("review", "one")
    screen.wait_for("@@")
    screen.type("X" + YES)
    ends_with(screen, "Discarded one")
    assert person.json("status", "one")["state"] == "discarded"
    assert not (person.repository / "a").exists()
    assert "needs a terminal" in person.containment("review", "one", status=125).stderr


def test_words_for_an_agent_that_has_just_exited_do_nothing(person, terminal):
    screen = terminal("--name", "one", "sh", "-c", "echo x > a; echo ready; head -n 1")
    screen.wait_for("ready")
    screen.type(ENTER)
    screen.wait_for("Review one", "@@")
    screen.type(f"make it Dynamic{ENTER}yes{ENTER}\t{ENTER}yes{ENTER}")
    screen.wait_for("(•) Uncommitted changes")
    screen.type(f"\x03Dy{PREFIX}a")
    screen.wait_for("This is the review")
    assert "accepted" not in screen.screen and person.git("status", "--porcelain") == ""
    screen.type("m" + YES)
    ends_with(screen, "Applied 1 file")


def test_opening_a_review_contacts_no_registry(person, review):
    with HttpServer() as registry:
        lock = '{"packages": {"a": {"resolved": "%s/a.tgz"}, "b": {"resolved": "https://other.test/b.tgz"}}}'
        script = f"echo '{lock % registry.url}' > package-lock.json"
        settings = {".npmrc": f"registry={registry.url}/\n"}
        screen = review(script, "--offline", meanwhile=lambda: person.write(settings, under=person.home))
        screen.wait_until(lambda: re.search(r"takes dependencies from other.test +│", screen.screen))
        assert not registry.requests


@pytest.mark.parametrize(
    ("change", "marks"),
    [
        ("s/^line 20$/new/", " ✓✓"),
        ("s/^line two$/line 2/", "✓"),
        ("s/^line two$/line deux/", " ✓"),
        ("s/^line two$/line deux/; s/^line 20$/new/", "  ✓"),
    ],
    ids=["another hunk", "taken back", "rewritten", "rewritten beside another"],
)
@pytest.mark.slow_variants
def test_loading_newer_work_keeps_the_choice_of_each_hunk(person, review, change, marks):
    person.commit({"list.txt": LINES})
    screen = review(EDIT_BOTH_ENDS)
    screen.type(ENTER + " ")
    screen.wait_for("1/2 rejected")
    person.inside("one", f"sed -i '{change}' list.txt")
    screen.type("r")
    screen.wait_for("checkpoint c3", *(f"[{it}] {n}/{len(marks)}" for n, it in enumerate(marks, 1)))
