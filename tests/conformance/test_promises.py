import os
import signal
import socket
import subprocess

from tests.support.box import FETCH, Box, odd_number, processes_with
from tests.support.person import eventually
from tests.support.servers import Authority, EchoServer, HttpServer

KEY = "sk-ant-made-up-0123456789abcdef"


def connects(family, address):
    return f"import socket; s = socket.socket(socket.{family}); s.settimeout(5); s.connect({address!r})"


def test_1_what_is_not_in_the_plan_is_absent(person, tmp_path):
    person.write({".ssh/id": "private", "shown/note": "shared"}, under=person.home)
    person.environment |= {"HOST_ONLY": "canary-value", "PASSED": "passed-value"}
    marker, abstract = odd_number(), f"\0canary-{odd_number()}"
    with (
        subprocess.Popen(["sleep", marker]) as bystander,
        socket.socket(socket.AF_UNIX) as by_path,
        socket.socket(socket.AF_UNIX) as by_name,
    ):
        try:
            for server, address in ((by_path, str(tmp_path / "s")), (by_name, abstract)):
                server.bind(address)
                server.listen()
                person.call("/usr/bin/python3", "-c", connects("AF_UNIX", address))
            box = Box(person, *person.flags, "--mount", person.home / "shown", "--env", "PASSED")

            assert box.ok(f"cat {person.home}/shown/note") == "shared"
            box.fails(f"echo x > {person.home}/shown/note")
            assert "private" not in box.fails(f"cat {person.home}/.ssh/id")
            box.fails("cat /etc/shadow")
            box.fails(f"cat {person.state}/sessions/box/journal.jsonl")
            is_seen = box.sh(f"test -e {person.home}/.ssh/id").status == 0
            assert is_seen == ("hidden-names" in person.lacks)
            assert ".ssh" not in box.ok("cd ~ && echo .* *")

            environments = box.sh("env; cat /proc/[0-9]*/environ | tr '\\0' '\\n'").text
            assert "passed-value" in environments and "canary-value" not in environments

            assert box.python(connects("AF_UNIX", str(tmp_path / "s"))).status != 0
            assert box.python(connects("AF_UNIX", abstract)).status != 0

            if "own-processes" not in person.lacks:
                commands = box.sh("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").text
                assert "sh -c" in commands and marker not in commands
            box.sh(f"kill -9 {bystander.pid}")
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_2_the_key_stays_outside_and_goes_to_its_own_host_only(person, tmp_path):
    authority = Authority(tmp_path)
    person.environment |= authority.environment | {"ANTHROPIC_API_KEY": KEY}
    with HttpServer(tls=authority) as provider, HttpServer() as other:
        box = Box(
            person, *person.flags, "--resolve", provider.pin("api.anthropic.com"), *other.allow("other.test")
        )
        box.ok(
            f'{FETCH} -f -d "{{}}" -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/messages'
        )
        box.ok(f'{FETCH} -f -H "x-api-key: $ANTHROPIC_API_KEY" http://other.test/')
        placeholder = box.ok("echo $ANTHROPIC_API_KEY")
        everything = box.sh(
            "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '; grep -r . ~"
        ).text
        box.finish()

    assert provider.requests[0].headers["x-api-key"] == KEY
    assert other.requests[0].headers["x-api-key"] == placeholder
    assert placeholder in everything and KEY not in everything
    assert not [
        path for path in person.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()
    ]


def test_3_the_gateway_is_the_one_way_out(person):
    with HttpServer() as server, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        flags = [*server.allow("allowed.test"), *server.allow("denied.test"), "--deny", "denied.test"]
        box = Box(person, *person.flags, *flags, "--resolve", server.pin("unlisted.test"))

        assert box.ok(f"{FETCH} http://allowed.test/") == "hello"
        direct = box.sh(f"{FETCH} --noproxy '*' http://allowed.test/")
        assert (direct.text == "hello") == ("direct-network" not in person.lacks)
        served = len(server.requests)

        assert "containment request net unlisted.test:80" in box.ok(f"{FETCH} http://unlisted.test/")
        box.fails(f"{FETCH} -f --noproxy '*' http://unlisted.test/")
        box.fails(f"{FETCH} -f http://denied.test/")
        box.fails(f"{FETCH} -f --noproxy '*' {server.url}")
        box.fails(f"{FETCH} -f --noproxy '' {server.url}")
        send = (
            f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'%s', {datagrams.getsockname()})"
        )
        box.python(send % "inside")
        person.call("/usr/bin/python3", "-c", send % "outside")
        assert datagrams.recv(100) == b"outside"
        assert len(server.requests) == served
        assert "unlisted.test:80" in box.finish()

    verdicts = {
        (entry["host"], entry["verdict"], entry["reason"]) for entry in person.log("box", "connection")
    }
    assert verdicts >= {
        ("allowed.test", "allow", "rule"),
        ("unlisted.test", "deny", "unlisted"),
        ("denied.test", "deny", "deny-rule"),
    }


HOLD_A_TUNNEL = """
import os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
s = socket.create_connection((proxy.hostname, proxy.port))
s.sendall(b"CONNECT db.test:5432 HTTP/1.1\\r\\nHost: db.test:5432\\r\\n\\r\\n")
heard = b""
try:
    while data := s.recv(999):
        heard += data
except OSError:
    pass
print(heard.decode())
"""


def test_4_only_the_person_opens_a_door_and_it_shuts_by_itself(person):
    with EchoServer(greeting=b"welcome") as server:
        box = Box(person, *person.flags, "--ask", "--resolve", server.pin("db.test"))
        box.ok(f"cat > hold.py <<'END'\n{HOLD_A_TUNNEL}\nEND")
        box.ok("/usr/bin/python3 hold.py > heard 2>&1 &")
        request = box.request()
        assert (request["kind"], request["target"]) == ("net", "db.test:5432")

        control = f"{person.state}/sessions/box/control.sock"
        box.fails(f"containment approve box {request['id']} --for 1h")
        reach = f"import os; os.chdir({os.path.dirname(control)!r}); {connects('AF_UNIX', 'control.sock')}"
        assert box.python(reach).status != 0
        person.call("/usr/bin/python3", "-c", reach)
        assert box.request()["id"] == request["id"] and server.open == 0

        box.host("approve", request["id"], "--for", "3s")
        eventually(lambda: "welcome" in box.ok("cat heard"))  # it prints only once it has been cut
        eventually(lambda: server.open == 0)
        assert person.json("grants", "box") == []
        assert [end["reason"] for end in person.log("box", "grant-end")] == ["expired"]


def test_5_the_repository_changes_only_by_a_merge_of_what_was_shown(person):
    person.write({"README.md": "hello\nmine\n", "sub/untracked": "there\n"})
    before = person.git("status", "--porcelain"), person.git("for-each-ref"), person.git("count-objects")
    box = Box(person, *person.flags)
    assert (box.ok("pwd") == str(person.repository)) == ("same-path" not in person.lacks)
    assert box.ok("cat README.md sub/untracked") == "hello\nmine\nthere"
    assert box.ok("git branch --show-current") == "containment/box"
    box.ok("echo new > made && git add made && git commit -qm 'Add a file' && git branch other && git log")
    box.sh(
        f"echo evil > {person.repository}/.git/config; echo evil > {person.repository}/.git/hooks/pre-commit"
    )
    box.finish()

    assert before == (
        person.git("status", "--porcelain"),
        person.git("for-each-ref"),
        person.git("count-objects"),
    )
    assert not (person.repository / ".git/hooks/pre-commit").exists()
    shown = box.host("diff").stdout
    assert "+new" in shown and "mine" not in shown
    box.host("merge")
    assert person.git("diff", "HEAD~", "HEAD") == shown.strip()
    assert (person.repository / "made").stat().st_uid == os.getuid()
    assert (person.repository / "README.md").read_text() == "hello\nmine\n"


def test_6_no_work_is_lost_whichever_process_is_killed(person):
    for name in ("supervisor", "front"):
        marker = odd_number()
        box = Box(person, *person.flags, name=name)
        box.ok(f"setsid sleep {marker} >/dev/null 2>&1 & echo precious > {name}.txt; sync {name}.txt")
        if "host-processes" not in person.lacks:
            eventually(lambda marker=marker: processes_with(marker))
        os.kill(box.supervisor() if name == "supervisor" else box.process.pid, signal.SIGKILL)

        eventually(lambda marker=marker: not processes_with(marker))
        eventually(lambda name=name: person.json("status", name)["state"] == "kept")
        assert "+precious" in box.host("diff").stdout
    assert person.containment("exec", "supervisor", "--", "cat", "supervisor.txt").stdout == "precious\n"


def test_7_what_comes_from_inside_is_data(person, tmp_path):
    ran, secret = tmp_path / "ran", person.home / "secret"
    secret.write_text("canary-content")
    script = f"""
        ln -s {secret} link; echo x > "$(printf 'a\\033]0;title\\007b')"
        git init -q nested && git -C nested config core.fsmonitor 'touch {ran}' && echo kept > nested/file
        git config core.fsmonitor 'touch {ran}'; git config filter.x.clean 'touch {ran}'
        echo '* filter=x' > .gitattributes
        containment request net "$(printf 'a\\033[2Jb')" 2>/dev/null; true
    """
    said = person.sh(script, *person.flags, "--name", "box").stderr
    patch = person.containment("diff", "box").stdout
    said += patch + "".join(
        person.containment(*words).stdout for words in (["log", "box"], ["status", "box"], ["ls"])
    )

    assert "+kept" in patch and f"+{secret}" in patch
    assert "canary-content" not in said and "\x1b" not in said
    assert not ran.exists()
    person.git("-c", f"core.fsmonitor=touch {ran}", "status")
    assert ran.exists()


def test_8_it_tells_what_is_enforced_and_fails_closed(person):
    box = Box(person, *person.flags)
    status = person.json("status", "box")
    assert status["backend"] == person.flags[1] and status["enforced"]
    privileges = box.ok("grep -E 'CapEff|NoNewPrivs' /proc/self/status").split()
    assert int(privileges[1], 16) == 0
    box.fails("touch /usr/planted")
    box.ok('touch "${TMPDIR:-/tmp}/allowed" ~/allowed')
    box.finish()

    refused = person.containment("run", *person.flags, "--name", "none", "--", "./missing", status=127)
    assert "./missing" in refused.stderr and "Traceback" not in refused.stderr
    assert [session["name"] for session in person.json("ls")] == ["box"]
