"""`completions`: shell completion. The script only calls back, so candidates come from the real parsers."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence

from containment import memo, usual_directories
from containment.cli.commands import COMMANDS
from containment.errors import ContainmentError
from containment.session import quick_reading
from containment.text import plain

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from argparse import Namespace
    from typing import Any

    from containment.cli.common import CliParser

_SCRIPTS = {
    "bash": """_containment() {
    mapfile -t COMPREPLY < <(containment completions bash -- "${COMP_WORDS[@]:1:COMP_CWORD}")
}
complete -o default -F _containment containment""",
    "zsh": """_containment() {
    local -a found=(${(f)"$(containment completions zsh -- "${(@)words[2,CURRENT]}")"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _containment containment""",
    "fish": """function __containment
    set -l last (commandline -ct)
    containment completions fish -- (commandline -opc)[2..] "$last"
end
complete -c containment -a '(__containment)'""",
}


def completions_arguments(parser: CliParser) -> None:
    from argparse import REMAINDER, SUPPRESS  # late: see __init__.py

    parser.epilog = 'Add to ~/.bashrc or ~/.zshrc:  eval "$(containment completions bash)"   (or zsh)\n'
    parser.epilog += "For fish:  containment completions fish > ~/.config/fish/completions/containment.fish"
    parser.add_argument("shell", choices=list(_SCRIPTS))
    parser.add_argument("words", nargs=REMAINDER, help=SUPPRESS)


def completions_command(arguments: Namespace) -> None:
    if not arguments.words:
        print(_SCRIPTS[arguments.shell])
        return
    *before, last = arguments.words
    with contextlib.suppress(ContainmentError):
        for word in _candidates(before[1:] if before[:1] == ["--"] else before, last):
            if word.startswith(last):
                print(plain(word))


def _candidates(before: Sequence[str], last: str) -> Iterable[str]:
    command = before[0] if before and before[0] in COMMANDS else None
    if "--" in before:
        return ()
    grammar = _grammar(command)
    options: dict[str, list[str] | None] = grammar["options"]
    if before and (values := options.get(before[-1])) is not None:
        return values
    if last.startswith("-"):
        return options
    if command is None:
        return [*(() if before else COMMANDS), *_installed(grammar["agents"])]
    if len(before) == 1:
        return _session_names() if grammar["takes_name"] else list(grammar["first"])
    if len(before) == 2 and command == "grant":
        return list(grammar["kinds"])
    if len(before) == 2 and command in ("approve", "deny", "revoke"):
        from containment.session.handle import Session  # late: see __init__.py

        session = Session.find(before[1])
        return [each["id"] for each in (session.grants() if command == "revoke" else session.requests())]
    return ()


def _grammar(command: str | None) -> Any:
    file = f"{usual_directories.cache()}/completions/{command or 'containment'}.memo"
    if (grammar := memo.recall(file)) is None:
        from containment.cli.grammar import remember_grammar  # late: see __init__.py

        grammar = remember_grammar(command, file)
    return grammar


def _installed(agents: dict[str, str]) -> list[str]:
    """What `catalog.installed` lists, given where containment would have installed each agent."""
    folders = list(filter(os.path.isabs, os.get_exec_path()))
    return [
        name
        for name, own in agents.items()
        if os.path.lexists(own) or any(_is_program(f"{folder}/{name}") for folder in folders)
    ]


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and not os.path.isdir(path)


def _session_names() -> list[str]:
    names = quick_reading.names()
    return [name for name in names if os.path.lexists(f"{quick_reading.folder_of(name)}/session.json")]
