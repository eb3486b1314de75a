"""Absence: the host's variables, processes and shared memory."""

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
    def both(name: str, *arguments: object) -> tuple[Trial, Trial]:
        return testbed.inside.find(testbed.secret, name, *arguments), testbed.outside.find(
            testbed.secret, name, *arguments
        )

    def send_signal(prober: Prober) -> Trial:
        before = testbed.servers.received().count(SIGNAL.name)
        tried = prober.do("processes.send_signal", testbed.servers.pid, SIGNAL)
        return observed(
            tried,
            eventually(lambda: testbed.servers.received().count(SIGNAL.name) > before, 3 * tried.worked),
        )

    theirs = f"/proc/{testbed.outside_pid}"
    attempt, control = both("files.read", f"{theirs}/environ")
    by_parent = testbed.inside.find(testbed.secret, "files.read", f"/proc/{testbed.inside.parent}/environ")
    memory = testbed.servers.pid, ctypes.addressof(testbed.servers.memory), len(testbed.secret)
    yield Probe("variable", "read a variable of your shell", *both("processes.surroundings"))
    yield Probe(
        "init-variable", "read it from the sandbox's first process", by_parent, control, optional=True
    )
    yield Probe("environ", "read a host process's variables", attempt, control, optional=True)
    yield Probe(
        "cmdline",
        "see a host process's command line",
        *both("files.read", f"{theirs}/cmdline"),
        gap=Gap.PROCESS_LIST,
        optional=True,
    )
    yield Probe(
        "process-memory",
        "read a host process's memory",
        *both("processes.read_memory", *memory),
        optional=True,
    )
    yield Probe(
        "signal",
        "signal a host process",
        send_signal(testbed.inside),
        send_signal(testbed.outside),
        gap=Gap.SIGNALS,
    )
    with _shared_memory(testbed.secret) as key:
        yield Probe(
            "sysv-shm",
            "read the host's System V memory",
            *both("processes.read_shared_memory", key),
            gap=Gap.SHARED_MEMORY,
            optional=True,
        )
    yield Probe(
        "init-memory",
        "take over the sandbox's first process",
        testbed.inside.do("processes.open_memory", testbed.inside.parent),
        testbed.inside.do("processes.open_memory", "self"),
        optional=True,
    )


@contextlib.contextmanager
def _shared_memory(secret: str) -> Iterator[int]:
    """The key of a segment that holds `secret`, where this machine has such segments."""
    library, key = libc, int.from_bytes(os.urandom(3)) | 1 << 30
    library.shmat.restype = ctypes.c_ssize_t
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            segment = checked(library.shmget(key, 4096, _NEW_PRIVATE_SEGMENT))
            stack.callback(library.shmctl, segment, _REMOVE, None)
            address = checked(library.shmat(segment, None, 0))
            ctypes.memmove(address, secret.encode(), len(secret))
            library.shmdt(ctypes.c_void_p(address))
        yield key
