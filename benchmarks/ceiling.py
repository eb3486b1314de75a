"""What the team's policy costs a start: looking for one that is not there, and applying one that is."""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from benchmarks.start import show, side_by_side, timed
from containment.host.team_policy import load_ceiling
from tests.ceiling.member import Member
from tests.support import network

# All that is loaded only for the team's policy.
MODULES = "ceiling ceiling_values capping team_policy denied_paths within_ceiling journal_copies".split()  # noqa: SIM905
POLICY = """
backends = ["bwrap"]
journals = "{journals}"
network.ceiling = ["api.anthropic.com", "*.example.com"]
paths.deny = ["~/.aws", "~/.ssh", "/srv/customers"]
hatches.longest = "8h"
limits.budget = "50usd,100Mtokens"
"""


def seconds_to_import():
    command = [sys.executable, "-X", "importtime", "-c", "import containment.session.startup"]
    rows = (
        line.split("|")
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    )
    return sum(int(own.split()[-1]) for own, _, name in rows if name.rpartition(".")[2] in MODULES) / 1e6


def main():
    network.isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        looking = timeit.timeit(lambda: load_ceiling(Path(folder, "absent/policy.toml")), number=1000) / 1000
        loading = min(seconds_to_import() for _ in range(9))
        print(f"with no policy: {loading * 1000:.1f} ms for its code, {looking * 1000:.2f} ms to look")
        under, free = Member(Path(folder, "under")), Member(Path(folder, "free"))
        under.set_policy(POLICY.format(journals=folder))
        runs = (lambda it=it: timed(lambda: it.containment("run", "--", "true")) for it in (under, free))
        show("run -- true under a policy", *side_by_side(*runs, 15), "with none", "none")


if __name__ == "__main__":
    main()
