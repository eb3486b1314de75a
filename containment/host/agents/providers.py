"""Tracks the hosts and paths of each provider for one session."""

from dataclasses import replace

from containment.host.agents.catalog import known_providers
from containment.host.agents.sites import EVERY_PATH, Site, joined, moved_below, site_at, unique
from containment.policy.hosts import HostPattern
from containment.policy.policy import CredentialSetting
from containment.policy.profiles.accounts import Provider, Words

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


class Providers:
    """The built-in providers, as the person's settings move them and add to them."""

    def __init__(self, settings: tuple[CredentialSetting, ...]) -> None:
        built_in = known_providers()
        self.known = {name: each for name, each in built_in.items() if not each.on_choice}
        self.on_choice = {name: each for name, each in built_in.items() if each.on_choice}
        self.configured = {setting.name: setting for setting in settings}
        self.models = [name for name, known in self.known.items() if not known.needs_grant]
        self.excluded: set[str] = set()  # no key of theirs goes anywhere
        self._urls: dict[str, str] = {}  # where the person's settings moved a provider to
        self._more: dict[str, list[Site]] = {}  # its further sites
        self._paths_of: dict[str, str] = {}  # whose paths a provider without any takes
        for name in self.configured:
            self.define(name, self.known.get(name, Provider()))

    def define(self, name: str, provider: Provider) -> None:
        """Define or replace a provider. What the person's `[credentials]` say about it takes precedence."""
        if own := self.configured.get(name):
            provider = replace(
                provider,
                hosts=own.hosts or provider.hosts,
                headers=(own.header,) if own.header else provider.headers,
                variables=own.variables or provider.variables or ((own.env,) if own.env else ()),
                needs_grant=provider.needs_grant or own.grant,
            )
        self.known[name] = provider

    def has_own_hosts(self, name: str) -> bool:
        return name in self.configured and bool(self.configured[name].hosts)

    def serves(self, host: HostPattern) -> bool:
        return any(host in provider.hosts for provider in self.known.values())

    def is_moved(self, name: str) -> bool:
        return name in self._urls

    def set_url(self, name: str, url: str) -> bool:
        """Replace a provider's usual host with `url`. False if the URL is invalid, or holds a secret."""
        if is_fit := site_at(url, ()) is not None:
            known = self.known.get(name, Provider())
            self.known[name] = replace(known, headers=unique(KEY_HEADERS + known.headers))
            self._urls[name] = url
        return is_fit

    def reset_url(self, name: str) -> None:
        self._urls.pop(name, None)

    def add_url(self, name: str, url: str, paths: Words = (), *, vouched: bool = True) -> bool:
        """Give a provider one more site. Without `paths`, its key goes with the usual model calls there."""
        if site := site_at(url, paths or self.known["compatible"].paths, vouched=vouched):
            self._more.setdefault(name, []).append(site)
        return site is not None

    def clear_hosts(self, name: str) -> None:
        """Leave a provider with no host, until it is given a URL."""
        self.known[name] = replace(self.known.get(name, Provider()), hosts=())
        self._urls.pop(name, None)
        self._more.pop(name, None)

    def borrow_paths(self, name: str, paths_of: str) -> None:
        """Limit a provider that has no list of paths to those of another, and to the usual key headers."""
        self._paths_of[name] = paths_of
        if (known := self.known.get(name)) and not known.variables and known.paths == EVERY_PATH:
            self.define(name, replace(known, headers=KEY_HEADERS))

    def own_paths(self, name: str) -> Words:
        own = self.configured.get(name.lower())  # an agent's settings may name a provider in any case
        return own.paths if own else ()

    def sites(self, name: str) -> list[Site]:
        """Where a provider's key may go. The person's paths extend its list, or make up one it lacks."""
        if name in self.excluded:
            return []
        known, own = self.known[name], self.own_paths(name)
        paths = known.paths
        if is_borrowed := paths == EVERY_PATH and name in self._paths_of:
            paths = self.known[self._paths_of[name]].paths
        if not (name in self._urls and (first := site_at(self._urls[name], paths))):
            moved = moved_below("/{prefix}", paths) if is_borrowed else paths
            first = Site(known.hosts, moved, vouched=self.has_own_hosts(name))
        if own and paths == EVERY_PATH:
            first = first._replace(paths=())
        sites = joined(site for site in (first, *self._more.get(name, ())) if site.hosts)
        return [site._replace(paths=site.paths + own) for site in sites]

    def hosts(self, name: str) -> list[HostPattern]:
        return [host for site in self.sites(name) for host in site.hosts]
