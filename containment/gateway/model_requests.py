"""Finds what a model request asks its provider to contact: named hosts, and tools that can reach any host.

One walk serves the formats of Anthropic, OpenAI, Gemini, Bedrock and OpenRouter, and the wrappers and batches
around them. It goes by field names, so prose is never searched. An unknown tool counts as reaching any host.
"""

import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from containment.errors import ContainmentError
from containment.gateway.limits import MODEL_BODY_BYTES, MODEL_BODY_CONTACTS, MODEL_BODY_VALUES
from containment.gateway.messages import parse_authority
from containment.policy.hosts import Target
from containment.policy.urlpaths import loosest_reading, normalise_path

MCP_SERVER, FILE, WEB_SEARCH, WEB_FETCH = "MCP server", "file by URL", "web_search", "web_fetch"

Table = dict[str, Any]

# Names of fields are in lower case and without underscores here, since Gemini takes two spellings.
# In these the caller chooses the names: a tool's arguments and results, schemas and labels.
_FREE_FORM = re.compile(
    r".*(?:schema|metadata).*|parameters|functiondeclarations|inputexamples|args|arguments|action|results|"
    r"headers|labels|toolchoice|logitbias"
)
_ADDRESS = re.compile(r".*ur[il]s?|apibase")
_CITATIONS = ("citations", "annotations", "urlcitation")
_SEARCH_RESULTS = ("web_search_result", "web_fetch_result")
_MCP_FIELDS = ("mcpservers", "serverurl", "streamablehttptransport")
# Fields that turn a tool on, or bring in something stored with the provider that may hold one.
_SWITCHES = {
    **dict.fromkeys(("websearchoptions", "searchparameters", "enablesearch", "websearch"), WEB_SEARCH),
    **dict.fromkeys(("googlesearch", "googlesearchretrieval", "enterprisewebsearch"), WEB_SEARCH),
    "urlcontext": WEB_FETCH,
    "googlemaps": "google_maps",
    **dict.fromkeys(("connectorid", "tunnelid"), "connector"),
    **dict.fromkeys(("preset", "cachedcontent"), "stored_prompt"),
    **dict.fromkeys(("inputfileid", "inputfiles"), "batch_file"),
}
# Tools that the client runs, or that the provider runs with no network. The hosts of some are found apart.
_CLOSED_TOOLS = re.compile(
    r"function|custom|namespace|tool_search(?:_tool_\w+)?|bash|text_editor|computer(?:_use|_toolset)?|memory|"
    r"(?:local_)?shell|apply_patch|code_execution|code_interpreter|programmatic_tool_calling|file_search|"
    r"image_generation|advisor|datetime|mcp|mcp_toolset"
)
_CLOSED_GEMINI_TOOLS = ("functiondeclarations", "codeexecution", "computeruse", "filesearch", "mcpservers")
_CLOSED_BEDROCK_TOOLS = ("toolspec", "cachepoint")
_CLOSED_PLUGINS = ("file-parser", "response-healing", "context-compression", "auto-router", "moderation")
_TOOL_DECORATION = re.compile(r"^openrouter:|_preview|_\d{8}$|_\d{4}_\d\d_\d\d$")
_SEARCHING_MODEL = re.compile(r":online|(?<![a-z])(?:search|deep-research|sonar|compound)(?![a-z])", re.I)
# No login, backslash or space: parsers disagree on which host such a URL names.
_PLAIN_URL = re.compile(r"(https?)://([\w.:\[\]-]+)(/[^?#]*)?(?:[?#].*)?", re.ASCII | re.I | re.DOTALL)
_NOT_REMOTE = re.compile(r"data:|files/[\w-]+\Z|\Z", re.I)
_STARTS_AS_URL = re.compile(r"[\0- ]*+(?:[a-z][a-z0-9+.\t\r\n-]{0,30}:)", re.I)


class Unreadable(Exception):
    """The request cannot be checked. The text says why, as a clause, and never quotes the request."""


class Contact(NamedTuple):
    """A host, or a tool with network access, that the provider is asked to use."""

    what: str
    target: Target | None = None  # None: `what` is a tool that can reach any host
    path: str | None = None  # where the provider only downloads this


def contacts_at(path: str) -> list[Contact]:
    """The contacts that a path implies: Codex's search, or a searching model in Gemini's format."""
    path = loosest_reading(path)
    model = re.search(r":\w+\Z", path) and path.partition("/models/")[2]
    searches = path.endswith("/alpha/search") or _SEARCHING_MODEL.search(model or "")
    return [_tool(WEB_SEARCH)] if searches else []


def json_text(body: bytes, encoding: str) -> bytes:
    """The body inflated, if it is small enough to be parsed."""
    body = _inflated(body, encoding)
    if sum(map(body.count, (b",", b"[", b"{"))) > MODEL_BODY_VALUES:
        raise Unreadable(f"it has over {MODEL_BODY_VALUES:,} commas and brackets")
    return body


def contacts_in(body: bytes, encoding: str = "") -> list[Contact]:
    body = json_text(body, encoding)
    found: dict[Contact, None] = {}
    try:
        # An object stays a tuple of pairs until it is looked at, so that a repeated key is seen.
        for contact in _walk(json.loads(body.decode(), object_pairs_hook=tuple), "", ""):
            found[contact] = None
            if len(found) > MODEL_BODY_CONTACTS:
                raise Unreadable(f"it names over {MODEL_BODY_CONTACTS:,} URLs and tools")
    except (ValueError, RecursionError):
        raise Unreadable("it is not JSON in UTF-8, or is nested too deeply") from None
    return list(found)


def _inflated(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise Unreadable("it is compressed, and not with gzip or deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = inflater.decompress(body, MODEL_BODY_BYTES)
    except zlib.error:
        raise Unreadable("its compressed data is damaged") from None
    if not inflater.eof or inflater.unused_data:
        raise Unreadable(f"it is not one compressed stream of at most {MODEL_BODY_BYTES >> 20} MiB")
    return body


def _table(value: Any) -> Table:
    if not isinstance(value, tuple):
        return {}
    table = {key.casefold().replace("_", ""): item for key, item in value}
    if len(table) < len(value):
        raise Unreadable("it has a key twice, which servers read in different ways")
    return table


def _walk(value: Any, field: str, outer: str) -> Iterator[Contact]:
    """The contacts in a JSON value. `field` is the key that it stands under, and `outer` the key above."""
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, field, outer)
    elif isinstance(value, str):
        yield from _in_text_field(value, field, outer)
    elif table := _table(value):
        if field == "tools":
            yield from _in_tool(table)
        elif field == "plugins" and table.get("enabled") is not False:
            if (name := table.get("id")) not in _CLOSED_PLUGINS:
                yield _tool(WEB_SEARCH if name == "web" else name)
        elif field == "networkpolicy" and table.get("type") != "disabled":
            yield from _domains(table, "shell_network")
        elif field == "prompt" and "id" in table:
            yield _tool("stored_prompt")
        elif field == "inputconfig" and "filename" in table:
            yield _tool("batch_file")
        for name, item in table.items():
            if item is None or item is False or _is_data(name, table, field):
                continue
            is_off = name == "searchparameters" and _table(item).get("mode") == "off"
            if name in _SWITCHES and not is_off:
                yield _tool(_SWITCHES[name])
            yield from _walk(item, name, field)


def _is_data(name: str, table: Table, field: str) -> bool:
    """Whether the provider passes a field to the model without acting on it. Only its place can tell."""
    kind = table.get("type") if field == "content" else None
    if name == "input":
        return field == "tooluse" or kind in ("tool_use", "server_tool_use", "mcp_tool_use", "tool-call")
    if name == "response":
        return field in ("functionresponse", "toolresponse")
    if name == "url":
        return field in _CITATIONS or kind in _SEARCH_RESULTS
    return bool(_FREE_FORM.fullmatch(name))


def _in_text_field(text: str, field: str, outer: str) -> Iterator[Contact]:
    if field in ("model", "models", "fallbacks") or outer == "fallbacks":  # or a table of them, by model
        if _SEARCHING_MODEL.search(text):
            yield _tool(WEB_SEARCH)
        if "@preset/" in text:
            yield _tool("stored_prompt")
    if field in ("tools", "plugins"):
        yield _tool(text)
    elif _is_address(text, field, outer) and not _NOT_REMOTE.match(text):
        yield _at(text, is_server=field in _MCP_FIELDS or outer in _MCP_FIELDS)


def _is_address(text: str, field: str, outer: str) -> bool:
    is_data = field == "data" and outer in ("inputaudio", "content")
    if is_data or field in ("filedata", "image", "images", "video"):
        return bool(_STARTS_AS_URL.match(text))  # base64 as a rule, but some providers take a URL there too
    return bool(_ADDRESS.fullmatch(field))


def _at(url: str, *, is_server: bool) -> Contact:
    if not (parts := _PLAIN_URL.fullmatch(url)):
        raise Unreadable("it has a URL that is not http or https, or does not name one plain host")
    target = _target(parts[2], 443 if parts[1].lower() == "https" else 80)
    path = None if is_server else normalise_path(parts[3] or "/")
    return Contact(MCP_SERVER if is_server else FILE, target, path)


def _target(authority: str, port: int) -> Target:
    try:
        return parse_authority(authority, port)
    except ContainmentError:
        raise Unreadable("it has a URL or domain that does not name one plain host") from None


def _in_tool(tool: Table) -> Iterator[Contact]:
    if (kind := tool.get("type")) is None:
        if "name" not in tool:  # Gemini's and Bedrock's, where each field is a tool
            others = tool.keys() - {"type", *_CLOSED_GEMINI_TOOLS, *_CLOSED_BEDROCK_TOOLS, *_SWITCHES}
            yield from (_tool(name) for name in sorted(others) if tool[name] is not None)
        return
    name = _TOOL_DECORATION.sub("", kind) if isinstance(kind, str) else ""
    if name == WEB_FETCH and kind.startswith("web_fetch_2"):  # Anthropic's, which keeps to its list
        yield from _domains(tool, WEB_FETCH)
    elif not _CLOSED_TOOLS.fullmatch(name):
        yield _tool(name)
    elif isinstance(tool.get("container"), str) or "containerid" in _table(tool.get("environment")):
        yield _tool("shell_network")  # a container that exists already may have a network


def _domains(table: Table, tool: str) -> Iterator[Contact]:
    """The contacts of a tool with `allowed_domains`: each domain and its subdomains, or else any host."""
    domains = table.get("alloweddomains")
    if not isinstance(domains, list) or not domains:
        yield _tool(tool)
        return
    for domain in domains:
        host, port = _target(domain.partition("/")[0] if isinstance(domain, str) else "", 443)
        yield Contact(tool, Target(host, port))
        yield Contact(tool, Target(f"*.{host}", port))


def _tool(name: object) -> Contact:
    is_name = isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name)
    return Contact(str(name) if is_name else "unknown")
