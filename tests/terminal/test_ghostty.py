import sys

from containment.terminal import ghostty

USE = """
import sys
from containment.terminal.emulator import Emulator
emulator = Emulator(9, 2)
emulator.feed(b"works")
print(emulator.contents(), "pycparser" in sys.modules)
"""


def test_declarations_are_parsed_once_and_again_if_what_was_kept_is_damaged(person):
    def use():
        return person.call(sys.executable, "-X", f"pycache_prefix={person.root}/kept", "-c", USE).stdout

    assert [use(), use()] == ["works True\n", "works False\n"]
    (tables,) = person.root.rglob("*.tables")
    whole = tables.read_bytes()
    tables.write_bytes(whole[:1000])
    assert use() == "works True\n" and len(tables.read_bytes()) > 1000


def test_the_private_handle_is_the_terminals_and_scrolls_it():
    terminal = ghostty.Terminal(9, 2)
    terminal.feed("line\r\n" * 9)
    handle, bar = ghostty.handle_of(terminal), ghostty.ffi.new("GhosttyTerminalScrollbar*")
    ghostty.scroll_viewport(handle, -3)
    ghostty.lib.ghostty_terminal_get(handle, ghostty.lib.GHOSTTY_TERMINAL_DATA_SCROLLBAR, bar)
    assert (bar.offset, bar.total) == (5, 10)
