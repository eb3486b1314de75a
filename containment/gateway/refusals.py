"""The errors that the agent gets when the gateway refuses a connection or a request."""

import json
import shlex
from collections.abc import Collection

from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.rules import Reason, Rule
from containment.text import plain

_STATUS = {Reason.MALFORMED: 400, Reason.NO_WEBSOCKET: 426, Reason.UNREACHABLE: 502, Reason.NO_SECRET: 502}
_CAUSES = {
    Reason.DENIED: "The person refused {}.",
    Reason.NO_ANSWER: "The person has not answered the request for {} yet. Try again once they have.",
    Reason.TOO_MANY_REQUESTS: "{} is not allowed, and too many requests are waiting. Wait a little.",
    Reason.DENY_RULE: "A rule denies {}. No request can lift that: only the person's settings can.",
    Reason.OFFLINE: "{} is out of reach: this session is offline and takes no requests.",
    Reason.PRIVATE_ADDRESS: "{} lies at a private or local address. The person can name it with --allow.",
}


class Refused(Exception):
    """Raised to end a request or connection. `details` are journal fields: the rule, request or error."""

    def __init__(
        self, reason: Reason, text: str, *, status: int | None = None, **details: str | None
    ) -> None:
        super().__init__(text)
        self.reason = reason
        self.text = text
        self.status = status or _STATUS.get(reason, 403)
        self.details = {name: value for name, value in details.items() if value}

    def as_text(self) -> bytes:
        return f"containment: {plain(self.text)}\r\n".encode()

    def as_response(self, *, with_body: bool = True) -> bytes:
        # Most clients show only the status line of a failed CONNECT, so it carries the text too.
        phrase = plain(self.text, limit=600).replace("…", "...").encode("ascii", "backslashreplace")
        body = self.as_text()
        return (
            b"HTTP/1.1 %d containment: %b\r\nContent-Type: text/plain; charset=utf-8\r\n"
            b"Content-Length: %d\r\nX-Containment-Reason: %b\r\nConnection: close\r\n\r\n%b"
        ) % (self.status, phrase, len(body), self.reason.encode(), body if with_body else b"")


class ModelRefused(Refused):
    """The refusal of a model call, as an error that the clients of Anthropic, OpenAI and Google all show.

    Its status is 400, since Codex retries a 402 or a 403.
    """

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(reason, text, status=400)

    def as_json(self) -> bytes:
        error = {"type": "invalid_request_error", "code": self.reason, "message": f"containment: {self.text}"}
        return json.dumps({"type": "error", "status": self.status, "error": error}).encode()

    def as_response(self, *, with_body: bool = True) -> bytes:
        body = self.as_json()
        return (
            b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: %d\r\n"
            b"X-Should-Retry: false\r\nX-Containment-Reason: %b\r\nConnection: close\r\n\r\n%b"
        ) % (len(body), self.reason.encode(), body if with_body else b"")


def how_to_ask(kind: Kind, target: object, kinds: Collection[Kind]) -> str:
    """`kinds` are those that the session takes requests for."""
    if kind not in kinds:
        return "Only the person's settings can allow it."
    return f'To ask for it, run: containment request {kind} {shlex.quote(str(target))} --reason "…"'


def not_allowed(
    reason: Reason,
    target: Target,
    *,
    action: str = "",
    note: str = "",
    rule: Rule | None = None,
    request: str | None = None,
    credential: str | None = None,
    kinds: Collection[Kind] = (),
) -> Refused:
    """The refusal of a target, or of one `action` on a host that is otherwise open, with how to ask for it.

    `credential` is one for the target that can be granted. That opens the host too, so it is named first.
    """
    subject = f"{action} on {target}" if action else target
    sentences = [_CAUSES.get(reason, "{} is not allowed.").format(subject)]
    if rule and rule.team_refusal:
        sentences = [f"{subject} is not allowed.", rule.team_refusal]
    if note:
        sentences.append(f"Note: {note}")
    if reason not in (Reason.DENY_RULE, Reason.OFFLINE, Reason.PRIVATE_ADDRESS):
        if credential and Kind.CREDENTIAL in kinds:
            sentences.append(f"The credential {credential} opens it.")
            sentences.append(how_to_ask(Kind.CREDENTIAL, credential, kinds))
            sentences.append(f"If you need no login there, ask for: {Kind.NET} {shlex.quote(str(target))}")
        else:
            sentences.append(how_to_ask(Kind.NET, target, kinds))
    if Kind.SERVICE in kinds and may_be_service(target):
        sentences.append(f"If it is in the project's Compose file, ask for: {Kind.SERVICE} {target.host}")
    return Refused(reason, " ".join(sentences), rule=str(rule) if rule else None, request=request)


def host_mismatch(field: str, target: Target) -> Refused:
    return Refused(Reason.OTHER_NAME, f"This connection is to {target}, but its {field} names another host.")


def may_be_service(target: Target) -> bool:
    """Whether a host is named as a Compose service is, and as no public host is."""
    return target.host != "localhost" and {".", ":"}.isdisjoint(target.host)
