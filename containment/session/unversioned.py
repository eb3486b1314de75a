"""Talking to a process of release 0.1.0, whose messages have no version. Its sessions may still be running.

Its calls have today's shape, so the first message of a connection suits either release.
"""

from typing import Any

from containment.inside.messages import Message, Schema


class CompatibleSchema(Schema):
    """Translates both ways, once the peer has sent a message with no version."""

    _peer_is_unversioned = False

    def from_json(self, document: dict[str, Any]) -> Message:
        if "v" not in document:
            self._peer_is_unversioned = True
            method, params = _from_unversioned(document)
            document = {"v": self.version, "method": method, "params": params}
        return super().from_json(document)

    def to_json(self, message: Message) -> dict[str, Any]:
        if self._peer_is_unversioned:
            return _to_unversioned(message.method, message.to_params())
        return super().to_json(message)


def _from_unversioned(document: dict[str, Any]) -> tuple[Any, Any]:
    match document:
        case {"error": params} | {"ending": params}:
            return next(iter(document)), params
        case {"result": value}:
            return "result", {"value": value}
        case {"name": _, "notices": notices}:
            return "started", document | {"report": {"notices": notices}}
        case {"resize": [columns, rows]}:
            return "resize", {"columns": columns, "rows": rows}
        case {"signal": number}:
            return "signal", {"number": number}
        case {"stop": _}:
            return "stop_command", {}
    return document.get("method"), document.get("params")


def _to_unversioned(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "result":
            return {"result": params["value"]}
        case "started":
            return params | {"notices": params["report"].notices}
        case "resize":
            return {"resize": [params["columns"], params["rows"]]}
        case "signal":
            return {"signal": params["number"]}
        case "stop_command":
            return {"stop": True}
    return {method: params}
