import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support import network
from tests.support.person import Person

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="add the tests that are slow, or need root, engines or a VM"
    )


def pytest_configure(config):
    network.isolate()
    # Under `nohup` or in the background these are ignored, which every child would inherit.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_make_parametrize_id(val, argname):
    """Every worker must collect the same names, and bytes often hold a time or a random id."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        extra = {item for item in items if any(map(item.get_closest_marker, ("heavy", "slow")))}
        config.hook.pytest_deselected(items=list(extra))
        items[:] = [item for item in items if item not in extra]


@pytest.fixture
def person(tmp_path):
    person = Person(tmp_path)
    yield person
    person.leave()


@pytest.fixture
def as_person(person, monkeypatch):
    """The person, with this process in their environment and repository, for calling the code directly."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in person.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(person.repository)
    return person
