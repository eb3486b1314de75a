"""The command that the review offers for a project's first check."""

import pytest

from containment.session.check.usual_command import usual_command


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (["Cargo.toml"], "cargo test"),
        (["pom.xml"], "mvn test"),
        ([".venv/bin/pytest"], ".venv/bin/pytest"),
        (["Cargo.toml", "go.mod"], ""),
        ([], ""),
    ],
)
def test_a_toolchains_command_is_offered_only_if_it_alone_fits(as_person, files, command):
    as_person.write(dict.fromkeys(files, ""))
    assert usual_command(as_person.repository) == command
