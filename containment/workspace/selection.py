"""Which files and hunks of a review the person accepts."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Selection:
    """Lists what is rejected; all else is accepted. A hunk is a path and an index in `Review.hunks`."""

    rejected_files: frozenset[str] = frozenset()
    rejected_hunks: frozenset[tuple[str, int]] = frozenset()

    @property
    def is_everything(self) -> bool:
        return not self.rejected_files and not self.rejected_hunks

    def accepts(self, path: str, hunk: int | None = None) -> bool:
        return path not in self.rejected_files and (path, hunk) not in self.rejected_hunks

    def with_file(self, path: str, accepted: bool) -> "Selection":
        files = self.rejected_files - {path} if accepted else self.rejected_files | {path}
        return Selection(files, frozenset(hunk for hunk in self.rejected_hunks if hunk[0] != path))

    def with_hunk(self, path: str, hunk: int, accepted: bool, *, of: int) -> "Selection":
        """Accept or reject one of a file's `of` hunks. Rejecting them all rejects the file."""
        rejected = {
            each for each in range(of) if not (accepted if each == hunk else self.accepts(path, each))
        }
        if len(rejected) == of:
            return self.with_file(path, False)
        others = self.with_file(path, True)
        return replace(others, rejected_hunks=others.rejected_hunks | {(path, each) for each in rejected})
