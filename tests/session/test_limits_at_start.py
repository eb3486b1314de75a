"""Bubblewrap's limits are applied in a thread, while init starts."""

import asyncio
import dataclasses
import os
import threading
from pathlib import Path

import pytest

from containment.host import system
from containment.policy.plan import Limits
from containment.sandbox.bwrap import start
from containment.sandbox.choice import backend_named
from containment.sandbox.filesystem import helper_plan
from containment.sandbox.limits import LimitEnforcer

pytestmark = pytest.mark.both_users


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_start_waits_for_its_limits_and_leaves_nothing_behind(tmp_path, monkeypatch, is_cancelled):
    has_begun, may_go_on, made = threading.Event(), threading.Event(), []

    def slow_enforcer(*arguments, **options):
        made.append(LimitEnforcer(*arguments, **options))
        has_begun.set()
        may_go_on.wait(60)
        return made[0]

    def pidfds():
        return [it for it in Path("/dev/fd").iterdir() if "pidfd" in os.path.realpath(it)]

    async def run():
        creating = asyncio.ensure_future(backend_named("bwrap").create(plan, None, tmp_path))
        await asyncio.to_thread(has_begun.wait, 60)
        if is_cancelled:
            creating.cancel()
        await asyncio.wait([creating], timeout=0.3)
        assert is_cancelled or not creating.done()
        may_go_on.set()
        if is_cancelled:
            with pytest.raises(asyncio.CancelledError):
                await creating
        else:
            await (await creating).close()

    monkeypatch.setattr(start, "LimitEnforcer", slow_enforcer)
    plan = helper_plan(system.system(bare=True), (), (), git=False)
    plan, before = dataclasses.replace(plan, limits=Limits(memory=200 << 20, pids=50)), pidfds()
    asyncio.run(run())
    assert pidfds() == before
    assert not any(folder.exists() for folder in made[0]._group._made)
