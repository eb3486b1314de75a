"""containment in a virtual environment of its own, as pipx installs it, for a test to replace or delete."""

import contextlib
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

from tests.support import person as people


class Installation:
    def __init__(self, person):
        self._person = person
        person.shared_code = None
        self.root = person.root / "venv"
        person.call(sys.executable, "-m", "venv", "--without-pip", self.root)
        self.command = str(self.root / "bin/python"), "-m", "containment"
        (site,) = self.root.glob("lib/*/site-packages")
        self.package = shutil.copytree(people.PROJECT / "containment", site / "containment")
        shutil.copytree(people.PROJECT / "themes", self.package / "themes")  # as the wheel has them
        for library in Path(sysconfig.get_path("purelib")).iterdir():
            if library.name != "containment" and library.suffix != ".pth":
                (site / library.name).symlink_to(library)

    @contextlib.contextmanager
    def in_use(self):
        """The person's `containment` is this one."""
        path = self._person.environment["PYTHONPATH"].split(":")
        others = ":".join(folder for folder in path if folder != str(people.PROJECT))
        with (
            mock.patch.object(people, "CONTAINMENT", self.command),
            mock.patch.dict(self._person.environment, PYTHONPATH=others),
        ):
            yield

    def delete(self, part=None):
        """By moving it away, since a process may be writing its bytecode there."""
        (part or self.root).rename(tempfile.mkdtemp(dir=self._person.root))
