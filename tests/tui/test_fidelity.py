"""Real programs' output, played through the whole TUI, against @xterm/headless. `scripts.record` makes it."""

import itertools
import json
from pathlib import Path

import pytest

from containment.terminal.recording import read_events
from containment.tui.layout import pane_size
from tests.support.person import TOOLS

HERE = Path(__file__).parent
WINDOW = 140, 36
STOPS = 12


def reference(person, size, parts):
    played = {"columns": size[0], "rows": size[1], "parts": [part.decode() for part in parts]}
    found = {"NODE_PATH": str(TOOLS / "node_modules")}
    return json.loads(person.call("node", HERE / "reference.js", input=json.dumps(played), env=found).stdout)


def cells_of(terminal, size):
    def cells(row):
        for _, width, text, style in row:
            colours = [list(it) if isinstance(it, tuple) else it for it in style[:2]]
            underlined = bool(style.underline or style.link)  # xterm counts a link as an underline
            looks = [style.bold, style.faint, style.italic, underlined, style.inverse]
            for character in text if len(text) == width else [text, ""][:width]:
                yield [character, *colours, *looks]

    return [list(itertools.islice(cells(row), size[0])) for row in terminal.rows[: size[1]]]


def differences(terminal, size, screen):
    found = [
        (x, y, ours, theirs)
        for y, rows in enumerate(zip(cells_of(terminal, size), screen["cells"], strict=True))
        for x, (ours, theirs) in enumerate(zip(*rows, strict=True))
        if ours != theirs
    ]
    cursor = terminal.cursor
    return found + (
        [(cursor, screen["cursor"])] if cursor.visible and [*cursor[:2]] != screen["cursor"] else []
    )


@pytest.mark.slow_variants
@pytest.mark.parametrize("program", ["opencode", "claude", "codex", "gemini", "vim", "less"])
def test_a_recording_matches_xterm_cell_for_cell(stage, program):
    frames = list(read_events(HERE / "recordings" / f"{program}.cast"))
    size, outputs = pane_size(*WINDOW), [frame.output for frame in frames if frame.output]
    assert {frame.size for frame in frames} == {size, None}
    cuts = sorted({len(outputs) * stop // STOPS for stop in range(STOPS + 1)})
    parts = [b"\x1bc", *(b"".join(outputs[start:end]) for start, end in itertools.pairwise(cuts))]
    screens = reference(stage.person, size, parts)
    assert len({str(screen) for screen in screens}) > 3
    terminal = stage.open_probe(size=WINDOW)
    for part, screen in zip(parts, screens, strict=True):
        stage.say(part)
        try:
            terminal.wait_until(lambda screen=screen: not differences(terminal, size, screen))
        except AssertionError as error:
            raise AssertionError(f"{differences(terminal, size, screen)[:5]}\n{error}") from None
