"""Collects the person's keys as credentials, with the rules that let each reach its provider."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from containment.errors import ContainmentError
from containment.host.agents.catalog import find_program, known_providers
from containment.host.agents.secrets import may_hold_secret
from containment.host.agents.sources import Source, checked, from_command
from containment.host.provisions import Provisions
from containment.policy.credentials import Credential
from containment.policy.hatches import Kind
from containment.policy.hosts import WEB_PORTS, HostPattern, canonical_host
from containment.policy.policy import Policy
from containment.policy.profiles.accounts import Provider
from containment.policy.rules import Rule

PLACEHOLDER_END = "-containment-placeholder"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_EVERY_PATH = Provider().paths
_VERSION = re.compile(r"/(?:v\d\w*|\{prefix\})(?=/)")


class Keyring:
    """`variables` is the person's environment, with what their agent would add to it.

    `wanted` are the model providers that the agent can use, as in a profile.
    """

    def __init__(
        self, policy: Policy, variables: Mapping[str, str], origin: str, wanted: Sequence[str]
    ) -> None:
        self.provisions = Provisions()
        self.variables = variables
        self.secrets: set[str] = set()  # those seen so far, to keep out of copied files
        self.placeholders: dict[str, str] = {}  # one for each provider that has a key
        self.has_model = False
        self._policy = policy
        self._origin = origin
        self._providers = known_providers()
        self._models = [name for name, known in self._providers.items() if not known.needs_grant]
        self._wanted = [name for each in wanted for name in (self._models if each == "*" else [each])]
        self._models += self._wanted
        self._urls: dict[str, str] = {}  # where the person's settings moved a provider to
        self._paths_of: dict[str, str] = {}  # whose paths a provider without any takes
        self._own = {setting.name: setting for setting in policy.credentials}
        for name, setting in self._own.items():
            known = self._providers.get(name, Provider())
            self._providers[name] = replace(
                known,
                hosts=setting.hosts or known.hosts,
                headers=(setting.header,) if setting.header else known.headers,
                variables=setting.variables or known.variables or ((setting.env,) if setting.env else ()),
                needs_grant=known.needs_grant or setting.grant,
            )

        for name in set(self._wanted) - self._providers.keys():
            raise ContainmentError(
                f"The {origin} names the provider {name!r}, which is not known.",
                f"Describe it under [credentials.{name}] in your settings.",
            )

    def knows(self, name: str) -> bool:
        return name in self._providers

    def serves(self, host: HostPattern) -> bool:
        return any(host in provider.hosts for provider in self._providers.values())

    def point(self, name: str, url: str) -> bool:
        """Make `url` the one place of a provider, known or new. False if it is not fit for that."""
        try:
            parts = urlsplit(url)
            host = canonical_host(parts.hostname or "")
            port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        except (ValueError, KeyError, ContainmentError):
            return False
        if "@" in parts.netloc or may_hold_secret(parts.query) or parts.scheme not in ("http", "https"):
            return False
        hosts = tuple(
            HostPattern(each, ports=frozenset({port}))
            for each in (_LOOPBACK if host in _LOOPBACK else [host])
        )
        known = self._providers.get(name, Provider())
        self._providers[name] = replace(known, hosts=hosts, headers=_KEY_HEADERS)
        self._urls[name] = url
        return True

    def bind(self, name: str, paths_of: str) -> None:
        """Hold a provider that has no paths of its own to those of another."""
        if paths_of and not self.knows(paths_of):
            raise ContainmentError(
                f"The {self._origin} takes paths from {paths_of!r}, which is not a known provider.",
                'Name a built-in one, such as "openai", or "compatible" for all the usual model paths.',
            )
        if paths_of:
            self._paths_of[name] = paths_of

    def refuses_tool(self, tool: str) -> bool:
        """Whether the gateway would refuse one of a provider's own tools. If so, the person is told."""
        if is_refused := self._policy.judge_indirect and tool not in self._policy.provider_tools:
            notice = (
                f"The provider's tool {tool} is off, since it can reach any host. "
                f"To allow it: containment config add network.provider_tools {tool}"
            )
            self.provisions.add(Provisions(notices=[notice]))
        return is_refused

    def _own_paths(self, name: str) -> tuple[str, ...]:
        own = self._own.get(name.lower())  # an agent's settings may name a provider in any case
        return own.paths if own else ()

    def _paths(self, name: str) -> tuple[str, ...]:
        """The person's own add to a provider's list. With no such list, they are all there is."""
        paths, own = self._providers[name].paths, self._own_paths(name)
        if is_borrowed := paths == _EVERY_PATH and name in self._paths_of:
            paths = self._providers[self._paths_of[name]].paths
        if own and paths == _EVERY_PATH:
            return own
        if name in self._urls:
            return _moved_below(urlsplit(self._urls[name]).path.rstrip("/"), paths) + own
        return (_moved_below("/{prefix}", paths) if is_borrowed else paths) + own

    def follow_url_variables(self) -> None:
        for name in self._wanted:
            variable = next(filter(self.variables.get, self._providers[name].url_variables), None)
            if variable is None:
                continue
            if self.point(name, self.variables[variable]):
                self.provisions.environment[variable] = self.variables[variable]
                self.open(name)
            else:
                self.forget(name, f"{variable} is not a plain http or https URL")

    def forget(self, name: str, why: str) -> None:
        """A key that is meant for somewhere else must not go to the provider's usual host."""
        self._providers[name] = replace(self._providers.get(name, Provider()), hosts=())
        self.provisions.notices.append(f"{why}, so {name} is left out.")

    def open(self, name: str, *, model: bool = True) -> None:
        """Allow a provider's hosts. Levels without downloads reach the model and nothing else."""
        hosts = self._providers[name].hosts
        self.has_model |= model and bool(hosts)
        ruled = [*self._policy.limited, *(rule.pattern for rule in self._policy.rules)]
        for host in hosts if model or self._policy.downloads else ():
            if host.host in _LOOPBACK:
                port = min(host.ports or WEB_PORTS)
                grant = f"{Kind.HOST_PORT}={port}"
                if model:
                    self.provisions.add(Provisions(grants=[grant], model_ports=[port]))
                elif not any(each.partition("@")[0] == grant for each in self._policy.grants):
                    # A tool server on the host acts with the person's own powers.
                    notice = f"{name} runs on the host, out of reach. To open it, add: --grant {grant}"
                    self.provisions.add(Provisions(notices=[notice]))
            elif model or not any(pattern.matches_host(host.host) for pattern in ruled):
                # The person's own rule for a tool server stands alone, so that it can limit methods.
                vouched = name in self._urls or (name in self._own and bool(self._own[name].hosts))
                rule = Rule(host, True, self._origin, vouched=vouched, is_for_model=model)
                self.provisions.add(Provisions(rules=[rule]))

    def add(
        self, name: str, label: str, secret: str | Source, *, header: str = "", model: bool = True
    ) -> str:
        """Broker a secret for the provider `name`, and return its placeholder.

        That does not depend on the secret, so files that were written at a first start stay right. A variable
        that several providers read has one.
        """
        provider = self._providers[name]
        placeholder = self.provisions.environment.get(label) or (
            f"{provider.prefix}{zlib.crc32(f'{name} {label}'.encode()):08x}{PLACEHOLDER_END}"
        )
        if isinstance(secret, str):
            self.secrets.add(secret)
        if not provider.hosts:
            return placeholder
        self.placeholders.setdefault(name, placeholder)
        if not provider.needs_grant:
            self.open(name, model=model)
        credential = Credential(
            name,
            placeholder,
            (lambda: checked(secret, label)) if isinstance(secret, str) else secret,
            provider.hosts,
            (header.lower(),) if header else provider.headers,
            self._paths(name),
            plain_http=self._urls.get(name, "").lower().startswith("http:"),
            needs_grant=provider.needs_grant,
            is_for_model=model and not provider.needs_grant,
            own_paths=self._own_paths(name),
        )
        self.provisions.add(Provisions(credentials=[credential]))
        return placeholder

    def add_variable(self, name: str, variable: str, *, header: str = "", model: bool = True) -> None:
        if variable not in self._policy.environment and (secret := self.variables.get(variable)):
            self.provisions.environment[variable] = self.add(
                name, variable, secret, header=header, model=model
            )

    def add_source(self, name: str, label: str, source: str | Source, variables: Iterable[str] = ()) -> None:
        placeholder = self.add(name, label, source, model=name in self._models)
        for variable in variables or self._providers[name].variables[:1]:
            self.provisions.environment[variable] = placeholder

    def add_keys(self) -> None:
        """From the person's `[credentials]`, or else from the environment."""
        hatches = [
            name for name, each in self._providers.items() if each.needs_grant or name not in self._models
        ]
        for name in dict.fromkeys([*self._wanted, *hatches]):
            provider, own = self._providers[name], self._own.get(name)
            if provider.needs_grant and Kind.CREDENTIAL not in self._policy.hatches:
                continue
            if any(variable in self._policy.environment for variable in provider.variables):
                self._step_aside(name)
            elif own and (own.command or own.env):
                source = from_command(own.command) if own.command else self.variables.get(own.env or "")
                if not provider.hosts:
                    raise ContainmentError(
                        f"[credentials.{name}] names no hosts.",
                        'Add them, as in: hosts = ["api.example.com"]',
                    )
                if source:
                    self.add_source(name, "settings", source, own.variables)
                else:
                    self.provisions.notices.append(
                        f"{own.env} is not set, so the credential {name} is left out."
                    )
            elif name in self._models:
                for variable in provider.variables:
                    self.add_variable(name, variable)
            elif variable := next(filter(self.variables.get, provider.variables), ""):
                self.add_source(name, variable, self.variables[variable])
            elif provider.command and find_program(provider.command[0]):
                self.add_source(name, "command", from_command(provider.command))

    def _step_aside(self, name: str) -> None:
        """The person put a real key inside with --env, which a broker on its hosts would refuse."""
        hosts = set(self._providers[name].hosts)
        if name in self._models:
            self.open(name)
        self.provisions.credentials = [
            each for each in self.provisions.credentials if hosts.isdisjoint(each.hosts)
        ]
        for other, provider in self._providers.items():
            if not hosts.isdisjoint(provider.hosts):
                self._providers[other] = replace(provider, hosts=())


def _moved_below(base: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """A provider's paths under a base URL's path.

    Clients differ on what a base URL stands for: the host, all before the version (`/v1`), the version too,
    or as much of the path as it ends with.
    """
    if paths == _EVERY_PATH:
        return base or "/", f"{base}/*"
    moved: list[str] = []
    for entry in paths:
        path = entry.rpartition(" ")[2]
        method, version = entry.removesuffix(path), _VERSION.search(path)
        cuts = [it.start() for it in re.finditer("/|$", path) if base.endswith(path[: it.start()])]
        moved += (method + base + path[cut:] for cut in (*cuts, *(version.span() if version else ())))
    return tuple(dict.fromkeys(moved))
