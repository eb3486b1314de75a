"""Offers to copy one host file into the sandbox: a dropped one, or the clipboard's picture."""

import contextlib
import os
import shlex
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from containment.errors import ContainmentError
from containment.host.denied_paths import check_not_denied
from containment.host.team_policy import load_ceiling
from containment.session.handle import Session
from containment.tui import clipboard
from containment.tui.base import BaseApp
from containment.tui.dialog import Choice, Question
from containment.tui.formatting import text
from containment.tui.keymap import YES
from containment.units import format_size

MAX_BYTES = 10 << 20
_NO_CLIPBOARD = (
    "If that was a picture: no clipboard can be read from here. Drop the file on this window, "
    "or on a desktop install wl-clipboard or xclip."
)


def dropped_file(pasted: str) -> Path | None:
    """Return the file that a paste names, in any of the ways that terminals quote a dropped one."""
    line = pasted.strip()
    if len(line) > 4096 or not line.isprintable():
        return None
    spellings = [line, unquote(line.removeprefix("file://").removeprefix("localhost"))]
    with contextlib.suppress(ValueError):
        spellings += words if len(words := shlex.split(line)) == 1 else []
    return next((Path(it).resolve() for it in spellings if it.startswith("/") and os.path.isfile(it)), None)


def _read(path: Path) -> bytes:
    check_not_denied(load_ceiling(), path)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""


class FileDrop:
    def __init__(
        self,
        app: BaseApp[Any],
        session: Session,
        offer: Callable[[Question], None],
        paste: Callable[[str], None],
    ) -> None:
        self._app, self._session, self._offer, self._paste = app, session, offer, paste
        self._repository = Path(session.record.repository)
        self._explained = self._looking = False

    def offer_file(self, pasted: bytes, otherwise: Callable[[], None]) -> bool:
        """Offer to copy a pasted host file in, and say if it was one. Project files are inside already."""
        path = dropped_file(pasted[:5000].decode(errors="replace"))
        if path is None or path.is_relative_to(self._repository):
            return False
        body = [text(path, "bold"), text("This file is on your machine, outside the project.")]
        choice = Choice(YES, "copy it in", lambda: self._copy(path.name, lambda: _read(path)))
        question = Question(
            "Copy this file in?", body, [choice], dismiss="paste the path only", transient=True
        )
        question.dismissed = otherwise
        self._offer(question)
        return True

    def offer_image(self, *, asked: bool = False) -> None:
        if not self._looking:
            self._looking = True
            self._app.in_thread(clipboard.read_image, lambda image: self._found(image, asked))

    def _found(self, image: bytes | None, asked: bool) -> None:
        self._looking = False
        if image:
            body = [
                text(f"Your clipboard holds a picture ({format_size(len(image))}). The agent cannot read it.")
            ]
            choice = Choice(YES, "copy it in", lambda: self._copy("clipboard.png", lambda: image))
            self._offer(Question("Copy the picture in?", body, [choice], dismiss="leave it", transient=True))
        elif image is None and (asked or not self._explained):
            self._explained = True
            self._app.notify(_NO_CLIPBOARD, timeout=8)
        elif asked:
            self._app.notify("The clipboard holds no picture.")

    def _copy(self, name: str, read: Callable[[], bytes]) -> None:
        def work() -> str:
            if len(content := read()) > MAX_BYTES:
                raise ContainmentError(
                    f"{name} is larger than {format_size(MAX_BYTES)}.",
                    f"Show it with: containment grant {self._session.name} path PATH --for 15m",
                )
            return self._session.copy_in(name, content)

        self._app.in_thread(work, lambda inside: self._paste(shlex.quote(inside)))
