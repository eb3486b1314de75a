"""Provides Maven's settings: the machine's merged into the person's, with placeholders for their logins."""

import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

from containment.host import certificates, overrides
from containment.host.agents.redaction import WITHHELD
from containment.host.toolchains import jvm_settings, maven_passwords
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint
from containment.host.toolchains.jdks import PROXY, is_jdk
from containment.policy.plan import Mount

_SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"
_ORDINARY_HEADERS = r"(?i)user-agent|accept.*|content-.*|cache-.*|pragma"
_LISTS = ("servers", "mirrors", "profiles", "activeProfiles", "pluginGroups", "repositories")


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _identity(entry: Element) -> str:
    return _text(entry, "id") or (entry.text or "").strip()


def _add(parent: Element, tag: str, **children: str) -> Element:
    element = SubElement(parent, tag)
    for name, text in children.items():
        SubElement(element, name).text = text
    return element


def _section(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return SubElement(parent, tag) if found is None else found


def _remove(parent: Element, *tags: str) -> None:
    parent[:] = [child for child in parent if child.tag not in tags]


class Maven:
    """The person's Maven settings and toolchains. `install` is the folder of the Maven that they run."""

    def __init__(self, context: ToolContext, install: Path | None) -> None:
        self._context, self._install = context, install
        self._folder = Path.home() / ".m2"
        self._is_whole = True
        self._settings = self._read(self._folder / "settings.xml")
        self._toolchains = self._read(self._folder / "toolchains.xml")
        if install:
            self._merge(install / "conf/settings.xml")
            self._toolchains.extend(self._read(install / "conf/toolchains.xml"))
        named = self._expanded(_text(self._settings, "localRepository"))
        self.repository = Path(named) if named else self._folder / "repository"

    def _read(self, file: Path) -> Element:
        """Parse an XML file, dropping comments, attributes and namespaces. Empty if missing or broken."""
        content = self._context.content(file)
        try:
            root = fromstring(content) if content.strip() else Element(file.stem)
            tostring(root)  # what is nested too deep to be written back counts as broken
        except (ParseError, ValueError, LookupError, RecursionError) as error:
            line = error.position[0] if isinstance(error, ParseError) else 1
            reason = f"It is not well-formed XML, in line {line}."
            self._context.leave_out(str(file), reason, "Correct that line.")
            self._is_whole = self._is_whole and file.stem != "settings"
            return Element(file.stem)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib.clear()
        return root

    def _merge(self, file: Path) -> None:
        machines = self._read(file)
        for section in machines:
            if (own := self._settings.find(section.tag)) is None:
                self._settings.append(section)
            elif section.tag in _LISTS:
                taken = set(map(_identity, own))
                own.extend([entry for entry in section if _identity(entry) not in taken])
        real = Path(os.path.realpath(file))
        has_logins = any(machines.find(path) is not None for path in (".//server", ".//proxy"))
        if has_logins and not real.is_relative_to("/etc") and certificates.can_override(self._context.policy):
            empty = overrides.store({file.name: b"<settings/>\n"}) / file.name
            self._context.provisions.overrides.append(
                Mount(empty, real, origin="merged into Maven's settings")
            )

    def _expanded(self, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            name = reference[1]
            if name.startswith("env."):
                return os.environ.get(name[4:], reference[0])
            properties = {it.tag: it.text or "" for it in self._settings.iterfind("profiles/*/properties/*")}
            return (properties | {"user.home": str(Path.home())}).get(name, reference[0]).strip()

        return re.sub(r"\$\{([\w.-]+)\}", value, text)

    def jdks(self) -> list[Path]:
        homes = (self._expanded((it.text or "").strip()) for it in self._toolchains.iter("jdkHome"))
        return [Path(home) for home in homes if os.path.isabs(home) and is_jdk(Path(home))]

    def allow_default(self) -> None:
        """Allow Maven Central, unless a mirror replaces it, or may do so in a file that cannot be read."""
        mirrored = {it.strip() for of in self._settings.iter("mirrorOf") for it in (of.text or "").split(",")}
        is_mirrored = "!central" not in mirrored and not mirrored.isdisjoint({"*", "external:*", "central"})
        if self._install and self._is_whole and not is_mirrored:
            jars = self._install.glob("lib/maven-model-builder*.jar")
            jvm_settings.allow_defaults(self._context, "Maven", dict.fromkeys(jars, _SUPER_POM))

    def provide(self) -> None:
        settings, found = self._settings, self._context.provisions
        named_by_logins = self._properties_of_logins()
        places = self._allow_repositories()
        servers = _section(settings, "servers")
        for name, endpoints in places.items():  # a login in a URL becomes a server's
            if endpoints[0].login and name not in map(_identity, servers):
                user, password = jvm_settings.login_of(endpoints[0])
                _add(servers, "server", id=name, username=user, password=password)
        servers[:] = [server for server in servers if self._broker(server, places.get(_identity(server), []))]
        if settings.find("proxies/proxy") is not None:
            jvm_settings.report_proxy(self._context, "Maven's settings")
        _remove(settings, "localRepository", "proxies")
        for home in self._toolchains.iter("jdkHome"):
            home.text = self._expanded(home.text or "")
        self._withhold_secrets(named_by_logins)
        proxies = SubElement(settings, "proxies")
        for scheme in ("http", "https"):
            host, port = PROXY[f"{scheme}.proxyHost"], PROXY[f"{scheme}.proxyPort"]
            proxy = _add(proxies, "proxy", id=f"containment-{scheme}", protocol=scheme, host=host, port=port)
            SubElement(proxy, "nonProxyHosts").text = "localhost|127.*"
        found.home_files[".m2/settings.xml"] = _written(settings)
        if len(self._toolchains) and not self._context.policy.image:
            found.home_files[".m2/toolchains.xml"] = _written(self._toolchains)

    def _allow_repositories(self) -> dict[str, list[HttpEndpoint]]:
        """Allow the repositories and mirrors in the settings. Returns their endpoints by id."""
        places: dict[str, list[HttpEndpoint]] = {}
        for entry in self._settings.iter():
            url = entry.find("url") if entry.tag in ("mirror", "repository", "pluginRepository") else None
            if url is not None and _text(entry, "blocked") != "true":
                named = self._expanded((url.text or "").strip())
                url.text, endpoint = jvm_settings.allow(self._context, "Maven", named)
                places.setdefault(_identity(entry), []).extend(filter(None, [endpoint]))
        return {name: endpoints for name, endpoints in places.items() if endpoints}

    def _broker(self, server: Element, places: list[HttpEndpoint]) -> bool:
        """Replace a server's login with placeholders. False if the server has to stay out."""
        what = f"Maven's login for {_identity(server)}"
        if not places:
            advice = "To download with it, add a repository with that id to a profile in settings.xml."
            reason = "Your settings do not say where that is, and a project may not."
            self._context.leave_out(what, reason, advice)
            return False
        user, password = (self._expanded(_text(server, tag)) for tag in ("username", "password"))
        try:
            password = self._decrypted(password)
        except ValueError:
            reason = "Its password cannot be decrypted with the master password in settings-security.xml."
            self._context.leave_out(what, reason, "Give the password as ${env.NAME} instead.")
            return False
        _remove(server, "username", "password", "privateKey", "passphrase")
        if user or password:
            login = jvm_settings.broker_login(self._context, "Maven", places, user, password)
            SubElement(server, "username").text, SubElement(server, "password").text = login
        for header in (*server.iterfind(".//httpHeaders/*"), *server.iterfind(".//headers/*")):
            name, value = _text(header, "name"), self._expanded(_text(header, "value"))
            if name and value and not re.fullmatch(_ORDINARY_HEADERS, name):
                stand_in = jvm_settings.broker_header(self._context, "Maven", places, name, value)
                _section(header, "value").text = stand_in
        return True

    def _decrypted(self, password: str) -> str:
        file = self._folder / "settings-security.xml"
        if not maven_passwords.is_encrypted(password) or not file.exists():
            return password
        security = self._read(file)
        if moved := _text(security, "relocation"):
            security = self._read(Path(moved))
        master = maven_passwords.decrypted(_text(security, "master"), maven_passwords.MASTER_KEY)
        return maven_passwords.decrypted(password, master)

    def _properties_of_logins(self) -> set[str]:
        parts = (it for tag in ("password", "passphrase", "value") for it in self._settings.iter(tag))
        return {name for part in parts for name in re.findall(r"\$\{([\w.-]+)\}", part.text or "")}

    def _withhold_secrets(self, properties: set[str]) -> None:
        """Redact these `properties`, and the secrets that are not brokered, such as a key's passphrase."""
        names = []
        for element in (*self._settings.iter(), *self._toolchains.iter()):
            value = (element.text or "").strip()
            is_place = element.tag in ("id", "jdkHome", "url") and not re.search("[@?]", value)
            is_harmless = is_place or value.endswith("-placeholder")
            if element.tag in properties or (not is_harmless and jvm_settings.is_secret(element.tag, value)):
                element.text = WITHHELD
                names.append(element.tag)
        if names:
            what = f"{', '.join(dict.fromkeys(names))} in Maven's settings"
            advice = "Give it as ${env.NAME}, and pass that in with --env NAME."
            self._context.leave_out(what, "It looks like a secret.", advice)


def _written(root: Element) -> bytes:
    return tostring(root, encoding="unicode").encode(errors="replace") + b"\n"
