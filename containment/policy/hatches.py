"""The kinds of escape hatch, and the syntax of their targets and of `--grant`."""

import re
import shlex
from enum import StrEnum
from typing import NamedTuple, cast

from containment.errors import ContainmentError
from containment.policy.hosts import HostPattern, parse_port
from containment.units import parse_duration

MAX_TARGET_LENGTH = 4096
_INVALID_IN_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Kind(StrEnum):
    """What a request or a grant opens."""

    NET = "net"
    OPEN_NET = "open-net"
    HOST_PORT = "host-port"
    PUBLISH = "publish"
    PATH = "path"
    CREDENTIAL = "credential"
    COMMAND = "command"
    PACKAGE = "package"
    SERVICE = "service"
    INSTALL_SCRIPT = "install-script"


# The kind of a request for a larger budget. It is no member, so that no agent, flag or setting can name it.
BUDGET = cast(Kind, "budget")

TARGET_FORMS = {
    Kind.NET: "HOST[:PORT]",
    Kind.OPEN_NET: "",
    Kind.HOST_PORT: "PORT",
    Kind.PUBLISH: "PORT",
    Kind.PATH: "PATH[:rw]",
    Kind.CREDENTIAL: "NAME",
    Kind.COMMAND: "ARGV…",
    Kind.PACKAGE: "NAME",
    Kind.SERVICE: "NAME",
    Kind.INSTALL_SCRIPT: "NAME@VERSION",
}
# These open no way out, so they last for the session unless a time is given, and come back after a resume.
KEPT_KINDS = (Kind.PACKAGE, Kind.INSTALL_SCRIPT)
# These may be granted at every start in one project, and a check of its work gets them too.
PROJECT_KINDS = (*KEPT_KINDS, Kind.SERVICE)

# No tool can read one of these as an option, a path or a pattern. To apt, a final "-" means "remove".
_NAMES = {
    Kind.PACKAGE: (r"(?!.*(\.deb|\.rpm|-)$)[A-Za-z0-9][A-Za-z0-9+._-]{0,127}", "ffmpeg"),
    Kind.SERVICE: (r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", "db"),
    Kind.INSTALL_SCRIPT: (
        r"(@[A-Za-z0-9][A-Za-z0-9._-]{0,99}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,213}@[0-9][A-Za-z0-9.+!_-]{0,99}",
        "esbuild@0.21.5",
    ),
}


class LaunchGrant(NamedTuple):
    """A grant that is open from the start, as `--grant` asks for."""

    kind: Kind
    target: str
    seconds: float | None  # None lasts for the session


def parse_kind(text: str) -> Kind:
    try:
        return Kind(text.strip().lower())
    except ValueError:
        raise ContainmentError(
            f"{text[:40]!r} is no kind of grant.", f"Choose from: {', '.join(Kind)}."
        ) from None


def canonical_target(kind: Kind, text: str) -> str:
    """The one spelling of a target, as far as it can be known without looking at the host."""
    if kind is Kind.OPEN_NET:
        if text not in ("", "*"):
            raise ContainmentError("open-net takes no target.", "For one host, use: net HOST[:PORT]")
        return "*"
    if not text.strip() or _INVALID_IN_PATH.search(text) or len(text) > MAX_TARGET_LENGTH:
        raise ContainmentError(
            f"A {kind} grant needs a target of 1 to {MAX_TARGET_LENGTH} characters.",
            f"Write: {kind} {TARGET_FORMS[kind]}",
        )
    if kind is Kind.NET:
        return str(net_pattern(text))
    if kind in (Kind.HOST_PORT, Kind.PUBLISH):
        return str(parse_port(text.strip()))
    if kind in _NAMES:
        return _checked_name(kind, text.strip())
    if kind is Kind.COMMAND:
        try:
            return shlex.join(shlex.split(text))
        except ValueError as error:
            raise ContainmentError(f"That command cannot be read: {error}.", "Close its quotes.") from None
    return text


def _checked_name(kind: Kind, text: str) -> str:
    pattern, example = _NAMES[kind]
    if not re.fullmatch(pattern, text):
        raise ContainmentError(
            f"{text[:80]!r} is not a name that `{kind} {TARGET_FORMS[kind]}` takes.",
            f"Give one name, with no option or path, as in: {kind} {example}",
        )
    return text


def net_pattern(target: str) -> HostPattern:
    """The hosts that a net grant covers. Unlike a rule, one with no port covers every port."""
    return HostPattern.parse(target, default_ports=None)


def split_access(target: str) -> tuple[str, bool]:
    """Split `PATH[:rw]` into the path and whether it is writable."""
    path, _, access = target.rpartition(":")
    return (path, access == "rw") if path and access in ("ro", "rw") else (target, False)


def parse_grant(text: str) -> LaunchGrant:
    """Parse `KIND[=TARGET][@TIME]`. After the last @, a time is "session" or starts with a digit."""
    rest, at, time = text.rpartition("@")
    is_version = re.fullmatch(rf"\s*{Kind.INSTALL_SCRIPT}\s*=\s*@?[^@]*", rest, re.IGNORECASE)
    if not at or is_version or not (time == "session" or re.fullmatch(r"[0-9][0-9a-zA-Z. ]*", time)):
        rest, time = text, "session"
    kind_text, _, target = rest.partition("=")
    kind = parse_kind(kind_text)
    target = canonical_target(kind, target)
    return LaunchGrant(kind, target, None if time == "session" else parse_duration(time))
