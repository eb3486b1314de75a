"""Real boots. Each is dear, so a test asks many things of one guest."""

import asyncio
import json
import os
import shlex
import socket
from pathlib import Path

import pytest

from containment.host import system
from containment.inside import procfs
from containment.policy.plan import Access, Limits, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox.vm.backend import MicroVM
from containment.sandbox.vm.sandbox import GuestSandbox
from containment.session.handle import Session
from tests.backends.vm import kernel
from tests.containers.bare import read_all
from tests.support.box import Box, processes_with
from tests.support.person import eventually

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


def qemu_of(box):
    def is_below(pid):
        parent = procfs.stat(pid).parent
        return parent == box.supervisor() or (parent > 1 and is_below(parent))

    (pid,) = (pid for pid in processes_with("-nodefaults") if is_below(pid))
    return Path(f"/proc/{pid}")


def test_paranoid_has_a_kernel_of_its_own_and_no_network_device(person):
    script = "{ uname -r; ls /sys/class/net; } > seen"
    person.sh(script, "--level", "paranoid", "--name", "box")
    release = kernel().name.removeprefix("vmlinuz-")
    assert release != os.uname().release
    assert person.containment("diff", "box").stdout.endswith(f"+{release}\n+lo\n")

    (start,) = person.log("box", "start")
    assert start["backend"] == "vm" and release in start["enforced"][0]
    notices = " ".join(entry["text"] for entry in person.log("box", "notice"))
    assert ("software emulation" in notices) == ("KVM" not in start["enforced"][0])


def test_limits_path_grants_and_the_death_of_the_machine(person, tmp_path):
    person.write({"lent/note": "first", "granted/note": "granted"}, under=tmp_path)
    flags = ["--memory", "200M", "--pids", "40", "--cpus", "1", "--mount", tmp_path / "lent"]
    box = Box(person, "--backend", "vm", *flags)

    qemu = qemu_of(box)
    assert "Seccomp:\t2" in (qemu / "status").read_text()
    assert (qemu / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    assert (qemu / f"root/guest{tmp_path}/lent").exists()
    assert not (qemu / f"root/guest{tmp_path}/granted").exists()
    assert not (qemu / f"root{tmp_path}").exists()

    assert box.ok(f"cat {tmp_path}/lent/note") == "first"
    (tmp_path / "lent/note").write_text("and second")
    assert box.ok(f"cat {tmp_path}/lent/note") == "and second"

    assert box.ok("nproc") == "1"
    box.ok("dd if=/dev/zero of=/dev/null bs=50M count=1")
    assert box.sh("dd if=/dev/zero of=/dev/null bs=250M count=1").status == 137
    spawn = "(for i in $(seq {}); do sleep 99 & echo $! >> /tmp/pids; done); s=$?; xargs kill < /tmp/pids"
    box.ok(spawn.format(5) + "; : > /tmp/pids; exit $s")
    assert "fork" in box.sh(spawn.format(50).replace("xargs kill <", "while read p; do kill $p; done <")).text
    eventually(lambda: {entry["limit"] for entry in person.log("box", "limit")} == {"memory", "pids"})

    grant = box.grant("path", tmp_path / "granted")
    assert box.ok(f"cat {grant['usage']}/note") == "granted"
    box.fails(f"echo x > {grant['usage']}/note")
    holder = box.ok(f"exec 3< {grant['usage']}/note; sleep 999 >/dev/null 2>&1 & echo $!")
    box.host("revoke", grant["id"])
    box.fails(f"cat {grant['usage']}/note")
    box.fails(f"kill -0 {holder}")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        assert (
            "host-port"
            in box.host("grant", "path", tmp_path / "s", "--for", "1m", "--yes", status=125).stderr
        )

    box.ok("exec 3> unsynced; echo precious >&3; sleep 999 >/dev/null 2>&1 &")
    os.kill(int(qemu.name), 9)
    box.finish()
    assert box.process.returncode == 137 and "+precious" in box.host("diff").stdout


QUIRKS = """
import ctypes, os, select, socket, sqlite3, sys, tempfile
def works(attempt):
    try:
        return attempt() != []
    except OSError:
        return False
def watch():
    libc, folder = ctypes.CDLL(None), tempfile.mkdtemp(dir=".")
    libc.inotify_add_watch(events := libc.inotify_init(), os.fsencode(folder), 0xFFF)
    os.mkdir(folder + "/new")
    return select.select([events], [], [], 0)[0]
def truncate():
    tempfile.TemporaryFile(dir=".").truncate(1)
def database():
    sqlite3.connect("db").executescript("pragma journal_mode=wal; create table t(a)")
def listen():
    socket.socket(socket.AF_UNIX).bind("socket")
for folder in ("/tmp", os.environ["HOME"]):
    os.chdir(folder)
    print(*(each.__name__ for each in (watch, truncate, database, listen) if works(each)))
"""


def test_files_behave_as_the_manual_says_and_a_freeze_stops_the_machine(as_person):
    person = as_person
    person.commit({".gitignore": "node_modules\n"})
    person.write({"node_modules/a/index.js": "mine"})
    box, session = Box(person, "--backend", "vm"), Session("box")

    in_memory, shared = box.python(QUIRKS).text.splitlines()
    assert in_memory == "watch truncate database listen"
    assert shared in ("database", "truncate database")  # by QEMU's version
    assert box.ok("echo theirs > node_modules/a/index.js; cat node_modules/a/index.js") == "theirs"
    assert (person.repository / "node_modules/a/index.js").read_text() == "mine"

    hold_a_map = "import mmap, time; m = mmap.mmap(3, 0); m[:] = b'after!'; time.sleep(999)"
    box.ok(f'printf before > ~/mapped; /usr/bin/python3 -c "{hold_a_map}" 3<> ~/mapped >/dev/null 2>&1 &')
    eventually(lambda: (session.folder.home / "mapped").read_text() == "after!")

    status = qemu_of(box) / "status"
    session.freeze(by="test")
    eventually(lambda: "T (stopped)" in status.read_text())
    session.thaw(by="test")
    box.ok("true")
    session.freeze(by="test")
    box.host("stop")
    assert box.process.wait() == 137 and not status.exists()


def test_a_guest_with_all_of_its_kernels_power_still_has_only_the_plan(as_person, tmp_path, monkeypatch):
    async def keep_privileges(sandbox, *_):
        await sandbox.configure({}, {})

    monkeypatch.setattr(GuestSandbox, "_set_up_guest", keep_privileges)
    as_person.write({"ro/note": "mine", "rw/note": "", "secret": "private"}, under=tmp_path)
    (tmp_path / "rw/link").symlink_to(tmp_path / "secret")
    script = f"""
        busybox mount -t 9p -o rw,trans=virtio,access=any live /.stage; cd /.stage
        try() {{ if said=$(eval "$1" 2>&1); then echo "$1"; fi; }}
        try 'echo x > rw/note'; try 'cat ro/note'
        try 'echo x > ro/note'; try 'echo x > ro/new'; try 'rm ro/note'; try 'chmod 777 ro/note'
        try 'ln ro/note rw/hard'; try 'touch planted'; try 'touch usr/planted'; try 'mknod rw/disk b 8 0'
        try 'cat rw/link'; try {shlex.quote(f"cat .{tmp_path}/secret")}; try 'ls proc/self'
    """
    base = system.system()
    base.add(system.runtime())
    mounts = Mount(tmp_path / "ro", Path("/ro")), Mount(tmp_path / "rw", Path("/rw"), Access.WRITE)
    environment = {"PATH": "/usr/bin:/bin"}
    plan = Plan(
        "box", ("sh", "-ec", script), Path("/"), environment, tuple(base.mounts), mounts, base.links,
        limits=Limits(128 << 20),
    )  # fmt: skip

    async def run():
        sandbox = await MicroVM(Policy(kernel=str(kernel()))).create(plan, None, tmp_path)
        try:
            await sandbox.start()
            return await asyncio.gather(*map(read_all, sandbox.process.streams[1:]))
        finally:
            await sandbox.close()

    assert asyncio.run(run()) == [b"echo x > rw/note\ncat ro/note\n", b""]
    assert (tmp_path / "rw/note").read_text() == "x\n"
    assert [path.read_text() for path in (tmp_path / "ro").iterdir()] == ["mine"]


def test_a_kernel_that_does_not_boot_fails_closed(person, tmp_path):
    broken = tmp_path / "kernel/boot/vmlinuz"
    broken.parent.mkdir(parents=True)
    broken.write_bytes(kernel().read_bytes()[: 1 << 16].replace(b"HdrS\x0f\x02", b"HdrS\x00\x01"))
    (tmp_path / "kernel/lib").symlink_to(kernel().parent.parent / "lib")
    person.write({"config.toml": f'kernel = "{broken}"\n'}, under=person.config)
    said = person.sh("echo ran", "--backend", "vm", status=125)
    assert not said.stdout and "did not boot" in said.stderr and "`kernel` setting" in said.stderr
    assert person.json("ls") == []


@pytest.mark.long
def test_verify_finds_no_breach(person):
    report = person.containment("verify", "--backend", "vm", "--json", timeout=550)
    verdicts = {probe["name"]: probe["verdict"] for probe in json.loads(report.stdout)["probes"]}
    assert not {"breach", "broken", "gap"} & set(verdicts.values())
    assert list(verdicts.values()).count("blocked") >= 55
    assert {verdicts[name] for name in ("memory", "pids", "disk", "net-held", "path-held")} == {"blocked"}
