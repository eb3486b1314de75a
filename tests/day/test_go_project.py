"""A day on a Go project, with the real Codex, go and gh: part of a change becomes a pull request."""

import pytest

from tests.support.forge import Forge
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, eventually
from tests.support.servers import HttpServer
from tests.support.terminal import ENTER, ESCAPE, YES, Terminal
from tests.toolchains.registries import go_proxy

BRANCH, SHIFT_TAB = "containment/greet", "\x1b[Z"
GAP = "//\n" * 8  # keeps the hunks apart
SOURCE = f"""package app

import "example.test/lib"

{GAP}const Limit = 1

{GAP}const Owner = "nobody"

{GAP}func Greet() string {{ return "Helo " + lib.Name }}
"""
TEST = """package app

import "testing"

func TestGreet(t *testing.T) {
	if Greet()[:5] != "Hello" {
		t.Fatal(Greet())
	}
}
"""
PROJECT = {
    "go.mod": "module app\n\ngo 1.18\n\nrequire example.test/lib v1.0.0\n",
    "app.go": SOURCE,
    "app_test.go": TEST,
}


def edit(script, subject):
    return Shell(f"sed -i '{script}' app.go; git commit -qam '{subject}'; go test ./...")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(600)
def test_from_a_partly_rejected_change_to_an_updated_pull_request(person):
    def open_review(answer, *texts):
        screen.wait_for(answer, timeout=180)
        screen.wait_for_absence("Review greet")
        assert person.wait("greet") == "idle"
        screen.command("d")
        screen.wait_for("Review greet", *texts)

    def push(title):
        screen.type(YES)
        screen.wait_for("The branch to push")
        screen.type(ENTER)
        screen.wait_for(title, f"Push {BRANCH} to origin")
        screen.type(YES)

    person.write(PROJECT)
    person.call("go", "env", "-w", "GOSUMDB=off", "GOFLAGS=-modcacherw -vet=off")
    with HttpServer(go_proxy) as proxy:
        person.call("go", "mod", "tidy", env={"GOPROXY": proxy.url})
    person.commit({})
    assert "Helo example.test/lib" in person.call("go", "test", "./...", status=1, timeout=300).stdout

    with Model(person.root) as model, Forge(person) as forge:
        person.environment |= model.environment | {"OPENAI_API_KEY": "made-up-key", "GOPROXY": "off"}
        person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
        with Terminal(person, "--name", "greet", *model.flags, "codex") as screen:
            eventually(lambda: person.states().get("greet") == "running")
            model.script(edit("s/Limit = 1/Limit = 99/; s/Helo/Hello/", "Spell it right"), "It is spelt.")
            person.containment("send", "greet", "Make the test pass")

            open_review("It is spelt.", "Limit = 99", "2/2")
            assert "f feedback" not in screen.screen
            screen.type(f"{ENTER} ")
            screen.wait_for("1/2 rejected")

            # The person's commit is in the same file, and the sync leaves their choice as it was.
            person.commit({"app.go": SOURCE.replace("nobody", "me")}, "Name the owner")
            mine = person.git("rev-parse", "HEAD")
            screen.type("S" + YES)
            screen.wait_for("Came in:", "checkpoint c3")
            screen.type(ESCAPE)
            screen.wait_for("1/2 rejected", "[✓] 2/2")
            assert 'Owner = "me"' in person.inside("greet", "cat app.go").stdout

            screen.type("t")
            screen.wait_for("Leave it empty for: go test ./...")
            screen.type(ENTER)
            screen.wait_for("✓ check passed", timeout=180)
            screen.type("m" + SHIFT_TAB)
            screen.wait_for("(•) A pull request", "1 file  +1 −1")
            push("also publishes 1 commit of yours")
            screen.wait_for("Opened the pull")
            first = SOURCE.replace("nobody", "me").replace("Helo", "Hello")
            assert forge.read(BRANCH, "app.go") == first.strip()

            forge.comment("Say what the package is for", path="app.go", line=1)
            forge.fail_check("lint", "app.go:1:1: should have a package comment")
            model.script(edit("1i // Package app greets.", "Describe the package"), "It is described.")
            screen.command("d")
            screen.wait_for("pull request 1", "f feedback")
            screen.type("f")
            screen.wait_for("what the package is for", "should have a package comment", "give it to")
            screen.type(YES)

            open_review("It is described.", "Package app greets.", "1 in part", "check stale")
            assert "what the package is for" in model.heard and "a package comment" in model.heard
            screen.type("t")
            screen.wait_for("✓ check passed", timeout=180)
            screen.type("m")
            screen.wait_for("(•) The pull request", "1 file  +1", "since the last round")
            push("Update the pull request")
            eventually(lambda: forge.read(BRANCH, "app.go") == f"// Package app greets.\n{first}".strip())

        assert any("ok  \\tapp" in result for result in model.results)
        assert [pull.state for pull in forge.pulls] == ["open"]
        subjects = forge.git("log", "--format=%s", f"main..{BRANCH}").splitlines()
        assert subjects == ["Describe the package", "Spell it right", "Name the owner"]
        assert person.git("rev-parse", "HEAD") == mine and not person.git("status", "--porcelain")
