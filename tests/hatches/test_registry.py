"""The grant state machine, driven by a fake clock and checked against a model."""

import asyncio
import collections

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from containment.errors import ContainmentError
from containment.gateway.doors import Refusal
from containment.policy.hatches import Kind, LaunchGrant, parse_grant
from containment.session.hatches.grants import Proposal
from containment.session.hatches.registry import MAX_WAITING_PER_KIND, ONCE_TIMEOUT, GrantRegistry

TARGETS = st.sampled_from([f"host{number}.test" for number in range(12)] + ["private", "broken"])
TIMES = st.none() | st.integers(1, 1000)
FOREVER = float("inf")


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.now = 0.0
        self.events = []
        self.registry = GrantRegistry(
            set(Kind), lambda event, **fields: self.events.append((event, fields)), clock=lambda: self.now
        )
        self.deadlines = {}  # the model: what the person said yes to, and until when
        self.unwound = collections.Counter()
        self.pinned = 0
        self.connections = {}
        self.denied_for_good = set()

    def proposal(self, target):
        async def open_(grant):
            grant.stack.callback(self.unwound.update, [grant.id])
            if target == "broken":
                raise ContainmentError("It cannot be opened.")
            return "usage"

        def release():
            self.pinned -= 1

        self.pinned += 1
        return Proposal(Kind.NET, target, open_, "", ("Careful.",) if target == "private" else (), release)

    def decide(self, deciding, target, seconds, once, confirmed):
        if target == "broken" or (target == "private" and not confirmed):
            with pytest.raises(ContainmentError):
                self.runner.run(deciding)
            return
        grant = self.runner.run(deciding)
        assert grant.target == target and grant.id not in self.deadlines
        self.deadlines[grant.id] = self.now + min(seconds or FOREVER, ONCE_TIMEOUT if once else FOREVER)

    @property
    def live(self):
        return sorted(id for id, deadline in self.deadlines.items() if deadline > self.now)

    @rule(target_=TARGETS)
    def ask(self, target_):
        before = self.registry.waiting_for(Kind.NET, target_)
        answer = self.registry.request(self.proposal(target_))
        if target_ in self.denied_for_good:
            assert isinstance(answer, Refusal)
        elif before:
            assert answer is before

    @precondition(lambda self: self.registry.requests)
    @rule(data=st.data(), seconds=TIMES, once=st.booleans(), confirmed=st.booleans())
    def approve(self, data, seconds, once, confirmed):
        request = self.registry.requests[data.draw(st.sampled_from(sorted(self.registry.requests)))]
        deciding = self.registry.approve(request.id, seconds, by="test", once=once, confirmed=confirmed)
        self.decide(deciding, request.proposal.target, seconds, once, confirmed)

    @rule(target_=TARGETS, seconds=TIMES, confirmed=st.booleans())
    def grant(self, target_, seconds, confirmed):
        deciding = self.registry.grant(self.proposal(target_), seconds, by="test", confirmed=confirmed)
        self.decide(deciding, target_, seconds, False, confirmed)

    @precondition(lambda self: self.registry.requests)
    @rule(data=st.data(), for_session=st.booleans())
    def deny(self, data, for_session):
        request = self.registry.requests[data.draw(st.sampled_from(sorted(self.registry.requests)))]
        self.registry.deny(request.id, by="test", for_session=for_session)
        if for_session:
            self.denied_for_good.add(request.proposal.target)
        with pytest.raises(ContainmentError):
            self.runner.run(self.registry.approve(request.id, 5, by="test", once=False, confirmed=True))

    @precondition(lambda self: self.deadlines)
    @rule(data=st.data(), seconds=st.integers(1, 500), revoke=st.booleans())
    def extend_or_revoke(self, data, seconds, revoke):
        id = data.draw(st.sampled_from(sorted(self.deadlines)))
        if id not in self.live or (not revoke and self.registry.grants[id].once):
            with pytest.raises(ContainmentError):
                self.registry.extend(id, seconds, by="test")
        elif revoke:
            self.runner.run(self.registry.revoke(id, by="test"))
            self.deadlines[id] = self.now
        else:
            self.registry.extend(id, seconds, by="test")
            self.deadlines[id] += seconds

    @precondition(lambda self: self.live)
    @rule(data=st.data())
    def connect_or_hang_up(self, data):
        grant = self.registry.grants[data.draw(st.sampled_from(self.live))]
        if connection := self.connections.pop(grant.id, None):
            assert grant.take() != grant.once
            connection.__exit__(None, None, None)
            if grant.once:
                self.deadlines[grant.id] = self.now
        else:
            assert grant.take()
            self.connections[grant.id] = grant.admit(lambda: self.connections.pop(grant.id))
            self.connections[grant.id].__enter__()

    @rule(seconds=st.integers(0, 400))
    def wait(self, seconds):
        self.now += seconds

    @rule()
    def tick(self):
        self.runner.run(self.registry.end_due_grants())
        assert sorted(self.registry.grants) == self.live
        assert set(self.connections) <= set(self.live)

    @rule()
    def freeze(self):
        self.runner.run(self.registry.revoke_all("frozen", by="test"))
        self.deadlines = dict.fromkeys(self.deadlines, self.now)

    @invariant()
    def exactly_what_was_granted_is_open(self):
        assert sorted(id for id, grant in self.registry.grants.items() if grant.is_open) == self.live
        assert not set(self.unwound) & set(self.live)
        assert self.pinned == len(self.registry.requests) <= MAX_WAITING_PER_KIND

    def teardown(self):
        with self.runner:
            self.runner.run(self.registry.close())

        def ids(kind, field="id"):
            return sorted(fields[field] for event, fields in self.events if event == kind)

        assert ids("grant") == ids("grant-end") == sorted(self.deadlines)
        assert ids("request") == ids("decision", "request")
        assert all(self.unwound[id] == 1 for id in self.deadlines)
        assert not self.connections and not self.pinned


TestGrants = Machine.TestCase
TestGrants.settings = settings(max_examples=60, stateful_step_count=50)


def test_a_grant_ends_after_a_sleep_that_no_timer_saw():
    async def scenario():
        now, cut = [0.0], asyncio.Event()

        async def open_(grant):
            return ""

        registry = GrantRegistry(set(Kind), lambda event, **fields: None, clock=lambda: now[0])
        clock = asyncio.create_task(registry.enforce_deadlines())
        grant = await registry.grant(Proposal(Kind.NET, "a.test", open_), 3600, by="test")
        with grant.admit(cut.set):
            await asyncio.sleep(0.15)
            assert not cut.is_set()
            now[0] += 3601
            await asyncio.wait_for(cut.wait(), 30)
        clock.cancel()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("open-net@10m", (Kind.OPEN_NET, "*", 600)),
        ("NET=Bücher.Example.", (Kind.NET, "xn--bcher-kva.example", None)),
        ("host-port=5432@session", (Kind.HOST_PORT, "5432", None)),
        ("path=/data/a@b:rw@1h", (Kind.PATH, "/data/a@b:rw", 3600)),
        ("command=ssh  me@box 'a b'", (Kind.COMMAND, "ssh me@box 'a b'", None)),
    ],
)
def test_launch_grants_are_read(text, meaning):
    assert parse_grant(text) == LaunchGrant(*meaning)


@pytest.mark.parametrize(
    "text", ["", "nett=a.test", "net", "net=*", "publish=0", "open-net=a.test", "net=a.test@5x", "command='"]
)
def test_bad_launch_grants_are_refused_with_a_fix(text):
    with pytest.raises(ContainmentError) as caught:
        parse_grant(text)
    assert caught.value.fix


def test_a_door_that_will_not_shut_stops_the_session_and_not_the_clock():
    async def scenario():
        async def jammed(grant):
            grant.stack.callback(int, "not a number")
            return ""

        faults = asyncio.Queue()
        registry = GrantRegistry(set(Kind), lambda event, **fields: None)
        registry.on_fault = lambda: faults.put_nowait(True)
        clock = asyncio.create_task(registry.enforce_deadlines())
        for _ in range(2):
            await registry.grant(Proposal(Kind.PATH, "/a", jammed), 0.01, by="test")
            assert await asyncio.wait_for(faults.get(), 30)
        clock.cancel()

    asyncio.run(scenario())
