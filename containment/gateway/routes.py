"""Checks a request against a rule's routes: its allowed methods, paths and MCP tools."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from containment.gateway.messages import HttpRequest
from containment.policy.rules import Route

_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_OVERRIDE_PARAMETER = re.compile(r"[?&;](?:_method|\$?httpmethod)=", re.IGNORECASE)


def overrides_method(request: HttpRequest) -> bool:
    """Whether the request tells the server to treat it as another method."""
    return any(map(request.header, _OVERRIDES)) or bool(_OVERRIDE_PARAMETER.search(unquote(request.query)))


def matching(routes: tuple[Route, ...], request: HttpRequest) -> list[Route]:
    if overrides_method(request):
        return []
    # A push starts with a GET that only asks for a login. Unless it counts as an upload, nobody is asked.
    starts_push = "git-receive-pack" in unquote(request.query)
    has_body = request.body.length != 0 or request.is_websocket or starts_push
    return [
        route
        for route in routes
        if route.matches(request.method, request.path, has_body)
        and (route.tools is None or not request.is_websocket)
    ]


def unlisted_call(routes: list[Route], body: bytes) -> str | None:
    """The first MCP tool call in `body` that no route lists. What cannot be read counts as one."""
    try:
        content = json.loads(body, object_pairs_hook=_unambiguous)
        for message in content if isinstance(content, list) else [content]:
            if message.get("method", "").lower() == "tools/call":
                name = message["params"]["name"]
                if not any(fnmatchcase(name, pattern) for route in routes for pattern in route.tools or ()):
                    return f"the MCP tool {name[:100]}"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "an MCP message that cannot be read"
    return None


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object with its keys case-folded. A repeated key is refused, since parsers differ on those."""
    folded = {key.casefold(): value for key, value in pairs}
    if len(folded) < len(pairs):
        raise ValueError("a repeated key")
    return folded
