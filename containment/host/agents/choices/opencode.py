"""opencode's choice of provider: that of the model which `-m`, its settings or its last use name."""

import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

from containment.host.agents import documents, endpoints
from containment.host.agents.choices import opencode_packages as packages
from containment.host.agents.choices.base import AWS, AZURE, GOOGLE, cloud_not_brokered, merged_settings
from containment.host.agents.choices.opencode_providers import OpencodeProviders
from containment.host.agents.documents import find, get, key_path, table_at, text_at
from containment.host.agents.logins import FAR_FUTURE_MS, unknown_host
from containment.host.agents.sites import LOOPBACK
from containment.policy.left_out import LeftOut
from containment.policy.profiles.accounts import Login, Refresh
from containment.policy.rules import Route, Rule

_DATA = ".local/share/opencode"
_LOGINS = f"{_DATA}/auth.json"
_FREE, _COPILOT, _BEDROCK, _SNOWFLAKE = "opencode", "github-copilot", "amazon-bedrock", "snowflake-cortex"
_SIDE_MODELS = ("small_model", "agent.*.model", "mode.*.model", "command.*.model")
_AWS_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE")
_TOKENS = ("access", "refresh", "token", "metadata.oauth_access")
_INLINE_LOGINS = "OPENCODE_AUTH_CONTENT"
_CHOOSE = "Or choose another model with -m."


class Opencode(OpencodeProviders):
    ignored_urls = ("ANTHROPIC_API_BASE", "OPENAI_API_BASE", "GEMINI_API_BASE", "GOOGLE_GEMINI_BASE_URL")

    def select(self) -> None:
        self.settings = merged_settings(self.files)
        with suppress(ValueError):
            if given := documents.parse(_INLINE_LOGINS, self.first(_INLINE_LOGINS) or "{}"):
                self.logins.real[_LOGINS] = given  # nothing is stored, so nothing is refreshed
                self.logins.kinds = [_static(kind) for kind in self.logins.kinds]
        stored = self.logins.real.get(_LOGINS, {})
        self.accounts = {name: each for name, each in stored.items() if isinstance(each, dict)}
        tokens = (text_at(each, field) for each in self.accounts.values() for field in _TOKENS)
        self.keyring.secrets.update(filter(None, tokens))
        self.load_catalogue()
        self._named = self._named_providers()
        candidates = (*self.catalogue, *table_at(self.settings, "provider"), *self.accounts)
        self._used = [name for name in dict.fromkeys(candidates) if self._is_used(name)]
        self.providers.excluded.update(filter(self._is_disabled, (*self._used, *self.providers.models)))
        self._used = [name for name in self._used if name not in self.providers.excluded]
        self._used = [name for name in self._used if not self._has_anothers_key(name)]
        self._organizations = self._find_organizations()
        for name in self._used:
            self._select(name)

    def _is_disabled(self, provider: str) -> bool:
        name = "openai" if provider == "chatgpt-login" else provider
        enabled = self.settings.get("enabled_providers")
        is_unlisted = isinstance(enabled, list) and name not in enabled
        return is_unlisted or name in documents.list_at(self.settings, "disabled_providers")

    def _named_providers(self) -> list[str]:
        """The provider of every model that the person names anywhere."""
        self._recent: list[str] = []
        with suppress(ValueError):
            state = documents.read(self.home.locate(".local/state/opencode/model.json"))
            self._recent = [text_at(each, "providerID") for each in documents.list_at(state, "recent")]
        given = map(self._provider_of, self.options("-m", "--model"))
        return [*given, *self._providers_at("model", *_SIDE_MODELS), *self._recent]

    def _providers_at(self, *patterns: str) -> list[str]:
        found = (model for pattern in patterns for _, model in find(self.settings, key_path(pattern)))
        return [self._provider_of(str(model)) for model in found]

    def _provider_of(self, model: str) -> str:
        return self.expand(model).partition("/")[0]

    def _is_used(self, name: str) -> bool:
        if self.accounts.get(name, {}).get("type") == "wellknown":
            return False
        variables = (*self.entry_of(name).variables, *(_AWS_VARIABLES if name == _BEDROCK else ()))
        configured = self.providers.configured.get(name)
        is_set = any(each in self.variables or each in self.policy.environment for each in variables)
        is_given = is_set or (configured is not None and not configured.grant)
        return self._is_meant(name) or (is_given and not self.is_for_a_tool(name))

    def _is_meant(self, name: str) -> bool:
        return any(name in each for each in (self.accounts, self._named, table_at(self.settings, "provider")))

    def _has_anothers_key(self, name: str) -> bool:
        """Whether its only key is a variable meant for a provider at a custom URL. If so, report it."""
        is_built_in = self.keyring.knows(name) and self.providers.known[name].variables
        if is_built_in or self._is_meant(name) or name in self.providers.configured:
            return False
        for other in filter(self.is_placed_by_person, self._used):
            for variable in set(self.key_variables(name)) & set(self.key_variables(other)):
                reason = f"Its key would be {variable}, which your settings send to the host of {other}."
                self.keyring.leave_out(_unless_chosen(name, reason))
                return True
        return False

    def _select(self, name: str) -> None:
        account, package = self.accounts.get(name, {}), self.entry_of(name).package
        if name == _SNOWFLAKE and (host := text_at(account, "accountId")):
            self.logins.kinds.append(_snowflake_login(host, is_stored=not self.first(_INLINE_LOGINS)))
        is_brokered = any(kind.secret.startswith(f"{name}.") for kind in self.logins.kinds)
        if account.get("type") == "oauth" and not is_brokered:
            self._reject_login(name)
        elif package.startswith(packages.TOKEN_EXCHANGING):
            self._reject_token_exchange(name)
        if name in self.catalogue or get(self.table_of(name), "env") or get(self.table_of(name), "models"):
            self.register(name)

    def _reject_login(self, name: str) -> None:
        if name == "azure" and not self.is_handed_in(AZURE):
            thing = cloud_not_brokered(f"The {name} login", AZURE, "AZURE_API_KEY and log out")
            self.keyring.mark_unusable(name, thing)
            return
        advice = f"Log in to {name} with a key instead. {_CHOOSE}"
        reason = f"How the {name} login is used and renewed is not known."
        thing = LeftOut(f"the {name} login", reason, advice=advice)
        # Only a plugin can use such a login. Without one, opencode takes a key if it has one.
        has_plugin = self.settings.get("plugin") or any(self.config_folder.glob("plugin*/*"))
        if not has_plugin and self._has_plain_key(name):
            self.keyring.leave_out(thing)
        else:
            self.keyring.mark_unusable(name, thing)

    def _has_plain_key(self, name: str) -> bool:
        return bool(self.first(*self.key_variables(name)) or get(self.table_of(name), "options.apiKey"))

    def _reject_token_exchange(self, name: str) -> None:
        variables = self.entry_of(name).variables
        if any(each in self.policy.environment for each in variables):
            self.keyring.handed_in.add(name)
        elif name in self.accounts or self.first(*variables) or self.table_of(name):
            reason = (
                f"The key of {name} is traded for another secret within the agent, so it cannot stay outside."
            )
            advice = f"Hand it in with --env {''.join(variables[:1])}, and its hosts with --allow. {_CHOOSE}"
            self.keyring.mark_unusable(name, LeftOut(f"the provider {name}", reason, advice=advice))

    def _find_organizations(self) -> list[LeftOut]:
        """Report the logins through which opencode fetches remote settings, which may name any provider."""
        names = [name for name, account in self.accounts.items() if account.get("type") == "wellknown"]
        self.providers.excluded.update(names)
        names += ["the opencode console"] if self._has_console_login() else []
        reason = "opencode fetches your organization's providers through this login, which is not brokered."
        advice = "Put the provider and the `model` in your own opencode.json, or choose a model with -m."
        found = [LeftOut(f"the login to {name}", reason, advice=advice) for name in names]
        for thing in found:
            self.keyring.leave_out(thing)
        return found

    def _has_console_login(self) -> bool:
        if not (file := self.home.locate(f"{_DATA}/opencode.db")).is_file():
            return False
        # If there is no write-ahead log, even a read-only connection would create one.
        mode = "mode=ro" if file.with_name(f"{file.name}-wal").exists() else "immutable=1"
        uri = f"{file.as_uri()}?{mode}"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, 0.1, uri=True)) as db:
            return bool(db.execute("SELECT 1 FROM account_state WHERE active_org_id != ''").fetchone())
        return False

    def locate(self) -> None:
        for name in filter(self.keyring.knows, self._used):
            domain = text_at(self.accounts.get(name, {}), "enterpriseUrl") if name == _COPILOT else ""
            if not domain or self.providers.has_own_hosts(name):
                self.set_hosts(name)
                continue
            url = f"https://copilot-api.{domain.split('://')[-1]}"
            if self.providers.is_moved(name):  # its models are still listed from there
                self.providers.add_url(name, url)
            elif name not in self.keyring.unusable and not self.keyring.set_url(name, url):
                self.keyring.reject_url(name, f"The `enterpriseUrl` of {name}")

    def add_keys(self) -> None:
        for file in self.files:
            for where, headers in find(file.document, key_path("provider.*.models.*.headers")):
                if isinstance(headers, dict) and self.keyring.knows(where[1]):
                    endpoints.broker_headers(where[1], headers, self.keyring, self.config_folder)

    def verify(self) -> None:
        used = [name for name in self._used if self.keyring.knows(name) and name not in self.keyring.unusable]
        # A token that needs a grant is taken last, since its use depends on there being no other key.
        for name in sorted(used, key=lambda name: any(map(self.is_guarded, self.key_variables(name)))):
            self._add_shared_key(name)
        for name in used:
            self._complete(name)
        chosen = self._chosen()
        in_use = self._explicit(self.projects_provider()) or chosen
        self._require_choice(in_use, chosen)
        self._consider_free_models(in_use, chosen)
        self.report_mcp_logins(f"{_DATA}/mcp-auth.json")

    def _require_choice(self, in_use: str, chosen: str) -> None:
        """Stop if the provider is unusable. `chosen` is the person's; `in_use` applies in this project."""
        # If only one provider has a key, naming one of its models does not change the host.
        with_keys = list(self.keyring.placeholders)
        only = re.escape(with_keys[0]) if len(with_keys) == 1 else _FREE
        model = "" if self.options("-m", "--model") else rf'|"model"\s*:\s*"(?!{only}/)[^"]+/'
        self.require_readable(self.files, f'"(baseURL|(en|dis)abled_providers)"{model}')
        if in_use in self.keyring.unusable:
            self.require(in_use)
        elif self._organizations and not (self._explicit() and self._works(chosen)):
            self.stop(self._organizations[0])
        elif not in_use and not self.keyring.has_model:
            for name in filter(self._is_default_outside, self._used):
                self.require(name)

    def _consider_free_models(self, in_use: str, chosen: str) -> None:
        is_decided = chosen or in_use not in ("", _FREE) or self.keyring.provisions.stops
        has_other = is_decided or self.keyring.has_model or self.logins.unread
        is_default = not has_other and self.policy.level == "standard"
        if is_default or _FREE in (chosen, *self._providers_at(*_SIDE_MODELS)):
            self._open_free_models()
        elif not has_other:
            reason = f"At the level {self.policy.level}, prompts go to a free model only if you choose it."
            self.keyring.leave_out(_unless_chosen(_FREE, reason))

    def _add_shared_key(self, name: str) -> None:
        is_wanted = name in self._named or self.table_of(name) or not (self._named or self.keyring.has_model)
        for variable in filter(self.is_shared, self.key_variables(name)):
            if self.keyring.has_key(name) or not self.providers.hosts(name):
                return
            if variable in self.policy.environment:
                self.keyring.stop_brokering(name)
            elif not (secret := self.first(variable)):
                continue
            elif is_wanted or not self.is_guarded(variable):
                key = self.keyring.add(name, f"{variable} as a login", secret)
                self.logins.inside.setdefault(_LOGINS, {})[name] = {"type": "api", "key": key}
            else:
                reason = f"Its key would be {variable}, which works only while it is granted."
                self.keyring.leave_out(_unless_chosen(name, reason))

    def _complete(self, name: str) -> None:
        """Give a provider the variables and hosts that it still needs, or mark it as unusable."""
        entry, table = self.entry_of(name), self.table_of(name)
        is_vertex = entry.package.startswith("@ai-sdk/google-vertex")
        cloud = AWS if name == _BEDROCK else GOOGLE if is_vertex else None
        has_secret = name in self.accounts or self._has_plain_key(name)
        if cloud and name not in self.keyring.placeholders and self.is_handed_in(cloud):
            self.keyring.stop_brokering(name)
        if self.keyring.has_key(name):
            self.pass_variables(*self.plain_variables(name), *(["GOOGLE_CLOUD_*"] if cloud is GOOGLE else []))
        elif cloud:
            if table or name in self._named or has_secret or (cloud is AWS and self.first(*_AWS_VARIABLES)):
                key = self.key_variables(name)[0] if cloud is AWS else ""
                thing = cloud_not_brokered(f"The provider {name}", cloud, key)
                self.keyring.mark_unusable(name, thing._replace(advice=f"{thing.advice} {_CHOOSE}"))
        elif has_secret and not self.providers.hosts(name):
            unset = [each for each in self.plain_variables(name) if not self.value_of(name, each)]
            thing = unknown_host(name)
            advice = f"Set {' and '.join(unset)}." if unset else thing.advice
            self.keyring.mark_unusable(name, thing._replace(advice=advice))
        elif table and name != _FREE and (not entry.variables or self._is_local(name)):
            self.keyring.allow(name)

    def _is_local(self, name: str) -> bool:
        return any(host.host in LOOPBACK for host in self.providers.hosts(name))

    def _works(self, name: str) -> bool:
        has_login = name == "openai" and self.keyring.has_key("chatgpt-login")
        return has_login or self.keyring.has_key(name) or bool(self.table_of(name)) or name == _FREE

    def _is_default_outside(self, name: str) -> bool:
        """Whether opencode, with no model chosen, would prefer this provider to its free one."""
        has_variable = self.first(*self.entry_of(name).variables)
        return bool(name in self.accounts or self.table_of(name) or has_variable)

    def _explicit(self, of_project: str = "") -> str:
        agent = [text_at(self.settings, "default_agent") or "build", *self.options("--agent")][-1]
        of_agent = text_at(table_at(self.settings, "agent").get(agent, {}), "model")
        above = self._provider_of([of_agent, *self.options("-m", "--model")][-1])
        return above or of_project or self._provider_of(text_at(self.settings, "model"))

    def _chosen(self) -> str:
        usable = (name for name in self._recent if name in self.keyring.unusable or self._works(name))
        return self._explicit() or next(usable, "")

    def _open_free_models(self) -> None:
        """Allow opencode's free models. Only model calls pass: the same host also publishes conversations."""
        if self.keyring.has_key(_FREE) or not self.keyring.knows(_FREE):
            return
        if self.providers.is_moved(_FREE) or _FREE in self.providers.excluded:
            return
        if _FREE not in self._used:
            self.register(_FREE)
            self.set_hosts(_FREE)
        for site in self.providers.sites(_FREE):
            actions = (path.rpartition(" ") for path in site.paths)
            routes = tuple(Route(frozenset({method or "POST"}), path) for method, _, path in actions)
            origin, words = self.keyring.origin, self.providers.known[_FREE].public_keys
            self.keyring.provisions.rules += [
                Rule(host, True, origin, routes, is_for_model=True, public_keys=words) for host in site.hosts
            ]
        if not self.keyring.has_model and _FREE not in self._named:
            self.keyring.provisions.notices.append(
                "No key or login was found for opencode, so prompts go to its free models at opencode.ai."
            )
        self.keyring.has_model = True


def _unless_chosen(name: str, reason: str) -> LeftOut:
    return LeftOut(f"the provider {name}", reason, advice=f"To use its models, choose one: -m {name}/MODEL")


def _static(login: Login) -> Login:
    """The same login, made never to expire, so that it is never refreshed."""
    if not (refresh := login.refresh):
        return login
    return replace(login, refresh=None, set={refresh.token: "unused", refresh.expires: FAR_FUTURE_MS})


def _snowflake_login(account: str, *, is_stored: bool) -> Login:
    """Describe a Snowflake login. Each account has its own host, which also issues its tokens."""
    refresh = Refresh(
        f"https://{account}.snowflakecomputing.com/oauth/token-request",
        f"{_SNOWFLAKE}.refresh",
        {"client_id": "LOCAL_APPLICATION"},
        basic="LOCAL_APPLICATION",
        form=True,
        expires=f"{_SNOWFLAKE}.expires",
    )
    keep = (f"{_SNOWFLAKE}.type", f"{_SNOWFLAKE}.accountId")
    login = Login(_LOGINS, f"{_SNOWFLAKE}.access", _SNOWFLAKE, keep=keep, refresh=refresh)
    return login if is_stored else _static(login)
