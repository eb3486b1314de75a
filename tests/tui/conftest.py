import pytest

from tests.tui.stage import Stage


@pytest.fixture
def stage(as_person):
    stage = Stage(as_person)
    yield stage
    stage.close()
