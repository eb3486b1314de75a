"""How the window is divided between the pane and the panels. It is saved between sessions."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from containment.directories import state_directory
from containment.files import write_atomically

FORMAT = 1
_MIN_PANE_WIDTH = 80
_MIN_PANELS_WIDTH, _MAX_PANELS_WIDTH = 40, 100
_STATUS_ROWS = 1


def _file() -> Path:
    return state_directory() / "layout.json"


@dataclass
class WindowLayout:
    zoomed: bool = False
    width: int = 0  # of the panels; 0 follows the window

    @classmethod
    def load(cls) -> "WindowLayout":
        with contextlib.suppress(OSError, ValueError):
            match json.loads(_file().read_bytes()):
                case {"format": version, "zoomed": bool(zoomed), "width": int(width)} if version == FORMAT:
                    return cls(zoomed, width)
        return cls()

    def save(self) -> None:
        write_atomically(_file(), json.dumps({"format": FORMAT, **asdict(self)}).encode())

    def panel_columns(self, columns: int) -> int:
        """Return the panels' width in a window of `columns`, or 0 if they are hidden."""
        room = columns - _MIN_PANE_WIDTH
        if self.zoomed or room < _MIN_PANELS_WIDTH:
            return 0
        return max(_MIN_PANELS_WIDTH, min(self.width or min(columns * 3 // 10, 60), room, _MAX_PANELS_WIDTH))


def pane_size(columns: int, rows: int) -> tuple[int, int]:
    return max(1, columns - WindowLayout.load().panel_columns(columns)), max(1, rows - _STATUS_ROWS)
