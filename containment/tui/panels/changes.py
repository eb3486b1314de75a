"""The Changes panel: the files that differ from the base at the latest checkpoint."""

from textual.content import Content

from containment.session.views import ChangedFile
from containment.text import counted
from containment.tui.formatting import BLANK, joined, justify, line_counts, text, wrap
from containment.tui.keymap import CHANGES
from containment.tui.panels.base import Panel, PanelOwner

_MARKS = {"added": ("A", "$success"), "deleted": ("D", "$error"), "renamed": ("R", "$primary")}


class ChangesPanel(Panel[str]):
    SCOPE = CHANGES
    EMPTY = "No files changed yet."

    def __init__(self, owner: PanelOwner) -> None:
        super().__init__(owner)
        self._files: dict[str, ChangedFile] = {}
        self.summary = BLANK

    def take(self, files: list[ChangedFile]) -> None:
        self._files = {file["path"]: file for file in files}
        counts = line_counts(*((it["added"], it["removed"]) for it in files))
        self.summary = joined(" ", text(counted(len(files), "file"), "dim"), counts) if files else BLANK
        self.update()

    def update(self) -> None:
        self.show(list(self._files), self.summary)

    def line(self, row: str, width: int) -> Content:
        file = self._files[row]
        added = file["added"]
        letter, colour = _MARKS.get(file["status"], ("M", "$warning"))
        folder, slash, name = row.rpartition("/")
        path = Content.assemble(text(folder + slash, "dim"), text(name))
        counts = text("binary", "dim") if added is None else line_counts((added, file["removed"]))
        return justify(text(f"{letter} ", f"bold {colour}"), path, counts, width, keep_end=True)

    def details(self, width: int) -> list[Content]:
        return wrap(text(self.chosen, "bold"), width) if self.chosen else []

    def actions(self) -> list[list[str]]:
        return [["changes-review"]] if self._files else []

    def do(self, action: str) -> None:
        self.owner.act("diff")

    def clicked_again(self) -> None:
        self.owner.act("diff")
