import pytest

from tests.landlock.machine import lock_down


@pytest.fixture
def person(person):
    return lock_down(person)
