import pytest

from tests.support.engines import give_engine


@pytest.fixture
def use(person, request):
    """`use("podman")` gives the person that backend's engine."""
    return lambda backend, engine=None: give_engine(person, request, backend, engine)
