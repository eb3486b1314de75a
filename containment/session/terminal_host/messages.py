"""Every message between a terminal host and its viewers, in the format of `inside.messages`.

A TUI sends `OpenView`, and gets the `WholeScreen` with the PTY, then `Output` and `ResizeCommand` as the
host's emulator takes them, and last `CommandEnded` or a `Failure`. `PeekScreen` and `SubmitText` get a
`CallResult` or a `Failure`.
"""

import binascii
import contextlib
from collections.abc import Sequence
from typing import Annotated, Self

from containment.inside.messages import Message, Schema
from containment.session.messages import (
    CallResult,
    CommandEnded,
    Failure,
    ResizeCommand,
    SignalCommand,
    Signs,
    StopCommand,
)
from containment.session.protocol_versions import TERMINAL_VERSION
from containment.terminal.outer import Traits

VERSION = TERMINAL_VERSION
MAX_LINE_BYTES = 64 << 20
MAX_SIDE = 9999  # columns or rows

Size = tuple[Annotated[int, range(1, MAX_SIDE + 1)], Annotated[int, range(1, MAX_SIDE + 1)]]
_Byte = Annotated[int, range(256)]
_Rgb = tuple[_Byte, _Byte, _Byte]


class TakeOver(Message, method="take_over"):
    """The first message to a new host. With it come the supervisor's channel, the PTY and the listener."""

    size: Size
    recording: bytes  # paths, which the host's locale may spell differently
    faults: bytes
    unread: bytes  # what was already read from the supervisor's channel
    awaits_view: bool  # whether to leave the output unread for a moment, until a viewer sends its traits
    signs: Signs


class OpenView(Message, method="open_view"):
    snapshots: str  # the format that this viewer can read


class SetTraits(Message, method="traits"):
    foreground: _Rgb | None
    background: _Rgb | None
    palette: Sequence[tuple[_Byte, _Rgb]]
    kitty_keys: bool
    modes: Sequence[tuple[int, bool]]
    cell_size: Size

    @classmethod
    def of(cls, traits: Traits) -> Self:
        palette, modes = [*traits.palette.items()], [*traits.modes.items()]
        return cls(traits.foreground, traits.background, palette, traits.kitty_keys, modes, traits.cell_size)

    def to_traits(self) -> Traits:
        palette, modes = dict(self.palette), dict(self.modes)
        return Traits(self.foreground, self.background, palette, self.kitty_keys, modes, self.cell_size)


class ShowView(Message, method="show"):
    size: Size | None
    focused: bool


class SendInput(Message, method="input"):
    data: bytes
    typed: bool
    written: int = 0  # by the viewer itself. If that is not all, the host answers `InputWritten`


class InputWritten(Message, method="input_written"): ...


class PeekScreen(Message, method="peek"): ...


class SubmitText(Message, method="submit"):
    text: bytes


class WholeScreen(Message, method="screen"):
    """The fields of a `ScreenState`."""

    size: Size
    content: bytes
    is_exact: bool
    title: str
    other_keys: Annotated[int, range(3)]
    tail: bytes


class Output(Message, method="output"):
    data: bytes


_OUTPUT_START, _OUTPUT_END = Schema(VERSION).encode(Output(b"\0\0\0")).split(b"AAAA")


def output_line(data: bytes) -> bytes:
    """Encode an `Output` without the JSON library. With `_ViewerSchema`, this saves a tenth of an echo."""
    return _OUTPUT_START + binascii.b2a_base64(data, newline=False) + _OUTPUT_END


class _ViewerSchema(Schema):
    def decode(self, line: bytes) -> Message:
        if line.startswith(_OUTPUT_START):
            with contextlib.suppress(binascii.Error):
                encoded = line[len(_OUTPUT_START) : 1 - len(_OUTPUT_END)]
                return Output(binascii.a2b_base64(encoded, strict_mode=True))
        return super().decode(line)


TO_NEW_HOST = Schema(VERSION, TakeOver)
TO_HOST = Schema(
    VERSION, OpenView, SetTraits, ShowView, SendInput, SignalCommand, StopCommand, PeekScreen, SubmitText
)
FROM_HOST = _ViewerSchema(
    VERSION, WholeScreen, Output, InputWritten, ResizeCommand, CommandEnded, CallResult, Failure
)
