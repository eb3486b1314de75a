import pytest

from tests.ceiling.member import Member


@pytest.fixture
def member(tmp_path):
    member = Member(tmp_path)
    yield member
    member.leave()
