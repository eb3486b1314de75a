"""Opens the grants that need no request: those of the settings, and those that the session has kept."""

from collections.abc import Awaitable, Callable, Sequence

from containment.errors import ContainmentError
from containment.events import Event
from containment.policy.hatches import PROJECT_KINDS, Kind, parse_grant
from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Proposal
from containment.session.hatches.kept import KeptGrant, KeptGrants, load_kept


class StandingGrants:
    def __init__(self, context: HatchContext, propose: Callable[[Kind, str], Awaitable[Proposal]]) -> None:
        self._context, self._registry, self._propose = context, context.registry, propose
        self._warn = context.provisions.warnings.append
        self._kept = KeptGrants(context.locked.folder)
        self._registry.on_grant_change = self._kept.follow

    async def open_at_start(self, flags: Sequence[str], progress: Callable[[str], Awaitable[object]]) -> None:
        context = self._context
        try:
            self._kept.paused = load_kept(context.locked.folder)
        except ContainmentError as error:
            self._warn(str(error))
        for text in (*context.provisions.grants, *context.policy.grants):
            kind, target, _ = parse_grant(text)
            if text not in context.provisions.grants:
                self._registry.check_kind(kind)
            if text not in flags:
                self._kept.from_settings.add((kind, target))
            if kind in PROJECT_KINDS:
                await progress(f"Preparing {kind} {target}")
            try:
                await self._open(text)
            except ContainmentError as error:
                # An engine that is down must not lock the person out of a project. A flag is insisted on.
                if kind not in PROJECT_KINDS or text in flags:
                    raise
                self._warn(f"Started without {kind} {target}. {error}")
        await self._open_kept(self._warn)

    async def open_again(self) -> None:
        for text in self._context.provisions.grants:
            await self._open(text)
        await self._open_kept(lambda text: self._context.emit(Event.NOTICE, text=text))

    async def _open(self, text: str) -> None:
        wanted = parse_grant(text)
        proposal = await self._propose(wanted.kind, wanted.target)
        grant = await self._registry.grant(proposal, wanted.seconds, by="launch", confirmed=True)
        remarks = [*proposal.warnings, *([grant.usage] if grant.kind in (Kind.PUBLISH, Kind.PATH) else [])]
        if remarks:
            self._warn(f"Granted {grant.kind} {grant.target}: {' '.join(remarks)}")

    async def _open_kept(self, tell: Callable[[str], object]) -> None:
        ceiling = self._registry.ceiling
        for kept in list(self._kept.paused):
            name = f"{kept.kind} {kept.target}"
            if kept.kind not in self._registry.kinds:
                why = f"no {kept.kind} grant, so {name} stays out of this run"
                is_teams = not ceiling.permits_kind(kept.kind)
                tell(ceiling.says(f"allows {why}") if is_teams else f"These settings allow {why}.")
                continue
            try:
                if self._is_wanted(kept):
                    proposal = await self._propose(kept.kind, kept.target)
                    await self._registry.grant(proposal, kept.remaining, by="kept", confirmed=True)
            except ContainmentError as error:
                tell(f"The session no longer has {name}. {error}")
            self._kept.forget(kept)

    def _is_wanted(self, kept: KeptGrant) -> bool:
        """Whether it has time left, and no grant for the whole session has taken its place."""
        lasting = (each for each in self._registry.grants.values() if each.deadline is None)
        return kept.remaining != 0 and all((each.kind, each.target) != kept[:2] for each in lasting)
