"""Gemini CLI's choice of provider: `selectedType` in its settings, or else what its variables imply."""

import hashlib
import json
import os
import pwd

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from containment.host.agents.choices.base import GOOGLE, ProviderChoice, cloud_not_brokered, merged_settings
from containment.host.agents.documents import key_path, put, text_at
from containment.policy.left_out import LeftOut

_SELECTED = "security.auth.selectedType"
_KEY, _LOGIN, _VERTEX = "gemini-api-key", "oauth-personal", "vertex-ai"
_METADATA_LOGINS = ("compute-default-credentials", "cloud-shell")
_PROVIDERS = {_KEY: "google", "gateway": "google", _LOGIN: "google-login", _VERTEX: "vertex"}
_PASSED = ("GOOGLE_GENAI_API_VERSION", "GEMINI_API_KEY_AUTH_MECHANISM", "GEMINI_DEFAULT_AUTH_TYPE")
_ENCRYPTED = "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE"
_STORE = ".gemini/gemini-credentials.json"


class Gemini(ProviderChoice):
    ignored_urls = ("GEMINI_API_BASE",)

    def select(self) -> None:
        self.require_readable(self.files, r'selectedType"\s*:\s*"(?!gemini-api-key)')
        self.pass_variables(*_PASSED)
        self._type = text_at(merged_settings(self.files), _SELECTED) or self._implied()
        for file in self.files[:1] if self._type else ():  # else the profile would select by the keys found
            if not text_at(file.document, _SELECTED):
                put(file.document, key_path(_SELECTED), self._type)
        if self._type == _VERTEX:
            self.keyring.want("vertex")
            self.providers.excluded.update(("google", "google-login"))

    def _implied(self) -> str:
        if self.is_on("GOOGLE_GENAI_USE_GCA"):
            return _LOGIN
        if self.is_on("GOOGLE_GENAI_USE_VERTEXAI"):
            return _VERTEX
        is_machines = self.is_on("GEMINI_CLI_USE_COMPUTE_ADC") or self.is_on("CLOUD_SHELL")
        return _METADATA_LOGINS[0] if is_machines and not self.first("GEMINI_API_KEY") else ""

    def locate(self) -> None:
        location = self.first("GOOGLE_CLOUD_LOCATION")
        if self._type == _VERTEX and location and not self.first("GOOGLE_VERTEX_BASE_URL"):
            host = f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform"
            if location != "global":
                self.providers.add_url("vertex", f"https://{host}.googleapis.com")
        if url := self.first("CODE_ASSIST_ENDPOINT"):
            hosts = self.providers.known["google-login"].hosts
            if self.keyring.set_url("google-login", url):
                self.environment["CODE_ASSIST_ENDPOINT"] = url
                self.providers.add_url("google-login", f"https://{hosts[-1].host}", ("POST /tokeninfo",))
            else:
                self.keyring.reject_url("google-login", "CODE_ASSIST_ENDPOINT")

    def add_keys(self) -> None:
        if self._type == _KEY and "GEMINI_API_KEY" not in {**self.environment, **self.policy.environment}:
            self._add_stored_key()
        if self.is_on("GOOGLE_GENAI_USE_GCA"):
            self.keyring.add_variable("google-login", "GOOGLE_CLOUD_ACCESS_TOKEN")
        chosen = [_PROVIDERS[self._type]] if self._type in _PROVIDERS else ["google", "google-login"]
        self.broker_header_variable("GEMINI_CLI_CUSTOM_HEADERS", chosen, r",(?=\s*[\w.-]+\s*:)", ",")

    def _add_stored_key(self) -> None:
        if key := _stored_key(self.home.text(_STORE)):
            self.keyring.add_source("google", _STORE, key, ["GEMINI_API_KEY"])
            return
        reason = f"It is set to use a key, and none is in GEMINI_API_KEY or can be read from ~/{_STORE}."
        advice = "A keychain is not read. Set GEMINI_API_KEY, or a `command` under [credentials.google]."
        self.stop(LeftOut("Gemini's stored key", reason, advice=advice))

    def verify(self) -> None:
        self.require(_PROVIDERS.get(self._type, "google"))
        if self._type in _METADATA_LOGINS:
            reason = f"The login {self._type} asks the machine's metadata service, which is out of reach."
            advice = "Choose a key or a Google login with /auth, outside."
            self.stop(LeftOut(self._type, reason, advice=advice))
        elif self._type == _VERTEX and not self.keyring.has_key("vertex"):
            if self.is_handed_in(GOOGLE):
                self.keyring.stop_brokering("vertex")
            else:
                self.stop(cloud_not_brokered("Vertex AI", GOOGLE, "GOOGLE_API_KEY"))
        elif self._type == _LOGIN and self.is_on(_ENCRYPTED):
            reason = f"With {_ENCRYPTED}, the login is kept where it cannot be refreshed."
            self.stop(LeftOut("your Google login", reason, advice="Unset that variable, and log in again."))
        elif self._type == _LOGIN and self._takes_cloud_login():
            self.stop(cloud_not_brokered("This Google login", GOOGLE))
        self.report_mcp_logins(".gemini/mcp-oauth-tokens.json")

    def _takes_cloud_login(self) -> bool:
        has_other = self.keyring.has_key("google-login") or self.is_handed_in(GOOGLE)
        return bool(self.first("GOOGLE_APPLICATION_CREDENTIALS")) and not has_other


def _stored_key(text: str) -> str:
    """Decrypt the API key that Gemini CLI stores without a keychain, keyed by host name and user name."""
    try:
        nonce, tag, body = map(bytes.fromhex, text.strip().split(":"))
        salt = f"{os.uname().nodename}-{pwd.getpwuid(os.geteuid()).pw_name}-gemini-cli"
        key = hashlib.scrypt(b"gemini-cli-oauth", salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=32)
        store = json.loads(AESGCM(key).decrypt(nonce, body + tag, None))
        return text_at(json.loads(text_at(store, "gemini-cli-api-key.default-api-key")), "token.accessToken")
    except (ValueError, KeyError, InvalidTag):
        return ""
