"""Copies the files that the person's own settings refer to, and reports those that stay out."""

import glob
import os
import shlex
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from containment.host.agents import references
from containment.host.agents.file_classifier import FileKind
from containment.host.agents.references import FROM_THIRD_PARTY, FileUse, Reference
from containment.host.agents.setup_placer import SetupPlacer
from containment.host.agents.setup_reader import (
    PRIVATE,
    SetupReader,
    SetupTree,
    is_prose_or_script,
    needs_mount,
)
from containment.host.config_files import display_path
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains.programs import is_executable, read_head
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME

MAX_FOLLOWED = 1000


class Referrer(NamedTuple):
    """A file, or a command line, that holds references."""

    label: str
    outside: Path  # relative words start beside it
    inside: Path
    distrust: str = ""  # why its references are not followed, if they are not
    is_rewritten: bool = True  # whether its mentions of the agent's folders point at their copies


def is_program(real: Path) -> bool:
    """Whether a file is a compiled or npm program, which cannot run without the rest of its install."""
    return is_executable(real) and ("node_modules" in real.parts or b"\0" in read_head(real))


class ReferenceFollower:
    """Decides for each reference whether its file may come in, and then follows that file's references."""

    def __init__(self, reader: SetupReader, placer: SetupPlacer, provisions: Provisions) -> None:
        self.programs: list[str] = []  # those that the followed commands start
        self.reader, self.placer, self.provisions = reader, placer, provisions
        self._seen: set[object] = set()

    def follow_tree(self, tree: SetupTree, outside: Path, inside: Path, distrust: str = "") -> None:
        for name, named in groupby(tree.references, key=lambda it: it[0]):
            file = outside / name  # it may be a link into the project
            why = self.reader.distrust_of(file) or distrust
            referrer = Referrer(display_path(file), file, inside / name, why)
            for _, reference in named:
                self.follow(reference, referrer)

    def follow(self, reference: Reference, referrer: Referrer) -> None:
        try:
            for outside, inside in self._resolve(reference, referrer):
                key = outside, inside, reference.use, referrer.distrust
                if key not in self._seen:
                    self._seen.add(key)
                    self._follow(outside, inside, reference.use, referrer)
        except PermissionError:
            self.leave_out(LeftOut(reference.word, f"{referrer.label} names it, and it cannot be read."))
        except ValueError:  # no file can have that name
            pass

    def _resolve(self, reference: Reference, referrer: Referrer) -> list[tuple[Path, Path]]:
        """The files that a word names on the host, each with the path that the word names inside."""
        word = reference.word.removeprefix("file://")
        if start := references.FROM_HOME.match(word):
            word, starts = word[start.end() :].lstrip("/"), [(Path.home(), HOME)]
        elif word.startswith("/"):
            word, starts = word.lstrip("/"), [(Path("/"), Path("/"))]
        else:
            beside = Path(os.path.realpath(referrer.outside)).parent, referrer.outside.parent
            starts = [(folder, referrer.inside.parent) for folder in beside]
        for outside, inside in starts if word and "\0" not in word else ():
            may_search = reference.use is FileUse.PATH and not referrer.distrust  # /**/x would take minutes
            is_pattern = may_search and not os.path.exists(outside / word)
            names = sorted(glob.glob(word, root_dir=outside, recursive=True)) if is_pattern else [word]
            if names := [name for name in names if os.path.exists(outside / name)]:
                pairs = [(os.path.normpath(outside / it), os.path.normpath(inside / it)) for it in names]
                rewrite = self.reader.home.relocate if referrer.is_rewritten and inside == outside else str
                return [(Path(theirs), Path(rewrite(ours))) for theirs, ours in pairs]
        return []

    def _follow(self, outside: Path, inside: Path, use: FileUse, referrer: Referrer) -> None:
        reader, real = self.reader, Path(os.path.realpath(outside))
        if inside.is_relative_to(reader.root) or is_system(inside) or not (real.is_file() or real.is_dir()):
            return
        is_in_home = Path.home() in outside.parents or Path.home().resolve() in outside.parents
        if use is not FileUse.PATH and not is_in_home and not _is_text_or_program(real, use):
            return  # such as /etc/hosts, or a log in /tmp
        is_agents = any(folder in outside.parents for folder in reader.home.folders)
        if self.placer.covers(inside):
            is_loaded = use in (FileUse.COMMAND, FileUse.IMPORT) and real.is_file() and not referrer.distrust
            if is_loaded and not reader.refusal(outside, real):
                # A skill's script is different: as a hook, it has all of the person's powers outside.
                is_fetched = FileKind.SETTINGS in map(reader.kinds.get, outside.parents)
                distrust = FROM_THIRD_PARTY if is_fetched and use is FileUse.IMPORT else ""
                self._follow_next(reader.read(outside), outside, inside, use, distrust)
            return
        if reader.private.is_private(real):
            if use is not FileUse.MENTION and not (real.is_dir() and use is not FileUse.PATH):
                self.leave_out(LeftOut(display_path(outside), f"{referrer.label} names it. {PRIVATE}"))
        elif reader.is_mounted(real):
            if inside != outside:
                self.placer.show(outside, inside)
        elif obstacle := self._obstacle(real, use, referrer, is_agents):
            if not (use is FileUse.MENTION and referrer.distrust):
                self.leave_out(needs_mount(outside, f"{referrer.label} names it, {obstacle}."))
        elif refusal := reader.refusal(outside, real, is_named=use is FileUse.PATH):
            self.leave_out(refusal)
        elif use is FileUse.COMMAND and is_program(real):
            self.programs.append(str(outside))
            if inside != outside:
                self.placer.put(_wrapper_script(outside), outside, inside)
        else:
            tree = self.placer.bring(outside, inside, writable=is_agents)
            self._follow_next(tree, outside, inside, use, referrer.distrust)

    def _obstacle(self, real: Path, use: FileUse, referrer: Referrer, is_agents: bool) -> str:
        # Among the caches are backups of private files.
        is_for_skills = is_agents and not self.reader.private.is_cache(real)
        if referrer.distrust and not (is_for_skills and referrer.distrust == FROM_THIRD_PARTY):
            return referrer.distrust
        if use is FileUse.MENTION and not is_agents:
            return "but not as a script, an import or a setting's file"
        if use is not FileUse.PATH and real.is_dir():
            return "but a whole folder comes only where a setting takes one"
        if use is not FileUse.PATH and b"\0" in read_head(real) and not is_executable(real):
            return "but it is not text"
        if self.reader.root.is_relative_to(real):
            return "but it holds the project"
        if len(self.placer.placed) > MAX_FOLLOWED:
            return f"but at most {MAX_FOLLOWED:,} references are followed"
        return ""

    def _follow_next(self, tree: SetupTree, outside: Path, inside: Path, use: FileUse, distrust: str) -> None:
        """Follow the references of a file that has just come in, and find what a script needs to run."""
        real = Path(os.path.realpath(outside))
        distrust = self.reader.distrust_of(real) or distrust
        if real.is_dir() or use is FileUse.MENTION:  # a plugin, say
            distrust = distrust or FROM_THIRD_PARTY
        self.follow_tree(tree, outside, inside, distrust)
        if use is not FileUse.COMMAND or distrust or not tree.files:
            return
        if (head := read_head(real)).startswith(b"#!"):
            self.programs += os.fsdecode(head[2:]).partition("\n")[0].replace("\0", "").split()[:2]
        if real.name == "__init__.py":
            self.follow(Reference("./", FileUse.PATH), Referrer(display_path(outside), outside, inside))
        elif real.suffix.endswith(("js", "ts")):
            self._bring_node_package(real, inside)

    def _bring_node_package(self, real: Path, inside: Path) -> None:
        """Copy the package.json and node_modules of the package that a script belongs to."""
        for folder, there in zip(real.parents, inside.parents, strict=False):
            if Path.home().resolve().is_relative_to(folder) or HOME.is_relative_to(there):
                return
            if (folder / "package.json").is_file():
                referrer = Referrer(display_path(real), folder / "package.json", there / "package.json")
                self.follow(Reference("package.json", FileUse.PATH), referrer)
                modules, target = folder / "node_modules", there / "node_modules"
                if modules.is_dir() and not modules.is_symlink() and not self.placer.covers(target):
                    self.placer.bring(modules, target, writable=False)
                return

    def leave_out(self, entry: LeftOut) -> None:
        if all(entry.what != other.what for other in self.provisions.left_out):
            self.provisions.left_out.append(entry)


def _is_text_or_program(real: Path, use: FileUse) -> bool:
    return use is not FileUse.MENTION and real.is_file() and (is_prose_or_script(real) or is_program(real))


def _wrapper_script(program: Path) -> bytes:
    """A script that runs `program`. Programs keep their host paths, so `~/bin/x` inside needs one."""
    return os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
