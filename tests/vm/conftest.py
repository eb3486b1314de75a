import pytest

from tests.backends.vm import prepare


@pytest.fixture
def person(person, request):
    prepare(person, request)
    return person
