"""What is particular to bubblewrap's walls. The promises themselves are in tests/conformance."""

import os

import pytest

from tests.support.box import Box
from tests.support.person import CONTAINMENT

pytestmark = pytest.mark.both_users

PRELUDE = "import ctypes, fcntl, os, socket, termios; libc = ctypes.CDLL(None, use_errno=True)\n"
TRACE = "pid = os.fork() or os._exit(-libc.ptrace(0, 0, 0, 0)); assert os.waitpid(pid, 0)[1] == 0"
# Each works on the host, and so shows that it is the sandbox that refuses it.
REFUSED = {
    "a user namespace": "assert libc.unshare(0x10000000) == 0",
    "the host's process table": f"os.kill({os.getpid()}, 0)",
    "the kernel's settings": "assert not os.statvfs('/proc/sys').f_flag & os.ST_RDONLY",
    "a writable root": "assert not os.statvfs('/').f_flag & os.ST_RDONLY",
}


@pytest.fixture
def box(person):
    return Box(person, "--backend", "bwrap")


def test_what_works_outside_is_refused_inside(person, box):
    for what, code in REFUSED.items():
        person.call("/usr/bin/python3", "-c", PRELUDE + code)
        assert box.python(PRELUDE + code).status != 0, what
    assert box.python(PRELUDE + "socket.socket(socket.AF_INET6); os.kill(os.getpid(), 0)").status == 0
    assert "not supported" in box.python(PRELUDE + "socket.socket(socket.AF_VSOCK)").text


def test_typing_into_a_terminal_is_refused_whatever_the_high_bits(box):
    inject = "libc.ioctl(0, ctypes.c_ulong({}), b'x'); print(ctypes.get_errno())"
    for request, errno in (
        ("termios.TIOCSTI", "1"),
        ("termios.TIOCSTI | 1 << 32", "1"),
        ("termios.TIOCGPGRP", "25"),
    ):
        assert box.python(PRELUDE + inject.format(request)).text == errno


def test_debuggers_work_unless_hardened_and_never_on_init(person, box):
    assert box.python(PRELUDE + TRACE).status == 0
    assert box.python(PRELUDE + "assert libc.ptrace(16, 1, 0, 0) == 0").status != 0
    box.sh("kill -9 1; kill -STOP 1")
    box.ok("true")
    assert Box(person, "--level", "hardened", name="hard").python(PRELUDE + TRACE).status != 0


def test_root_cannot_touch_the_hosts_devices_or_leave_a_setuid_file(box):
    box.ok("echo x > /dev/null && touch file && chmod 755 file")
    box.fails("chmod 666 /dev/null")
    box.fails("chmod 444 /proc/version")
    assert (box.sh("chmod u+s file").status == 0) == (os.getuid() != 0)


def test_ordinary_things_work(box):
    box.ok("getent ahostsv4 any.test && getent hosts localhost && whoami")
    box.ok("echo x > /dev/stderr && touch /var/tmp/a /dev/shm/a && mkdir -p a b && touch a/f && ln a/f b/f")
    assert box.python("import multiprocessing, pty; multiprocessing.Lock(); pty.openpty()").status == 0


def test_a_home_in_a_system_folder_stays_out(person):
    """The test's own mount namespace puts the person's HOME beneath /usr."""
    person.write({".ssh/id": "private"}, under=person.home)
    home = "/usr/src/someone"
    outer = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/usr/src", "--bind", person.home, home]
    outer += ["--ro-bind", person.home / ".ssh", "/usr/src/public", "--chdir", f"{home}/project"]
    script = f"cat /usr/src/public/id README.md; ls -A {home}"
    result = person.call(*outer, *CONTAINMENT, "run", "--", "sh", "-c", script, env={"HOME": home})
    assert result.stdout == "privatehello\nproject\n"
