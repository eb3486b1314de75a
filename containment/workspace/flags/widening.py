"""Flags a change that would expose withheld files, to the next session or through a link."""

import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace.entries import FILE, LINK, Entry, is_dot_git, parents_of
from containment.workspace.checkout import Checkout
from containment.workspace.creation import first_few
from containment.workspace.flags.change import ChangeSet, Flag, FlagKind
from containment.workspace.flags.forecast import Exposure, ExposureForecast, markers_in, markers_of
from containment.workspace.flags.git_rules import GitRules, is_real_folder
from containment.workspace.flags.project import MAX_READ_BYTES, ProjectFacts
from containment.workspace.flags.withheld import WithheldFiles
from containment.workspace.threeway import Merger

_IGNORED = "is ignored"


class WideningCheck:
    """Checks changes in order, each on top of those before it. `held` cleans up its scratch folders."""

    def __init__(self, project: ProjectFacts, held: ExitStack) -> None:
        self._project, self._review, self._held = project, project.review, held
        self._forecast = cache(self._make_forecast)
        self._exposed: dict[ExposureForecast, set[Exposure]] = {}

    def flags(self, change: ChangeSet) -> Iterator[Flag]:
        try:
            yield from self._views(change)
            yield from self._links(change)
        except (ContainmentError, OSError) as error:
            cause = error.cause if isinstance(error, ContainmentError) else error
            text = f"what this change shows to the next session cannot be told: {cause}"
            yield Flag(change.files[0].path, FlagKind.WIDENING, text)

    def _views(self, change: ChangeSet) -> Iterator[Flag]:
        shown_as = {it.old_path: it.path for it in change.files} | {it.path: it.path for it in change.files}
        texts = defaultdict(list)
        for forecast, suspects in self._apply(change).items():
            exposed, prefix = forecast.exposures(), forecast.now.prefix
            groups, causes = defaultdict(list), {}
            for exposure in exposed - self._exposed.get(forecast, set()):
                # What lies in one folder has the same causes.
                place = exposure._replace(path=posixpath.dirname(exposure.path))
                if place not in causes:
                    causes[place] = _causes(forecast, exposure, suspects)
                for cause in causes[place]:
                    groups[prefix + cause, exposure.kind, exposure.folder].append(prefix + exposure.path)
            self._exposed[forecast] = exposed
            for (cause, kind, folder), paths in groups.items():
                texts[shown_as[cause]].append(kind.format(folder=folder, names=first_few(sorted(paths))))
        for path, found in texts.items():
            yield Flag(path, FlagKind.WIDENING, "; ".join(sorted(set(found))))

    def _apply(self, change: ChangeSet) -> dict[ExposureForecast, list[str]]:
        """Tell each repository's forecast of the change. Returns the paths that may expose something."""
        had = {file.old_path for file in change.files if file.old}
        suspects = defaultdict(list)
        for path, entry in change.edits.items():
            for forecast, inner in self._repositories_of(path):
                matters = forecast.delete(inner) if not entry else path not in had and forecast.add(inner)
                if held := forecast.rules.rules_in(inner):
                    forecast.replace_rules(inner, held[0], self._after_merge(path, entry))
                if matters or held:
                    suspects[forecast].append(inner)
        return suspects

    def _after_merge(self, path: str, entry: Entry | None) -> bytes:
        """A rule file's content, merged with the person's edits. In a conflict the agent's side counts."""
        if not entry or entry[0] == LINK:
            return b""
        git, file, base = self._review.git, self._review.root / path, self._project.base.get(path)
        old, new = self._project.read([base, entry])
        size = file.stat().st_size if os.path.isfile(file) and not file.is_symlink() else None
        if old is None or new is None or (size or 0) > MAX_READ_BYTES:
            raise ContainmentError(f"{path} is too large to read.", "Reject it.")
        if size is None or (theirs := file.read_bytes()) == old:
            return new
        merger = Merger(git, {}, {}, ("yours", "agent"))
        merged, conflict = merger.merge_file(base, (FILE, git.write([theirs])[0]), entry)
        return new if conflict else next(self._project.read([merged])) or b""

    def _links(self, change: ChangeSet) -> Iterator[Flag]:
        if change.referring is change.referring_before:
            return
        routes = {
            link: [route.destination, *route.detours]
            for link, route in change.referring.routes.items()
            if route.destination is not None and route != change.referring_before.routes.get(link)
        }
        found = self._withheld_among({path for route in routes.values() for path in route}, change)
        for link, (destination, *detours) in routes.items():
            if destination in found:
                text = f"leads to {destination[:200] or '.'}, which {found[destination]}"
                yield Flag(link, FlagKind.LINK, text)
            # On the host, an ignored folder may itself be a link to anywhere.
            elif detour := next((it for it in detours if found.get(it) == _IGNORED), None):
                yield Flag(link, FlagKind.LINK, f"leads through {detour[:200]}, which {_IGNORED}")

    def _withheld_among(self, paths: set[str], change: ChangeSet) -> dict[str, str]:
        """Those of the paths that are withheld or hold secret files, each with a phrase that says why."""
        asked: dict[ExposureForecast, list[str]] = defaultdict(list)
        for path in paths:
            if not any(map(is_dot_git, path.split("/"))):  # these have a flag already
                for forecast, inner in self._repositories_of(path):
                    asked[forecast].append(inner)
        found = {}
        for forecast, inner_paths in asked.items():
            now, matched = forecast.now, forecast.rules.ignored(list(filter(None, inner_paths)))
            for path in inner_paths:
                folder = f"{path}/" if path else ""
                if path in matched or now.ignored_as(path):
                    found[now.prefix + path] = _IGNORED
                elif path in now.secrets or now.is_secret(path):
                    found[now.prefix + path] = "is hidden from sessions"
                elif held := sorted(now.prefix + it for it in now.secrets if it.startswith(folder)):
                    found[now.prefix + path] = f"holds hidden files: {first_few(held)}"
        # A tracked file is no secret for matching an ignore rule.
        return {path: words for path, words in found.items() if path not in change.after}

    def _repositories_of(self, path: str) -> Iterator[tuple[ExposureForecast, str]]:
        """The repositories that hold the path, outermost first, each with the path from its root."""
        for folder in ("", *reversed(parents_of(path))):
            if forecast := self._forecast(folder):
                yield forecast, path.removeprefix(forecast.now.prefix)

    def _make_forecast(self, folder: str) -> ExposureForecast | None:
        """The forecast for the repository in `folder`, or None if there is none."""
        state, root = self._review.state, self._review.root / folder
        if folder and not (os.path.exists(root / ".git") and is_real_folder(root)):
            return None
        try:
            checkout = Checkout.at(root, is_repository=bool(folder) or state.is_repository)
        except ContainmentError:
            return None  # a merge reports a missing checkout, and sessions leave out a broken inner one
        scratch = self._held.enter_context(tempfile.TemporaryDirectory(prefix="containment-"))
        now = WithheldFiles(checkout, f"{folder}/" if folder else "", state.reveal)
        return ExposureForecast(now, GitRules(checkout, Path(scratch)))


def _causes(forecast: ExposureForecast, exposure: Exposure, suspects: list[str]) -> list[str]:
    """The changed paths that most likely cause an exposure."""
    markers = markers_of(exposure.folder) if exposure.folder else []
    folders = ("", *parents_of(exposure.path))
    rules_above = {(exposure.rules, folder) for folder in folders}
    return (
        [path for path in suspects if markers_in(path).intersection(markers)]
        or [path for path in suspects if forecast.rules.rules_in(path) in rules_above]
        or [max(suspects, key=lambda path: len(set(parents_of(path)).intersection(folders)))]
    )
