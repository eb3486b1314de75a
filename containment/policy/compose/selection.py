"""Picks the asked service and its dependencies from a Compose file. No other service is judged."""

import graphlib
import re
from collections.abc import Mapping
from typing import Any

from containment.errors import ContainmentError
from containment.policy.compose.describe import describe, fold
from containment.policy.compose.document import load
from containment.policy.compose.names import is_host_name
from containment.policy.compose.service import ComposeServiceReader
from containment.policy.compose.spec import ServiceSelection, ServiceSpec, clash_between
from containment.policy.compose.values import ComposeFindings
from containment.text import plain

MAX_SERVICES = 12
MAX_SHOWN = 32_000  # characters; nobody would read more before saying yes
_MAX_LISTED = 40
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def select(files: Mapping[str, bytes], name: str) -> ServiceSelection:
    """What `service NAME` would run. Raises with every refusal at once."""
    document, findings = load(files), ComposeFindings()
    source = plain(" with ".join(files))
    if not isinstance(services := document.get("services") or {}, dict):
        raise ContainmentError(f"In {source}, `services` is not a mapping.", "Write `NAME:` for each.")
    if document.get("include"):
        findings.refuse(
            "include", "It would read other files of the host. Copy their services into this one."
        )
    elif name not in services:
        names = plain(", ".join(services), limit=400) or "none"
        raise ContainmentError(f"{source} has no service called {name}.", f"Its services: {names}.")
    specs = _with_dependencies(document, name, findings) if name in services else ()
    for index, spec in enumerate(specs):
        for other in specs[: index + 1]:
            if clash := clash_between(spec, other):
                findings.refuse(spec.name, f"{clash} Change one of them.")
    if refusals := list(findings.refusals):
        more = [f"and {len(refusals) - _MAX_LISTED:,} more"] if len(refusals) > _MAX_LISTED else []
        lines = "".join(f"\n  {line}" for line in (*refusals[:_MAX_LISTED], *more))
        raise ContainmentError(
            f"service {name} is refused, for what {source} says.",
            "Change these there, and ask again. Or use an override file that git does not ignore, such as "
            f"compose.override.yaml, where `KEY: !reset` removes and `KEY: !override […]` replaces:{lines}",
        )
    ignored = fold(f"Ignored: {', '.join(findings.ignored)}.") if findings.ignored else []
    remarks = (*findings.remarks, *ignored)
    if sum(len(line) for lines in (remarks, *map(describe, specs)) for line in lines) > MAX_SHOWN:
        raise ContainmentError(
            f"service {name} takes more than {MAX_SHOWN:,} characters to show.",
            "Shorten its configs and variables. Load large data through its port instead.",
        )
    return ServiceSelection(specs, remarks)


def _with_dependencies(
    document: dict[str, Any], name: str, findings: ComposeFindings
) -> tuple[ServiceSpec, ...]:
    specs: dict[str, ServiceSpec] = {}
    wanted = [name]
    for each in wanted:
        if len(wanted) > MAX_SERVICES:
            findings.refuse(name, f"It needs more than {MAX_SERVICES} services. Ask for fewer at a time.")
            return ()
        if not _NAME.fullmatch(each) or not is_host_name(each.lower()):
            findings.refuse(each, "A service's name must be a host name, and not localhost. Rename it.")
        specs[each] = ComposeServiceReader(document, each, findings).spec()
        for needed in specs[each].depends_on:
            if needed not in document["services"]:
                findings.refuse(f"{each}.depends_on.{needed}", "There is no such service. Add or remove it.")
            elif len(wanted) <= MAX_SERVICES and needed not in wanted:
                wanted.append(needed)
    order = graphlib.TopologicalSorter({each: list(spec.depends_on) for each, spec in specs.items()})
    try:
        return tuple(specs[each] for each in order.static_order() if each in specs)
    except graphlib.CycleError as error:
        findings.refuse("depends_on", f"{' and '.join(error.args[1][1:])} wait in a circle. Break it.")
        return ()
