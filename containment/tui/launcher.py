"""Plain `containment`: start an agent, or go back to one of this repository's sessions."""

import time
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from containment.session.record import State
from containment.session.views import Status
from containment.tui.base import BaseApp
from containment.tui.formatting import clicked, flow, hint, justify, text
from containment.units import format_duration

_WIDTH = 66


class LauncherEntry(NamedTuple):
    line: Content
    words: dict[str, tuple[str, list[str]]]  # by key: its hint, and the command line that it runs


def _agent(name: str) -> LauncherEntry:
    return LauncherEntry(Content.assemble(text("+ ", "$success"), text(name)), {"enter": ("start", [name])})


def _session(status: Status) -> LauncherEntry:
    name, running = status["name"], status["state"] == State.RUNNING
    age = format_duration(max(60, (time.time() - status["updated"]) // 60 * 60))
    state = text(f"{'running' if running else status['state']:<10}", "$success" if running else "")
    facts = Content.assemble(text(f"{status['agent'][:12]:<13}", "dim"), state, text(f"{age:>7} ago", "dim"))
    mark = text("● ", "$success") if running else text("○ ", "$primary")
    first = ("open a shell in it", ["exec", name]) if running else ("resume", ["resume", name])
    return LauncherEntry(
        justify(mark, text(name), facts, _WIDTH), {"enter": first, "d": ("review", ["review", name])}
    )


class Launcher(BaseApp[list[str]]):
    CSS = (
        BaseApp.CSS
        + """
    Screen { align: center middle; }
    Vertical {
        width: 76; max-width: 100%; height: auto; max-height: 100%; padding: 1 2 0 2;
        border: round $primary; border-title-style: bold;
    }
    OptionList, OptionList:focus {
        height: auto; max-height: 60vh; margin: 1 0; padding: 0; border: none; text-wrap: nowrap;
        background: $background; background-tint: transparent; scrollbar-size-vertical: 1;
        & > .option-list--option { padding: 0 1; }
        & > .option-list--option-disabled { color: $foreground; text-style: none; }
    }
    """
    )
    BINDINGS = [  # noqa: RUF012
        Binding("escape,q,ctrl+c", "leave"),
        Binding("d", "take('d')"),
        Binding("j", "move(1)"),
        Binding("k", "move(-1)"),
    ]

    def __init__(self, agents: list[str], sessions: list[Status]) -> None:
        super().__init__()
        self._choices: dict[int, LauncherEntry] = {}
        self._options: list[Option] = []
        self._add_text(text("Start an agent", "bold"))
        if not agents:
            self._add_text(text("None is on your PATH. Try the demo: it needs no agent or key.", "dim"))
        self._add(*map(_agent, agents or ["demo"]))
        if sessions:
            self._add_text(Content(""), text("Sessions of this repository", "bold"))
            self._add(*map(_session, sorted(sessions, key=lambda status: -status["updated"])))
        self._list, self._hints = OptionList(*self._options), Static()

    def _add_text(self, *lines: Content) -> None:
        self._options += [Option(line, disabled=True) for line in lines]

    def _add(self, *choices: LauncherEntry) -> None:
        for choice in choices:
            self._choices[len(self._options)] = choice
            self._options.append(Option(choice.line))

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = "containment"
            yield Static(text(" Your agent, in a sandbox. You review its work before it lands.", "dim"))
            yield self._list
            yield self._hints

    def on_mount(self) -> None:
        self._list.highlighted = min(self._choices)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        hints = [hint(key, words) for key, (words, _) in self._choices[event.option_index].words.items()]
        self._hints.update(Content.assemble(" ", *flow([*hints, hint("q", "quit")], _WIDTH)))

    def on_option_list_option_selected(self) -> None:
        self.action_take("enter")

    def on_click(self, event: events.Click) -> None:
        if key := clicked(event):
            self.action_leave() if key == "q" else self.action_take(key)

    def action_take(self, key: str) -> None:
        if (choice := self._choices.get(self._list.highlighted or 0)) and key in choice.words:
            self.exit(choice.words[key][1])

    def action_move(self, step: int) -> None:
        self._list.action_cursor_down() if step > 0 else self._list.action_cursor_up()

    def action_leave(self) -> None:
        self.exit()


def run_launcher(agents: list[str], sessions: list[Status]) -> list[str] | None:
    """The words of the command that the person chose, if any."""
    return Launcher(agents, sessions).run()
