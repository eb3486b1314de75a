"""Makes the spec of one service from its keys. A key that no reader here knows is refused."""

import re
import shlex
from collections.abc import Callable
from typing import Any, cast, get_args

from containment.errors import ContainmentError
from containment.policy.compose.images import is_reference
from containment.policy.compose.keys import HARMLESS_VALUES, IGNORED_KEYS, REFUSED_KEYS, UNKNOWN_KEY
from containment.policy.compose.mounts import ComposeMountReader, ServiceMount, mounted_at
from containment.policy.compose.names import is_host_name
from containment.policy.compose.spec import (
    Condition,
    ServiceFile,
    ServiceHealthCheck,
    ServicePort,
    ServiceSpec,
    ServiceTmpfs,
    ServiceVolume,
)
from containment.policy.compose.values import ComposeFindings, is_unset, mapping, sequence
from containment.policy.hosts import parse_port
from containment.policy.plan import PROXY_PORT, REQUEST_PORT

MAX_PORTS = MAX_MOUNTS = MAX_ALIASES = 32  # for each service
_PORT = re.compile(r"(?:(?:.*:)?([\d-]*):)?([\d-]+)(?:/(\w+))?", re.ASCII)
_VARIABLE_NAME = re.compile(r"[\w.:/\[\]-]{1,255}", re.ASCII)
_NETWORK_ONLY_KEYS = """
    attachable driver_opts enable_ipv4 enable_ipv6 gw_priority interface_name internal ipam ipv4_address
    ipv6_address labels link_local_ips mac_address name priority
""".split()  # noqa: SIM905


class ComposeServiceReader:
    """Each `_read_KEY` method takes that key's value. What they refuse goes to `findings`."""

    def __init__(self, document: dict[str, Any], name: str, findings: ComposeFindings) -> None:
        self._document = document
        self._name = name
        self._read = findings
        self._mount_reader = ComposeMountReader(document, findings)
        self._spec = ServiceSpec(name, "")
        self._ports: dict[tuple[int, int | None], None] = {}
        self._mounts: dict[str, ServiceMount] = {}
        self._aliases: dict[str, None] = {}
        self._needs: dict[str, Condition] = {}

    def spec(self) -> ServiceSpec:
        spec, read = self._spec, self._read
        with read.at(self._name):
            keys = mapping(self._document["services"][self._name])
            for key, value in {**keys, "networks": keys.get("networks") or {}}.items():
                with read.at(place := f"{self._name}.{key}"):
                    self._take(place, key, value)
            if not keys.get("image") and not keys.keys() & {"build", "extends", "provider"}:
                raise ContainmentError("It has no image.", "Name one under `image`.")
            self._add_aliases_from_links()
            if len(self._mounts) > MAX_MOUNTS or len(self._aliases) > MAX_ALIASES:
                raise ContainmentError(f"It has more than {MAX_MOUNTS} mounts or aliases.", "Use fewer.")
        published = {target for target, port in self._ports if port}
        spec.ports = tuple(ServicePort(*it) for it in self._ports if it[1] or it[0] not in published)
        spec.aliases, spec.depends_on = tuple(self._aliases), self._needs
        spec.volumes = tuple(it for it in self._mounts.values() if isinstance(it, ServiceVolume))
        spec.tmpfs = tuple(it for it in self._mounts.values() if isinstance(it, ServiceTmpfs))
        spec.files = tuple(it for it in self._mounts.values() if isinstance(it, ServiceFile))
        if spec.read_only and spec.files:  # the engine copies no file into a read-only container
            spec.read_only = False
            read.ignore(f"{self._name}.read_only (because of its configs)")
        return spec

    def _take(self, place: str, key: str, value: Any) -> None:
        if key in REFUSED_KEYS:
            items = value if isinstance(value, list) else [value]
            if not is_unset(value) and not all(item in HARMLESS_VALUES.get(key, ()) for item in items):
                self._read.refuse(place, REFUSED_KEYS[key])
        elif key in IGNORED_KEYS:
            self._read.ignore(place)
        elif reader := getattr(self, f"_read_{key}", None):
            if value is not None:
                reader(place, value)
        elif not key.startswith("x-"):
            self._read.refuse(place, UNKNOWN_KEY)

    def _read_image(self, place: str, value: Any) -> None:
        if not is_reference(image := self._read.text(value)):
            raise ContainmentError(f"{image[:60]!r} is not an image's name.", "Write it as postgres:16.")
        self._spec.image = image

    def _read_command(self, place: str, value: Any) -> None:
        self._spec.command = self._words(value)

    def _read_entrypoint(self, place: str, value: Any) -> None:
        self._spec.entrypoint = self._words(value)

    def _words(self, value: Any) -> tuple[str, ...]:
        if not isinstance(value, str):
            return tuple(map(self._read.text, sequence(value)))
        try:
            return tuple(shlex.split(self._read.text(value)))
        except ValueError:
            raise ContainmentError("Its quotes are not closed.", "Close them, or write a list.") from None

    def _read_environment(self, place: str, value: Any) -> None:
        self._spec.environment = variables = {}
        for name, text in mapping(value).items():
            with self._read.at(f"{place}.{name}"):
                if not _VARIABLE_NAME.fullmatch(name):
                    raise ContainmentError("It is not a variable's name.", "Write NAME=VALUE.")
                if text is None:
                    raise ContainmentError(
                        "With no value, it would read the host's environment.", "Give one."
                    )
                variables[name] = self._read.text(text)

    def _read_user(self, place: str, value: Any) -> None:
        self._spec.user = self._read.matching(value, r"([\w.-]{1,64}(:[\w.-]{1,64})?)?", "USER[:GROUP]")

    def _read_working_dir(self, place: str, value: Any) -> None:
        self._spec.working_dir = "/" if value == "/" else self._read.path(value)

    def _read_hostname(self, place: str, value: Any) -> None:
        self._spec.hostname = self._read.matching(value, r"\w[\w.-]{0,62}", "a host name")
        self._add_alias(place, self._spec.hostname)

    def _read_container_name(self, place: str, value: Any) -> None:
        self._read.ignore(f"{place} (except as a host name)")
        if isinstance(value, str) and "$" not in value:
            self._add_alias(place, value)

    def _read_stop_signal(self, place: str, value: Any) -> None:
        self._spec.stop_signal = self._read.matching(value, r"[A-Z0-9+]{1,16}", "a signal, as SIGINT")

    def _read_read_only(self, place: str, value: Any) -> None:
        self._spec.read_only = self._read.flag(value)

    def _read_shm_size(self, place: str, value: Any) -> None:
        self._spec.shm_size = self._read.size(value)

    def _read_mem_limit(self, place: str, value: Any) -> None:
        self._spec.memory = None if value == "0" else self._read.size(value)

    def _read_deploy(self, place: str, value: Any) -> None:
        resources = mapping(mapping(value).get("resources"))
        if any(mapping(each).keys() & {"devices", "generic_resources"} for each in resources.values()):
            self._read.refuse(f"{place}.resources", REFUSED_KEYS["devices"])
        if memory := mapping(resources.get("limits")).get("memory"):
            self._read_mem_limit(place, memory)
        self._read.ignore(f"{place} (except for its memory limit)" if memory else place)

    def _read_healthcheck(self, place: str, value: Any) -> None:
        read, times = self._read, ("interval", "timeout", "start_period")
        given = read.fields(place, value, ("test", "disable", "retries", *times), ("start_interval",))
        test = given.get("test", [])
        words = tuple(map(read.text, ["CMD-SHELL", test] if isinstance(test, str) else sequence(test)))
        if words and words != ("NONE",) and (words[0] not in ("CMD", "CMD-SHELL") or len(words) < 2):
            raise ContainmentError(
                "Its test is not valid.", "Write a command, or a list that begins with CMD."
            )
        self._spec.healthcheck = ServiceHealthCheck(
            ("NONE",) if read.flag(given.get("disable")) else words,
            retries=read.number(given["retries"]) if "retries" in given else None,
            **{name: read.seconds(given[name]) for name in times if name in given},
        )

    def _read_depends_on(self, place: str, value: Any) -> None:
        for name, how in mapping(value).items():
            with self._read.at(at := f"{place}.{name}"):
                given = self._read.fields(at, how, ("condition", "required"), ("restart",))
                conditions = get_args(Condition)
                condition = given.get("condition", "service_started")
                condition = self._read.matching(condition, "|".join(conditions), " or ".join(conditions))
                if name in self._document["services"] or self._read.flag(given.get("required", "true")):
                    self._needs[name] = cast(Condition, condition)

    def _read_links(self, place: str, value: Any) -> None:
        for link in map(self._read.text, sequence(value)):
            self._needs.setdefault(link.partition(":")[0], "service_started")

    def _add_aliases_from_links(self) -> None:
        """Take them from every service, so that this spec is the same whichever service was asked for."""
        for other in self._document["services"].values():
            links = other.get("links") if isinstance(other, dict) else None
            for link in links if isinstance(links, list) else ():
                if isinstance(link, str) and link.startswith(f"{self._name}:"):
                    self._add_alias(f"{self._name} alias", link.partition(":")[2])

    def _read_networks(self, place: str, value: Any) -> None:
        read, declared = self._read, mapping(self._document.get("networks"))
        for name, how in (mapping(value) or {"default": None}).items():
            network = read.fields(
                f"networks.{name}", declared.get(name), ("external", "driver"), _NETWORK_ONLY_KEYS
            )
            if not is_unset(network.get("external")):
                read.refuse(
                    f"networks.{name}.external", "It would join a network of the person's. Remove it."
                )
            if network.get("driver", "bridge") not in ("bridge", "overlay"):
                read.refuse(f"networks.{name}.driver", "It would join the host's network. Remove it.")
            if name != "default":
                read.ignore(f"{place} (except for aliases)")
            given = read.fields(f"{place}.{name}", how, ("aliases",), _NETWORK_ONLY_KEYS)
            for alias in sequence(given.get("aliases")):
                self._add_alias(f"{place} alias", read.text(alias))

    def _add_alias(self, place: str, alias: str) -> None:
        if not is_host_name(alias := alias.lower()):
            self._read.ignore(f"{place} {alias}")
        elif alias != self._name.lower():
            self._aliases[alias] = None

    def _read_ports(self, place: str, value: Any) -> None:
        for entry in sequence(value):
            with self._read.at(place):
                self._add_ports(place, *self._port_parts(place, entry))

    def _read_expose(self, place: str, value: Any) -> None:
        for entry in sequence(value):
            with self._read.at(place):
                self._add_ports(place, "", *self._port_parts(place, entry)[1:])

    def _port_parts(self, place: str, entry: Any) -> tuple[str, str, str]:
        """The published ports, the container's, and the protocol. A host address has no effect."""
        read, parts = self._read, ("published", "target", "protocol")
        if isinstance(entry, dict):
            given = read.fields(place, entry, (*parts, "host_ip", "name", "app_protocol", "mode"))
            published, target, protocol = (read.text(given.get(part, "")) for part in parts)
            return published, target, protocol
        if len(text := read.text(entry)) > 100 or not (found := _PORT.fullmatch(text)):
            raise ContainmentError(f"{text[:60]!r} is not a port.", 'Write it as "5432:5432".')
        return found[1] or "", found[2], found[3] or ""

    def _add_ports(self, place: str, published: str, target: str, protocol: str) -> None:
        targets = _port_range(target)
        if protocol.lower() not in ("", "tcp"):
            self._read.ignore(f"{place} {target}/{protocol}")
            return
        outer = _port_range(published) if published not in ("", "0") else [None] * len(targets)
        if len(targets) > 1 and len(outer) != len(targets):
            raise ContainmentError(f"{published} and {target} differ in length.", "Write two equal ranges.")
        if len(self._ports) + len(targets) > MAX_PORTS:
            raise ContainmentError(f"It has more than {MAX_PORTS} ports.", "List those that are needed.")
        for inner, port in zip(targets, outer, strict=False):  # for one port, a range means any one in it
            if port in (PROXY_PORT, REQUEST_PORT):
                raise ContainmentError(f"Port {port} is the gateway's own.", "Publish it at another port.")
            self._ports[inner, port] = None

    def _read_volumes(self, place: str, value: Any) -> None:
        last = {str(mounted_at(entry)): entry for entry in sequence(value)}
        self._add_mounts(place, list(last.values()), self._mount_reader.volume)

    def _read_tmpfs(self, place: str, value: Any) -> None:
        self._add_mounts(place, value, self._mount_reader.tmpfs)

    def _read_configs(self, place: str, value: Any) -> None:
        self._add_mounts(place, value, self._mount_reader.config)

    def _add_mounts(self, place: str, value: Any, reader: Callable[[str, Any], ServiceMount]) -> None:
        for entry in sequence(value)[: MAX_MOUNTS + 1]:
            with self._read.at(place):
                mount = reader(place, entry)
                self._mounts[mount.target] = mount
        if len(sequence(value)) > MAX_MOUNTS:
            raise ContainmentError(f"It has more than {MAX_MOUNTS} entries.", "Use fewer.")


def _port_range(text: str) -> range:
    first, dash, last = text.partition("-")
    if not (ports := range(parse_port(first), parse_port(last if dash else first) + 1)):
        raise ContainmentError(f"{text} is not a range of ports.", "Write the lower one first.")
    return ports
