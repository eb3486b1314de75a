"""A person's terminal: a real command on a PTY, and an emulator to read its screen.

with Terminal(person, "--name", "one", "sh") as terminal:
    terminal.wait_for("one")
    terminal.type("curl http://a.test\\r")
    terminal.approve("a.test")
    terminal.quit()
"""

import contextlib
import os
import select
import termios
import threading
import time

import pexpect

from containment.terminal.cells import text_of
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits
from tests.support.person import CONTAINMENT, eventually

PREFIX = "\x1c"
ESCAPE, ENTER, UP, DOWN, HOME = "\x1b", "\r", "\x1b[A", "\x1b[B", "\x1b[H"
YES = "\x19"  # Ctrl+Y, which merges
DARK = Traits(foreground=(216, 222, 233), background=(22, 24, 29))


class Terminal:
    """Runs `containment ARGUMENTS…`, or with `program` something else. The command ends with the `with`."""

    def __init__(
        self, person, *arguments, size=(140, 40), env=None, cwd=None, program=CONTAINMENT, traits=DARK
    ):
        person.prepare_for(arguments)
        command = [str(word) for word in (*program, *arguments)]
        self.process = pexpect.spawn(
            command[0],
            command[1:],
            cwd=str(cwd or person.repository),
            env=person.environment | (env or {}),
            dimensions=size[::-1],
        )
        self.process.ptyproc.delayafterclose = 0
        self.output = bytearray()  # every byte that the command wrote
        self._lock = threading.RLock()
        self._closing = False
        self.is_mute = False  # whether it leaves queries unanswered
        self._emulator = Emulator(*size, reply=self._answer)
        self._emulator.set_traits(traits)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._closing = True
        self._reader.join()
        if self.process.isalive():
            self.process.kill(9)
            self.process.wait()
        self.process.close()

    def hang_up(self):
        """Close the terminal under the command, as a lost connection does."""
        self._closing = True
        self._reader.join()
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, self.process.child_fd, inheritable=False)
        os.close(null)

    def _read(self):
        with contextlib.suppress(OSError):
            while not self._closing:
                if select.select([self.process.child_fd], [], [], 0.05)[0]:
                    if not (data := os.read(self.process.child_fd, 65536)):
                        return
                    with self._lock:
                        self.output += data
                        self._emulator.feed(data)

    def _answer(self, data):
        with contextlib.suppress(OSError):
            if not self.is_mute:
                os.write(self.process.child_fd, data)

    # Hands

    def type(self, keys):
        data = memoryview(keys if isinstance(keys, bytes) else keys.encode())
        while data:
            data = data[os.write(self.process.child_fd, data) :]

    def wait_until_read(self):
        """So that what is typed next comes in a read of its own."""

        def is_read():
            time.sleep(0.002)  # mostly enough, and quicker than a round of waiting
            with contextlib.suppress(FileNotFoundError):
                inner = os.open(f"/proc/{self.process.pid}/fd/0", os.O_RDONLY | os.O_NOCTTY)
                with open(inner, "rb"):
                    return not select.select([inner], [], [], 0)[0]

        self.wait_until(is_read, "the keys to be read")

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def command(self, key):
        """The prefix key, then `key`."""
        self.type(PREFIX + key)

    def click(self, text):
        """Click on the last place where `text` shows."""
        column, row = self.wait_until(lambda: self.find(text), repr(text))
        self.type(f"\x1b[<0;{column + 1};{row + 1}M\x1b[<0;{column + 1};{row + 1}m")

    def resize(self, columns, rows):
        with self._lock:
            self._emulator.resize(columns, rows)
            self.process.setwinsize(rows, columns)

    def approve(self, target, key="2"):
        """Wait for a request for `target`, and answer it with `key`: by default, yes for five minutes."""
        self.wait_for(" waiting · ")
        self.command("a" + HOME)
        self.wait_for("5 min", target)
        self.type(key)

    def quit(self):
        self.command("q")
        self.wait_for("Stop the agent")
        self.type("y")

    # Eyes

    @contextlib.contextmanager
    def emulator(self):
        with self._lock:
            if not (self._emulator.mode(2026) and self._emulator.viewport.rows):  # never half a frame
                self._emulator.viewport.update()
            yield self._emulator

    @property
    def rows(self):
        with self.emulator() as emulator:
            return list(emulator.viewport.rows)

    @property
    def cursor(self):
        with self.emulator() as emulator:
            return emulator.viewport.cursor

    @property
    def lines(self):
        return [text_of(row).rstrip() for row in self.rows]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def is_restored(self):
        """Whether the terminal is as a shell would want it."""
        with self.emulator() as emulator:
            left_on = any(map(emulator.mode, (1000, 1002, 1003, 1004, 1006, 2004, 2026)))
            left_on |= any(emulator.key_modes) or emulator.on_alternate_screen
            echoes = termios.tcgetattr(self.process.child_fd)[3] & termios.ECHO
            return bool(not left_on and emulator.mode(25) and emulator.mode(7) and echoes)

    def find(self, text):
        """The column and row of the last place where `text` shows, if no wide character lies before it."""
        found = [(line.rindex(text), row) for row, line in enumerate(self.lines) if text in line]
        return found[-1] if found else None

    def wait_until(self, condition, what="the condition", timeout=60):
        def holds():
            over = not self._reader.is_alive()
            value = condition()
            assert value or not over
            return value

        try:
            return eventually(holds, timeout)
        except AssertionError:
            raise AssertionError(f"waited in vain for {what}. The screen:\n{self.screen}") from None

    def wait_for(self, *texts, timeout=60):
        """Wait until all of `texts` are on the screen at once."""
        self.wait_until(lambda: all(map(self.screen.__contains__, texts)), repr(texts), timeout)

    def wait_for_absence(self, text, timeout=60):
        self.wait_until(lambda: text not in self.screen, f"{text!r} to go", timeout)

    def wait_for_exit(self, timeout=60):
        """The exit status, as a shell gives it."""
        self._reader.join(timeout)
        assert not self._reader.is_alive(), f"it has not ended. The screen:\n{self.screen}"
        self.process.wait()
        return (
            self.process.exitstatus if self.process.signalstatus is None else 128 + self.process.signalstatus
        )
