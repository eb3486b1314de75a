"""Registers providers from opencode's catalogue with the keyring: their variables, headers and hosts."""

import hashlib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from containment.host.agents import documents, endpoints
from containment.host.agents.choices import opencode_packages as packages
from containment.host.agents.choices.base import ProviderChoice
from containment.host.agents.choices.opencode_catalogue import (
    COPY_NAME,
    Catalogue,
    CatalogueEntry,
    built_in_catalogue,
    fetched_catalogue,
)
from containment.host.agents.documents import Document, as_table, get, table_at, text_at
from containment.host.agents.redaction import is_secret_name
from containment.host.agents.sites import unique
from containment.policy.left_out import LeftOut
from containment.policy.plan import RUNTIME, Access, Mount
from containment.policy.profiles.accounts import Provider

_INSIDE = RUNTIME / "catalogue"
_USUAL_SOURCE = "https://models.opencode.ai"
_REFERENCE = re.compile(r"\{(env|file):[^}]+\}")
_VARIABLE = re.compile(r"\$\{([^}]*)\}")
# Other tools read these too, and a placeholder would only get in their way. opencode has it as a login.
_SHARED = (
    "GITHUB_TOKEN",
    "HF_TOKEN",
    "DATABRICKS_TOKEN",
    "DIGITALOCEAN_ACCESS_TOKEN",
    "CLOUDFLARE_API_TOKEN",
)
_IN_PROJECT = (".opencode/opencode.jsonc", ".opencode/opencode.json", "opencode.jsonc", "opencode.json")
_ONLY_KEY = {"amazon-bedrock": ["AWS_BEARER_TOKEN_BEDROCK"]}


class OpencodeProviders(ProviderChoice):
    """The catalogue's part of `Opencode`. `settings` is all its settings merged, `accounts` its logins."""

    settings: Document
    accounts: Document
    catalogue: Catalogue
    _is_own_catalogue = False

    @property
    def config_folder(self) -> Path:
        return self.home.locate(".config/opencode")

    def load_catalogue(self) -> None:
        named = self.first("OPENCODE_MODELS_PATH")
        file = Path(named) if named else self._fetched_file()
        self.catalogue = {}
        if named and self._is_untrusted(file):
            reason = "It lies where a project or an agent writes, and would choose the hosts of your keys."
            advice = "Keep that file elsewhere."
            self.keyring.leave_out(LeftOut("OPENCODE_MODELS_PATH", reason, advice=advice))
        elif file.is_file() and not self._is_untrusted(file):
            self._load_file(file, bool(named))
        self.catalogue = self.catalogue or built_in_catalogue(self._is_untrusted)
        if not self.catalogue:
            reason = (
                "It was found neither in opencode's cache nor in its program, so few providers are known."
            )
            advice = "Run `opencode models --refresh` outside."
            self.keyring.leave_out(LeftOut("opencode's list of providers", reason, advice=advice))

    def _fetched_file(self) -> Path:
        source = self.first("OPENCODE_MODELS_URL") or _USUAL_SOURCE
        suffix = "" if source == _USUAL_SOURCE else f"-{hashlib.sha1(source.encode()).hexdigest()}"
        return self.home.locate(f".cache/opencode/models{suffix}.json")

    def _is_untrusted(self, file: Path) -> bool:
        written = [mount.source for mount in self.policy.mounts if mount.access is Access.WRITE]
        project = [] if Path.home().is_relative_to(self.root) else [self.root]
        return not file.is_absolute() or any(
            file.is_relative_to(folder) or file.resolve().is_relative_to(folder.resolve())
            for folder in (*project, *written)
        )

    def _load_file(self, file: Path, is_own: bool) -> None:
        try:
            self.catalogue, folder = fetched_catalogue(file)
        except (ValueError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            reason = f"This list of models cannot be used: {why}. The one in opencode's program is."
            self.keyring.leave_out(LeftOut(str(file), reason, advice="Correct it, or delete it."))
            return
        self._is_own_catalogue = is_own or bool(self.first("OPENCODE_MODELS_URL"))
        self.keyring.provisions.mounts.append(Mount(folder, _INSIDE, origin="opencode's list of models"))
        self.environment["OPENCODE_MODELS_PATH"] = str(_INSIDE / COPY_NAME)

    def projects_provider(self) -> str:
        """The provider of the project's `model`. It can stop a start, but moves no key and allows no host."""
        for file in (self.root / name for name in _IN_PROJECT):
            with suppress(ValueError, OSError):
                if file.is_file() and file.resolve().is_relative_to(self.root):
                    provider, is_model, _ = text_at(documents.read(file), "model").partition("/")
                    if is_model:
                        return provider
        return ""

    def table_of(self, name: str) -> Document:
        """The provider's part of the settings."""
        return as_table(table_at(self.settings, "provider").get(name))

    def entry_of(self, name: str) -> CatalogueEntry:
        entry, table = self.catalogue.get(name, CatalogueEntry([], "", "", [])), self.table_of(name)
        if not table:
            return entry
        own = [table_at(model, "provider") for model in table_at(table, "models").values()]
        per_model = [*entry.per_model, [text_at(table, "npm"), ""]]
        per_model += ([text_at(each, "npm"), self.expand(text_at(each, "api"))] for each in own if each)
        variables = [*map(str, listed)] if isinstance(listed := table.get("env"), list) else entry.variables
        return entry._replace(variables=variables, per_model=per_model)

    def expand(self, text: str) -> str:
        """Expand opencode's `{env:…}` and `{file:…}` references. `${NAME}` is filled in later."""
        return _REFERENCE.sub(lambda it: endpoints.expand(it[0], self.keyring, self.config_folder), text)

    def key_variables(self, name: str) -> list[str]:
        variables = _ONLY_KEY.get(name) or self.entry_of(name).variables
        return variables if len(variables) == 1 else [each for each in variables if is_secret_name(each)]

    def is_shared(self, variable: str) -> bool:
        return variable in _SHARED or self.is_guarded(variable)

    def is_guarded(self, variable: str) -> bool:
        """Whether it holds a credential that works only while it is granted."""
        return any(variable in each.variables for each in self.providers.known.values() if each.needs_grant)

    def is_for_a_tool(self, name: str) -> bool:
        """Whether the person's credential merely shares this provider's name, as `gitlab` may."""
        own, entry = self.providers.configured.get(name), self.entry_of(name)
        if not own or not own.hosts or not (own.env or own.command) or name in self.providers.models:
            return False
        usual = _host_of(entry.url or packages.URLS.get(entry.package, ""))
        return own.grant or all(host.host != usual for host in own.hosts)

    def is_placed_by_person(self, name: str) -> bool:
        table = self.table_of(name)
        return self.providers.has_own_hosts(name) or bool(get(table, "options.baseURL") or table.get("api"))

    def register(self, name: str) -> None:
        entry, known = self.entry_of(name), self.providers.known.get(name, Provider())
        used = [entry.package or "@ai-sdk/openai-compatible", *(package for package, _ in entry.per_model)]
        headers = [header for package in used for header in packages.headers_of(package)]
        headers += known.headers if known.hosts else ()
        variables = [*known.variables, *(it for it in self.key_variables(name) if not self.is_shared(it))]
        self.keyring.borrow_paths(name, "compatible")
        self.providers.define(name, replace(known, variables=unique(variables), headers=unique(headers)))
        self.keyring.want(name)

    def set_hosts(self, name: str) -> None:
        """Set the provider's hosts from the catalogue, unless the person has configured their own."""
        table, entry = self.table_of(name), self.entry_of(name)
        if name in self.keyring.unusable or self.providers.has_own_hosts(name):
            return
        if name == "amazon-bedrock" and (url := self.expand(text_at(table, "options.endpoint"))):
            if not self.keyring.set_url(name, url):
                self.keyring.reject_url(name, f"The `options.endpoint` of {name}")
            return
        if text_at(table, "options.baseURL"):
            return
        usual = entry.url or self._url_of_package(name)
        known = self.providers.known[name]
        if entry.url and all(host.host != _host_of(entry.url) for host in known.hosts):
            self.providers.known[name] = replace(known, hosts=())
        listed = self.catalogue.get(name, CatalogueEntry([], "", "", []))
        for url in dict.fromkeys((usual, *(url for _, url in entry.per_model))):
            is_listed = url == usual or any(url == other for _, other in listed.per_model)
            vouched = self._is_own_catalogue or not is_listed or "${" in url
            self.providers.add_url(name, self._filled(name, url), vouched=vouched)
        wrapping = self._filled(name, packages.WRAPPING_URLS.get(entry.package, ""))
        self.providers.add_url(name, wrapping, ("POST ",))

    def _url_of_package(self, name: str) -> str:
        entry = self.entry_of(name)
        has_own_url = name not in self.catalogue and any(url for _, url in entry.per_model)
        if has_own_url or self.providers.hosts(name):
            return ""
        package = text_at(self.table_of(name), "npm") or entry.package
        return packages.URLS.get(name) or packages.URLS.get(package, "")

    def _filled(self, name: str, url: str) -> str:
        """`url` with its variables filled in. Empty if one is unset, or is a secret."""
        values = {variable: self.value_of(name, variable) for variable in _VARIABLE.findall(url)}
        if not all(values.values()) or any(map(is_secret_name, values)):
            return ""
        url = _VARIABLE.sub(lambda found: values[found[1]], url)
        return url if url.count("://") == 1 else ""

    def value_of(self, name: str, variable: str) -> str:
        """The value of a variable in a provider's URL, by opencode's order of precedence for it."""
        field, account = packages.FIELDS.get(variable), self.accounts.get(name, {})
        if not field:
            return self.first(variable)
        option = self.expand(text_at(self.table_of(name), f"options.{field}"))
        stored = get(account, f"metadata.{field}") or text_at(account, "accountId")
        found = [self.first(variable), stored, option]
        if variable in ("AWS_REGION", "AZURE_RESOURCE_NAME"):
            found.reverse()
        return str(next(filter(None, found), "us-east-1" if variable == "AWS_REGION" else ""))

    def plain_variables(self, name: str) -> list[str]:
        """The provider's variables other than its keys, such as those that its URLs use."""
        entry = self.entry_of(name)
        in_urls = _VARIABLE.findall(" ".join((entry.url, *(url for _, url in entry.per_model))))
        listed = [] if name in _ONLY_KEY else entry.variables
        return [each for each in dict.fromkeys((*listed, *in_urls)) if each not in self.key_variables(name)]


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
