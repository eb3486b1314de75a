"""The menu that plain `containment` shows: start an agent, or return to one of this repository's sessions."""

import time

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from containment.session.record import Folder, State
from containment.session.views import Activity, Status
from containment.tui.base import BaseApp
from containment.tui.formatting import BLANK, clicked, flow, hint, joined, justify, text
from containment.units import format_duration

_WIDTH = 66


class LauncherEntry(Option):
    def __init__(self, line: Content, **commands: tuple[str, list[str]]) -> None:
        """`commands` has, for each key, its hint and the command line that it runs."""
        super().__init__(line)
        self.commands = commands | {"w": ("all sessions", ["attach"])}


def _agent(name: str) -> LauncherEntry:
    return LauncherEntry(Content.assemble(text("+ ", "$success"), text(name)), enter=("start", [name]))


def _session(status: Status) -> LauncherEntry:
    name, running = status["name"], status["state"] == State.RUNNING
    age = format_duration(max(60, (time.time() - status["updated"]) // 60 * 60))
    needs_person = status.get("activity") == Activity.NEEDS_YOU
    colour = "$warning" if needs_person else "$success" if running else ""
    state = text(f"{status.get('activity', status['state']).replace('-', ' '):<10}", colour)
    facts = Content.assemble(text(f"{status['agent'][:9]:<10}", "dim"), state, text(f"{age:>6} ago", "dim"))
    mark = text("? " if needs_person else "● ", colour) if running else text("○ ", "$primary")
    line = justify(mark, joined("  ", text(name), text(status.get("title", ""), "dim")), facts, _WIDTH)
    review, shell = ("review", ["review", name]), ("open a shell in it", ["exec", name])
    if not running:
        return LauncherEntry(line, enter=("resume", ["resume", name]), d=review)
    if Folder(name).terminal.exists():
        return LauncherEntry(line, enter=("attach", ["attach", name]), s=("shell", shell[1]), d=review)
    return LauncherEntry(line, enter=shell, d=review)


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
        Binding("escape,q,ctrl+c", "quit"),
        Binding("d", "take('d')"),
        Binding("s", "take('s')"),
        Binding("w", "take('w')"),
        Binding("j", "move(1)"),
        Binding("k", "move(-1)"),
    ]

    def __init__(self, agents: list[str], sessions: list[Status]) -> None:
        super().__init__()
        rows: list[Content | Option] = [text("Start an agent", "bold"), *map(_agent, agents or ["demo"])]
        if not agents:
            rows.insert(1, text("None is on your PATH. Try the demo: it needs no agent or key.", "dim"))
        if sessions:
            rows += [BLANK, text("Sessions of this repository", "bold")]
            rows += map(_session, sorted(sessions, key=lambda status: -status["updated"]))
        self._list = OptionList(*(it if isinstance(it, Option) else Option(it, disabled=True) for it in rows))
        self._hints = Static()

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = "containment"
            yield Static(text(" Your agent, in a sandbox. You review its work before it lands.", "dim"))
            yield self._list
            yield self._hints

    def on_mount(self) -> None:
        self._list.action_first()

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        assert isinstance(event.option, LauncherEntry)
        hints = [hint(key, words) for key, (words, _) in event.option.commands.items()]
        self._hints.update(Content.assemble(" ", *flow([*hints, hint("q", "quit")], _WIDTH)))

    def on_option_list_option_selected(self) -> None:
        self.action_take("enter")

    def on_click(self, event: events.Click) -> None:
        if key := clicked(event):
            self.exit() if key == "q" else self.action_take(key)

    def action_take(self, key: str) -> None:
        if isinstance(entry := self._list.highlighted_option, LauncherEntry) and key in entry.commands:
            self.exit(entry.commands[key][1])

    def action_move(self, step: int) -> None:
        self._list.action_cursor_down() if step > 0 else self._list.action_cursor_up()


def run_launcher(agents: list[str], sessions: list[Status]) -> list[str] | None:
    """Show the menu, and return the arguments of the command that the person chose, if any."""
    return Launcher(agents, sessions).run()
