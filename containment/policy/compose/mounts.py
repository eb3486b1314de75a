"""Reads a service's `volumes`, `tmpfs` and `configs`, and refuses each that would come from the host."""

import re
from typing import Any

from containment.errors import ContainmentError
from containment.policy.compose.spec import ServiceFile, ServiceTmpfs, ServiceVolume
from containment.policy.compose.values import ComposeFindings, is_unset, mapping

_VOLUME_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_VOLUME_OPTIONS = ("ro", "rw", "z", "Z", "nocopy", "cached", "delegated", "consistent")

ServiceMount = ServiceVolume | ServiceTmpfs | ServiceFile


def mounted_at(entry: Any) -> Any:
    """The target of a `volumes` entry, as written. An override file replaces the entry that has the same."""
    if isinstance(entry, dict):
        return entry.get("target")
    parts = re.sub(r"\$\{[^}]{0,200}\}", lambda found: found[0].replace(":", ""), str(entry)).split(":")
    return parts[min(1, len(parts) - 1)]


class ComposeMountReader:
    def __init__(self, document: dict[str, Any], findings: ComposeFindings) -> None:
        self._document = document
        self._read = findings

    def volume(self, place: str, entry: Any) -> ServiceMount:
        read = self._read
        if not isinstance(entry, dict):
            parts = read.text(entry).split(":", 2)
            source, target, options = ("", *parts, "") if len(parts) == 1 else (*parts, "")[:3]
            name, words = self._volume_name(source), options.split(",") if options else []
            if unknown := [word for word in words if word not in _VOLUME_OPTIONS]:
                raise ContainmentError(f"The option {unknown[0][:40]!r} is not supported.", "Remove it.")
            return ServiceVolume(read.path(_literal(target)), name, "ro" in words)
        kind, source = read.text(entry.get("type") or "volume"), read.text(entry.get("source") or "")
        if kind not in ("volume", "tmpfs"):
            raise _host_mount(source or kind)
        used = ("type", "source", "target", "read_only", "tmpfs", "volume")
        given = read.fields(place, entry, used, ("consistency",))
        if kind == "tmpfs":
            return self._tmpfs(
                given.get("target"), read.fields(f"{place}.tmpfs", given.get("tmpfs"), ("size", "mode"))
            )
        read.fields(f"{place}.volume", given.get("volume"), (), ("nocopy", "labels"))
        name = self._volume_name(source)
        return ServiceVolume(read.path(given.get("target")), name, read.flag(given.get("read_only")))

    def tmpfs(self, place: str, entry: Any) -> ServiceMount:
        target, _, text = self._read.text(entry).partition(":")
        options = dict(option.partition("=")[::2] for option in text.split(",") if option)
        for name in sorted(options.keys() - {"size", "mode", "rw"}):
            self._read.ignore(f"{place} option {name}")
        return self._tmpfs(_literal(target), {name: _literal(value) for name, value in options.items()})

    def _tmpfs(self, target: Any, options: dict[str, Any]) -> ServiceTmpfs:
        read, size, mode = self._read, options.get("size"), options.get("mode")
        return ServiceTmpfs(read.path(target), size and read.size(size), mode and read.mode(mode))

    def config(self, place: str, entry: Any) -> ServiceMount:
        read = self._read
        given = entry if isinstance(entry, dict) else {"source": entry}
        given = read.fields(place, given, ("source", "target", "mode", "uid", "gid"))
        name = read.text(given.get("source"))
        declared = self._declared("configs", name)
        for key in ("file", "environment", "external"):
            if not is_unset(declared.get(key)):
                raise ContainmentError(
                    f"The config {name} would be read from the host, by `{key}`.",
                    "Write its text under `content:`.",
                )
        content = read.fields(f"configs.{name}", declared, ("content", "external"), ("name", "labels"))
        return ServiceFile(
            read.path(given.get("target", f"/{_literal(name)}")),
            read.text(content.get("content")),
            read.mode(given.get("mode", "0444")) & 0o777,
            read.number(given.get("uid", "0")),
            read.number(given.get("gid", "0")),
        )

    def _volume_name(self, source: str) -> str:
        if not source:
            return ""
        if not re.fullmatch(_VOLUME_NAME, source):
            raise _host_mount(source)
        declared, place = self._declared("volumes", source), f"volumes.{source}"
        if not is_unset(declared.get("external")):
            why = "It would open a volume of the person's. Remove it: the session gets an empty one."
            self._read.refuse(f"{place}.external", why)
        if declared.get("driver") not in (None, "local"):
            self._read.refuse(f"{place}.driver", "A driver can mount the host's folders. Remove it.")
        if declared.get("driver_opts"):
            self._read.refuse(f"{place}.driver_opts", "These can mount the host's folders. Remove them.")
        self._read.fields(place, declared, ("external", "driver", "driver_opts"), ("name", "labels"))
        return source

    def _declared(self, section: str, name: str) -> dict[str, Any]:
        if name not in (declared := mapping(self._document.get(section))):
            raise ContainmentError(
                f"{name[:100]} is not declared.", f"Add it under the top-level `{section}:`."
            )
        return mapping(declared[name])


def _literal(text: str) -> str:
    """Keep a part of an expanded value from being expanded again."""
    return text.replace("$", "$$")


def _host_mount(source: str) -> ContainmentError:
    return ContainmentError(
        f"It would mount {source[:100]} from the host.",
        "For data, use a named volume. For a script or settings, put the text under `configs:` with "
        "`content:`, or load it through the service's port.",
    )
