"""Asks which agent to start, and where, for the overview."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from textual.content import Content

from containment.errors import ContainmentError
from containment.host.config_files import display_path
from containment.tui.child_command import DETACH
from containment.tui.dialog import Question
from containment.tui.formatting import BLANK, shorten, text
from containment.tui.picker import Picker

_OTHER_FOLDER = ""
_WIDTH = 68


def start_choices(known: Sequence[str]) -> tuple[list[str], str, list[str]]:
    """Find the agents, the shell, and the projects: the current one, then those of `known` that exist."""
    # Importing these only here saves 20 ms before the overview shows.
    from containment.host.agents import installed
    from containment.host.system import shell
    from containment.workspace.checkout import Checkout

    try:
        here = [str(Checkout.find(Path.cwd()).root)]
    except (ContainmentError, OSError):
        here = []
    return installed(), shell(), [it for it in dict.fromkeys([*here, *known]) if it and Path(it).is_dir()]


class StartQuestions:
    """Asks for an agent, a project and a title, then calls `start` with the command's words and folder."""

    def __init__(self, ask: Callable[[Question], None], start: Callable[[list[str], str], None]) -> None:
        self._ask, self._start = ask, start

    def begin(self, agents: Sequence[str], shell: str, projects: Sequence[str]) -> None:
        rows = {name: text(name) for name in agents}
        rows[shell] = Content.assemble(text(Path(shell).name), text("  a shell, with no agent", "dim"))
        body = [text("Which agent?", "bold")]
        body += [] if agents else [text("None is on your PATH.", "dim")]
        self._step(body, partial(self._ask_project, projects), Picker(rows))

    def _step(self, body: list[Content], then: Callable[[str], None], picker: Picker) -> None:
        self._ask(Question("New session", body, answer=then, submit=("enter", "next"), entry=picker))

    def _ask_project(self, projects: Sequence[str], agent: str) -> None:
        def chosen(project: str) -> None:
            self._ask_folder(agent) if project == _OTHER_FOLDER else self._ask_title(agent, project)

        if not projects:
            return self._ask_folder(agent)
        rows = {it: _folder(it) for it in projects} | {_OTHER_FOLDER: text("Another folder…", "dim")}
        return self._step([text("In which project?", "bold")], chosen, Picker(rows))

    def _ask_folder(self, agent: str) -> None:
        def typed(words: str) -> None:
            try:
                folder = Path(words.strip()).expanduser().resolve()
                is_folder = words.strip() and folder.is_dir()
            except (OSError, RuntimeError, ValueError):
                is_folder = False
            if not is_folder:
                raise ContainmentError("That is not a folder.", "Type a path such as ~/code/api.")
            self._ask_title(agent, str(folder))

        body = [text("In which folder?", "bold")]
        self._ask(Question("New session", body, answer=typed, submit=("enter", "next")))

    def _ask_title(self, agent: str, project: str) -> None:
        def typed(title: str) -> None:
            options = [f"--title={title.strip()}"] if title.strip() else []
            self._start([*DETACH, *options, "--", agent], project)

        body = [Content.assemble(text(Path(agent).name, "bold"), " in ", _folder(project)), BLANK]
        body.append(text("A title, if you like. Else your first prompt gives one.", "dim"))
        self._ask(Question("New session", body, answer=typed, submit=("enter", "start")))


def _folder(path: str) -> Content:
    return shorten(text(display_path(Path(path))), _WIDTH - 10, keep_end=True)
