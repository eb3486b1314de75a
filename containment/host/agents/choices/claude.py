"""Claude Code's choice of provider: Anthropic, or the cloud that a CLAUDE_CODE_USE_* variable names."""

from typing import NamedTuple

from containment.host.agents.choices.base import (
    AWS,
    AZURE,
    GOOGLE,
    Cloud,
    ProviderChoice,
    cloud_not_brokered,
    mcp_logins_left_out,
    merged_settings,
)
from containment.host.agents.documents import get, text_at
from containment.policy.left_out import LeftOut


class _Switch(NamedTuple):
    provider: str
    cloud: Cloud
    url: str = ""  # unless a variable gives another


# Keyed by what follows CLAUDE_CODE_USE_. If several are on, Claude Code takes the first.
_SWITCHES = {
    "BEDROCK": _Switch("bedrock", AWS, "https://bedrock-runtime.{region}.amazonaws.com"),
    "FOUNDRY": _Switch("foundry", AZURE, "https://{resource}.services.ai.azure.com/anthropic"),
    "ANTHROPIC_AWS": _Switch("anthropic-aws", AWS, "https://aws-external-anthropic.{region}.api.aws"),
    "ANTHROPIC_GOOGLE_CLOUD": _Switch("anthropic-google-cloud", GOOGLE),
    "MANTLE": _Switch("bedrock-mantle", AWS, "https://bedrock-mantle.{region}.api.aws/anthropic"),
    "VERTEX": _Switch("anthropic-vertex", GOOGLE),
}
_CLOUD_VARIABLES = (
    "CLAUDE_CODE_SKIP_*_AUTH",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "CLOUD_ML_REGION",
    "VERTEX_REGION_*",
    "ANTHROPIC_*_REGION*",
    "ANTHROPIC_*_PROJECT*",
    "ANTHROPIC_*_WORKSPACE_ID",
    "ANTHROPIC_*_LOCATION",
    "ANTHROPIC_BEDROCK_SERVICE_TIER",
    "ANTHROPIC_FOUNDRY_RESOURCE",
)
_AT_ANTHROPIC = ("anthropic", "claude-login")
_LOGIN_VARIABLES = (
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_CUSTOM_OAUTH_URL",
    "CLAUDE_CODE_API_KEY_FILE_DESCRIPTOR",
    "CLAUDE_CODE_OAUTH_TOKEN_FILE_DESCRIPTOR",
    "CLAUDE_CODE_GATEWAY_TOKEN_FILE_DESCRIPTOR",
)
_FALLBACK_LOGIN_VARIABLES = (
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_FEDERATION_RULE_ID",
)  # a key outranks these, and they a login
_LOGINS = ".claude/.credentials.json"
_USE_A_KEY = "Set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN, with ANTHROPIC_BASE_URL for a gateway"


class Claude(ProviderChoice):
    ignored_urls = ("ANTHROPIC_API_BASE",)

    def select(self) -> None:
        self.require_readable(self.files, r"CLAUDE_CODE_USE_(?!POWER|NATIVE)|ANTHROPIC_\w*BASE_URL")
        self.pass_variables(*(f"CLAUDE_CODE_USE_{name}" for name in (*_SWITCHES, "GATEWAY")))
        on = [name for name in _SWITCHES if self.is_on(f"CLAUDE_CODE_USE_{name}")]
        self._clouds = ["BEDROCK", "MANTLE"] if {"BEDROCK", "MANTLE"} <= set(on) else on[:1]
        self._chosen = [_SWITCHES[name].provider for name in self._clouds] or list(_AT_ANTHROPIC)
        for name in self._clouds:
            self.keyring.want(_SWITCHES[name].provider)
            self.providers.excluded.update(_AT_ANTHROPIC)
            self.pass_variables(*_CLOUD_VARIABLES)
            if self._is_behind_gateway(name):
                self.keyring.key_recipients.setdefault("anthropic", _SWITCHES[name].provider)

    def _is_behind_gateway(self, name: str) -> bool:
        """Whether a company gateway replaces the cloud's login. It takes the usual token, or none."""
        return self.is_on(f"CLAUDE_CODE_SKIP_{name}_AUTH")

    def locate(self) -> None:
        region = self.first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        resource = self.first("ANTHROPIC_FOUNDRY_RESOURCE")
        for provider, _, url in map(_SWITCHES.__getitem__, self._clouds):
            if self.providers.hosts(provider) or provider in self.keyring.unusable:
                continue
            if url and (resource or "{resource}" not in url):
                self.keyring.set_url(provider, url.format(region=region, resource=resource))
            if provider == "bedrock":
                self.environment.setdefault("AWS_REGION", region)
                listing = ("GET /inference-profiles", "GET /inference-profiles/*")
                self.providers.add_url(provider, f"https://bedrock.{region}.amazonaws.com", listing)
                if small := self.first("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"):
                    self.providers.add_url(provider, url.format(region=small))

    def add_keys(self) -> None:
        for name in filter(self._is_behind_gateway, self._clouds):
            self.keyring.add_variable(_SWITCHES[name].provider, "ANTHROPIC_AUTH_TOKEN")
            self.keyring.allow(_SWITCHES[name].provider)
        known = filter(self.keyring.knows, self._chosen)
        self.broker_header_variable("ANTHROPIC_CUSTOM_HEADERS", known, r"\r?\n", "\n")

    def verify(self) -> None:
        for name in self._clouds:
            self._require_cloud(name)
        if not self._clouds:
            self._require_anthropic()
        if get(self.logins.real.get(_LOGINS, {}), "mcpOAuth"):
            self.keyring.leave_out(mcp_logins_left_out(f"~/{_LOGINS}"))
        if self.first("CLAUDE_CODE_CLIENT_CERT"):
            reason = "The gateway shows no client certificate to a provider."
            self.keyring.leave_out(LeftOut("CLAUDE_CODE_CLIENT_CERT", reason))

    def _require_cloud(self, name: str) -> None:
        provider, cloud, _ = _SWITCHES[name]
        switch, known = f"CLAUDE_CODE_USE_{name}", self.providers.known[provider]
        has_key = any(map(self.variables.get, known.variables)) or self._is_behind_gateway(name)
        if provider in self.keyring.unusable:
            self.require(provider)
        elif provider in self.keyring.handed_in or self.is_handed_in(cloud):
            if provider not in self.keyring.placeholders:
                self.keyring.stop_brokering(provider)
        elif not has_key and not self.keyring.has_key(provider):
            self.stop(cloud_not_brokered(switch, cloud, "".join(known.variables[:1])))
        elif not self.providers.hosts(provider):
            reason = f"{switch} is set, but its host is not known."
            self.stop(LeftOut(switch, reason, advice=f"Set {known.url_variables[0]} in this shell."))

    def _require_anthropic(self) -> None:
        self.require("anthropic")
        is_configured = "anthropic" in self.providers.configured and self.keyring.has_key("anthropic")
        has_variable = self.first("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
        has_key = has_variable or is_configured or "anthropic" in self.keyring.handed_in
        others = _LOGIN_VARIABLES if has_key else _LOGIN_VARIABLES + _FALLBACK_LOGIN_VARIABLES
        self.refuse_login_variables(others, _USE_A_KEY + ", and unset {}.")
        is_signed_in = get(self.logins.real.get(_LOGINS, {}), "enterpriseGateway")
        forced_url = text_at(merged_settings(self.files), "forceLoginGatewayUrl")
        is_required = forced_url or self.is_on("CLAUDE_CODE_USE_GATEWAY")
        if (is_signed_in or is_required) and not (has_key and self.first("ANTHROPIC_BASE_URL")):
            reason = "A sign-in at your organization's gateway cannot be brokered."
            self.stop(LeftOut("the gateway sign-in", reason, advice=f"{_USE_A_KEY}."))
