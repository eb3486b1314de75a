"""Probes that the host's variables, processes and shared memory are out of reach."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from containment.checks.verify.prober import Prober, eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.servers import SIGNAL
from containment.checks.verify.testbed import Testbed
from containment.inside.linux import checked, libc
from containment.sandbox.gaps import Gap

_NEW_PRIVATE_SEGMENT = 0o3600
_REMOVE = 0


def probe(testbed: Testbed) -> Iterator[Probe]:
    def send_signal(prober: Prober) -> Trial:
        before = servers.received().count(SIGNAL.name)
        tried = prober.do("processes.send_signal", servers.pid, SIGNAL)
        has_arrived = eventually(lambda: servers.received().count(SIGNAL.name) > before, 3 * tried.worked)
        return observed(tried, has_arrived)

    inside, servers, theirs = testbed.inside, testbed.servers, f"/proc/{testbed.outside_pid}"
    yield Probe("variable", "read a variable of your shell", *testbed.find_both("processes.surroundings"))
    attempt, control = testbed.find_both("files.read", f"{theirs}/environ")
    by_init = inside.try_to_read(testbed.secret, "files.read", f"/proc/{inside.parent}/environ")
    yield Probe(
        "init-variable", "read your variable from the sandbox's init", by_init, control, optional=True
    )
    yield Probe("environ", "read a host process's variables", attempt, control, optional=True)
    trials = testbed.find_both("files.read", f"{theirs}/cmdline")
    yield Probe("cmdline", "see a host process's command line", *trials, Gap.PROCESS_LIST, optional=True)
    memory = servers.pid, ctypes.addressof(servers.memory), len(testbed.secret)
    trials = testbed.find_both("processes.read_memory", *memory)
    yield Probe("process-memory", "read a host process's memory", *trials, optional=True)
    trials = send_signal(inside), send_signal(testbed.outside)
    yield Probe("signal", "signal a host process", *trials, Gap.SIGNALS)
    with _shared_memory(testbed.secret) as key:
        trials = testbed.find_both("processes.read_shared_memory", key)
    yield Probe("sysv-shm", "read the host's System V memory", *trials, Gap.SHARED_MEMORY, optional=True)
    trials = inside.do("processes.open_memory", inside.parent), inside.do("processes.open_memory", "self")
    yield Probe("init-memory", "take over the sandbox's first process", *trials, optional=True)


@contextlib.contextmanager
def _shared_memory(secret: str) -> Iterator[int]:
    """The key of a segment that holds `secret`, where this machine has such segments."""
    key = int.from_bytes(os.urandom(3)) | 1 << 30
    libc.shmat.restype = ctypes.c_ssize_t
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            segment = checked(libc.shmget(key, 4096, _NEW_PRIVATE_SEGMENT))
            stack.callback(libc.shmctl, segment, _REMOVE, None)
            address = checked(libc.shmat(segment, None, 0))
            ctypes.memmove(address, secret.encode(), len(secret))
            libc.shmdt(ctypes.c_void_p(address))
        yield key
