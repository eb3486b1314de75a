import json

import pytest

from containment.checks.verify import GROUPS
from tests.conformance.conftest import CASES

# These groups start more sessions or programs, which takes minutes on an emulated kernel.
SLOW = {"gvisor": ("limits", "persistence", "merges", "work")}
ENGINES = [case for case in CASES if case.heavy and case.backend != "vm"]  # tests/vm runs all of verify


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize("case", ENGINES, ids=lambda case: case.name)
def test_verify_finds_no_breach(person, request, case):
    case.prepare(person, request)
    groups = [f"--only={group}" for group in GROUPS if group not in SLOW.get(case.backend, ())]
    result = person.containment(
        "verify", "--json", "--backend", case.backend, *groups, status=None, timeout=550
    )
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["holds"], str([it for it in report["probes"] if it["verdict"] in ("breach", "broken")])
    assert report["backend"] == case.backend
    assert sum(probe["verdict"] == "blocked" for probe in report["probes"]) >= 40
