"""The Network panel: a row for each host, which expands to its connections, and the agent's commands."""

import contextlib
from datetime import datetime

from textual.content import Content

from containment.errors import ContainmentError
from containment.policy.hatches import Kind
from containment.policy.hosts import HostPattern, join_port
from containment.policy.rules import Outcome
from containment.session.views import GrantView, Preview
from containment.text import counted
from containment.tui.formatting import BLANK, justify, text, wrap
from containment.tui.grant_dialogs import GrantDialogs
from containment.tui.keymap import NETWORK
from containment.tui.panels.base import PanelOwner
from containment.tui.panels.filtered import FilteredPanel
from containment.tui.traffic import FAILED, ROUTINE, ConnectionTraffic, HostTraffic, ToolCall, Traffic
from containment.units import format_size

_VERDICTS: dict[str, tuple[str, str, str]] = {
    Outcome.ALLOW: ("✓", "allowed", "$success"),
    Outcome.DENY: ("✗", "denied", "$error"),
    Outcome.HOLD: ("?", "held", "$warning"),
    ROUTINE: ("–", "refused as routine", "dim"),
    FAILED: ("!", "allowed, but failed", "$warning"),
}
_UNKNOWN = "·", "seen", "dim"
_MAX_INACTIVE_COMMANDS = 6  # more would push the hosts out of a panel that is only glanced at

Row = tuple[str, int]  # what it is, and its number


def _clock(time: str) -> str:
    try:
        return datetime.fromisoformat(time).astimezone().strftime("%H:%M:%S")
    except ValueError:
        return ""


def _mark(verdict: str, indent: str = "") -> Content:
    sign, _, colour = _VERDICTS.get(verdict, _UNKNOWN)
    return text(f"{indent}{sign} ", f"bold {colour}")


def _verdict(of: HostTraffic | ConnectionTraffic) -> Content:
    _, word, colour = _VERDICTS.get(of.verdict, _UNKNOWN)
    return Content.assemble(text(word, colour), text(f" · {of.why}" if of.why else ""))


class NetworkPanel(FilteredPanel[Row]):
    SCOPE = NETWORK
    EMPTY = "No connections yet."

    def __init__(self, owner: PanelOwner) -> None:
        super().__init__(owner)
        self.traffic = Traffic()
        self._items: dict[Row, HostTraffic | ConnectionTraffic | ToolCall] = {}
        self._opened: set[str] = set()
        self._dialogs = GrantDialogs(owner)

    def update(self) -> None:
        traffic, wanted = self.traffic, self._filter.value.lower()
        hosts = list(traffic.hosts.values())
        if wanted:
            hosts = [it for it in hosts if wanted in f"{it.name} {_VERDICTS.get(it.verdict, _UNKNOWN)[1]}"]
        commands = [it for it in traffic.commands if wanted in f"{it.name} {it.summary}".lower()]
        commands = commands if self.active else commands[-_MAX_INACTIVE_COMMANDS:]
        listed: list[HostTraffic | ToolCall] = [*hosts, *commands]
        self._items = {}
        for item in sorted(listed, key=lambda item: -item.number):
            self._items["top", item.number] = item
            if isinstance(item, HostTraffic) and item.name in self._opened:
                self._items |= {("connection", it.number): it for it in reversed(item.connections)}
        denied = sum(host.verdict == Outcome.DENY for host in traffic.hosts.values())
        total = counted(len(traffic.hosts), "host")
        summary = [text(f"latest {total}" if traffic.forgotten else total, "dim")] if traffic.hosts else []
        summary += [text(f"{denied:,} denied", "$error")] if denied else []
        self.show(list(self._items), Content("  ").join(summary))

    def line(self, row: Row, width: int) -> Content:
        match self._items[row]:
            case HostTraffic() as host:
                size = format_size(host.sent + host.received) if host.sent or host.received else ""
                size = size or ("indirect" if host.is_indirect else "")
                right = text(f"{host.count:,}× {size:>9}", "dim")
                name = text(host.name, "dim" if host.verdict == ROUTINE else "")
                return justify(_mark(host.verdict), name, right, width, keep_end=True)
            case ConnectionTraffic() as it:
                middle = Content.assemble(
                    text(f"{_clock(it.time)} :{it.port} ", "dim"), text(it.request or it.why)
                )
                right = text("cut" if it.cut else format_size(it.size) if it.size else "", "dim")
                return justify(_mark(it.verdict, "  "), middle, right, width)
            case ToolCall() as command:
                lead = Content.assemble(text("$ ", "bold $primary"), text(f"{command.name} ", "dim", 20))
                return justify(lead, text(command.summary, limit=width), BLANK, width)

    def details(self, width: int) -> list[Content]:
        parts = self.filter_lines()
        match self._items.get(self.chosen) if self.chosen else None:
            case HostTraffic() as host:
                sizes = f"{format_size(host.sent)} sent · {format_size(host.received)} received"
                parts += [text(host.name, "bold"), _verdict(host), text(sizes, "dim")]
            case ConnectionTraffic() as it:
                parts += [text(f"{it.host.name}:{it.port}", "bold"), _verdict(it)]
                parts += [text(it.request, "dim")] if it.request else []
            case ToolCall() as command:
                parts += [text(f"{command.name} at {_clock(command.time)}", "bold"), text(command.summary)]
        return [line for part in parts for line in wrap(part, width)]

    @property
    def _host(self) -> HostTraffic | None:
        item = self._items.get(self.chosen) if self.chosen else None
        host = item.host if isinstance(item, ConnectionTraffic) else item
        return host if isinstance(host, HostTraffic) else None

    def _grants_for(self, host: HostTraffic) -> list[GrantView]:
        grants = []
        for grant in self.owner.snapshot.grants:
            with contextlib.suppress(ContainmentError):
                if grant["kind"] == Kind.NET and HostPattern.parse(grant["target"]).matches_host(host.name):
                    grants.append(grant)
            if grant["kind"] == Kind.OPEN_NET and f"grant {grant['id']}" in host.why.split(", "):
                grants.append(grant)
        return grants

    def actions(self) -> list[list[str]]:
        if not (host := self._host):
            return [["host-filter"]]
        if not host.is_host:
            return [["host-open", "host-filter"]]
        revoke = ["host-revoke"] if self._grants_for(host) else []
        return [["host-open", "host-filter", "host-allow", *revoke, "host-deny"]]

    def do(self, action: str) -> None:
        if action == "host-filter":
            self.begin_filter()
        elif not (host := self._host):
            return
        elif action == "host-open":
            self._opened ^= {host.name}
            self.choose(("top", host.number))
        elif not host.is_host:
            return
        elif action == "host-allow":
            self._allow(host)
        elif action == "host-deny":
            self._dialogs.block_host(host.name)
        else:
            for grant in self._grants_for(host):
                self._dialogs.change(grant, "revoke")
        self.update()

    def _allow(self, host: HostTraffic) -> None:
        port = int(host.port) if host.port.isdigit() else 443
        target = join_port(host.name, port)  # without one, a grant opens every port
        self.owner.in_thread(lambda: self.owner.session.preview(Kind.NET, target), self._previewed)

    def _previewed(self, preview: Preview) -> None:
        if self.chosen and not self.owner.dialog.question:  # by now the keys may be meant for the agent
            self._dialogs.allow_host(preview)

    def clicked_again(self) -> None:
        self.do("host-open")
