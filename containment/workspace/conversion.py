"""Applies the repository's line endings and git filters, between files on disk and committed blobs.

It uses the attributes from before the merge, so the agent cannot switch a filter off. It can switch one on.
"""

import tempfile
from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.inside.workspace.entries import LINK, SUBMODULE, Entry, Listing
from containment.inside.workspace.objects import Content, blob_id, chunks, object_format_of
from containment.workspace import secret_files
from containment.workspace.checkout import Checkout
from containment.workspace.git import Edits, Git, nul_terminated

_REWRITING = ("filter", "ident", "working-tree-encoding")


class Conversion:
    def __init__(self, checkout: Checkout, paths: Sequence[str]) -> None:
        self._checkout = checkout
        self._attributes = checkout.attributes(paths, *_REWRITING, "eol")
        self._adopted: set[str] = set()

    def filter_of(self, path: str) -> str:
        return self._attributes.get(path, {}).get("filter", "")

    def _is_rewritten(self, path: str) -> bool:
        return not self._attributes.get(path, {}).keys().isdisjoint(_REWRITING)

    def to_disk(self, files: Listing, store: Git) -> Listing:
        """Convert committed files as `git checkout` would, and write the blobs to the store."""
        checkout, git = self._checkout, self._checkout.git
        wants_crlf = checkout.config_bool("core.autocrlf") or checkout.settings.get("core.eol") == "crlf"
        with_crlf = {path for path, values in self._attributes.items() if values.get("eol") == "crlf"}
        regular = (path for path, (mode, _) in files.items() if mode not in (LINK, SUBMODULE))
        converted = [path for path in regular if wants_crlf or path in with_crlf or self._is_rewritten(path)]
        blobs = {blob for mode, blob in files.values() if mode != SUBMODULE}
        store.write(git.contents(sorted(blobs - store.sizes(blobs).keys())))
        written = store.write(git.run("cat-file", "--filters", f"--path={p}", files[p][1]) for p in converted)
        return files | {path: (files[path][0], blob) for path, blob in zip(converted, written, strict=True)}

    def to_repository(self, edits: Edits, store: Git, before: Listing) -> Edits:
        """Convert files of the store as `git add` would, and write the blobs to the repository."""
        kept: dict[str, Entry | None] = dict(edits)
        entries = {path: entry for path, entry in edits.items() if entry}
        self._adopt_new_filters(entries, store, before)

        def convert(path: str, content: Content) -> Content | None:
            mode = entries[path][0]
            if mode == LINK or not self._converts(path, content, before.get(path)):
                return content
            kept[path] = mode, self._clean(path, content)
            return None

        converted = map(convert, entries, store.contents([blob for _, blob in entries.values()]))
        self._checkout.git.write(content for content in converted if content is not None)
        return kept

    def _adopt_new_filters(self, entries: Listing, store: Git, before: Listing) -> None:
        """Honour filters that the change itself adds, so that a file to encrypt is not committed plain."""
        if not (new_rules := _rule_files(entries)):
            return
        self._checkout.git.write(store.read([blob for _, blob in new_rules.values()]))
        with self._checkout.git.with_temporary_index() as git:
            git.stage(_rule_files(before) | new_rules)
            fields = git.names(
                "check-attr", "--cached", "--stdin", "-z", "filter", input=nul_terminated(entries)
            )
        for path, name in zip(fields[::3], fields[2::3], strict=True):
            if not self.filter_of(path) and (self._is_set_up(name) or secret_files.encrypts(name)):
                self._attributes.setdefault(path, {})["filter"] = name
                self._adopted.add(path)

    def _is_set_up(self, name: str) -> bool:
        return any(self._checkout.settings.get(f"filter.{name}.{kind}") for kind in ("clean", "process"))

    def _converts(self, path: str, content: Content, before: Entry | None) -> bool:
        if self._is_rewritten(path):
            return True
        if not isinstance(content, bytes) and b"\0" in next(chunks(content))[:8000]:
            return False  # git would read all of it, only to find it binary
        # As in git, a file that is committed with CRLF keeps it.
        committed = self._checkout.git.contents([before[1]] if before else [])
        return _has_crlf(content) and not any(map(_has_crlf, committed))

    def _clean(self, path: str, content: Content) -> str:
        name = self.filter_of(path)
        fix = "Set up the filter as this project says, or merge with --apply."
        if name and not self._is_set_up(name):
            raise ContainmentError(
                f"{path} must pass the git filter {name!r}, which is not set up here.", fix
            )
        # Unless it is required, git keeps the plain content when a filter fails.
        settings = {f"filter.{name}.required": "true"} if name else {}
        with tempfile.NamedTemporaryFile("w", prefix="containment-") as rule:
            if path in self._adopted:
                print(f"* filter={name}", file=rule, flush=True)
                settings["core.attributesFile"] = rule.name
            git = self._checkout.git.with_config(settings)
            blob = git.text("hash-object", "-w", "--stdin", f"--path={path}", input=content)
        if content and secret_files.encrypts(name) and blob == blob_id(content, object_format_of(blob)):
            raise ContainmentError(f"The git filter {name!r} did not encrypt {path}.", fix)
        return blob


def _has_crlf(content: Content) -> bool:
    return any(b"\r\n" in piece for piece in chunks(content))


def _rule_files(files: Listing) -> Listing:
    return {path: entry for path, entry in files.items() if path.rpartition("/")[2] == ".gitattributes"}
