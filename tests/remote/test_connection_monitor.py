"""What a session does about a cut, apart from any sandbox."""

import asyncio
from unittest.mock import Mock

from containment.policy.hatches import Kind
from containment.sandbox.storage import Unreachable
from containment.session import connection_monitor
from containment.session.activity.tracker import ActivityTracker
from containment.session.connection_monitor import ConnectionMonitor
from containment.session.hatches.grants import Proposal
from containment.session.hatches.registry import GrantRegistry
from containment.session.messages import ScreenReport
from containment.session.views import Activity


def test_grants_that_ended_during_a_sleep_are_undone_before_reconnecting():
    async def main():
        clock, undone = Mock(return_value=0), []
        registry = GrantRegistry([Kind.NET], Mock(), clock=clock)

        async def undo(target, turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            undone.append(target)

        async def grant(target, seconds, turns):
            async def open_it(grant):
                grant.stack.push_async_callback(undo, target, turns)

            return await registry.grant(Proposal(Kind.NET, target, open_it), seconds, by="test")

        await grant("expired", 60, 1)
        await grant("lasting", 7200, 1)
        revoking = asyncio.create_task(registry.revoke((await grant("revoked", 60, 50)).id, by="test"))
        await asyncio.sleep(0)
        clock.return_value = 3600
        await ConnectionMonitor(registry, Mock(), Mock(), 7200).before_reconnecting()
        assert undone == ["expired", "revoked"]
        await revoking

    asyncio.run(main())


def test_a_cut_is_journalled_in_few_plain_words_and_ends_no_turn(monkeypatch):
    async def main():
        emit, calls = Mock(), Mock(in_flight=0, turns=None)
        tracker = ActivityTracker(Mock(), Mock(), calls, has_tui=True, is_headless=False, is_seen=False)
        tracker.start()
        monitor = ConnectionMonitor(Mock(), tracker, emit, 7200)
        for number in range(100):
            monitor.disconnected(Unreachable(f"No \x1b[2Jlogin {number}.", "Log in."))
        assert emit.call_count == 5 and "\x1b" not in monitor.problem
        assert "login 99.\nLog in.\nThe agent waits" in monitor.problem
        tracker.set_screen(ScreenReport(Activity.IDLE, True, 0))
        tracker._screen_changed -= 60
        tracker.set_requests(())
        assert tracker.activity is Activity.WORKING
        monkeypatch.setattr("containment.session.activity.tracker._DELAY_UNSEEN", -60)
        monitor.reconnected()
        assert not monitor.problem and await tracker.wait_until_not_working() is Activity.IDLE

    asyncio.run(main())


def test_only_a_cut_that_lasts_raises_an_alert(monkeypatch):
    async def main():
        monkeypatch.setattr(connection_monitor, "_ALERT_DELAY", 0)
        alerts, calls = Mock(), Mock(in_flight=0, turns=None)
        tracker = ActivityTracker(Mock(), alerts, calls, has_tui=True, is_headless=False, is_seen=False)
        tracker.start()
        monitor = ConnectionMonitor(Mock(), tracker, Mock(), 7200)
        monitor.disconnected(Unreachable("A short cut."))
        monitor.reconnected()
        await asyncio.sleep(0.01)
        monitor.disconnected(Unreachable("The connection was lost."))
        monitor.disconnected(Unreachable("The login has expired.", "Log in."))
        await asyncio.sleep(0.01)
        alerts.raise_alert.assert_called_once_with("needs-you", "The login has expired.")

    asyncio.run(main())
