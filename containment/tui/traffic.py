"""Sums up the journal's connections by host, and lists the agent's tool calls, in bounded memory."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from containment.events import Entry, Event
from containment.policy.rules import QUIET_REASONS, Outcome

MAX_HOSTS = 1000
_MAX_CONNECTIONS = 25  # of each host
_MAX_COMMANDS = 200
_MAX_OPEN = 5000
_MAX_FIELD_LENGTH = 300
# Two verdicts beside the gateway's: a refusal that is expected, and a host that was allowed but not reached.
ROUTINE, FAILED = "routine", "failed"


def _field(entry: Entry, name: str, limit: int = _MAX_FIELD_LENGTH) -> str:
    return str(entry.get(name) or "")[:limit]


@dataclass(slots=True)
class ConnectionTraffic:
    number: int
    host: "HostTraffic"
    port: str
    time: str
    verdict: str = ""
    why: str = ""
    request: str = ""  # its latest HTTP request, if the gateway can see any
    size: int = 0
    cut: bool = False


@dataclass(slots=True)
class HostTraffic:
    name: str
    number: int  # in order of first appearance
    verdict: str = ""
    why: str = ""
    port: str = ""
    count: int = 0
    sent: int = 0
    received: int = 0
    is_indirect: bool = False  # a provider was asked to contact it
    is_host: bool = True  # else a provider's tool or a service, which no rule or grant can name
    connections: deque[ConnectionTraffic] = field(default_factory=lambda: deque(maxlen=_MAX_CONNECTIONS))


@dataclass(slots=True)
class ToolCall:
    number: int
    time: str
    name: str
    summary: str


def _why(entry: Entry) -> str:
    if rule := _field(entry, "rule"):
        return rule
    behind = [f"{name} {_field(entry, name)}" for name in ("grant", "request") if entry.get(name)]
    reason = _field(entry, "reason").replace("-", " ")
    return ", ".join(behind if reason == "grant" and behind else filter(None, [reason, *behind]))


class Traffic:
    def __init__(self) -> None:
        self.hosts: OrderedDict[str, HostTraffic] = (
            OrderedDict()
        )  # the longest unused comes first, and goes first
        self.commands: deque[ToolCall] = deque(maxlen=_MAX_COMMANDS)
        self.forgotten = 0
        self._open: OrderedDict[object, ConnectionTraffic] = OrderedDict()
        self._count = 0

    def take(self, entry: Entry) -> None:
        self._count += 1
        match entry["event"]:
            case Event.START:
                self._open.clear()  # ids start afresh
            case Event.CONNECTION:
                self._set_verdict(self._connection(entry), entry)
            case Event.HTTP:
                self._add_request(self._connection(entry), entry)
            case Event.INDIRECT:
                self._add_indirect(entry)
            case Event.TRAFFIC:
                self._add_bytes(entry)
            case Event.TOOL:
                summary = _field(entry, "summary", 1000)
                self.commands.append(
                    ToolCall(self._count, _field(entry, "time"), _field(entry, "name"), summary)
                )

    def _host(self, name: str) -> HostTraffic:
        if name not in self.hosts:
            self.hosts[name] = HostTraffic(name, self._count)
            if len(self.hosts) > MAX_HOSTS:
                self.hosts.popitem(last=False)[1].connections.clear()
                self.forgotten += 1
        self.hosts.move_to_end(name)
        return self.hosts[name]

    def _connection(self, entry: Entry) -> ConnectionTraffic:
        service = _field(entry, "service")  # its address is often localhost, which says nothing
        host = self._host(f"service {service}" if service else _field(entry, "host"))
        host.is_host &= not service
        known = self._open.get(entry.get("id"))
        if known and known.host is host:
            return known
        connection = ConnectionTraffic(self._count, host, _field(entry, "port"), _field(entry, "time"))
        host.count, host.port = host.count + 1, connection.port
        host.connections.append(connection)
        if "id" in entry:
            self._open[entry["id"]] = connection
            if len(self._open) > _MAX_OPEN:
                self._open.popitem(last=False)
        return connection

    def _set_verdict(self, connection: ConnectionTraffic, entry: Entry) -> None:
        host, verdict, error = connection.host, _field(entry, "verdict"), _field(entry, "error")
        if error and verdict == Outcome.ALLOW:
            verdict = FAILED
        elif entry.get("reason") in QUIET_REASONS:
            verdict = ROUTINE
        connection.verdict, connection.why = verdict, error or _why(entry)
        if verdict != ROUTINE or host.verdict in ("", ROUTINE):
            host.verdict, host.why = verdict, connection.why

    def _add_request(self, connection: ConnectionTraffic, entry: Entry) -> None:
        connection.request = " ".join(
            filter(None, (_field(entry, it) for it in ("method", "path", "status")))
        )
        if entry.get("verdict") not in (None, connection.verdict) or entry.get("error"):
            self._set_verdict(connection, entry)

    def _add_indirect(self, entry: Entry) -> None:
        """List a provider's request under the host that it would contact, or under the provider's tool."""
        what, via = _field(entry, "what"), _field(entry, "via")
        name = f"provider's {what}" if entry.get("any_host") else _field(entry, "host")
        connection = self._connection({"host": name, "port": entry.get("port"), "time": entry.get("time")})
        connection.host.is_indirect, connection.host.is_host = True, not entry.get("any_host")
        connection.request = f"{what} via {via}"
        why = _field(entry, "error") or _field(entry, "note") or _why(entry)
        connection.verdict = connection.host.verdict = _field(entry, "verdict")
        connection.why, connection.host.why = why, f"{connection.request}, {why}"

    def _add_bytes(self, entry: Entry) -> None:
        connection = self._open.get(entry.get("id"))
        host = self._host(connection.host.name if connection else _field(entry, "host"))
        sent, received = entry.get("sent") or 0, entry.get("received") or 0
        host.sent, host.received = host.sent + sent, host.received + received
        if connection:
            connection.size += sent + received
            connection.cut |= bool(entry.get("cut"))
            if entry.get("closed"):
                del self._open[entry["id"]]
