"""Between files as they lie on disk and blobs as the person's repository keeps them.

The attributes are the checkout's from before the merge, so the agent's cannot switch off a filter.
"""

from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.inside.workspace.frames import LINK, SUBMODULE, Entry, Listing, blob_id
from containment.workspace import hidden
from containment.workspace.checkout import Checkout
from containment.workspace.git import Edits, Git

_REWRITING = ("filter", "ident", "working-tree-encoding")


class Conversion:
    def __init__(self, checkout: Checkout, paths: Sequence[str]) -> None:
        self._checkout = checkout
        self._attributes = checkout.attributes(paths, *_REWRITING, "eol")

    def filter_of(self, path: str) -> str:
        return self._attributes.get(path, {}).get("filter", "")

    def _is_rewritten(self, path: str) -> bool:
        return not self._attributes.get(path, {}).keys().isdisjoint(_REWRITING)

    def to_disk(self, files: Listing, store: Git) -> Listing:
        """Entries of the repository, as a checkout would write them. Their blobs are put in the store."""
        git = self._checkout.git
        wants_crlf = (
            self._checkout.is_on("core.autocrlf") or self._checkout.settings.get("core.eol") == "crlf"
        )
        converted = [
            path
            for path, (mode, _) in files.items()
            if mode not in (LINK, SUBMODULE)
            and (
                wants_crlf or self._is_rewritten(path) or self._attributes.get(path, {}).get("eol") == "crlf"
            )
        ]
        blobs = {blob for mode, blob in files.values() if mode != SUBMODULE}
        store.write(git.read(sorted(blobs - store.sizes(blobs).keys())))
        written = store.write(git.run("cat-file", "--filters", f"--path={p}", files[p][1]) for p in converted)
        return files | {path: (files[path][0], blob) for path, blob in zip(converted, written, strict=True)}

    def to_repository(self, edits: Edits, store: Git, before: Listing) -> Edits:
        """Entries of the store, as `git add` would keep them. Their blobs are put in the repository."""
        kept: dict[str, Entry | None] = dict(edits)
        entries = {path: entry for path, entry in edits.items() if entry}

        def convert(path: str, content: bytes) -> bytes | None:
            mode = entries[path][0]
            if mode == LINK or not self._converts(path, content, before.get(path)):
                return content
            kept[path] = mode, self._clean(path, content)
            return None

        converted = map(convert, entries, store.read([blob for _, blob in entries.values()]))
        self._checkout.git.write(content for content in converted if content is not None)
        return kept

    def _converts(self, path: str, content: bytes, before: Entry | None) -> bool:
        if self._is_rewritten(path):
            return True
        # As in git, a file that is committed with CRLF keeps it.
        return b"\r\n" in content and not (
            before and b"\r\n" in self._checkout.git.run("cat-file", "blob", before[1])
        )

    def _clean(self, path: str, content: bytes) -> str:
        name, settings = self.filter_of(path), self._checkout.settings
        git = self._checkout.git
        fix = "Set up the filter as this project says, or merge with --apply."
        if name and not (settings.get(f"filter.{name}.clean") or settings.get(f"filter.{name}.process")):
            raise ContainmentError(
                f"{path} must pass the git filter {name!r}, which is not set up here.", fix
            )
        if name:  # git would otherwise keep the plain content when a filter fails
            count = int(git.environment.get("GIT_CONFIG_COUNT") or 0)
            required = {
                f"GIT_CONFIG_KEY_{count}": f"filter.{name}.required",
                f"GIT_CONFIG_VALUE_{count}": "true",
            }
            git = git.using(GIT_CONFIG_COUNT=count + 1, **required)
        blob = git.text("hash-object", "-w", "--stdin", f"--path={path}", input=content)
        if content and hidden.encrypts(name) and blob == blob_id(content):
            raise ContainmentError(f"The git filter {name!r} did not encrypt {path}.", fix)
        return blob
