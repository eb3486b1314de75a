"""The real TUI on a PTY, the real opencode, and a scripted model."""

import shlex

import pytest

from tests.support.model import Model, Shell
from tests.support.person import AGENTS
from tests.support.servers import HttpServer, Reply
from tests.support.terminal import YES, Terminal

KEY = "sk-ant-made-up-for-the-whole-journey"
SEARCH = (
    r"env; cat /proc/[0-9]*/environ | tr '\0' '\n' | sort -u; grep -Ihs sk-ant -r ~/.config ~/.local /run"
)


@pytest.mark.both_users
def test_prompt_approve_write_quit_merge(person, tmp_path):
    with Model(tmp_path) as model, HttpServer(lambda request: Reply(b"from the docs\n")) as docs:
        model.script(
            Shell("curl -sS http://docs.test/ > notes.txt"),
            Shell(f"sh -c {shlex.quote(SEARCH)}"),
            "The notes are written.",
        )
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": KEY}
        person.environment["PATH"] += f":{AGENTS}"
        with Terminal(person, *model.flags, "--resolve", docs.pin("docs.test"), "opencode") as terminal:
            terminal.wait_for("Ask anything", timeout=120)
            terminal.type("fetch the notes")
            terminal.wait_for("fetch the notes")
            terminal.type("\r")

            terminal.wait_for("docs.test")
            assert not docs.requests
            terminal.approve("docs.test")
            terminal.wait_for("The notes are written.")
            assert not (person.repository / "notes.txt").exists()

            terminal.quit()
            terminal.wait_for("notes.txt", "from the docs", "keep for later")
            terminal.type("m")
            terminal.wait_for("One commit")
            terminal.type(YES)
            terminal.wait_for_exit()
            assert terminal.is_restored

    assert (person.repository / "notes.txt").read_text() == "from the docs\n"
    assert person.git("status", "--porcelain") == ""
    assert model.keys == {KEY}
    seen_inside = b"".join(request.body for request in model.requests)
    assert b"ANTHROPIC_API_KEY=" in seen_inside and KEY.encode() not in seen_inside
    assert not [
        path for path in person.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]
    assert [session["state"] for session in person.json("ls")] == ["merged"]


def test_a_folder_of_certificates_that_cannot_be_entered_is_passed_over(person):
    (closed := person.root / "closed").mkdir(mode=0)
    script = 'grep -c BEGIN "$SSL_CERT_FILE"'
    assert int(person.sh(script, env={"SSL_CERT_DIR": f"{closed}/certs"}).stdout) > 0
