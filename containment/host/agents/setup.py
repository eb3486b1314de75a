"""Assembles all that one agent takes into a sandbox: keys, settings, instructions and allowed hosts."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from containment.host.agents import documents
from containment.host.agents.agent_folders import AgentFolders
from containment.host.agents.environment import provide_environment
from containment.host.agents.file_classifier import FileClassifier, PrivatePlaces
from containment.host.agents.gitconfig import provide_git
from containment.host.agents.instructions import instructions
from containment.host.agents.key_broker import KeyBroker
from containment.host.agents.project_files import bring_ignored, bring_parents, ignored_matches
from containment.host.agents.reference_follower import ReferenceFollower, Referrer
from containment.host.agents.references import FROM_PROJECT, FileUse, Reference
from containment.host.agents.settings import SettingsFile
from containment.host.agents.settings_sources import Invocation, sources
from containment.host.agents.setup_placer import SetupPlacer
from containment.host.agents.setup_reader import SetupReader
from containment.host.provisions import Provisions
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME
from containment.policy.policy import Policy
from containment.policy.profiles import Profile


class AgentSetup:
    """Builds an agent's `Provisions`. A command with no profile gets the known keys, and no files."""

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
        self._start = start = Invocation(policy, agent, root, directory or root, arguments, ignored)
        self._profile = _with_named_folders(profile or Profile(), start)
        self._classifier = FileClassifier(self._profile)
        self._home = home = self._classifier.home
        found = (source for each in self._profile.settings for source in sources(each, home, start))
        self._files = [SettingsFile(source, root) for source in found]
        self._own_files = [file for file in self._files if file.source.is_own]
        self._keys = KeyBroker(start, profile, home, self._own_files)
        self._keyring = self._keys.keyring
        self._provisions = self._keyring.provisions
        private = PrivatePlaces(self._classifier)
        self._reader = SetupReader(home, private, root, self._keyring.secrets, policy.mounts, policy.ceiling)
        self._placer = SetupPlacer(policy, self._reader, self._provisions)
        self._follower = ReferenceFollower(self._reader, self._placer, self._provisions)

    @property
    def programs(self) -> list[str]:
        """The programs that the set-up starts, such as hooks and MCP servers. Valid after `provide`."""
        servers = (name for file in self._own_files for name in file.programs)
        unplaced = (name for name in servers if Path(name) not in self._reader.taken)
        return list(dict.fromkeys([*unplaced, *self._follower.programs]))

    @property
    def secrets(self) -> list[str]:
        """The real keys that were found."""
        return list(self._keyring.secrets)

    def provide(self) -> Provisions:
        """Gather the set-up: keys first, as files are searched for them; references last, to fill gaps."""
        profile, provisions, follower = self._profile, self._provisions, self._follower
        logins = self._keys.broker()
        referred = [(file, *each) for file in self._files for each in file.references()]
        self._provide_documents(logins)
        folders = AgentFolders(self._classifier, follower)
        if profile.instructions:
            grantable = [credential.name for credential in provisions.credentials if credential.needs_grant]
            folders.bring_instructions(profile.instructions, instructions(self._start.policy, grantable))
        folders.bring_settings()
        folders.bring_downloads(profile.stubs, profile.stubs_unless)
        folders.follow_references()
        for file, reference, is_rewritten in referred:
            source = file.source
            outside = (*source.paths, source.inside)[0]
            referrer = Referrer(source.label, outside, source.inside, source.distrust, is_rewritten)
            follower.follow(reference, referrer)
        self._follow_command_line()
        bring_parents(profile.parents, self._start, follower)
        named = ignored_matches((it for file in self._own_files for it in file.in_project), self._start)
        bring_ignored([*profile.project, *named], self._start, follower)
        folders.report_unknown()
        self._keys.allow_hosts()
        self._provide_environment()
        provisions.add(provide_git(self._start.root, provisions.credentials))
        return provisions

    def _provide_documents(self, logins: dict[str, documents.Document]) -> None:
        provisions = self._provisions
        for file in self._files:
            source, name = file.source, file.settings.file
            if source.distrust == FROM_PROJECT and not self._start.is_ignored(source.inside):
                continue  # the worktree has it as it is
            file.finish(self._keyring, self._reader)
            documents.overlay(file.document, logins.pop(name, {}))
            left_out = [*file.stops, *file.left_out]
            provisions.add(Provisions(notices=file.notices, left_out=left_out, stops=file.stops))
            if file.document or not source.inside.is_relative_to(HOME):
                self._put_document(file, documents.render(name, file.document))
        provisions.home_files |= {name: documents.render(name, login) for name, login in logins.items()}

    def _put_document(self, file: SettingsFile, content: bytes) -> None:
        provisions, source = self._provisions, file.source
        if source.distrust == FROM_PROJECT:
            provisions.project_files[str(source.inside.relative_to(self._start.root))] = content
        elif file.settings.state:
            provisions.first_home_files[file.settings.file] = content
        elif not source.paths:
            provisions.environment[source.variable] = json.dumps(file.document, default=str)
        else:
            self._placer.put(content, source.paths[0], source.inside, is_exact=file.is_unchanged)
            provisions.environment |= {source.variable: str(source.inside)} if source.variable else {}

    def _follow_command_line(self) -> None:
        profile, start = self._profile, self._start
        named = [(option, word) for option in profile.path_options for word in start.values_of(option)]
        for name in profile.path_variables:
            named += ((name, word) for word in os.environ.get(name, "").split(os.pathsep))
        for label, word in named:
            here = start.directory / label
            referrer = Referrer(label, here, here, is_rewritten=False)
            self._follower.follow(Reference(word, FileUse.PATH), referrer)

    def _provide_environment(self) -> None:
        profile, environment = self._profile, self._provisions.environment
        for variable, name in profile.folder_variables.items():
            if value := os.environ.get(variable):
                environment[variable] = str(HOME / name) if name in profile.moved else value
        for name in (name[1:] for each in profile.settings for name in each.alike if name.startswith("$")):
            if (value := os.environ.get(name)) and self._start.is_in_project(self._start.directory / value):
                environment.setdefault(name, value)
        in_files = (name for file in self._own_files for name in file.variables)
        texts = (text for file in self._own_files for _, text in documents.strings(file.document))
        for name in profile.variable_files:
            for line in documents.read_variables(text)[1] if (text := self._home.text(name)) else ():
                reason = f"{self._home.locate(name)} has a syntax error in line {line}."
                self._follower.leave_out(LeftOut(f"line {line} of ~/{name}", reason, advice="Correct it."))
        provide_environment(profile, self._start.policy, self._keyring, in_files, texts)


def _with_named_folders(profile: Profile, start: Invocation) -> Profile:
    """Apply the variables that move the agent's folders. One into the project is passed on as it is."""
    named = {name: os.environ.get(variable) for variable, name in profile.folder_variables.items()}
    paths = {name: start.directory / value for name, value in named.items() if value}
    outside = {name: os.path.normpath(path) for name, path in paths.items() if not start.is_in_project(path)}
    return replace(profile, moved=outside | profile.moved)
