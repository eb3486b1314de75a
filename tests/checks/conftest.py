import pytest


@pytest.fixture
def temporary(person):
    """The person's TMPDIR, empty."""
    folder = person.root / "tmp"
    folder.mkdir()
    person.environment["TMPDIR"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def no_engines(person):
    """The doctor tries every backend, and must not find this machine's own engines."""
    nowhere = f"unix://{person.root}/no.sock"
    person.environment |= {"DOCKER_HOST": nowhere, "CONTAINER_HOST": nowhere}
