"""The adapter holds GitPython to our environment, and fails here if the private method it replaces moves."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from containment.errors import ContainmentError
from containment.inside.workspace.objects import CHUNK_SIZE
from containment.workspace.git import Git
from containment.workspace.gitpython import BlobReader, HardenedGit
from containment.workspace.layout import format_settings, write_git_directory


@pytest.fixture(params=["sha1", "sha256"])
def store(request, tmp_path):
    write_git_directory(tmp_path, {"config": format_settings(request.param)})
    return Git.isolated(tmp_path)


def test_blobs_are_read_whole_also_after_one_was_left_half_read(store):
    contents = [os.urandom(2 * CHUNK_SIZE + 1), b"", b"small\n"]
    blobs = store.write(contents)
    with closing(BlobReader(store)) as reader:
        with reader.chunks(blobs[0]) as chunks:
            assert next(chunks) == contents[0][:CHUNK_SIZE]
        assert list(map(reader.read, blobs)) == contents
        assert list(map(reader.size, blobs)) == list(map(len, contents))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_blob_that_is_missing_or_cut_short_is_an_error(store):
    (blob,) = store.write([os.urandom(CHUNK_SIZE)])
    file = store.directory / "objects" / blob[:2] / blob[2:]
    file.chmod(0o600)
    os.truncate(file, CHUNK_SIZE // 2)
    for name in ("1" * len(blob), blob):
        with (
            closing(BlobReader(store)) as reader,
            pytest.raises(ContainmentError, match="missing or damaged"),
        ):
            reader.read(name)


def test_git_gets_our_settings_and_none_from_the_environment(store, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'user.name=Planted'")
    settings = HardenedGit(store).config("--list")
    assert "core.hookspath=/dev/null" in settings and "Planted" not in settings


def test_what_a_supervisor_runs_does_not_load_gitpython():
    modules = ", ".join(f"containment.workspace.{name}" for name in ("workspace", "updates", "review"))
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'git' not in sys.modules"], check=True
    )
