"""The weaknesses that a backend can declare in `Strength.lacking`, and `containment verify` can test.

A probe that gets through is a breach, unless the backend has declared the gap that the probe belongs to.
"""

from enum import StrEnum


class Gap(StrEnum):
    FILE_NAMES = "the names, sizes and times of files outside are visible"
    FILE_MODES = "the permissions and times of files outside can be changed"
    PROCESS_LIST = "the host's processes and their command lines are visible"
    SIGNALS = "the host's processes can be signalled"
    SHARED_MEMORY = "the host's shared memory can be reached"
    UNIX_SOCKETS = "the host's unix sockets can be reached"
    ABSTRACT_SOCKETS = "the host's abstract sockets can be reached"
    SERVERS = "other pods can reach servers inside, unless the cluster's network policy stops them"
    SYSTEM_CALLS = "rarely needed system calls are not filtered"
    DEBUGGING = "processes inside can debug each other"
    MEMORY = "memory is not limited"
    PIDS = "processes are not limited"
    CPUS = "CPU use is not limited"


UNLIMITED = {"memory": Gap.MEMORY, "pids": Gap.PIDS, "cpus": Gap.CPUS}
