"""Sessions with no mounts: real paths, what is refused, and each weakness that docs/landlock.md lists."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from containment.sandbox.gaps import Gap
from containment.sandbox.relocation import Relocation
from tests.agents.test_install import archive, only_on_path
from tests.landlock.machine import LANDLOCK, lock_down
from tests.support.box import FETCH, Box, odd_number
from tests.support.person import AGENTS, eventually
from tests.support.servers import Authority, HttpServer, Reply
from tests.support.terminal import Terminal


def test_it_is_offered_where_no_namespace_can_be_made(person):
    assert "No backend works here" in person.sh("true", status=125).stderr
    with Terminal(
        person, "run", "--name", "box", "--", "sh", "-c", "echo in $CONTAINMENT_SESSION"
    ) as terminal:
        terminal.wait_for("Use it for this session?")
        terminal.type("y\r")
        terminal.wait_for("in box")


@pytest.mark.slow
def test_codex_reaches_its_prompt_without_a_copy_of_itself(person):
    person.environment |= {"PATH": f"{AGENTS}:{person.environment['PATH']}", "OPENAI_API_KEY": "made-up-key"}
    person.detach("one", "--backend", "landlock", "--offline", "codex")
    assert person.wait("one") == "idle"
    assert "Ask Codex" in person.peek("one")
    assert not (person.state / "sessions/one/home/.codex/packages").exists()


def test_it_is_not_offered_for_a_level_that_it_cannot_keep(person):
    with Terminal(person, "run", "--level", "paranoid", "--", "true") as terminal:
        assert terminal.wait_for_exit() == 125


@pytest.mark.parametrize("flags", [(), LANDLOCK], ids=["offered", "named"])
def test_a_missing_agent_is_installed_and_started_where_no_namespace_can_be_made(person, flags):
    only_on_path(person)
    authority, agent = Authority(person.root), archive({"opencode": '#!/bin/sh\necho "$*" > got\n'})
    person.environment |= authority.environment
    with HttpServer(lambda request: Reply(agent), tls=authority) as releases:
        settings = f'[network]\nresolve = ["{releases.pin("github.com")}"]\n'
        person.write({"config.toml": settings}, under=person.config)
        with Terminal(person, "--name", "box", *flags, "opencode", "hello") as terminal:
            for question in ("Install it?", "Use it for this session?")[: 1 if flags else 2]:
                terminal.wait_for(question)
                terminal.type("y\r")
            terminal.wait_for("keep for later")
    assert "+hello" in person.containment("diff", "box").stdout


@pytest.mark.slow
def test_verify_finds_only_the_stated_gaps(person):
    report = json.loads(person.containment("verify", *LANDLOCK, "--json").stdout)
    verdicts = {probe["name"]: probe["verdict"] for probe in report["probes"]}
    assert report["holds"] and list(verdicts.values()).count("blocked") >= 55
    assert {name for name in verdicts if "gap" in verdicts[name]} == {"stat", "cmdline"}


def test_doctor_and_status_say_how_it_is_weaker(person):
    findings = json.loads(person.containment("doctor", "--json", status=None).stdout)["checks"]
    (finding,) = (each for each in findings if each["name"] == "landlock")
    Box(person, *LANDLOCK)
    lacking = person.json("status", "box")["lacking"]
    assert Gap.FILE_NAMES in lacking and any("other paths" in phrase for phrase in lacking)
    assert finding["health"] == "warning" and all(phrase in finding["fix"] for phrase in lacking)


def test_each_known_weakness(person):
    person.write({"private": "12345"}, under=person.home)
    marker = odd_number()
    with HttpServer() as server, subprocess.Popen(["sleep", marker]) as bystander:
        try:
            box = Box(person, *LANDLOCK, *server.allow("a.test"))
            assert marker in box.ok(f"cat /proc/{bystander.pid}/cmdline")
            assert f":{server.port:04X}" in box.ok("cat /proc/net/tcp")
        finally:
            bystander.kill()
        assert box.ok(f"{FETCH} http://a.test/") == "hello"
        box.fails(f"{FETCH} --noproxy '*' http://a.test/")

    assert box.ok(f"stat -c %s {person.home}/private") == "5"
    assert "Permission denied" in box.fails(f"cat {person.home}/private")
    box.fails(f"ls {person.home}")
    (person.home / "link").symlink_to("its target")
    assert box.ok(f"readlink {person.home}/link") == "its target"
    assert box.ok("cat /proc/self/mounts") == Path("/proc/self/mounts").read_text().strip()
    watch = f"c = ctypes.CDLL(None); print(c.inotify_add_watch(c.inotify_init(), {bytes(person.home)}, 256))"
    assert box.python(f"import ctypes; {watch}").text == "1"
    assert box.ok("cat /etc/passwd") == Path("/etc/passwd").read_text().strip()

    session = person.state / "sessions/box"
    assert box.ok("pwd; echo $HOME").split() == [f"{session}/workspace/tree", f"{session}/home"]
    box.fails(f"cat {person.repository}/README.md")
    for folder in ("/tmp", "/dev/shm"):
        box.fails(f"mktemp -p {folder}")
    assert box.ok("mktemp").startswith(f"{session}/")
    assert "PermissionError" in box.python("import multiprocessing; multiprocessing.Lock()").text
    assert "not supported" in box.python("import os; os.setxattr('README.md', 'user.x', b'')").text
    assert box.python("import ctypes; print(ctypes.CDLL(None).shmget(0, 1, 0o600))").text == "-1"
    assert "PermissionError" in box.python("import os; open(os.ttyname(os.openpty()[1]))").text

    assert "PermissionError" in box.python("import socket; socket.socket(type=socket.SOCK_DGRAM)").text
    assert "ioctl" in box.python("import fcntl; fcntl.ioctl(open('README.md'), 0x40086602, bytes(8))").text
    lowest = int(Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").read_text())
    assert "PermissionError" in box.python(f"import socket; socket.create_server(('', {lowest - 1}))").text

    box.ok("/usr/bin/python3 -u -m http.server -b 0.0.0.0 0 > ~/log 2>&1 &")
    url = eventually(lambda: box.sh("grep -o 'http://127[0-9.:]*' ~/log 2>/dev/null").text)
    assert person.call("curl", "-sS", f"{url}/README.md").stdout == "hello\n"

    refusal = box.host("grant", "path", person.home / "private", "--for", "5m", status=125).stderr
    assert "--mount" in refusal and person.json("grants", "box") == []

    box.ok("echo 'gitdir: /elsewhere' > .git; echo kept > work")
    box.finish()
    assert box.host("exec", "--", "git", "status", "--porcelain").stdout == "?? work\n"


def test_too_many_processes_end_the_session_where_no_cgroup_can_be_had(person):
    box = Box(person, *LANDLOCK, "--pids", "20")
    (way,) = (each for each in person.json("status", "box")["enforced"] if "pids" in each)
    spawn = "for i in $(seq {}); do sleep 900 >/dev/null 2>&1 & done"
    box.ok(f"echo kept > work; {spawn.format(5)}")
    box.send(spawn.format(30))
    if "cgroup" in way:
        assert "fork" in box.receive().text
    else:
        assert box.process.wait() == 137 and "+kept" in box.host("diff").stdout


def test_a_granted_socket_is_relayed_until_the_grant_ends(person, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("out") / "s")
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        box = Box(person, *LANDLOCK)
        box.host("grant", "path", path, "--for", "5m", "--yes")
        (grant,) = person.json("grants", "box")
        send = (
            f"import socket; s = socket.socket(socket.AF_UNIX); s.connect({grant['usage']!r}); s.send(b'x')"
        )
        assert box.python(send).status == 0
        with server.accept()[0] as accepted:
            assert accepted.recv(1) == b"x"
        box.host("revoke", grant["id"])
        assert box.python(send).status != 0


def test_a_request_names_the_program_that_asks(person):
    box = Box(person, *LANDLOCK, "--ask")
    box.send("containment request net db.test:5432; : the asker")
    request = box.request()
    assert "the asker" in json.dumps(request)
    box.host("approve", request["id"], "--for", "5m")
    assert box.receive().status == 0


def test_dependencies_can_be_read_and_replaced_but_not_changed(person):
    person.commit({".gitignore": "node_modules/\ntarget/\n", "pom.xml": ""})
    person.write({"target/built": ""})
    person.write({"node_modules/a/index.js": "old\n", "node_modules/b/index.js": "old\n"})
    box = Box(person, *LANDLOCK)
    assert box.ok("cat node_modules/a/index.js") == "old"
    assert box.ok("ls target") == ""
    box.fails("echo new > node_modules/a/index.js")
    box.ok("rm -r node_modules/a && mkdir node_modules/a && echo new > node_modules/a/index.js")
    box.ok("echo kept > work")
    box.finish()
    assert box.host("exec", "--", "sh", "-c", "cat node_modules/*/index.js").stdout == "new\nold\n"
    assert (person.repository / "node_modules/a/index.js").read_text() == "old\n"
    assert "node_modules" not in box.host("diff").stdout


def test_a_mount_around_the_checkout_does_not_show_its_secrets(person):
    person.write({"work/beside": "shared"}, under=person.home)
    person.repository = person.repository.rename(person.home / "work/project")
    person.write({".env": "SECRET=canary"})
    script = f"cat {person.home}/work/beside {person.repository}/.env"
    assert person.sh(script, *LANDLOCK, "--mount", person.home / "work", status=1).stdout == "shared"


def test_hardened_has_a_read_only_worktree_and_a_real_output_folder(person):
    script = '! touch new && ! chmod 600 README.md && echo found > "$CONTAINMENT_OUTPUT/report"'
    person.sh(script, *LANDLOCK, "--level", "hardened", "--name", "box")
    assert (person.state / "sessions/box/collected/report").read_text() == "found\n"


def test_an_agent_is_told_of_real_paths_and_of_no_path_grant(person):
    person.write({"bin/opencode": "#!/bin/sh\ncat ~/.config/opencode/AGENTS.md\n"}, under=person.home)
    (agent := person.home / "bin/opencode").chmod(0o755)
    told = person.containment("run", *LANDLOCK, "--read-only", "--name", "box", "--", agent).stdout
    assert f"results to {person.state}/sessions/box/output." in told
    assert "host-port PORT" in told and "path PATH" not in told and "/home/sandbox" not in told


def test_exec_on_a_terminal_can_signal_the_first_command(person):
    box = Box(person, *LANDLOCK)
    sleeper = box.ok("sleep 900 >/dev/null 2>&1 & echo $!")
    script = f"kill {sleeper} && echo size $(stty size) > $(tty)"
    with Terminal(person, "exec", "box", "--", "sh", "-c", script, size=(100, 30)) as terminal:
        terminal.wait_for("size 30 100")


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("machine", "flags", "cause"),
    [
        ({"without": ["landlock_create_ruleset"]}, [], "no Landlock"),
        ({"without": ["seccomp"]}, [], "seccomp"),
        ({"version": 2}, [], "Linux 6.2"),
        ({}, ["--level", "paranoid"], "paranoid"),
        ({}, ["--grant", "path=../lent"], "--mount"),
        ({}, ["--mount", "../lent:rw", "--mount", "../lent/part"], "read-only"),
    ],
)
def test_what_it_cannot_enforce_is_refused(person, machine, flags, cause):
    person.write({"lent/part/file": ""}, under=person.home)
    result = lock_down(person, **machine).sh("echo ran", *LANDLOCK, *flags, status=125)
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert result.stdout == "" and not list(person.state.glob("sessions/*/session.json"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"/home/sandbox/.claude":/home/sandbox', '"/home/sandbox/s/home/.claude":/home/sandbox/s/home'),
        ("results go to /output.", "results go to /out."),
        ("file:///output/a /home/sandbox/kept/a", "file:///out/a /home/sandbox/kept/a"),
        ("a/output ~/output /outputs /output.txt /output-styles", None),
    ],
)
def test_only_whole_paths_are_relocated(before, after):
    moves = {"/home/sandbox": "/home/sandbox/s/home", "/output": "/out"}
    moves["/home/sandbox/kept"] = "/home/sandbox/kept"
    assert Relocation(moves).text(before) == (after or before)
