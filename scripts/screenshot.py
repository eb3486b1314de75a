"""Make the README's picture from a real session of opencode: `python -m scripts.screenshot`.

Only the model is scripted, and the hosts are on loopback.
"""

import time

from scripts.record import person_with_agents
from tests.support.model import Shell
from tests.support.person import PROJECT
from tests.support.picture import svg
from tests.support.servers import HttpServer, Reply
from tests.support.terminal import DARK, HOME, Terminal

CLIENT = "import httpx\n\n\ndef fetch(url):\n    return httpx.get(url)\n"
STEPS = (
    Shell("sed -i 's/httpx.get(url)/retry(httpx.get, url)/' src/client.py"),
    Shell("cp templates/retry.py src/retry.py && git status --short"),
    Shell("curl -s http://docs.example.com/limits"),
    Shell('containment request host-port 5432 --for 15m --reason "The tests need your local Postgres."'),
)
RETRY = """import time


def retry(call, *arguments, tries=4):
    for attempt in range(tries):
        response = call(*arguments)
        if response.status_code != 429:
            break
        time.sleep(2**attempt)
    return response
"""


def main():
    with (
        person_with_agents() as (person, model),
        HttpServer(lambda _: Reply(b"Past 60 requests a minute, the API answers 429.\n")) as docs,
    ):
        person.commit({"src/client.py": CLIENT, "templates/retry.py": RETRY})
        model.script(*STEPS)
        words = "--name", "retry", *model.flags, "--resolve", docs.pin("docs.example.com"), "opencode"
        with Terminal(person, *words, size=(150, 41), env={"ANTHROPIC_API_KEY": "made-up-key"}) as terminal:
            terminal.wait_for("Ask anything")
            terminal.type("Retry when the API rate-limits us, then run the tests")
            terminal.wait_for("run the tests")
            terminal.type("\r")
            terminal.approve("docs.example.com", "3")
            terminal.wait_for("host-port 5432", "1 waiting", "2 files")
            terminal.command("a" + HOME)
            terminal.wait_for("60 min")
            time.sleep(0.3)
            (PROJECT / "docs/screenshot.svg").write_text(svg(terminal.rows, DARK))
        person.containment("stop", "retry", status=None)


if __name__ == "__main__":
    main()
