"""How the window is shared between the agent and the panels. It is remembered between sessions."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from containment.files import write_atomically
from containment.places import state_directory

FORMAT = 1
_NARROWEST_PANE = 80
_NARROWEST_PANELS, _WIDEST_PANELS = 40, 100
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
        """0 where the panels are folded away."""
        room = columns - _NARROWEST_PANE
        if self.zoomed or room < _NARROWEST_PANELS:
            return 0
        return max(_NARROWEST_PANELS, min(self.width or min(columns * 3 // 10, 60), room, _WIDEST_PANELS))


def pane_size(columns: int, rows: int) -> tuple[int, int]:
    return max(1, columns - WindowLayout.load().panel_columns(columns)), max(1, rows - _STATUS_ROWS)
