"""The slow step between a yes and its grant: it delays nothing else, and a no, a freeze or a stop ends it."""

import asyncio

import pytest

from containment.errors import ContainmentError
from containment.policy.hatches import Kind, LaunchGrant, canonical_target, parse_grant
from containment.session.hatches.grants import Proposal
from containment.session.hatches.registry import GrantRegistry


class Download:
    """An approved request whose slow step goes on until `finish` is set."""

    def __init__(self):
        self.now, self.steps = 0.0, []
        self.registry = GrantRegistry(set(Kind), lambda *_, **__: None, clock=lambda: self.now)
        self.begun, self.finish = asyncio.Event(), asyncio.get_running_loop().create_future()
        self.request = self.registry.request(Proposal(Kind.PACKAGE, "big", self.open, prepare=self.prepare))
        self.approval = asyncio.create_task(self.approve())

    async def approve(self):
        return await self.registry.approve(self.request.id, 60, by="test", once=False, confirmed=False)

    async def prepare(self, grant):
        grant.stack.callback(self.steps.append, "undone")
        self.begun.set()
        await self.finish

    async def open(self, grant):
        assert not self.registry.unanswered
        self.steps.append(f"opened {grant.target}")
        return ""


def while_downloading(then):
    async def run():
        download = Download()
        await download.begun.wait()
        await then(download)

    asyncio.run(asyncio.wait_for(run(), 60))


def test_other_decisions_go_on_meanwhile_and_the_time_starts_after_it():
    async def then(download):
        await download.registry.grant(Proposal(Kind.NET, "a.test", download.open), None, by="test")
        with pytest.raises(ContainmentError, match="being prepared already"):
            await download.approve()
        download.now += 1000
        download.finish.set_result(None)
        assert (await download.approval).remaining == 60
        assert download.steps == ["opened a.test", "opened big"]

    while_downloading(then)


@pytest.mark.parametrize("is_just_finished", [False, True])
@pytest.mark.parametrize("end", ["deny", "freeze", "stop"])
def test_a_no_a_freeze_or_a_stop_ends_it_and_nothing_opens(end, is_just_finished):
    async def then(download):
        registry = download.registry
        if is_just_finished:
            download.finish.set_result(None)
            await asyncio.sleep(0)
        if end == "deny":
            registry.deny(download.request.id, by="test")
        else:
            await (registry.close() if end == "stop" else registry.revoke_all("frozen", by="test"))
        with pytest.raises(ContainmentError, match="was not granted"):
            await download.approval
        assert download.steps == ["undone"] and not registry.grants

    while_downloading(then)


def test_a_failure_is_the_answer_to_the_request():
    async def then(download):
        download.finish.set_exception(ContainmentError("The mirror is down."))
        with pytest.raises(ContainmentError, match="mirror is down"):
            await download.approval
        assert download.request.answer.note == "The mirror is down." and not download.registry.requests
        assert download.steps == ["undone"]

    while_downloading(then)


@pytest.mark.parametrize("kind", [Kind.PACKAGE, Kind.SERVICE, Kind.INSTALL_SCRIPT])
@pytest.mark.parametrize(
    "name", ["-y", "--option=x", "./a", "/a", "../a", "a/b", "a b", "a\nb", "a*", "a=1", "~a", "é", "a" * 300]
)
def test_a_name_is_never_an_option_a_path_or_a_pattern(kind, name):
    version = "@1.0" * (kind is Kind.INSTALL_SCRIPT)
    assert canonical_target(kind, f" lib-a.2{version} ") == f"lib-a.2{version}"
    with pytest.raises(ContainmentError, match="is not a name"):
        canonical_target(kind, name + version)


@pytest.mark.parametrize("name", ["curl-", "a.deb", "a.rpm", "a:i386", "a^"])
def test_a_package_is_no_file_task_or_removal(name):
    assert canonical_target(Kind.PACKAGE, "g++") == "g++"
    with pytest.raises(ContainmentError):
        canonical_target(Kind.PACKAGE, name)


@pytest.mark.parametrize("target", ["esbuild@0.21.5", "@swc/core@1"])
def test_a_version_is_not_taken_for_a_time(target):
    assert parse_grant(f"install-script={target}") == LaunchGrant(Kind.INSTALL_SCRIPT, target, None)
    assert parse_grant(f"install-script={target}@5m") == LaunchGrant(Kind.INSTALL_SCRIPT, target, 300)


def test_it_needs_the_person_again_after_a_freeze():
    async def then(download):
        waiting = []
        download.registry.on_requests_change = lambda requests: waiting.append(list(requests))
        assert download.registry.unanswered == []
        await download.registry.revoke_all("frozen", by="test")
        with pytest.raises(ContainmentError, match="was not granted"):
            await download.approval
        assert waiting == [[download.request]]

    while_downloading(then)


def test_a_grant_that_was_proposed_before_a_stop_does_not_open_after_it():
    async def then(download):
        await download.registry.close()
        with pytest.raises(ContainmentError, match="is stopping"):
            await download.registry.grant(Proposal(Kind.NET, "a.test", download.open), None, by="test")
        await asyncio.gather(download.approval, return_exceptions=True)
        assert download.steps == ["undone"]

    while_downloading(then)
