import collections
import contextlib
import gc
import os
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

from containment.files import remove_tree
from tests.support import network
from tests.support.person import PROJECT, Person
from tests.support.shared_code import SharedCode

_FAILED = pytest.StashKey()
_KEPT_SECONDS = 30  # for a passed test's files, since its sessions may still be ending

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


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(config, items):
    _mark_slow_variants(items)
    items.sort(key=_turn)
    if not config.getoption("--all"):
        extra = {item for item in items if any(map(item.get_closest_marker, ("heavy", "slow")))}
        config.hook.pytest_deselected(items=list(extra))
        items[:] = [item for item in items if item not in extra]
    gc.freeze()  # or each full collection walks all the tests again


def _mark_slow_variants(items):
    first = {}
    for item in items:
        if (marker := item.get_closest_marker("slow_variants")) and hasattr(item, "callspec"):
            quick = marker.args or [first.setdefault(item.function, item.callspec.id)]
            if item.callspec.id not in quick:
                item.add_marker(pytest.mark.slow)


def _turn(item):
    """The longest go first, so that no worker ends alone. Those on a cluster go together, to share it."""
    is_remote = "kubernetes" in item.name or item.path.parent.name == "remote"
    return not item.get_closest_marker("long"), not (is_remote and item.get_closest_marker("heavy"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.stash[_FAILED] = item.stash.get(_FAILED, False) or report.failed
    return report


@pytest.fixture(scope="session", autouse=True)
def _share_code(tmp_path_factory):
    Person.shared_code = SharedCode(tmp_path_factory.mktemp("code"), PROJECT)


@pytest.fixture(scope="session")
def _passed():
    """When each passed test ended, and its folder, until that is emptied."""
    return collections.deque()


@pytest.fixture
def tmp_path(tmp_path, request, _passed):
    """Emptied soon after a pass. The folder stays, so that no later test gets its name."""
    yield tmp_path
    while _passed and _passed[0][0] < time.monotonic() - _KEPT_SECONDS:
        with contextlib.suppress(OSError):
            for path in _passed.popleft()[1].iterdir():
                remove_tree(path)
    if not request.node.stash[_FAILED]:
        _passed.append((time.monotonic(), tmp_path))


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
