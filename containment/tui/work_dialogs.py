"""Syncs a session, or rolls it back to a checkpoint, with the dialogs that each step needs."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from textual.content import Content

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.turns.stored import Turn, by_turn, find_turn, readable_turns
from containment.session.views import Activity
from containment.text import counted
from containment.tui.base import BaseApp
from containment.tui.dialog import Asker, Choice, Question
from containment.tui.formatting import BLANK, joined, justify, line_counts, shorten, text, text_lines
from containment.tui.keymap import YES
from containment.tui.picker import Picker
from containment.tui.review.agent_prompts import AgentPrompts
from containment.tui.waiting import wait_behind
from containment.workspace import reports
from containment.workspace.changes import FileChange
from containment.workspace.state import Checkpoint
from containment.workspace.store import Store

_WIDTH = 76
_LINE_COLUMNS = _WIDTH - 6
_MAX_LISTED = 6
_NOTE_FILES = 3
_TURN = "turn "  # and a number: the value of a turn's row in the list
_MARKS = {"added": ("A", "$success"), "deleted": ("D", "$error"), "renamed": ("R", "$primary")}
_AT_WORK = "! The agent is working. Its files will change, and it is not told."


class SyncOutcome(NamedTuple):
    report: reports.ActionReport
    files: Sequence[FileChange] = ()  # the person's changes that came in
    conflicts: Sequence[str] = ()


class _RollbackPreview(NamedTuple):
    target: Checkpoint
    files: Sequence[FileChange]  # the changes that it undoes
    is_working: bool
    turns: Sequence[Turn]  # if it goes back to before a turn: that one, and those after it


class WorkDialogs:
    def __init__(
        self,
        app: BaseApp[Any],
        dialog: Asker,
        session: Session,
        in_review: Callable[[], None] | None = None,
        tell_agent: Callable[[str], None] | None = None,
    ) -> None:
        """The review gives `in_review`, which is called once the files have changed, and `tell_agent`."""
        self._app, self._dialog, self._session, self._in_review = app, dialog, session, in_review
        self._name, self._store = session.name, Store(session.folder.workspace)
        self._prompts, self._tell_agent = AgentPrompts(session), tell_agent or self._submit

    def _is_working(self) -> bool:
        return self._session.status().get("activity") == Activity.WORKING

    def _tell(self, title: str, body: Sequence[Content], tone: str = "primary") -> None:
        self._dialog.ask(Question(title, body, dismiss="close", tone=tone, width=_WIDTH))

    def _notify(self, report: reports.ActionReport) -> None:
        words = "\n".join([report.summary, *report.notices])
        self._app.notify(
            words, title=self._name, severity="warning" if report.notices else "information", timeout=15
        )

    # Sync

    def sync(self, *, even_at_work: bool = False) -> None:
        def work() -> SyncOutcome | None:
            if not even_at_work and self._is_working():
                return None
            before = len(self._store.state.syncs)
            conflicts = self._session.sync()
            if (files := self._store.synced_since(before)) or conflicts:
                return SyncOutcome(reports.synced(self._name, conflicts), files, conflicts)
            return SyncOutcome(reports.ActionReport(f"Nothing came in: {self._name} has all your work."))

        def late(outcome: SyncOutcome | None) -> None:
            self._notify(outcome.report if outcome else reports.ActionReport("Not synced: it is working."))

        wait_behind(self._app, self._dialog, "Syncing", work, self._show_sync, late)

    def _show_sync(self, outcome: SyncOutcome | None) -> None:
        if not outcome:
            body = [text("This merges your newer work into its files."), BLANK, text(_AT_WORK, "$warning")]
            choices = [Choice(YES, "sync", partial(self.sync, even_at_work=True))]
            return self._dialog.ask(Question("Sync?", body, choices, tone="warning", width=_WIDTH))
        report, files, conflicts = outcome
        if not (files or conflicts):
            return self._app.notify(report.summary)
        if self._in_review:
            self._in_review()
        body = [text(report.summary, "bold"), BLANK, joined(" ", text("Came in:"), _sum(files))]
        body += _listed(sorted(files, key=lambda it: it.path not in conflicts), _MAX_LISTED, conflicts)
        if not (conflicts and self._prompts.can_submit()):
            body += [it.stylize("$warning") for notice in report.notices for it in text_lines(f"\n{notice}")]
            return self._tell("Synced", body, "warning" if conflicts else "primary")
        prompt = reports.conflict_prompt(conflicts)
        body += [BLANK, text("The prompt for the agent:"), text(prompt, "dim")]
        choices = [Choice(YES, "ask the agent to resolve it", partial(self._tell_agent, prompt))]
        return self._dialog.ask(
            Question("Synced", body, choices, dismiss="close", tone="warning", width=_WIDTH)
        )

    def _submit(self, prompt: str) -> None:
        self._prompts.add(prompt, lambda: None)
        wait_behind(self._app, self._dialog, "Sending it to the agent", self._prompts.submit, lambda _: None)

    # Rollback

    def rollback(self) -> None:
        def read() -> tuple[list[Checkpoint], list[Turn]]:
            self._session.checkpoint()
            return self._store.checkpoints(), readable_turns(self._session.folder)

        wait_behind(self._app, self._dialog, "Reading the checkpoints", read, lambda it: self._choose(*it))

    def roll_back_turn(self, number: int) -> None:
        self._confirm(f"{_TURN}{number}")

    def _choose(self, checkpoints: list[Checkpoint], turns: list[Turn]) -> None:
        *earlier, latest = checkpoints
        if not earlier:
            return self._app.notify("There is nothing to roll back: the agent has changed no file yet.")
        notes: dict[str, list[Content]] = {}
        reading: set[str] = set()
        starts = {f"{_TURN}{turn.number}": turn.start for turn in turns}

        def note(value: str) -> list[Content]:
            checkpoint = starts.get(value, value)
            if checkpoint not in notes and not reading:  # one at a time, however fast the choice moves
                reading.add(checkpoint)
                self._app.in_thread(partial(read, checkpoint), take)
            return [BLANK, *notes.get(checkpoint, [text("…", "dim")])]

        def read(checkpoint: str) -> list[Content]:
            try:
                return _undoes(self._store.undone_by(checkpoint), _NOTE_FILES, _LINE_COLUMNS - 2)
            except ContainmentError as error:  # it has been thinned away meanwhile, say
                return [text(error.cause, "$error")]

        def take(lines: list[Content]) -> None:
            notes[reading.pop()] = lines
            picker.redraw()

        rows = {}
        for turn, held in reversed(by_turn(checkpoints, turns)):
            if turn and held:
                rows[f"{_TURN}{turn.number}"] = _turn_row(turn)
            rows |= {it.id: _row(it, "  " if turn else "") for it in reversed(held) if it is not latest}
        picker = Picker(rows, note, _NOTE_FILES + 3)
        body = [text(f"Back to which checkpoint? The files are at {latest.id}.", "bold")]
        question = Question("Roll back", body, answer=self._confirm, entry=picker, width=_WIDTH)
        question.submit = "enter", "choose"
        return self._dialog.ask(question)

    def _confirm(self, chosen: str) -> None:
        def read() -> _RollbackPreview:
            self._session.checkpoint()  # the agent may have gone on while the list was open
            folder, turns = self._session.folder, []
            if chosen.startswith(_TURN):
                turn = find_turn(folder, int(chosen.removeprefix(_TURN)))
                turns = [turn, *(it for it in readable_turns(folder) if it.number > turn.number)]
            target = self._store.state.find(turns[0].start if turns else chosen)
            return _RollbackPreview(target, self._store.undone_by(target.id), self._is_working(), turns)

        def ask(preview: _RollbackPreview) -> None:
            target, files, is_working, turns = preview
            body = [*_undoes(files, _MAX_LISTED, _LINE_COLUMNS), BLANK]
            place, title = target.id, f"Roll back to {target.id}, of {_moment(target)}?"
            if turns:
                place = f"before turn {turns[0].number}"
                title = f"Roll back to {place}?"
                body[:0] = [shorten(text(f"> {turns[0].summary()}", "bold"), _LINE_COLUMNS), BLANK]
            if later := turns[1:]:
                body.append(text(f"That includes {counted(len(later), 'later turn')}.", "$warning"))
            body.append(text("The agent's commits go back too. Its conversation does not."))
            body.append(text("What is undone is kept, in a checkpoint of its own."))
            body += [BLANK, text(_AT_WORK, "bold $warning")] if is_working else []
            choices = [Choice(YES, "roll back", partial(self._roll_back, target, place))]
            self._dialog.ask(Question(title, body, choices, tone="warning", width=_WIDTH))

        wait_behind(self._app, self._dialog, "Reading the checkpoints", read, ask)

    def _roll_back(self, target: Checkpoint, place: str) -> None:
        def work() -> reports.ActionReport:
            undo = self._session.rollback(target.id)
            by_key = (
                ""
                if self._in_review
                else f"press {self._app.keymap.chord('rollback')} and choose {undo}, or "
            )
            summary = (
                f"Rolled back to {place}.\n\n"
                f"To undo that, {by_key}run:\ncontainment rollback {self._name} {undo}"
            )
            notices = [reports.thinning_notice(target.id, target.thinned)] if target.thinned else []
            return reports.ActionReport(summary, tuple(notices))

        def show(report: reports.ActionReport) -> None:
            self._tell("Rolled back", text_lines("\n\n".join([report.summary, *report.notices])))
            if self._in_review:
                self._in_review()

        wait_behind(self._app, self._dialog, "Rolling back", work, show, self._notify)


def _moment(checkpoint: Checkpoint) -> str:
    then = time.localtime(checkpoint.time)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%b %d %H:%M", then)


def _turn_row(turn: Turn) -> Content:
    start = text(f"Before turn {turn.number}  ", "bold $primary")
    return justify(start, text(turn.summary()), BLANK, _LINE_COLUMNS - 4)


def _row(checkpoint: Checkpoint, indent: str) -> Content:
    name = text(f"{indent}{checkpoint.id:<6}", "$primary")
    start = Content.assemble(name, text(f"{_moment(checkpoint):<14}"))
    files = text(counted(checkpoint.files, "file") if checkpoint.files else "no changes", "dim")
    counts = joined(" ", files, line_counts((checkpoint.added, checkpoint.removed)))
    return justify(start, text(checkpoint.label), counts, _LINE_COLUMNS - 4)


def _sum(files: Sequence[FileChange]) -> Content:
    counts = line_counts(*((it.added, it.removed) for it in files))
    return joined(" ", text(counted(len(files), "file")), counts)


def _undoes(files: Sequence[FileChange], most: int, width: int) -> list[Content]:
    if not files:
        return [text("This changes no file. What a sync has brought in stays.")]
    return [joined(" ", text("This undoes the changes to"), _sum(files)), *_listed(files, most, width=width)]


def _listed(
    files: Sequence[FileChange], most: int, conflicts: Sequence[str] = (), width: int = _LINE_COLUMNS
) -> list[Content]:
    lines = []
    for file in files[:most]:
        letter, colour = _MARKS.get(file.status, ("M", "$warning"))
        counts = text("binary", "dim") if file.is_binary else line_counts((file.added, file.removed))
        right = joined("  ", text("conflict" * (file.path in conflicts), "bold $warning"), counts)
        mark = text(f"  {letter} ", f"bold {colour}")
        lines.append(justify(mark, text(file.path, limit=5000), right, width, keep_end=True))
    return lines + [text(f"  and {len(files) - most:,} more", "dim")] * (len(files) > most)
