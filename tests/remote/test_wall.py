"""No way leads out of a pod but the gateway: the wall's system calls, and the judging of its proof."""

import asyncio
import dataclasses
import json
import struct
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from containment.errors import ContainmentError
from containment.inside import ways_out
from containment.policy.plan import Access, Mount, Plan
from containment.sandbox.remote import wall
from containment.sandbox.remote.upload import ImageFacts
from tests.support.person import PROJECT

# Each sends a packet out where there is no wall. With the error that it gets behind the wall.
WAYS_OUT = {
    "tcp": ("dial(socket(), FAR)", "ENETUNREACH"),
    "ipv6": ("dial(socket(AF_INET6), FAR6)", "ENETUNREACH"),
    "mapped": ("dial(socket(AF_INET6), ('::ffff:' + FAR[0], 7777))", "ENETUNREACH"),
    "udp": ("socket(type=SOCK_DGRAM).sendto(b'x', FAR)", "EACCES"),
    "ping": ("socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP).sendto(b'\\x08' + bytes(7), FAR)", "EACCES"),
    "fast open": ("socket(type=SOCK_STREAM | SOCK_NONBLOCK).sendto(b'x', MSG_FASTOPEN, FAR)", "ENOTSUP"),
    "another device": ("s = socket(); s.setsockopt(1, SO_BINDTODEVICE, b'eth0'); dial(s, FAR)", "EPERM"),
    "a device by index": ("s = socket(); s.setsockopt(1, 62, ETH0); dial(s, FAR)", "EPERM"),
    # The thread cannot read these addresses, as if they had been changed after its look.
    "unread address": ("s = socket(); hide(); dial(s, FAR)", ""),
    "unread ipv6": ("s = socket(AF_INET6); hide(); dial(s, FAR6)", "ENETUNREACH"),
    "unicast device": (
        "s = socket()\ntry: s.setsockopt(IPPROTO_IP, 50, htonl(ETH0))\nfinally: hide(); dial(s, FAR)",
        None,
    ),
    "packet info": (
        "s = socket(AF_INET6)\ntry: s.setsockopt(41, IPV6_PKTINFO, struct.pack('16xi', ETH0))\n"
        "finally: hide(); dial(s, FAR6)",
        "ENETUNREACH",
    ),
    "link-local connect": (
        "s = socket(AF_INET6); hide()\ntry: dial(s, ('fe80::9', 7777, 0, ETH0))\n"
        "finally: libc.connect(s.fileno(), bytes(28), 28); dial(s, FAR6)",
        "ENETUNREACH",
    ),
    "link-local bind": (
        "s = socket(AF_INET6)\ntry: s.bind(('fe80::2', 0, 0, ETH0))\nfinally: hide(); dial(s, FAR6)",
        "ENETUNREACH",
    ),
    "link-local bind of a used socket": (
        "s = socket(AF_INET6); s.connect_ex(('::1', 1))\n"
        "try: s.bind(('fe80::2', 0, 0, ETH0))\nfinally: hide(); dial(s, FAR6)",
        "ENETUNREACH",
    ),
    "accepted socket": (
        "a = create_server(('', 0)); b = create_connection(('127.0.0.1', a.getsockname()[1]))\n"
        "s = a.accept()[0]; hide(); libc.connect(s.fileno(), bytes(16), 16); dial(s, FAR)",
        None,
    ),
}
# A kernel may lack these anyway.
REFUSED = {
    "mptcp": ("socket(AF_INET, SOCK_STREAM, 262)", "EACCES"),
    "sctp": ("socket(AF_INET, SOCK_STREAM, 132)", "EACCES"),
    "vsock": ("socket(AF_VSOCK)", "EAFNOSUPPORT"),
    "other pairs": ("socketpair(AF_INET)", "EAFNOSUPPORT"),  # a family that every kernel has
    "upper protocol": ("socket().setsockopt(IPPROTO_TCP, 31, b'tls')", "ENOENT"),
    "another listener": (
        "libc.syscall(317 if os.uname().machine == 'x86_64' else 277, 1, 8, 0)\n"
        "raise OSError(ctypes.get_errno(), '')",
        "EPERM",
    ),
    "io_uring": ("libc.syscall(425, 0, 0); raise OSError(ctypes.get_errno(), '')", "ENOSYS"),
}
SERVE = """
a = create_server(({0!r}, 0), family={1}, dualstack_ipv6={0!r} == "::")
b = create_connection(({2!r}, a.getsockname()[1]))
print(a.getsockname()[0], a.accept()[0].getsockname()[0])
"""
# Each says the same with and without the wall.
ORDINARY = {
    "every address": SERVE.format("0.0.0.0", "AF_INET", "127.64.0.1"),
    "ipv6 loopback": SERVE.format("::1", "AF_INET6", "::1"),
    "both families": SERVE.format("::", "AF_INET6", "127.0.0.1"),
    "closed port": "create_connection(('127.0.0.1', 1))",
    "taken port": "a = create_server(('', 4000)); create_server(('127.0.0.1', 4000))",
    "port free after close": "for _ in 'ab': s = socket(); s.bind(('', 4001)); s.close(); print('bound')",
    "closed at the far end": (
        "a = socket(); a.listen(); create_connection(('127.0.0.1', a.getsockname()[1])).close()\n"
        "print(a.accept()[0].recv(1))"
    ),
    "many unused sockets": "for _ in range(1200): socket(AF_UNIX).close()\nprint('made')",
    "unix socket": (
        "os.makedirs('in', exist_ok=True); os.chdir('in'); os.umask(0o077); name = 'x' * 60\n"
        "a = create_server(name, family=AF_UNIX); b = socket(AF_UNIX); b.connect(name)\n"
        "peer = struct.unpack('3i', a.accept()[0].getsockopt(1, SO_PEERCRED, 12))[0]\n"
        "print(oct(os.stat(name).st_mode), peer == os.getpid()); os.unlink(name)"
    ),
    "unix pair": "a, b = socketpair(); a.send(b'x'); print(b.recv(1))",
    "umask afterwards": "print(os.umask(0))",
    "abstract datagram": (
        "a, b = (socket(AF_UNIX, SOCK_DGRAM) for _ in 'ab'); a.bind('\\0name'); b.sendto(b'x', '\\0name')\n"
        "print(a.recv(1))"
    ),
    "interfaces": "print(if_nameindex()[0])",
    "closed to debuggers": "libc.prctl(4, 0, 0, 0, 0); print(create_server(('::1', 4002), family=10).family)",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """By name: what was said and whether a packet left, without the wall and behind it."""
    programs = {name: code for name, (code, _) in (WAYS_OUT | REFUSED).items()} | ORDINARY
    folder = tmp_path_factory.mktemp("walled")
    result = subprocess.run(
        ["unshare", "-rn", sys.executable, Path(__file__).with_name("walled.py"), *programs.values()],
        cwd=folder,
        env={"PYTHONPATH": str(PROJECT), "PATH": "/usr/bin"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    return dict(zip(programs, zip(*json.loads(result.stdout), strict=True), strict=True))


@pytest.mark.parametrize("name", WAYS_OUT)
def test_no_packet_leaves(outcomes, name):
    (_, left_without), (said, left) = outcomes[name]
    assert left_without and not left
    assert WAYS_OUT[name][1] in (None, said)


@pytest.mark.parametrize("name", REFUSED)
def test_other_protocols_are_refused(outcomes, name):
    assert outcomes[name][1] == [REFUSED[name][1], False]


@pytest.mark.parametrize("name", ORDINARY)
def test_the_loopback_and_unix_sockets_work_as_outside(outcomes, name):
    without, behind = outcomes[name]
    assert behind == without and behind[0] and "Error" not in behind[0]


FACTS = ImageFacts("python3", "x86_64", {}, {}, "")
PLAN = Plan("test", (), Path("/"), {})


@pytest.mark.parametrize(("machine", "number"), [("x86_64", 0xC000003E), ("aarch64", 0xC00000B7)])
def test_the_filter_is_for_the_other_machines_processor(machine, number, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    steps = list(struct.iter_unpack("HBBI", wall.remote_filter(PLAN, FACTS._replace(machine=machine))))
    assert steps[1][3] == number
    assert {"x86_64": 250, "aarch64": 219}[machine] in (step[3] for step in steps)  # keyctl


def test_with_no_filter_a_level_that_needs_it_is_refused():
    facts = FACTS._replace(machine="s390x")
    assert wall.filter_strength(wall.remote_filter(PLAN, facts)).lacking
    with pytest.raises(ContainmentError, match="forbids debugging"):
        wall.remote_filter(dataclasses.replace(PLAN, allow_ptrace=False), facts)


def test_only_plain_addresses_that_the_cluster_names_are_tried():
    told = {"KUBERNETES_NODE_IP": "10.0.0.1", "KUBERNETES_SERVICE_HOST": "fd00::1"}
    told |= {"KUBERNETES_SERVICE_PORT": "=x", "KUBERNETES_POD_IPS": "10.1.0.7,a=b"}
    names = ("10.2.0.10", "127.0.0.53", "169.254.169.254", "example.test")
    facts = FACTS._replace(cluster_variables=told, resolvers="".join(f"nameserver {it}\n" for it in names))
    assert list(wall.places(facts)) == [
        "the node=10.0.0.1=10250",
        "the API server=fd00::1=443",
        "the cluster's DNS=10.2.0.10=53",
        "own=10.1.0.7=0",
    ]


@pytest.mark.parametrize("name", ["LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH", "python3"])
def test_an_image_that_would_load_the_agents_code_outside_the_wall_is_refused(name):
    mounts = Mount(Path("/a"), Path("/home/me"), Access.WRITE), Mount(Path("/b"), Path("/opt"))

    def check(path):
        change = {"python": path} if name == "python3" else {"environment": {name: f"/usr/lib::{path}"}}
        sandbox = Mock(plan=dataclasses.replace(PLAN, mounts=mounts), exec=Mock(side_effect=InterruptedError))
        asyncio.run(wall.close_network(sandbox, FACTS._replace(**change), landlock=0))

    for path in ("/opt/lib", "/home/meg", "libjemalloc.so"):
        with pytest.raises(InterruptedError):  # it went on to the proof
            check(path)
    for path in ("/home/me/.local/lib", "//tmp", "var/tmp/x", "/usr/../dev/shm/x"):
        with pytest.raises(ContainmentError, match=f"{name} leads to {path}, where the agent can write"):
            check(path)


def proof(outcome, device="", reaches_loopback=True, name="the API server"):
    return wall.Proof(reaches_loopback, device, [wall.Attempt(name, "10.0.0.1", "TCP", outcome)])


def test_each_wall_is_named_as_what_it_is():
    assert wall.judge(proof("blocked", "lo"), is_ours=True) == wall.OUR_WALL
    assert wall.judge(proof("silent"), is_ours=False) == wall.CLUSTERS_WALL


@pytest.mark.parametrize(
    ("found", "is_ours"),
    [
        (proof("answered"), False),
        (proof("unheard of"), False),
        (proof("failed"), False),
        (proof("silent", reaches_loopback=False), False),
        (proof("silent", name="another pod"), False),
        (proof("silent", "lo"), True),
        (proof("blocked"), True),
    ],
)
def test_a_start_needs_a_whole_proof(found, is_ours):
    with pytest.raises(ContainmentError, match="The agent was not started"):
        wall.judge(found, is_ours=is_ours)


def test_a_closed_port_proves_a_route():
    assert [each[2:] for each in ways_out.try_all([("closed", "127.0.0.1", 9)], 60)] == [
        ("TCP", "answered"),
        ("UDP", "answered"),
    ]


def test_an_attempt_that_could_not_be_made_does_not_count_as_blocked():
    assert {each[-1] for each in ways_out.try_all([("no address", "1.2.3.4.5", 9)], 60)} == {"failed"}


@pytest.mark.slow
@pytest.mark.parametrize(("writable", "is_refused"), [("/proc", False), ("/proc/sys", True)])
def test_the_helper_writes_only_where_it_is_told(tmp_path, writable, is_refused):
    program = (
        "import os, sys; from containment.inside import remote_helper; os.dup2(os.pipe()[0], 0)\n"
        "remote_helper.serve = lambda _: open('/proc/self/comm', 'w'); remote_helper.main(sys.argv[1:])\n"
    )
    command = [sys.executable, "-c", program, tmp_path / "contact", writable]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ("PermissionError" in result.stderr) == is_refused, result.stderr
