"""Words a spec for the person: every field that is set, in lines that hold no hidden character."""

import shlex
import textwrap
from collections.abc import Iterator

from containment.policy.compose.spec import ServiceHealthCheck, ServiceSpec
from containment.text import plain
from containment.units import format_size

_WIDTH = 72  # what a dialog shows of a line in a terminal of 80 columns
_CONDITIONS = {
    "service_started": "has started",
    "service_healthy": "is healthy",
    "service_completed_successfully": "has finished",
}


def describe(spec: ServiceSpec) -> list[str]:
    """The lines that go under a service's name and image."""
    return [part for line in _lines(spec) for part in fold(plain(f"  {line}"))]


def fold(line: str) -> list[str]:
    """Break a long line and mark its later parts, so that none of them can pose as a line of its own."""
    width = _WIDTH if line.isascii() else _WIDTH // 2  # other characters can take two columns
    return textwrap.wrap(
        line, width, subsequent_indent="      … ", drop_whitespace=False, break_on_hyphens=False
    )


def _lines(spec: ServiceSpec) -> Iterator[str]:
    for name, words in (("entrypoint", spec.entrypoint), ("command", spec.command)):
        if words is not None:
            yield f"{name}: {shlex.join(words) or '(none)'}"
    single = {
        "user": spec.user,
        "working folder": spec.working_dir,
        "host name": spec.hostname,
        "other names": ", ".join(spec.aliases),
        "shared memory": spec.shm_size and format_size(spec.shm_size),
        "memory": spec.memory and f"at most {format_size(spec.memory)}",
        "root folder": spec.read_only and "read-only",
        "stop signal": spec.stop_signal,
    }
    yield from (f"{name}: {value}" for name, value in single.items() if value)
    yield from (f"variable: {name}={shlex.quote(value)}" for name, value in spec.environment.items())
    for port in spec.ports:
        yield f"port: {port.target}" + (f", and localhost:{port.published} inside" if port.published else "")
    for volume in spec.volumes:
        access = ", read-only" if volume.read_only else ""
        yield f"volume: {volume.name or '(no name)'} at {volume.target}{access}"
    for tmpfs in spec.tmpfs:
        size = f", {format_size(tmpfs.size)}" if tmpfs.size else ""
        yield f"tmpfs: {tmpfs.target}{size}" + ("" if tmpfs.mode is None else f", mode {tmpfs.mode:o}")
    for file in spec.files:
        yield f"file: {file.target}, mode {file.mode:o}, owner {file.uid}:{file.gid}"
        yield from (f"  | {line}" for line in file.content.removesuffix("\n").split("\n"))
    if spec.healthcheck:
        yield f"health check: {_health_check(spec.healthcheck)}"
    yield from (f"starts once {name} {_CONDITIONS[how]}" for name, how in spec.depends_on.items())


def _health_check(check: ServiceHealthCheck) -> str:
    kind, *words = check.test or ("",)
    if kind == "CMD-SHELL":  # only its first word is the script
        words = ["sh", "-c", *words]
    test = {"": "the image's", "NONE": "none"}.get(kind, shlex.join(words))
    times = {"every": check.interval, "timeout": check.timeout, "start period": check.start_period}
    details = [f"{name} {seconds:g}s" for name, seconds in times.items() if seconds]
    details += [f"{check.retries} retries"] if check.retries else []
    return f"{test} ({', '.join(details)})" if details else test
