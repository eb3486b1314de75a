"""Puts together what one agent brings into a sandbox: keys, settings, instructions and the hosts it needs."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from containment.host.agents import documents
from containment.host.agents.environment import provide_environment
from containment.host.agents.following import FROM_PROJECT, FROM_STRANGER, Follower, Referrer
from containment.host.agents.gitconfig import provide_git
from containment.host.agents.home import short
from containment.host.agents.instructions import instructions
from containment.host.agents.keys import Keys
from containment.host.agents.near_project import bring_ignored, bring_parents, matching
from containment.host.agents.placing import Placer
from containment.host.agents.reading import Reader, Tree, by_mount
from containment.host.agents.references import Reference, Use
from containment.host.agents.settings import SettingsFile
from containment.host.agents.settings_sources import Start, sources
from containment.host.agents.sorting import Kind, PrivatePlaces, Sorter, children
from containment.host.provisions import Provisions
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, Access
from containment.policy.policy import Policy
from containment.policy.profiles import Profile


class Setup:
    """`profile` of None is any other command: it gets the known providers' keys, and no files."""

    def __init__(
        self,
        policy: Policy,
        agent: str,
        profile: Profile | None,
        root: Path,
        arguments: Sequence[str],
        directory: Path | None = None,
        ignored: Callable[[], list[str]] = list,
    ) -> None:
        self._policy = policy
        self._start = start = Start(root, directory or root, arguments, ignored)
        self._profile = _with_named_folders(profile or Profile(), start)
        self._sorter = Sorter(self._profile)
        self._home = home = self._sorter.home
        self._files = [
            SettingsFile(source, root)
            for each in self._profile.settings
            for source in sources(each, home, start)
        ]
        own = [file for file in self._files if file.source.is_own]
        self._keys = Keys(policy, agent, profile, home, own, arguments, root)
        self._keyring = self._keys.keyring
        self._provisions = self._keyring.provisions
        mounted = (mount.source for mount in policy.mounts)
        self._reader = Reader(home, PrivatePlaces(self._sorter), root, self._keyring.secrets, mounted)
        self._placer = Placer(policy, self._reader, self._provisions)
        self._follower = Follower(self._reader, self._placer, self._provisions)

    @property
    def programs(self) -> list[str]:
        """Those that the agent's set-up starts. Ask after `provide`."""
        servers = (name for file in self._files if file.source.is_own for name in file.programs)
        unplaced = (name for name in servers if Path(name) not in self._reader.taken)
        return list(dict.fromkeys([*unplaced, *self._follower.programs]))

    @property
    def secrets(self) -> list[str]:
        """The real keys that were found."""
        return list(self._keyring.secrets)

    def provide(self) -> Provisions:
        """Keys come first, since files are searched for them; references last, to what is not there yet."""
        profile, provisions, follower = self._profile, self._provisions, self._follower
        logins = self._keys.broker()
        referred = [(file, *each) for file in self._files for each in file.references()]
        self._provide_documents(logins)
        entries = self._sorter.entries()
        self._provide_folders(entries)
        for file, reference, is_rewritten in referred:
            source = file.source
            outside, doubt = (*source.paths, source.inside)[0], "" if source.is_own else FROM_PROJECT
            follower.follow(reference, Referrer(source.label, outside, source.inside, doubt, is_rewritten))
        self._follow_command_line()
        bring_parents(profile.parents, self._start.root, self._reader, self._placer, follower)
        named = matching(
            (it for file in self._files if file.source.is_own for it in file.in_project), self._start
        )
        bring_ignored([*profile.project, *named], self._start, self._reader, follower, provisions)
        for name in (name for name, kind in entries.items() if kind is Kind.UNKNOWN):
            self._name_unknown(name)
        self._keys.allow_hosts()
        self._provide_environment()
        provisions.add(provide_git(self._start.root, provisions.credentials))
        return provisions

    def _provide_documents(self, logins: dict[str, documents.Document]) -> None:
        provisions = self._provisions
        for file in self._files:
            source, name = file.source, file.settings.file
            if not source.is_own and not self._start.is_ignored(source.inside):
                continue  # the worktree has it as it is
            file.finish(self._keyring, self._reader)
            documents.overlay(file.document, logins.pop(name, {}))
            left_out = [*file.stops, *file.left_out]
            provisions.add(Provisions(notices=file.notices, left_out=left_out, stops=file.stops))
            if file.document or not source.is_own or not source.inside.is_relative_to(HOME):
                self._put_document(file, documents.render(name, file.document))
        provisions.home_files |= {name: documents.render(name, login) for name, login in logins.items()}

    def _put_document(self, file: SettingsFile, content: bytes) -> None:
        provisions, source = self._provisions, file.source
        if not source.is_own:
            provisions.project_files[str(source.inside.relative_to(self._start.root))] = content
        elif file.settings.state:
            provisions.first_home_files[file.settings.file] = content
        elif not source.paths:
            provisions.environment[source.variable] = json.dumps(file.document, default=str)
        else:
            self._placer.put(content, source.paths[0], source.inside, is_exact=file.is_unchanged)
            provisions.environment |= {source.variable: str(source.inside)} if source.variable else {}

    def _provide_folders(self, entries: dict[str, Kind]) -> None:
        profile, placer, sorter = self._profile, self._placer, self._sorter
        instructions_name = next(filter(self._home.text, profile.instructions), "")
        brought = []
        for name, kind in entries.items():
            path = self._home.locate(name)
            if (
                kind not in (Kind.OWN, Kind.SETTINGS)
                or name in profile.instructions[:1]
                or not self._may_read(path)
            ):
                continue

            def skips(below: str, name: str = name) -> bool:
                return sorter.kind_of(f"{name}/{below}") in (Kind.PRIVATE, Kind.CACHE)

            tree = placer.bring(path, HOME / name, writable=True, skips=skips)
            brought.append((tree, path, HOME / name, self._doubt(path, kind)))
        if profile.instructions:
            path, inside = self._home.locate(instructions_name), HOME / profile.instructions[0]
            tree = self._reader.read(path) if instructions_name and self._may_read(path) else Tree()
            self._provide_instructions(tree, inside)
            brought.append((tree, path, inside, self._doubt(path, Kind.OWN)))
        self._provide_downloads(entries)
        for tree, path, inside, doubt in brought:
            self._follower.follow_tree(tree, path, inside, doubt)

    def _may_read(self, path: Path) -> bool:
        """An entry may itself be a link to anywhere."""
        real = Path(os.path.realpath(path))
        if (
            os.path.islink(path)
            and real.exists()
            and (refusal := self._reader.refusal(path, real, is_named=True))
        ):
            self._follower.leave_out(refusal)
            return False
        return os.path.exists(real)

    def _doubt(self, path: Path, kind: Kind) -> str:
        return FROM_PROJECT if self._start.is_projects(path) else "" if kind is Kind.OWN else FROM_STRANGER

    def _provide_instructions(self, theirs: Tree, inside: Path) -> None:
        provisions = self._provisions
        names = [credential.name for credential in provisions.credentials if credential.needs_grant]
        start = theirs.files[""].content + b"\n\n" if "" in theirs.files else b""
        files = provisions.home_files if theirs.handed_in else provisions.first_home_files
        files[str(inside.relative_to(HOME))] = start + instructions(self._policy, names).encode()
        provisions.left_out += theirs.left_out
        self._placer.placed.add(inside)

    def _provide_downloads(self, entries: dict[str, Kind]) -> None:
        """The agent's warm caches, and the stubs that spare it a download where it needs none."""
        profile, stubs = self._profile, self._profile.stubs
        if any(fnmatchcase(name, pattern) for name in entries for pattern in profile.stubs_unless):
            stubs = {}
        self._provisions.first_home_files |= {name: text.encode() for name, text in stubs.items()}
        for name in (name for name, kind in entries.items() if kind is Kind.WARM):
            path = self._home.locate(name)
            if not children(path) or any(stub.startswith(f"{name}/") for stub in stubs):
                continue
            if self._placer.has_overlays and self._may_read(path):
                self._placer.show(path, HOME / name, Access.COPY_ON_WRITE)
            else:
                reason = "It cannot be lent to this kind of sandbox, so the agent downloads what it needs."
                self._follower.leave_out(LeftOut(short(path), reason))

    def _follow_command_line(self) -> None:
        profile, start = self._profile, self._start
        named = [(option, word) for option in profile.path_options for word in start.values_of(option)]
        for name in profile.path_variables:
            named += ((name, word) for word in os.environ.get(name, "").split(os.pathsep))
        for label, word in named:
            here = start.directory / label
            self._follower.follow(Reference(word, Use.PATH), Referrer(label, here, here, is_rewritten=False))

    def _name_unknown(self, name: str) -> None:
        path, taken = self._home.locate(name), self._reader.taken
        if path in taken or not os.path.exists(path):
            return
        if any(path in each.parents for each in taken):
            for child in children(path):
                self._name_unknown(f"{name}/{child}")
        elif not self._reader.is_mounted(Path(os.path.realpath(path))):
            self._follower.leave_out(
                by_mount(path, "The agent's profile does not know it, and nothing names it.")
            )
        elif HOME / name != path:
            self._placer.show(path, HOME / name)

    def _provide_environment(self) -> None:
        profile, environment = self._profile, self._provisions.environment
        for variable, name in profile.folder_variables.items():
            if value := os.environ.get(variable):
                environment[variable] = str(HOME / name) if name in profile.moved else value
        for name in (name[1:] for each in profile.settings for name in each.alike if name.startswith("$")):
            if (value := os.environ.get(name)) and self._start.is_projects(self._start.directory / value):
                environment.setdefault(name, value)
        own = [file for file in self._files if file.source.is_own]
        in_files = (name for file in own for name in file.variables)
        texts = (text for file in own for _, text in documents.strings(file.document))
        for name in profile.variable_files:
            for line in documents.read_variables(text)[1] if (text := self._home.text(name)) else ():
                reason = f"{self._home.locate(name)} has a syntax error in line {line}."
                self._follower.leave_out(LeftOut(f"line {line} of ~/{name}", reason, advice="Correct it."))
        provide_environment(profile, self._policy, self._keyring, in_files, texts)


def _with_named_folders(profile: Profile, start: Start) -> Profile:
    """A variable that names a folder of the project's is passed on as it is."""
    named = {name: os.environ.get(variable) for variable, name in profile.folder_variables.items()}
    paths = {name: start.directory / value for name, value in named.items() if value}
    outside = {name: os.path.normpath(path) for name, path in paths.items() if not start.is_projects(path)}
    return replace(profile, moved=outside | profile.moved)
