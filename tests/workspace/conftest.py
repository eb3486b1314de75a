import pytest

from tests.support.bench import Bench


@pytest.fixture
def start(as_person):
    """Starts a workspace on the person's repository as it is now."""
    started = []

    def start(name="work", **options):
        started.append(bench := Bench(as_person, name))
        bench.create(**options)
        return bench

    yield start
    for bench in started:
        bench.workspace.close()
