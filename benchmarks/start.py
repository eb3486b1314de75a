"""What a session costs: its start, beside srt and bare opencode; work inside; cutting at a deadline."""

import json
import os
import shutil
import signal
import statistics
import tempfile
import time
from pathlib import Path

from containment.session.handle import Session
from tests.support import network
from tests.support.box import Box
from tests.support.model import Model
from tests.support.person import AGENTS, CONTAINMENT, Person
from tests.support.servers import EchoServer
from tests.support.terminal import Terminal

KEY = {"ANTHROPIC_API_KEY": "sk-ant-made-up"}
SOURCE = "".join(
    f"int f{n}(int x) {{ for (int i = 0; i < {n}; i++) x = x * 31 + i; return x; }}\n" for n in range(40)
)
COMPILE = 'a=$(date +%s.%N); for f in *.c; do cc -O2 -c "$f"; done; rm *.o; echo "$(date +%s.%N) - $a"'


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def side_by_side(ours, theirs, rounds):
    """The medians of rounds in which the two take turns, after one to warm up."""
    pairs = [(ours(), theirs()) for _ in range(rounds + 1)][1:]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def show(what, ours, theirs, beside, target):
    difference = f"{ours / theirs:.2f}×, {ours - theirs:+.3f} s"
    print(f"{what}: {ours:.3f} s; {beside}: {theirs:.3f} s; {difference}; target {target}")


def short_runs(person):
    settings = {
        "network": {"allowedDomains": ["api.anthropic.com"], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    masked = {
        "envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "mask", "injectHosts": ["api.anthropic.com"]}]
    }
    keyed = settings | {"network": settings["network"] | {"tlsTerminate": {}}, "credentials": masked}
    for what, chosen, env, target in (
        ("run -- true", settings, {}, "0.7×"),
        ("with a key", keyed, KEY, "0.6×"),
    ):
        (path := person.root / "srt.json").write_text(json.dumps(chosen))
        figures = side_by_side(
            lambda env=env: timed(lambda: person.containment("run", "--", "true", env=env)),
            lambda env=env, path=path: timed(
                lambda: person.call(shutil.which("srt"), "-s", path, "true", env=env)
            ),
            15,
        )
        show(what, *figures, "srt", target)


def to_the_prompt(person, model):
    env = KEY | model.environment | {"PATH": f"{AGENTS}:{person.environment['PATH']}"}
    env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}

    def start(*program):
        started = time.perf_counter()
        with Terminal(person, program=program, env=env) as terminal:
            terminal.wait_for("Ask anything")
            seconds = time.perf_counter() - started
            terminal.process.kill(signal.SIGTERM)  # a closed terminal would leave the session running
            terminal.wait_for_exit()
            return seconds

    figures = side_by_side(
        lambda: start(*CONTAINMENT, *model.flags, "opencode"), lambda: start(f"{AGENTS}/opencode"), 5
    )
    show("opencode to its prompt", *figures, "bare", "+0.6 s")


def compiling(person):
    person.commit({f"part{number}.c": SOURCE for number in range(20)})

    def seconds(result):
        end, start = map(float, result.stdout.split(" - "))
        return end - start

    figures = side_by_side(
        lambda: seconds(person.sh(COMPILE)), lambda: seconds(person.call("sh", "-c", COMPILE)), 5
    )
    show("compiling 20 C files", *figures, "outside", "1.05×")


def cutting(person):
    with EchoServer(greeting=b"hi") as server:
        box, late = Box(person), []
        for _ in range(10):
            Session("box").grant("host-port", str(server.port), 0.5, by="benchmark")
            deadline = time.monotonic() + 0.5
            box.send(f"curl -s telnet://127.0.0.1:{server.port}")
            while not server.open:
                time.sleep(0.001)
            while server.open:
                time.sleep(0.001)
            late.append(time.monotonic() - deadline)
            box.receive()
    print(
        f"a connection is cut after its deadline by: {max(late) * 1000:.0f} ms at worst of 10; target 250 ms"
    )


def main():
    network.isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Model(Path(folder)) as model:
        person = Person(Path(folder))
        os.environ["HOME"] = str(person.home)
        short_runs(person)
        to_the_prompt(person, model)
        compiling(person)
        cutting(person)
        person.leave()


if __name__ == "__main__":
    main()
