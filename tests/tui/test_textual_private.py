"""Textual's private names still do what the adapter needs of them."""

import asyncio
import re

from textual import events

from containment.tui.textual_private import AdaptedApp, MouseParser, textual_key
from tests.support.person import PROJECT


def test_keys_and_the_mouse_are_translated():
    assert [textual_key(it) for it in ("?", "ctrl++", "shift+up")] == [
        "question_mark",
        "ctrl+plus",
        "shift+up",
    ]
    event = MouseParser().parse_mouse_code("\x1b[<0;3;5M")
    assert isinstance(event, events.MouseDown) and (event.x, event.y, event.button) == (2, 4, 1)


def test_one_notice_is_withdrawn_and_another_stays():
    async def shown():
        app = AdaptedApp()
        async with app.run_test(notifications=True) as pilot:
            app.notify("goes", timeout=600)
            app.notify("stays", timeout=600)
            await pilot.pause()
            app.withdraw_notices(lambda notice: notice.message == "goes")
            left = []
            app.withdraw_notices(lambda notice: left.append(notice.message))
            return left

    assert asyncio.run(shown()) == ["stays"]


def test_a_crash_is_kept_and_prints_no_local_variable(capfd):
    class Crashing(AdaptedApp):
        def on_mount(self):
            secret = "made-up-key"
            raise ValueError(len(secret))

    app = Crashing()
    app.run(headless=True)
    assert isinstance(app.crash_cause, ValueError) and "made-up-key" not in "".join(capfd.readouterr())


def test_no_other_module_imports_a_private_name():
    private = re.compile(r"^ *from (textual|rich|pygments|pyghostty)\b.*\b_\w", re.MULTILINE)
    users = [it.name for it in (PROJECT / "containment").rglob("*.py") if private.search(it.read_text())]
    assert users == ["textual_private.py"]
