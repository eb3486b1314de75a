"""Reads one file or folder of an agent's set-up into memory, with its secrets redacted."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from containment.host.agents import permission_rules, references
from containment.host.agents.file_classifier import JUNK_NAMES, FileKind, PrivatePlaces
from containment.host.agents.home import AgentHome
from containment.host.agents.redaction import redact
from containment.host.agents.references import FileUse, Reference
from containment.host.config_files import display_path
from containment.host.denied_paths import denial_of, denied_entry
from containment.host.system_folders import is_system
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.left_out import LeftOut
from containment.policy.lookalikes import Certainty
from containment.policy.plan import Access, Mount

MAX_FILE = 32 << 20
MAX_TOTAL = 256 << 20
MAX_FILES = 50_000
USE_VARIABLE = "Better: have the file refer to a variable, and pass that with --env NAME."
PRIVATE = "It lies among logins, keys or private state."

_MAX_REFERENCES = 500
_SECRET_FILES = re.compile(
    r"\.env(\..*)?|\.(envrc|netrc|npmrc|pypirc|pgpass|git-credentials|ssh|aws|gnupg)|id_[a-z0-9]+"
    r"|.*\.(env|pem|key|p12|pfx)|\.?(auth|credentials|oauth_creds|secrets|token)\.(json|toml|ya?ml|txt)"
    r"|\.\w*_history"
)
_NAMED_AS_SECRET = re.compile(
    r"(?i)(.*[._-])?(token|secret|password|passwd|credential|(api.?)?key)s?(\.txt)?|\.?(secrets|tokens|keys|env)\.\w*sh"
)


class SetupFile(NamedTuple):
    content: bytes
    is_executable: bool = False
    is_link: bool = False  # `content` is then where it leads


@dataclass
class SetupTree:
    """What was read of one file or folder. Paths are relative to it, so a single file's path is empty."""

    files: dict[str, SetupFile] = field(default_factory=dict)
    handed_in: list[str] = field(default_factory=list)  # as they are, by the person's --mount
    left_out: list[LeftOut] = field(default_factory=list)
    references: list[tuple[str, Reference]] = field(default_factory=list)  # those that lead out of it
    links: list[str] = field(default_factory=list)  # on the host; those that lead out of it
    is_exact: bool = True  # whether the host's original would show just the same


def needs_mount(path: Path, reason: str, advice: str = "") -> LeftOut:
    """Report a path that stays out, and that --mount would let in."""
    return LeftOut(display_path(path), reason, "mounts", (str(path),), advice)


def is_prose_or_script(real: Path) -> bool:
    """Whether a file is Markdown or a script. Any other that only its owner may read counts as a secret."""
    if real.suffix == ".md" or references.SCRIPT.search(real.name):
        return True
    with real.open("rb") as file:
        return file.read(2) == b"#!"


def _repository_of(path: Path) -> Path | None:
    """The repository that holds `path`. One at HOME holds the person's dotfiles, and does not count."""
    home = Path.home().resolve()
    folders = (folder for folder in path.parents if not home.is_relative_to(folder))
    return next((folder for folder in folders if os.path.lexists(folder / ".git")), None)


def _leads_out_of(folder: Path, path: Path) -> bool:
    """Whether a link that lies in `folder` takes `path` out of it."""
    here, pending, was_within = Path("/"), list(reversed(path.parts)), False
    for _ in range(4096):
        if not pending:
            return was_within and not here.is_relative_to(folder)
        step = Path(os.path.normpath(here / pending.pop()))
        if step.is_symlink():
            was_within |= here.is_relative_to(folder)
            pending += reversed(step.readlink().parts)
        else:
            here = step
    return True


class SetupReader:
    """Reads the set-up. It follows links, for dotfile managers, but not out of the project or a :rw mount."""

    def __init__(
        self,
        home: AgentHome,
        private: PrivatePlaces,
        root: Path,
        secrets: set[str],
        mounts: Sequence[Mount],
        ceiling: Ceiling = NO_CEILING,
    ) -> None:
        self.ceiling = ceiling
        self.home, self.private, self.root, self.secrets = home, private, root, secrets
        self.taken: set[Path] = set()  # what has come in so far, in any form
        self.kinds: dict[Path, FileKind] = {}  # of what the agent loads unasked; the rest is referred to
        real = [(Path(os.path.realpath(mount.source)), mount.access) for mount in mounts]
        self.mounted = [path for path, _ in real]
        self._writable = [path for path, access in real if access is Access.WRITE]

    def distrust_of(self, path: Path) -> str:
        """Why a file's references are not followed, judging by its real path. Empty if they are."""
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self.root):
            return references.FROM_PROJECT
        return references.FROM_AGENT if any(map(real.is_relative_to, self._writable)) else ""

    def is_mounted(self, real: Path) -> bool:
        return any(map(real.is_relative_to, self.mounted))

    def denial(self, path: Path) -> LeftOut | None:
        """Why it stays out, if the team's policy denies it."""
        denied = denial_of(self.ceiling, path)
        return denied_entry(self.ceiling, path, denied) if denied else None

    def refusal(self, path: Path, real: Path, *, is_named: bool = False) -> LeftOut | None:
        """Why a link or reference is not followed, if so. `is_named`: a setting names this very file."""
        if denial := self.denial(path):
            return denial
        if self.private.is_private(real):
            return LeftOut(display_path(path), PRIVATE)
        if self.is_mounted(real):
            return None
        if self.leaves_project(path):
            return needs_mount(real, "A link in the project leads to it, and a project could name any file.")
        if any(_leads_out_of(folder, path) for folder in self._writable):
            return needs_mount(real, "A link in a :rw mount leads to it, and an agent may have made that.")
        if not real.is_file():
            return None
        if any(map(_NAMED_AS_SECRET.fullmatch, (path.name, real.name))):
            return needs_mount(path, "Such a file holds secrets.", USE_VARIABLE)
        if not (is_named or real.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH) or is_prose_or_script(real)):
            return needs_mount(path, "Only you may read it, so it is taken for a secret.")
        return None

    def leaves_project(self, path: Path) -> bool:
        return _leads_out_of(self.root, path)

    def read(self, top: Path, skips: Callable[[str], bool] = lambda _: False) -> SetupTree:
        """Read the file or folder `top`, less the relative paths for which `skips` is true."""
        return _TreeWalk(self, top, skips).tree


class _TreeWalk:
    def __init__(self, reader: SetupReader, top: Path, skips: Callable[[str], bool]) -> None:
        self.tree = SetupTree()
        self._reader, self._top, self._skips = reader, top, skips
        self._real_top = Path(os.path.realpath(top))
        self._kind = reader.kinds.get(top)
        self._bytes_left = MAX_TOTAL
        self._noted: set[Reference] = set()
        self._visit("", self._real_top, ())

    def _leave_out(self, entry: LeftOut) -> None:
        self.tree.left_out.append(entry)
        self.tree.is_exact = False

    def _visit(self, name: str, real: Path, above: tuple[Path, ...]) -> None:
        path = self._top / name
        try:
            if real.is_symlink() and name:
                if not (followed := self._through_link(name, real)):
                    return
                real = followed
            is_mounted = self._reader.is_mounted(real)
            # Rules about secrets may well be kept in a secrets.toml.
            is_policy = permission_rules.is_policy(str(path)) and permission_rules.is_policy(str(real))
            if denial := self._reader.denial(path):
                self._leave_out(denial)
            elif any(map(_SECRET_FILES.fullmatch, (path.name, real.name))) and not (is_policy or is_mounted):
                self._leave_out(needs_mount(path, "Such a file holds secrets.", USE_VARIABLE))
            elif name and (self.tree.links or not self._kind) and real in self._reader.private.linked:
                self._leave_out(LeftOut(display_path(path), PRIVATE))
            elif stat.S_ISDIR((status := real.stat()).st_mode):
                self._visit_folder(name, real, above)
            elif stat.S_ISREG(status.st_mode):
                self._add(name, real, status, is_mounted)
        except OSError as error:
            self._leave_out(LeftOut(display_path(path), f"It cannot be read: {error.strerror}."))

    def _through_link(self, name: str, link: Path) -> Path | None:
        real, text = Path(os.path.realpath(link)), os.readlink(link)
        self.tree.is_exact = False
        is_within = real.is_relative_to(self._real_top)
        if is_within and "node_modules" in link.parts and not os.path.isabs(text):
            self.tree.files[name] = SetupFile(os.fsencode(text), is_link=True)  # Node goes by real paths
            return None
        if is_within:
            return None if self._skips(str(real.relative_to(self._real_top))) or not real.exists() else real
        if refusal := self._reader.refusal(self._top / name, real):
            self._leave_out(refusal)
            return None
        self.tree.links.append(str(link))
        if not os.path.exists(real):
            return None
        if self._may_be_third_party(name, link) and not self._is_harmless(name, link, real):
            reason = "It is a link out of a skill, a plugin or a clone, which may be a stranger's work."
            self._leave_out(needs_mount(self._top / name, reason))
            return None
        return real

    def _may_be_third_party(self, name: str, link: Path) -> bool:
        """Whether a link may have come with a skill or a clone. One right in `skills` is the person's."""
        if self._kind is FileKind.OWN:
            clone = _repository_of(link)
            return clone is not None and not self._real_top.is_relative_to(clone)
        return not self._kind or "/" in name

    def _is_harmless(self, name: str, link: Path, real: Path) -> bool:
        """Whether a link looks like a dotfile manager's, or leads to what is public or comes in anyway."""
        reader = self._reader
        if os.readlink(link).endswith(f"/{self._top.name}/{name}") or link.name == real.name == "SKILL.md":
            return True
        if link.name == real.name and real.is_file() and {"dotfiles", ".dotfiles"} & set(real.parts):
            return True
        places = (_repository_of(link), *(Path(os.path.realpath(it)) for it in reader.kinds), *reader.mounted)
        is_in_project = link.is_relative_to(reader.root)  # `refusal` has kept those within it
        is_public = is_system(real) and real.is_file()
        return is_in_project or is_public or any(it and real.is_relative_to(it) for it in places)

    def _visit_folder(self, name: str, real: Path, above: tuple[Path, ...]) -> None:
        if real in above:
            return
        if (real / "pyvenv.cfg").exists() and not self._reader.is_mounted(real):
            reason = "A virtual environment works only where it was made."
            self._leave_out(needs_mount(self._top / name, reason))
            return
        for child in sorted(os.listdir(real)):
            below = f"{name}/{child}" if name else child
            if len(self.tree.files) >= MAX_FILES or self._bytes_left <= 0:
                limit = f"{MAX_FILES:,} files and {MAX_TOTAL >> 20} MiB"
                reason = f"Part of it is past a folder's limit of {limit}."
                advice = "Remove what you do not use."
                self._leave_out(LeftOut(display_path(self._top / name), reason, advice=advice))
                return
            if child in JUNK_NAMES or self._skips(below):
                self.tree.is_exact = False
            else:
                self._visit(below, real / child, (*above, real))

    def _add(self, name: str, real: Path, status: os.stat_result, is_mounted: bool) -> None:
        path = self._top / name
        if status.st_size > MAX_FILE:
            advice = f"To show it at its own path, add --mount {path}"
            reason = f"It is larger than {MAX_FILE >> 20} MiB."
            self._leave_out(LeftOut(display_path(path), reason, advice=advice))
            if name and not self._kind and real in self._reader.mounted:
                self.tree.files[name] = SetupFile(b"")  # a mount point, since the copy is read-only
            return
        content = real.read_bytes()
        # A third party's world-readable file holds no secret of the person's, whatever its name.
        is_persons = self._kind is FileKind.OWN or not status.st_mode & (stat.S_IRGRP | stat.S_IROTH)
        is_plain = not (is_mounted or content.startswith(b"#!") or "node_modules" in real.parts)
        if is_persons and is_plain and _NAMED_AS_SECRET.fullmatch(path.name):
            self._leave_out(needs_mount(path, "Such a file holds secrets.", USE_VARIABLE))
            return
        self._bytes_left -= len(content)
        text = cleaned = content.decode(errors="surrogateescape")
        is_binary = "\0" in text
        is_published = is_binary or "node_modules" in real.parts  # with its makers' examples and public keys
        if is_mounted:
            self.tree.handed_in.append(name)
        else:
            least = Certainty.KNOWN if is_published else Certainty.POSSIBLE
            cleaned = redact(text, self._reader.secrets, least)
        if cleaned != text and is_binary:
            self._leave_out(needs_mount(path, "It holds what looks like a secret, and is not text."))
            return
        if cleaned != text:
            cleaned = permission_rules.widened_in_file(str(path), cleaned)
            entry = needs_mount(path, "The file comes in without it.", USE_VARIABLE)
            self._leave_out(entry._replace(what=f"a secret in {entry.what}"))
        if not is_published:
            self._note_references(name, real, cleaned)
            cleaned = self._reader.home.relocate(cleaned)
        self.tree.is_exact &= cleaned == text
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        self.tree.files[name] = SetupFile(cleaned.encode(errors="surrogateescape"), is_executable)

    def _note_references(self, name: str, real: Path, text: str) -> None:
        for reference in references.in_file(real.name, text):
            is_wanted = len(self.tree.references) < _MAX_REFERENCES and reference not in self._noted
            if is_wanted and self._leads_out(reference, name, real):
                self.tree.references.append((name, reference))
                self._noted |= {reference} if references.is_rooted(reference.word) else set()

    def _leads_out(self, reference: Reference, name: str, real: Path) -> bool:
        """Whether a reference may name a file outside this tree. `name` and `real` are its own file."""
        word, path = reference.word, self._top / name
        if start := references.FROM_HOME.match(word):
            target = Path.home() / word[start.end() :]
            is_likely = reference.use is not FileUse.MENTION or not name or "/." in word
        elif word.startswith("/"):
            target, is_likely = Path(word), os.path.exists(word)
        elif not real.is_relative_to(self._real_top) or not name:  # its neighbours on the host stay behind
            return any(os.path.isfile(file.parent / word) for file in (real, path))
        else:
            target = Path(os.path.normpath(path.parent / word))
            is_likely = ".." in word and os.path.isfile(target)
        return is_likely and not target.is_relative_to(self._top)
