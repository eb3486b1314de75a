"""Allows the hosts, and brokers the keys, of the providers and MCP servers in an agent's settings."""

import re
from collections.abc import Sequence
from pathlib import Path

from containment.host.agents.documents import Document, KeyPath, get, key_path, put, remove, table_at, text_at
from containment.host.agents.keyring import Keyring
from containment.host.agents.redaction import is_secret_name, may_hold_secret
from containment.host.agents.secret_sources import from_command
from containment.policy.credentials import is_credential_header
from containment.policy.profiles.accounts import EndpointSpec

HELPER_LIFETIME = 300  # seconds; a key command may print keys that expire

# {file:PATH}, {env:NAME}, ${NAME}, ${NAME:-default} and $NAME
REFERENCE = re.compile(r"\{file:([^}]+)\}|\{env:(\w+)\}|\$\{(\w+)(?::-([^}]*))?\}|\$([A-Z_][A-Z0-9_]*)")


def referenced_file(name: str, folder: Path) -> Path:
    return Path.home() / name[2:] if name.startswith("~/") else folder / name


def expand(text: str, keyring: Keyring, folder: Path) -> str:
    def value(match: re.Match[str]) -> str:
        if not match[1]:
            return keyring.variables.get(match[2] or match[3] or match[5]) or match[4] or ""
        try:
            return referenced_file(match[1], folder).read_text(errors="replace").strip()
        except OSError:
            return ""

    return REFERENCE.sub(value, text)


def _refers_to_secret(text: str) -> bool:
    """Whether a URL takes in a secret-named variable or file. A whole URL is judged by its value."""
    names = (
        Path(match[1]).stem if match[1] else match[2] or match[3] or match[5]
        for match in REFERENCE.finditer(text)
    )
    return not REFERENCE.fullmatch(text) and any(map(is_secret_name, names))


def provider_name(endpoint: EndpointSpec, where: KeyPath) -> str:
    """The keyring's name for a server. An MCP server's is its whole key path, since scopes reuse names."""
    return endpoint.provider or ".".join(where[-1:] if endpoint.model else where)


def locate(endpoint: EndpointSpec, name: str, table: Document, keyring: Keyring, folder: Path) -> bool:
    """Give the keyring the URL in one server's table. False if that URL is invalid, or holds a secret."""
    keyring.borrow_paths(name, endpoint.paths_of)
    dotted = next((dotted for dotted in endpoint.url if text_at(table, dotted)), None)
    if dotted is None:
        return True
    url = expand(text_at(table, dotted), keyring, folder)
    # A model gateway's path often holds an account's id, where a tool server's holds the key itself.
    is_secret = _refers_to_secret(text_at(table, dotted)) or (may_hold_secret(url) and not endpoint.model)
    if is_secret or not keyring.set_url(name, url):
        keyring.reject_url(name, f"The `{dotted}` of {name}")
        remove(table, key_path(dotted))
        return False
    put(table, key_path(dotted), url)
    if is_enabled(table):
        keyring.allow(name, model=endpoint.model)
    return True


def is_enabled(table: Document) -> bool:
    return table.get("enabled") is not False


def broker(endpoint: EndpointSpec, name: str, table: Document, keyring: Keyring, folder: Path) -> None:
    """Replace the keys in one server's table with placeholders."""
    if not keyring.knows(name) or not is_enabled(table):
        return
    name, model = keyring.key_recipients.get(name, name), endpoint.model
    for tool, settings in endpoint.without_tool.items():
        if keyring.refuses_tool(tool):
            for dotted, value in settings.items():
                put(table, key_path(dotted), value)
    if written := text_at(table, endpoint.key):
        remove(table, key_path(endpoint.key))
        if key := expand(written, keyring, folder):
            put(table, key_path(endpoint.key), keyring.add(name, endpoint.key, key, model=model))
    if variable := text_at(table, endpoint.key_variable):
        keyring.add_variable(name, variable, model=model)
    if line := text_at(table, endpoint.key_command):
        source = from_command(["/bin/sh", "-c", line], HELPER_LIFETIME)
        put(table, key_path(endpoint.key_command), f"echo {keyring.add(name, endpoint.key_command, source)}")
    for header, variable in table_at(table, endpoint.header_variables).items():
        keyring.add_variable(name, str(variable), header=header, model=model)
    broker_headers(name, table_at(table, endpoint.headers), keyring, folder, model=model)


def broker_headers(
    name: str, headers: Document, keyring: Keyring, folder: Path, *, model: bool = True
) -> None:
    for header, written in list(headers.items()):
        value = expand(str(written), keyring, folder)
        if value != written or is_secret_header(header, value):
            if inside := brokered_header([name], header, value, keyring, model=model):
                headers[header] = inside
            else:
                del headers[header]


def is_secret_header(header: str, value: str) -> bool:
    return is_secret_name(header) or is_credential_header(header.lower()) or may_hold_secret(value)


def brokered_header(
    names: Sequence[str], header: str, value: str, keyring: Keyring, *, model: bool = True
) -> str:
    """Broker a header's value, with one placeholder for all of `names`. Returns its value inside, if any."""
    scheme = match[0] if (match := re.match(r"(?i)(bearer|token) ", value)) else ""
    secret, placeholder = value.removeprefix(scheme), ""
    for name in names if secret else ():
        placeholder = keyring.add(name, header, secret, header=header, model=model, placeholder=placeholder)
    return placeholder and scheme + placeholder


def program_of(endpoint: EndpointSpec, table: Document) -> str:
    command = get(table, endpoint.program) if is_enabled(table) else None
    first = command[0] if isinstance(command, list) and command else command
    return first if isinstance(first, str) else ""
