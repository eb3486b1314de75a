import re

import pytest

from tests.agents.conftest import home, model, surveyed  # noqa: F401


class Claude:
    """A shell under Claude Code's name, so that it gets that profile. $M is its memory folder."""

    def __init__(self, person):
        self._person = person
        self.folder = person.home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(person.repository))
        self.folder /= "memory"
        script = 'M=~/.claude/projects/$(printf %s "$PWD" | tr -c A-Za-z0-9 -)/memory; mkdir -p $M'
        person.write(
            {"bin/claude": f'#!/bin/sh -e\n{script}\nfor last; do :; done\neval "$last"\n'}, person.root
        )
        (person.root / "bin/claude").chmod(0o755)
        person.environment["PATH"] = f"{person.root}/bin:{person.environment['PATH']}"
        person.environment["ANTHROPIC_API_KEY"] = "made-up-key-of-no-shape"

    def knows(self, files):
        self._person.write(files, self.folder)

    @property
    def on_host(self):
        files = (file for file in self.folder.rglob("*") if file.is_file())
        return {str(file.relative_to(self.folder)): file.read_bytes().decode() for file in files}

    def run(self, name, script, *flags):
        return self._person.containment("run", "--name", name, *flags, "--", "claude", script)

    def again(self, name, script):
        return self._person.containment("exec", name, "--", "claude", script)


@pytest.fixture
def claude(person):
    return Claude(person)


@pytest.fixture
def accept(person):
    """Reads a session's memory, and runs the command that it is told would accept it."""

    def accept(name, **options):
        words = re.search(r"containment (memory .* --accept \w+)", person.containment("memory", name).stderr)
        return person.containment(*words[1].split(), **options)

    return accept
