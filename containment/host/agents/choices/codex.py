"""Codex's choice of provider: `model_provider` in its settings, `--profile` or `-c`, and its login."""

import shlex
import tomllib
from dataclasses import replace
from pathlib import PurePath

from containment.host.agents import documents
from containment.host.agents.choices.base import AWS, ProviderChoice, cloud_not_brokered, merged_settings
from containment.host.agents.documents import Document, get, key_path, put, table_at, text_at
from containment.host.agents.endpoints import HELPER_LIFETIME
from containment.host.agents.secret_sources import from_command
from containment.host.agents.sites import site_at
from containment.policy.left_out import LeftOut
from containment.policy.profiles.accounts import Login

_LOGINS = ".codex/auth.json"
_FOR_OTHER_TOOLS = "openai-base-url"
_PROFILE_END = ".config.toml"
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_BEDROCK = {
    "amazon-bedrock": "https://bedrock-mantle.{}.api.aws/openai/v1",
    "amazon-bedrock-runtime": "https://bedrock-runtime.{}.amazonaws.com/openai/v1",
}
_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_BROKERED_MODES = ("", "apikey", "chatgpt", "chatgptAuthTokens", "bedrockApiKey")
_OTHER_LOGINS = ("personal_access_token", "agent_identity")
_LOGIN_VARIABLES = ("CODEX_ACCESS_TOKEN", "OPENAI_FEDERATION_RULE_ID")
_USE_A_FILE = "Log in with `codex login`, or give a key's `command` under [credentials.openai]."


class Codex(ProviderChoice):
    def select(self) -> None:
        self._settings = self._effective_settings()
        self._name = text_at(self._settings, "model_provider") or "openai"
        if "--oss" in self.arguments:
            local = [text_at(self._settings, "oss_provider"), *self.options("--local-provider")]
            self._name = local[-1] or "ollama"
        self._table = documents.as_table(table_at(self._settings, "model_providers").get(self._name))
        self._needs_login = self._name == "openai" or self._table.get("requires_openai_auth") is True
        self._select_login()
        self._select_url()

    def _effective_settings(self) -> Document:
        profiles = [name + _PROFILE_END for name in self.options("-p", "--profile")[-1:]]
        files = [file for file in self.files if not file.settings.file.endswith(_PROFILE_END)]
        files += [file for file in self.files if PurePath(file.settings.file).name in profiles]
        self.require_readable(files, "model_provider|base_url|cli_auth_credentials_store")
        settings = merged_settings(files)
        for override in self.options("-c", "--config"):
            dotted, _, text = (part.strip() for part in override.partition("="))
            try:
                value = tomllib.loads(f"value = {text}")["value"]
            except ValueError:
                value = text.strip("\"'")
            if where := key_path(dotted):
                top: Document = {}
                put(top, where, value)
                documents.overlay(settings, top)
        return settings

    def _select_login(self) -> None:
        login = self.logins.real.get(_LOGINS, {})
        store = text_at(self._settings, "cli_auth_credentials_store")
        self._is_in_keychain = store == "keyring" or (store == "auto" and not login)
        if self._is_in_keychain or store == "ephemeral":  # then Codex does not read the file
            login.clear()
        mode = text_at(login, "auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else "")
        if mode == "apikey":
            login.pop("tokens", None)
        other = [name for name in _OTHER_LOGINS if login.get(name) and not mode]
        self._other_mode = mode if mode not in _BROKERED_MODES else "".join(other[:1])

    def _select_url(self) -> None:
        """Keep the key that is meant for OPENAI_BASE_URL away from OpenAI: Codex ignores that variable."""
        known, login = self.providers.known["openai"], self.logins.real.get(_LOGINS, {})
        self._url = self.first(*known.url_variables)
        if not self._url or not self._needs_login:
            return
        has_login = login.get("OPENAI_API_KEY") or login.get("tokens") or self.first("CODEX_API_KEY")
        if has_login and "openai" not in self.providers.configured:
            self.providers.define(_FOR_OTHER_TOOLS, replace(known, hosts=(), variables=("OPENAI_API_KEY",)))
            self.keyring.want(_FOR_OTHER_TOOLS)
            self.providers.define("openai", replace(known, variables=("CODEX_API_KEY",), url_variables=()))
            self._url = ""
        elif not has_login and not text_at(self._settings, "openai_base_url") and site_at(self._url, ()):
            for file in self.files[:1]:  # that key becomes its login, so its calls go there too
                file.document["openai_base_url"] = self._url

    def locate(self) -> None:
        if self._name in _BEDROCK:
            self._locate_bedrock()
        elif self._name in _LOCAL_PORTS and not self._table:
            port = self.first("CODEX_OSS_PORT") or _LOCAL_PORTS[self._name]
            self.pass_variables("CODEX_OSS_*")
            self._point(self._name, self.first("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1")
        self._locate_chosen()
        if not self._needs_login:
            return
        url = text_at(self._table, "base_url") or text_at(self._settings, "openai_base_url")
        for name in ("chatgpt-login",) if self._name == "openai" else ("chatgpt-login", "openai"):
            self.providers.add_url(name, url)
        if url := text_at(self._settings, "chatgpt_base_url"):
            paths = self.providers.known["chatgpt-login"].paths
            below = [path.replace("/backend-api", "") for path in paths]
            below += [path.replace("/wham", "/api/codex") for path in below]  # where it is not ChatGPT's own
            if not self.providers.add_url("chatgpt-login", url, tuple(below)):
                self.keyring.reject_url("chatgpt-login", "chatgpt_base_url")

    def _locate_chosen(self) -> None:
        """Set the chosen profile's URLs. Call it last, since the other profiles' files set URLs too."""
        if url := text_at(self._settings, "openai_base_url"):
            self._point("openai", url)
        elif not self._url:
            self.providers.reset_url("openai")
        if url := text_at(self._table, "base_url"):
            self._point(self._name, url)

    def _point(self, name: str, url: str) -> None:
        self.keyring.borrow_paths(name, "compatible")
        if self.keyring.set_url(name, url):
            self.keyring.allow(name)
        elif name not in self.keyring.unusable:
            self.keyring.reject_url(name, f"The URL of {name}")

    def _locate_bedrock(self) -> None:
        stored = text_at(self.logins.real.get(_LOGINS, {}), "bedrock_api_key.region")
        region = stored or text_at(self._table, "aws.region") or self.first(*_REGION_VARIABLES)
        self.pass_variables(*_REGION_VARIABLES)
        self._point(self._name, _BEDROCK[self._name].format(region or "us-east-1"))
        keep = ("bedrock_api_key.region", "auth_mode")
        self.logins.kinds.insert(0, Login(_LOGINS, "bedrock_api_key.api_key", self._name, keep=keep))

    def add_keys(self) -> None:
        self._locate_chosen()
        if self.keyring.knows(self._name):
            variable = _BEDROCK_KEY if self._name in _BEDROCK else text_at(self._table, "env_key")
            self.keyring.add_variable(self._name, variable)
            if variable in self.policy.environment:
                self.keyring.stop_brokering(self._name)
            for header, variable in table_at(self._table, "env_http_headers").items():
                self.keyring.add_variable(self._name, str(variable), header=header)
        for file in self.files:
            for name, table in table_at(file.document, "model_providers").items():
                if self.keyring.knows(name) and text_at(table, "auth.command"):
                    self._broker_command(name, table["auth"])

    def _broker_command(self, name: str, auth: Document) -> None:
        """Broker a command that prints a token: it runs on the host, and inside echoes the placeholder."""
        words = [auth["command"], *map(str, documents.list_at(auth, "args"))]
        if folder := text_at(auth, "cwd"):
            directory = shlex.quote(str(self.home.locate(".codex") / folder))
            words = ["/bin/sh", "-c", f"cd {directory} && exec {shlex.join(words)}"]
        interval = auth.get("refresh_interval_ms")
        lifetime = interval / 1000 if isinstance(interval, int) and interval > 0 else HELPER_LIFETIME
        placeholder = self.keyring.add(name, "auth.command", from_command(words, lifetime))
        auth.clear()
        auth.update(command="echo", args=[placeholder])

    def verify(self) -> None:
        self.require(self._name)
        if self._name in _BEDROCK or get(self._table, "aws"):
            if not self.keyring.has_key(self._name) and not self.is_handed_in(AWS):
                self.stop(cloud_not_brokered(f"The provider {self._name}", AWS, _BEDROCK_KEY))
        elif get(self._table, "gateway_oauth"):
            reason = f"The sign-in at the gateway of {self._name} cannot be brokered."
            advice = "Give that provider an `env_key` or an `auth.command` in place of `gateway_oauth`."
            self.stop(LeftOut(f"the provider {self._name}", reason, advice=advice))
        if self._needs_login:
            self._require_login()
        self.report_mcp_logins(".codex/.credentials.json")

    def _require_login(self) -> None:
        if get(self.logins.real.get(_LOGINS, {}), "tokens"):
            self.require("chatgpt-login")
        if self.first("CODEX_API_KEY") and {"exec", "e"} & set(self.arguments):  # it outranks every login
            return
        self.refuse_login_variables(_LOGIN_VARIABLES, f"Unset it. {_USE_A_FILE}")
        own = self.providers.configured.get("openai")
        if (own and (own.command or own.env)) or "openai" in self.keyring.handed_in:
            return
        if self._is_in_keychain:
            reason = "Codex keeps its login in the system's keychain, which is not read."
            advice = f'Set cli_auth_credentials_store = "file" in its config.toml. {_USE_A_FILE}'
            self.stop(LeftOut("Codex's login", reason, advice=advice))
        elif self._other_mode:
            reason = f"Its login is of the kind {self._other_mode}, which cannot be brokered."
            self.stop(LeftOut("Codex's login", reason, advice=_USE_A_FILE))
        elif _LOGINS in self.logins.unread:
            self.stop(self.logins.unread[_LOGINS])
