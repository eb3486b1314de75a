"""Folders of files join a running sandbox and leave it, on every backend that can take a package."""

from pathlib import Path

import pytest

from containment.policy.plan import Access, Mount
from tests.conformance.conftest import CASES
from tests.packages.layered import Layered, compiled, make_layer

EVERYWHERE = pytest.mark.parametrize(
    "start",
    [
        pytest.param(case, id=case.name, marks=pytest.mark.heavy if case.heavy else pytest.mark.both_users)
        for case in CASES
        if case.backend == "bwrap"
    ],
    indirect=True,
)
WAIT = '#include <unistd.h>\n#include <stdio.h>\nint main() { puts("up"); fflush(stdout); return pause(); }'


@pytest.fixture
def start(as_person, request, monkeypatch):
    """Starts a sandbox on the backend of the test's parameter, or on bubblewrap."""
    case = getattr(request, "param", None)
    if case:
        case.prepare(as_person, request)
    for name, value in as_person.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(as_person.root))
    started = []

    def start(**options):
        folder = as_person.root / f"box{len(started)}"
        started.append(Layered(folder, case.backend if case else "bwrap", **options))
        return started[-1]

    yield start
    for box in started:
        box.close()


def says(word):
    return f"#!/bin/sh\necho {word}\n"


def in_background(box, name, command):
    """Start a command that prints a line once it is under way."""
    box.ok(f"mkfifo /tmp/{name}; ({command}) >/tmp/{name} & {name}=$!; read -r up </tmp/{name}")


def is_alive(box, name):
    return box.sh(f"grep -q '^State:.[RSDT]' /proc/${name}/status").status == 0


@EVERYWHERE
def test_layers_come_and_go_under_a_running_shell(start, tmp_path):
    project = make_layer(tmp_path / "project", {"own": "own"})
    library = compiled("int answer() { return 42; }", "-shared", "-Wl,-soname,libanswer.so.1")
    first = make_layer(
        tmp_path / "first, with: odd\\characters",
        {
            "usr/lib/libanswer.so.1": library,
            "usr/bin/hello-1": "#!/bin/sh\ncat /usr/share/hello/a /etc/hello/b /opt/hello/c\n",
            "usr/bin/hello": Path("/etc/alternatives/hello"),
            "etc/alternatives/hello": Path("/usr/bin/hello-1"),
            "usr/share/hello/a": "a",
            "etc/hello/b": "b",
            "opt/hello/c": "c",
            **dict.fromkeys(("usr/bin/cat", "etc/hosts"), says("the layer's")),
            "opt/project/planted": "",
            "usr/bin/wait-here": compiled(WAIT),
            "usr/bin/wait-script": "#!/usr/bin/python3\nimport time\nprint(flush=True)\ntime.sleep(900)\n",
        },
    )
    asks = compiled(
        "int answer(); int main() { return answer(); }", "-x", "none", first / "usr/lib/libanswer.so.1"
    )
    second = make_layer(tmp_path / "second", {"usr/bin/ask": asks, "usr/bin/wait-too": compiled(WAIT)})
    box = start(mounts=[Mount(project, Path("/opt/project"), Access.WRITE)])
    before = box.ok("echo /usr/bin/* /etc/* /etc/alternatives/* /opt/*; cat /etc/hosts")
    box.fails("hello")

    box.show(first)
    assert box.ok("hello") == "abc"
    assert "localhost" in box.ok("cat /etc/hosts")
    assert box.ok("awk 'BEGIN { print 1 }'") == "1"  # through the system's own alternatives
    for path in ("/usr/bin/hello-1", "/usr/bin/new", "/etc/hello/b", "/etc/new", "/opt/new"):
        box.fails(f"(echo >>{path})")
    assert box.ok("cd /opt/project; echo made >made; echo *; cd /work") == "made own"
    assert (project / "made").exists()
    in_background(box, "runs", "exec wait-here")
    in_background(box, "script", "exec wait-script")
    in_background(box, "maps", "LD_PRELOAD=libanswer.so.1 exec sh -c 'echo; exec sleep 900'")
    in_background(box, "holds", "exec 3</etc/hello/b; echo; exec sleep 900")
    in_background(box, "stands", "cd /usr/share/hello; echo; exec sleep 900")
    in_background(box, "bystander", "echo; exec sleep 900")

    box.show(first, second)
    assert box.sh("ask").status == 42
    in_background(box, "other", "exec wait-too")
    box.ok("exec 4</usr/share/hello/a")  # the agent itself
    users = ("runs", "script", "maps", "holds", "stands")
    assert all(is_alive(box, name) for name in users)

    box.show(second)
    assert [name for name in (*users, "bystander", "other") if is_alive(box, name)] == ["bystander", "other"]
    assert "libanswer" in box.fails("ask")
    box.fails("/usr/bin/hello-1 || cat /etc/hello/b || cat /opt/hello/c")

    box.wait(box.sandbox.freeze())
    box.show()
    box.show(first)
    box.wait(box.sandbox.thaw())
    assert box.ok("hello") == "abc"
    assert (is_alive(box, "other"), is_alive(box, "bystander")) == (False, True)

    box.show()
    assert box.ok("echo /usr/bin/* /etc/* /etc/alternatives/* /opt/*; cat /etc/hosts") == before
    assert box.ok("find /grants -type f") == ""
    assert "CapEff:\t0000000000000000" in box.ok("cat /proc/self/status")
