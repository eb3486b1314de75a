"""What only containers have, on real engines. What every backend promises is in tests/conformance."""

import contextlib
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from containment.session.handle import Session
from tests.support.box import FETCH, Box, odd_number, processes_with
from tests.support.engines import KINDS, ORDINARY, Engine
from tests.support.person import CONTAINMENT, eventually
from tests.support.servers import HttpServer
from tests.support.terminal import Terminal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
ALL = pytest.mark.parametrize("backend", ["docker", "podman", "gvisor"])
HOG = "import time; held = [bytearray(b'x' * (8 << 20)) for _ in range(80)]; time.sleep(60)"


def container_of(person, name="box"):
    (found,) = (each for each in person.engine.containers() if each.startswith(f"containment-{name}-"))
    return person.engine.api.inspect_container(found)


@ALL
def test_the_container_is_locked_down_and_goes_with_its_supervisor(person, use, backend):
    use(backend)
    box = Box(person, *person.flags, "--env", "PASSED=made-up-value")
    details = container_of(person)
    host = details["HostConfig"]
    assert (host["NetworkMode"], host["ReadonlyRootfs"], host["LogConfig"]["Type"]) == ("none", True, "none")
    assert "made-up-value" not in str(details) and box.ok("echo $PASSED") == "made-up-value"
    assert not any(person.engine.socket.is_relative_to(mount["Source"]) for mount in details["Mounts"])
    assert box.ok("id -u") == str(ORDINARY)
    assert (
        box.ok("/usr/bin/python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'") == "1"
    )
    assert ("gVisor" in person.json("status", "box")["enforced"][0]) == (backend == "gvisor")
    box.fails("touch /planted")
    box.fails("unshare -U true")
    if backend != "gvisor":  # which lets the wire be opened
        box.fails("echo x > /proc/1/fd/4")
    box.ok("echo new > made; (true &); sleep 0.2")
    eventually(lambda: box.sh("grep -l '^State:.Z' /proc/[0-9]*/status").text == "")  # there is an init
    eventually(lambda: person.log("box", "checkpoint"))

    if backend != "podman":  # a container that cannot notice the end of its stdin
        person.engine.api.pause(details["Id"])
    os.kill(box.supervisor(), signal.SIGKILL)
    eventually(lambda: person.engine.containers() == [])


@ALL
def test_keys_that_engines_detach_on_are_passed_like_any_other(person, use, backend):
    use(backend)
    sent = b"\x10\x11" * 50_000 + b"\x10"
    assert person.sh("cat", *person.flags, input=sent).stdout == sent
    assert person.engine.containers() == []


@ALL
def test_a_path_is_granted_as_a_copy_that_is_wiped(person, use, backend):
    use(backend)
    person.write({"data/sub/note": "shared", "secret": "private"}, under=person.home)
    (person.home / "data/link").symlink_to(person.home / "secret")
    box = Box(person, *person.flags)
    assert "read-only copy" in box.host("grant", "path", "~/data:rw", "--for", "5m", status=125).stderr

    grant = box.grant("path", "~/data")
    place = grant["usage"]
    assert box.ok(f"cat {place}/sub/note") == "shared"
    box.fails(f"cat {place}/link")
    box.fails(f"echo x > {place}/sub/note")
    box.process.stdin.write(f"exec 7< {place}/sub/note\n")
    box.ok("true <&7")
    box.host("revoke", grant["id"])
    assert "shared" not in box.sh(f"cat <&7; cat {place}/sub/note").text
    assert (person.home / "data/sub/note").read_text() == "shared"


@ALL
def test_dependencies_are_copy_on_write(person, use, backend):
    use(backend)
    person.commit({".gitignore": "node_modules\n"})
    person.write({"node_modules/kept": "theirs", "node_modules/gone": ""})
    script = "cd node_modules && rm gone && echo changed >> kept && cat kept"
    result = person.sh(script, "--name", "s", *person.flags)
    assert result.stdout == "theirschanged\n" and "node_modules/kept" in result.stderr
    assert person.inside("s", "cat node_modules/*").stdout == "theirschanged\n"
    person.containment("discard", "s", "--now", "--yes")
    assert sorted(path.read_text() for path in (person.repository / "node_modules").iterdir()) == [
        "",
        "theirs",
    ]
    assert not list(person.state.rglob("upper")) and not person.engine.api.volumes()["Volumes"]


@pytest.mark.parametrize("backend", ["docker", "podman"])
def test_a_mount_point_in_home_is_the_persons_and_never_a_link(person, use, backend):
    use(backend)
    person.commit({"Cargo.toml": ""})
    person.write({".cargo/registry/crate": "theirs"}, under=person.home)
    plant = "touch ~/.cargo/lock work && mv ~/.cargo ~/moved && ln -s /run/containment/inside ~/.cargo"
    person.sh(plant, *person.flags, "--name", "box")
    assert {path.lstat().st_uid for path in (person.state / "sessions/box/home").rglob("*")} == {ORDINARY}
    script = "test ! -L ~/.cargo && cat ~/.cargo/registry/crate"
    assert person.containment("exec", "box", "--", "sh", "-c", script).stdout == "theirs"


def test_podman_adds_none_of_the_files_that_its_mounts_conf_names(person, use):
    """On Fedora and RHEL, those are the subscription's keys."""
    use("podman")
    person.write({"secrets/key": "private"}, under=person.root)
    settings = person.engine.folder / "home/.config/containers/mounts.conf"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(f"{person.root}/secrets:/run/secrets\n{person.root}/secrets:/elsewhere\n")
    try:
        said = person.sh("cat /elsewhere/key /run/secrets/key; true", *person.flags).stdout
    finally:
        settings.unlink()
    assert said == "private"  # the control: a place that the person chose


def killed_status(backend):
    return 1 if backend == "gvisor-2024" else 137


@pytest.mark.parametrize("backend", KINDS)
def test_running_out_of_memory_is_said_and_the_work_is_kept(person, use, backend):
    use(backend)
    script = f'echo precious > work; exec /usr/bin/python3 -c "{HOG}"'
    said = person.sh(
        script, *person.flags, "--name", "box", "--memory", "300M", status=killed_status(backend)
    ).stderr
    assert "memory limit" in said
    assert "+precious" in person.containment("diff", "box").stdout
    assert "memory limit" not in person.sh("exit 1", *person.flags, "--memory", "300M", status=1).stderr


@ALL
def test_processes_are_limited_or_that_is_said(person, use, backend):
    use(backend)
    fork = """
import os, time
for count in range(60):
    try:
        os.fork() or (time.sleep(60), os._exit(0))
    except OSError:
        break
print(count)
"""
    words = ["run", *person.flags, "--name", "box", "--pids", "40", "--", "/usr/bin/python3", "-c", fork]
    count = int(person.containment(*words).stdout)
    is_limited = "processes are not limited" not in person.log("box", "start")[0]["lacking"]
    assert (20 < count < 40) if is_limited else (backend == "gvisor")


@ALL
def test_the_tui_has_a_shell_whose_jobs_can_be_interrupted(person, use, backend):
    use(backend)
    with Terminal(person, *person.flags, "--", "bash", "--norc") as terminal:
        terminal.wait_for("$ ", backend, timeout=120)
        terminal.type("sh -c 'echo job-$((1 + 1)); exec sleep 500'\r")
        terminal.wait_for("job-2")
        terminal.type("\x03")
        terminal.type("echo status-$?\r")
        terminal.wait_for("status-130")


@ALL
def test_a_freeze_needs_no_help_from_the_relay(person, use, as_person, backend):
    use(backend)
    with HttpServer() as server:
        box, session = Box(person, *person.flags), Session("box")
        ticks = session.folder.home / "ticks"
        box.ok("while :; do echo >> ~/ticks; sleep 0.01; done >/dev/null 2>&1 &")
        eventually(ticks.exists)
        session.freeze(by="test")
        box.grant("host-port", server.port)  # as a local model's is, before the thaw
        session.thaw(by="test")
        assert box.ok(f"{FETCH} {server.url}") == "hello"

    box.sh("prlimit --pid 1 --nofile=0:0")
    session.freeze(by="test")
    size = ticks.stat().st_size
    time.sleep(0.3)
    assert ticks.stat().st_size == size
    if backend == "gvisor":  # Docker takes ten seconds to kill it while it is paused
        session.thaw(by="test")
    box.host("stop")
    box.finish()
    assert person.engine.containers() == []


def test_what_nobody_was_left_to_remove_goes_at_the_next_use(person, use):
    use("docker")
    box, other = Box(person, *person.flags), Box(person, *person.flags, name="other")
    person.engine.api.pause(container_of(person)["Id"])
    supervisor = box.supervisor()
    for children in Path(f"/proc/{supervisor}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: person.json("status", "box")["state"] == "kept")
    assert container_of(person)

    person.containment("image", "ls")
    other.ok("true")
    other.finish()
    assert person.engine.containers() == []


def test_any_socket_is_granted_but_the_engines(person, use, tmp_path):
    use("docker")
    refused = person.sh("true", *person.flags, "--mount", person.engine.socket.parent, status=125)
    assert "could leave the sandbox" in refused.stderr
    box = Box(person, *person.flags)
    refused = box.host("grant", "path", person.engine.socket, "--for", "5m", "--yes", status=125)
    assert "could leave the sandbox" in refused.stderr
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        place = box.grant("path", tmp_path / "s", "--yes")["usage"]
        assert box.python(f"import socket; socket.socket(socket.AF_UNIX).connect({place!r})").status == 0
    box.finish()


@pytest.mark.parametrize("backend", ["docker", "podman"])
def test_a_file_system_within_a_read_only_mount_shows_and_is_read_only(person, use, backend):
    use(backend)
    person.as_user.close()
    outer = person.engine.nested.parent
    # The engine has a file system there already. containment has to see one there too.
    script = (
        f'mount -t tmpfs tmpfs "$0"; exec setpriv --reuid {ORDINARY} --regid {ORDINARY} --clear-groups "$@"'
    )
    run = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        person.engine.nested,
        *CONTAINMENT,
        "run",
        *person.flags,
    ]
    change = ["--", "sh", "-c", f"cd '{person.engine.nested}' && ls && chmod 600 own"]
    assert person.call(*run, "--mount", f"{outer}:rw", *change).stdout == "own\n"
    assert person.call(*run, "--mount", outer, *change, status=1).stdout == "own\n"


@pytest.fixture
def engine():
    """One to crash. Ask for it before `use`, so that it is closed by root."""
    with contextlib.closing(Engine()) as engine:
        yield engine


def test_the_work_outlives_the_engine(engine, person, use):
    use("docker", engine)
    box = Box(person, *person.flags)
    box.ok(f"echo precious > work; setsid sleep {(marker := odd_number())} >/dev/null 2>&1 &")
    eventually(lambda: processes_with(marker))

    person.as_user.close()
    engine.kill_daemon()
    use("docker", engine)
    said = box.finish()
    assert box.process.returncode == 125 and "Traceback" not in said
    eventually(lambda: not processes_with(marker))
    assert "work is kept" in said
    assert "docker is not running" in person.sh("true", *person.flags, status=125).stderr

    person.as_user.close()
    engine.stop()
    engine.start()
    use("docker", engine)
    assert "+precious" in box.host("diff").stdout
    eventually(lambda: engine.containers() == [])


def test_a_runtime_can_be_named_and_is_never_swapped(person, use):
    use("docker")
    person.containment("config", "set", "runtime", "other")
    box = Box(person)
    assert container_of(person)["HostConfig"]["Runtime"] == "other"
    box.finish()
    assert "not gVisor's" in person.sh("true", "--backend", "gvisor", status=125).stderr
    person.containment("config", "set", "runtime", "kata")
    assert "no runtime called 'kata'" in person.sh("true", *person.flags, status=125).stderr


def test_an_engine_is_taken_where_bubblewrap_fails(person, use):
    use("docker")
    del person.environment["DOCKER_HOST"]
    person.call("docker", "context", "create", "own", "--docker", f"host={person.engine.address}")
    person.call("docker", "context", "use", "own")
    person.write(
        {"bin/bwrap": "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1"}, person.home
    )
    (person.home / "bin/bwrap").chmod(0o755)
    person.environment["PATH"] = f"{person.home}/bin:{person.environment['PATH']}"
    assert "runs on docker, since bwrap" in person.sh("echo new > made", "--name", "box").stderr
    assert person.json("status", "box")["backend"] == "docker"
    assert "+new" in person.containment("diff", "box").stdout


def test_an_engine_that_cannot_see_the_files_is_refused(person, use):
    """The engine has a /run of its own."""
    use("docker")
    person.as_user.close()
    hidden = f"/run/{person.engine.folder.name}"
    inside = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]
    words = [*inside, *CONTAINMENT, "run", *person.flags, "--", "true"]
    person.call("chown", "-R", "0:0", person.root)
    said = person.call(*words, env={"XDG_STATE_HOME": hidden}, status=125).stderr
    assert "cannot see the session's files" in said and hidden in said


def test_a_program_cannot_take_more_cores_where_the_engine_has_no_cgroup(person, use):
    use("podman")
    script = "/usr/bin/python3 -c 'import os; os.sched_setaffinity(0, range(1024))' && echo moved; nproc"
    assert person.sh(script, *person.flags).stdout.startswith("moved\n")
    assert person.sh(script, *person.flags, "--cpus", "1").stdout == "1\n"


@pytest.mark.parametrize("backend", ["docker", "podman"])
def test_tmp_is_writable_when_a_tool_has_a_link_under_it(person, use, backend):
    use(backend)
    assert person.home.is_relative_to("/tmp")
    person.write({"tool/run": "#!/bin/sh\n", ".local/bin/other": ""}, person.home)
    (person.home / "tool/run").chmod(0o755)
    (person.home / ".local/bin/tool").symlink_to(person.home / "tool/run")
    person.environment["PATH"] += f":{person.home}/.local/bin"
    person.sh("mkdir /tmp/made", *person.flags)
