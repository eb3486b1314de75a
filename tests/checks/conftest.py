import pytest


@pytest.fixture
def temporary(person):
    """The person's TMPDIR, empty."""
    folder = person.root / "tmp"
    folder.mkdir()
    person.environment["TMPDIR"] = str(folder)
    return folder
