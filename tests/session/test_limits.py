"""Every exhaustion here is capped, so that a limit that fails cannot hurt the machine."""

from pathlib import Path

import pytest

from tests.support.box import Box
from tests.support.person import eventually

pytestmark = pytest.mark.both_users

QUOTAS = ("cpu.max", "cpu.cfs_quota_us")


def eat(mebibytes, seconds):
    return f"import time; held = b'x' * ({mebibytes} << 20); time.sleep({seconds})"


def test_memory(person):
    box = Box(person, "--memory", "150M")
    assert box.python(eat(40, 0)).status == 0
    assert box.python(eat(300, 60)).status == 137
    assert (
        box.python(
            "import mmap, time; m = mmap.mmap(-1, 300 << 20); m[::4096] = bytes(76800); time.sleep(60)"
        ).status
        == 137
    )
    assert eventually(lambda: person.log("box", "limit"))[0]["limit"] == "memory"
    status = person.json("status", "box")
    assert any("memory" in way and way.endswith(("cgroup", "watchdog")) for way in status["enforced"])
    assert status["usage"]["memory"] > 0 and status["usage"]["pids"] > 1


def test_a_command_killed_at_a_limit_says_so_and_keeps_its_work(person):
    script = f'echo work > file; exec /usr/bin/python3 -c "{eat(300, 60)}"'
    assert "memory limit" in person.sh(script, "--memory", "150M", "--name", "box", status=137).stderr
    assert "+work" in person.containment("diff", "box").stdout


FORK = """
import os, time
for made in range(150):
    try:
        if os.fork() == 0:
            os.close(1); os.close(2); time.sleep(100); os._exit(0)
    except OSError:
        break
print(made)
"""


def test_processes(person):
    assert Box(person, name="roomy").python(FORK).text == "149"
    assert int(Box(person, "--pids", "40").python(FORK).text) < 40
    assert eventually(lambda: person.log("box", "limit"))[0]["limit"] == "pids"


def test_cpus(person):
    box = Box(person, "--cpus", "1")
    (way,) = (way for way in person.json("status", "box")["enforced"] if "cpus" in way)
    if "affinity" in way:
        box.python("import os; os.sched_setaffinity(0, range(64))")
        assert box.ok("nproc") == "1" and box.python("import os; os.sched_setaffinity(0, [0])").status
    else:
        groups = Path("/sys/fs/cgroup").glob(f"**/containment-{box.supervisor()}-*")
        quotas = [
            file.read_text().split()[0]
            for group in groups
            for file in group.glob("cpu.*")
            if file.name in QUOTAS
        ]
        assert set(quotas) == {"100000"}


def test_disk(person):
    script = "echo work > file; for n in $(seq {}); do head -c 4M /dev/zero > ~/$n; done; sleep {}"
    person.sh(script.format(2, 0), "--disk", "20M")
    assert (
        "disk limit" in person.sh(script.format(15, 100), "--disk", "20M", "--name", "box", status=143).stderr
    )
    assert "+work" in person.containment("diff", "box").stdout
