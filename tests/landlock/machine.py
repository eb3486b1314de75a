"""The machine that this backend is for: as in a container, no namespace can be made."""

import errno
import os
import tempfile
from pathlib import Path

import pyseccomp

from tests.support.network import CLONE_NEWUSER

LANDLOCK = ("--backend", "landlock")


def lock_down(person, *, without=(), version=None):
    """For this person's `containment` only. `without` names more calls to lack; `version` ages Landlock."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    refuse = pyseccomp.ERRNO(errno.EPERM)
    for call in ("unshare", "setns", "mount", "pidfd_getfd"):
        rules.add_rule(refuse, call)
    rules.add_rule(refuse, "clone", pyseccomp.Arg(0, pyseccomp.MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER))
    for call in ("clone3", *without):
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), call)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        person.environment["TEST_FILTER"] = os.pread(file.fileno(), 1 << 16, 0).hex()
    person.environment["TEST_LANDLOCK_VERSION"] = str(version or "")
    person.environment["PYTHONPATH"] += f":{Path(__file__).with_name('site')}"
    return person
