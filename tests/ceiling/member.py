"""A person on a machine with a team's policy. The real /etc is never touched."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.person import CONTAINMENT, Person

FILE, CONTACT = "/etc/containment/policy.toml", "#security-help"


def names_the_policy(text):
    return FILE in text and CONTACT in text


class Member(Person):
    """Each command gets a mount namespace. An ordinary user is root in it, so the file is root's."""

    def __init__(self, root):
        super().__init__(root)
        self.file = root / "team/policy.toml"
        for name in ("team", "stage"):
            (root / name).mkdir(0o755)
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
        script = [sys.executable, "-IS", Path(__file__).with_name("with_policy.py")]
        self.command = [*unshare, *script, self.file.parent, root / "stage", *CONTAINMENT]

    def set_policy(self, text):
        self.file.write_text(f'contact = "{CONTACT}"\n{text}\n')
        self.file.chmod(0o644)

    def containment(self, *arguments, **options):
        self.prepare_for(arguments)
        return self.call(*self.command, *arguments, **options)

    def refused(self, *arguments, **options):
        """What a command says that must fail for the policy."""
        said = self.containment(*arguments, status=125, **options).stderr
        assert names_the_policy(said), said
        return said

    def start(self, *arguments):
        self.prepare_for(arguments)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [*map(str, self.command), *map(str, arguments)]
        self._started.append(
            subprocess.Popen(words, cwd=self.repository, env=self.environment, text=True, **streams)
        )
        return self._started[-1]
