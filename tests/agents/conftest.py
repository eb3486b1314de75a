import json
import os
from pathlib import Path

import pytest

from containment.host.agents.setup_placer import ORIGIN
from containment.host.survey import survey
from containment.policy.plan import HOME
from containment.policy.policy import Policy
from tests.support.model import Model
from tests.support.person import AGENTS


class Surveyed:
    """A survey, with short ways to ask what it holds."""

    def __init__(self, result):
        self.agent, self.command, self.provisions = result.agent, result.command, result.provisions
        self.environment = self.provisions.environment
        self.files = self.provisions.first_home_files | self.provisions.home_files
        for mount in (mount for mount in self.provisions.mounts if mount.origin == ORIGIN):
            for file in filter(Path.is_file, (mount.source, *mount.source.rglob("*"))):
                inside = mount.target / file.relative_to(mount.source)
                self.files[str(inside).removeprefix(f"{HOME}/")] = file.read_bytes()
        self.left_out = {entry.what: entry for entry in self.provisions.left_out}
        said = (f"{it.what}: {it.reason} {it.command} {it.advice}" for it in self.provisions.left_out)
        self.notices = "\n".join([*self.provisions.notices, *said])  # all that the person is told
        rules = [rule for rule in self.provisions.rules if rule.origin.startswith("profile")]
        self.allowed = {str(rule.pattern) for rule in rules if rule.allow}
        # All that enters the sandbox or is shown.
        self.visible = repr((self.command, self.provisions, self.files))

    def json(self, name):
        return json.loads(self.files[name])

    def brokered(self, text):
        """The credential whose placeholder is in `text`."""
        (credential,) = (each for each in self.provisions.credentials if each.placeholder in text)
        return credential


@pytest.fixture
def surveyed(as_person, monkeypatch):
    """Surveys the person's machine for a command. `env` is added to theirs; other options are the policy."""
    monkeypatch.setenv("PATH", f"{AGENTS}:{os.environ['PATH']}")

    def surveyed(*command, env=None, resuming=False, root=as_person.repository, ignored=(), **policy):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        facts = {"root": root, "directory": root, "remotes": [], "ignored": lambda: list(ignored)}
        return Surveyed(survey(Policy(**policy), command, resuming=resuming, **facts))

    return surveyed


@pytest.fixture
def home(person):
    """Writes files into the person's HOME. A table is written as JSON, and a script is made executable."""

    def write(files):
        for name, content in files.items():
            person.write({name: json.dumps(content) if isinstance(content, dict) else content}, person.home)
            if str(content).startswith("#!"):
                (person.home / name).chmod(0o755)

    return write


@pytest.fixture
def model(person):
    with Model(person.root) as model:
        person.environment |= model.environment | {"PATH": f"{AGENTS}:{person.environment['PATH']}"}
        yield model
