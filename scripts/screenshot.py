"""Make the manual's pictures from real sessions of the four agents: `python -m scripts.screenshot`.

Only the model is scripted, and the hosts are on loopback.
"""

import time

from scripts.record import AGENT_KEYS, person_with_agents
from tests.support.model import Shell
from tests.support.person import PROJECT, eventually
from tests.support.picture import svg
from tests.support.servers import HttpServer, Reply
from tests.support.terminal import DARK, ENTER, HOME, Terminal

CLIENT = "import httpx\n\n\ndef fetch(url):\n    return httpx.get(url)\n"
RETRY = """import time


def retry(call, *arguments, tries=4):
    for attempt in range(tries):
        response = call(*arguments)
        if response.status_code != 429:
            break
        time.sleep(2**attempt)
    return response
"""
RETRY_STEPS = (
    Shell("sed -i 's/httpx.get(url)/retry(httpx.get, url)/' src/client.py"),
    Shell("cp templates/retry.py src/retry.py && git status --short"),
    Shell("curl -s http://docs.example.com/limits"),
    Shell('containment request host-port 5432 --for 15m --reason "The tests need your local Postgres."'),
)
# Name, project, agent, prompt, and what the model does. The last of them is still at work.
OTHERS = (
    ("changelog", "api", "gemini", "Write the changelog for 2.4", [Shell("seq 31 > CHANGELOG.md"), "Done."]),
    ("flaky", "api", "codex", "Find out why test_upload is flaky", [Shell("seq 8 > slow.txt"), "Fixed."]),
    (
        "dark-mode",
        "website",
        "claude",
        "Add a dark mode to the settings page",
        [Shell("seq 140 > dark.css"), Shell("seq 9 > README.md"), Shell("tail -f dark.css")],
    ),
)


def key_for(agent):
    return {AGENT_KEYS[agent]: "made-up-key"}


def make_projects(person):
    person.commit({"src/client.py": CLIENT, "templates/retry.py": RETRY})
    person.commit({"slow.txt": "a\nb\nc\n"})
    person.git("clone", "-q", ".", person.home / "website")
    person.repository = person.repository.rename(person.home / "api")


def start_others(person, model):
    for name, project, agent, prompt, steps in OTHERS:
        model.script(*steps)
        options = ["--allowedTools", "Bash"] if agent == "claude" else []
        person.detach(name, *model.flags, agent, *options, cwd=person.home / project, env=key_for(agent))
        person.containment("send", name, prompt)
        if isinstance(steps[-1], str):
            while person.wait(name) == "needs-you":  # the agent asks before it runs the command
                person.containment("send", name, "")
        else:
            eventually(lambda name=name: len(person.json("status", name)["changes"]) == 2)
            time.sleep(3)  # until it has taken its last step, which the next session would get otherwise
    person.containment("stop", "changelog")


def save(terminal, name):
    time.sleep(2)
    (PROJECT / "docs" / name).write_text(svg(terminal.rows, DARK))


def take_pictures(person, model, docs):
    model.script(*RETRY_STEPS)
    words = "--name", "retry", *model.flags, "--resolve", docs.pin("docs.example.com"), "opencode"
    with Terminal(person, *words, size=(150, 41), env=key_for("opencode")) as terminal:
        terminal.wait_for("Ask anything")
        terminal.type("Retry when the API rate-limits us, then run the tests")
        terminal.wait_for("run the tests")
        terminal.type(ENTER)
        terminal.approve("docs.example.com", "3")
        terminal.wait_for("host-port 5432", "1 waiting", "2 files")
        terminal.command("a" + HOME)
        terminal.wait_for("60 min")
        save(terminal, "session.svg")
        terminal.resize(160, 27)
        terminal.command("w")
        terminal.wait_for("1 needs you", "1 working", "1 idle", "1 kept", "Its screen")
        save(terminal, "screenshot.svg")


def main():
    with (
        person_with_agents() as (person, model),
        HttpServer(lambda _: Reply(b"Past 60 requests a minute, the API answers 429.\n")) as docs,
    ):
        model.counts_tokens = True
        make_projects(person)
        try:
            start_others(person, model)
            take_pictures(person, model, docs)
        finally:
            for name in person.states():
                person.containment("stop", name, status=None)


if __name__ == "__main__":
    main()
