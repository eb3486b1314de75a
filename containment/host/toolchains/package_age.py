"""Tells each package manager, in its own setting, to pass over versions younger than `min_package_age`.

The settings go into the files in HOME. A variable would override a stricter setting of the project's.
"""

import configparser
import contextlib
import io
import math
import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from containment.host.agents.documents import Document, get, key_path, parse, put, render
from containment.host.provisions import Provisions
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.npm import parse_npmrc
from containment.host.toolchains.package_age_gaps import age_notices, is_too_old
from containment.host.toolchains.programs import programs_named, read_head

MINUTE, DAY = 60, 86400
_UNITS = {"ms": 0.001, "mo": 30 * DAY, "s": 1, "m": MINUTE, "h": 3600, "d": DAY, "w": 7 * DAY}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|mo|[smhdw])[a-z]*[\s,]*"


class AgeSetting(NamedTuple):
    """One manager's setting in a TOML or YAML file."""

    file: str  # in HOME
    key: str
    unit: int  # of a bare number, in seconds
    variable: str = ""  # which overrides the file
    suffix: str = ""  # for a value that is written as text
    default: int = 0  # of its newest version, which must not be loosened either


_SETTINGS = (
    AgeSetting(".config/pnpm/config.yaml", "minimumReleaseAge", MINUTE, default=DAY),
    AgeSetting(".yarnrc.yml", "npmMinimalAgeGate", MINUTE, "YARN_NPM_MINIMAL_AGE_GATE", default=DAY),
    AgeSetting(".bunfig.toml", "install.minimumReleaseAge", 1),
    AgeSetting(
        ".config/pypoetry/config.toml", "solver.min-release-age", DAY, "POETRY_SOLVER_MIN_RELEASE_AGE"
    ),
    AgeSetting(
        ".cargo/config.toml",
        "registry.global-min-publish-age",
        MINUTE,
        "CARGO_REGISTRY_GLOBAL_MIN_PUBLISH_AGE",
        " minutes",
    ),
)


def age_of(value: object, unit: float = 0) -> float:
    """The seconds that a manager's value stands for: a number of `unit`, a duration or a date. Else 0."""
    text = str(value).strip().lower()
    if unit and re.fullmatch(r"\d{1,12}(\.\d+)?", text):
        return float(text) * unit
    duration = re.sub(r"^pt?|(?<=[dw])t(?=\d)", "", text)  # as in P7D
    if len(duration) < 40 and re.fullmatch(f"({_AMOUNT})+", duration):
        return sum(float(number) * _UNITS[name] for number, name in re.findall(_AMOUNT, duration))
    with contextlib.suppress(ValueError, OverflowError):
        return time.time() - datetime.fromisoformat(text.upper()).timestamp()
    return 0


def _date(age: float) -> str:
    return datetime.fromtimestamp(max(0, round(time.time() - age)), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class AgeWriter:
    """Raises the settings that the person's own have been copied to. It never lowers one."""

    def __init__(self, found: Provisions, context: ToolContext) -> None:
        self._found, self._context = found, context
        self._age = context.policy.min_package_age

    def _text(self, name: str) -> str:
        return self._found.home_files.get(name, b"").decode()

    def _document(self, name: str) -> Document:
        text = self._text(name)  # what stands for YAML was written as JSON, which is faster to read
        return parse(name if name.endswith(".toml") else ".json", text) if text else {}

    def _exported(self, pattern: str) -> list[str]:
        """Take these variables out, since they would override the file, and return their values."""
        names = [name for name in self._found.environment if re.fullmatch(pattern, name)]
        return [self._found.environment.pop(name) for name in names]

    def _strictest(self, values: Iterable[object], unit: float = 0) -> float:
        return max([self._age, *(age_of(value, unit) for value in values)])

    def _in_project(self, pattern: str, *names: str) -> list[str]:
        texts = (read_head(file, 1 << 20) for file in self._context.projects.files(*names))
        return [value for text in texts for value in re.findall(pattern, text.decode(errors="replace"))]

    def _set_lines(self, name: str, dropped: str, lines: dict[str, object]) -> None:
        kept = [line for line in self._text(name).splitlines() if not re.match(f"({dropped})=", line)]
        kept += (f"{key}={value}" for key, value in lines.items())
        self._found.home_files[name] = "".join(f"{line}\n" for line in kept).encode()

    def set_in_document(self, setting: AgeSetting, also: Sequence[object] = ()) -> None:
        document = self._document(setting.file)
        values = [get(document, setting.key), *self._exported(setting.variable), *also]
        number = math.ceil(max(self._strictest(values, setting.unit), setting.default) / setting.unit)
        put(document, key_path(setting.key), f"{number}{setting.suffix}" if setting.suffix else number)
        self._found.home_files[setting.file] = render(setting.file, document)

    def set_npm(self, folders: Sequence[str]) -> None:
        """Deno reads `min-release-age` too. Every npm knows `before`, and some refuse the two together."""
        own = parse_npmrc(self._text(".npmrc"))
        values = [own.get("min-release-age"), own.get("before")]
        age = self._strictest(
            [*values, *self._exported("(?i)npm_config_(min[-_]release[-_]age|before)")], DAY
        )
        lines: dict[str, object] = {"min-release-age": math.ceil(age / DAY)}
        if self._context.policy.image:
            lines = lines if self._context.projects.uses("deno.json", "deno.lock") else {"before": _date(age)}
        elif is_too_old("npm", (11, 10), folders):
            lines = (lines if any(programs_named("deno", folders)) else {}) | {"before": _date(age)}
        self._set_lines(".npmrc", "min-release-age|before", lines)

    def set_pnpm(self) -> None:
        """pnpm 10 reads `rc` and, above it, `.npmrc`; later versions read `config.yaml`."""
        key, names = "minimum-release-age", (".config/pnpm/rc", ".npmrc")
        values: list[object] = [parse_npmrc(self._text(name)).get(key) for name in names]
        values += self._exported("(?i)p?npm_config_minimum[-_]release[-_]age")
        self.set_in_document(_SETTINGS[0], values)
        minutes = self._document(_SETTINGS[0].file)[_SETTINGS[0].key]
        self._set_lines(names[0], key, {key: minutes})
        self._set_lines(names[1], key, {})

    def set_pip(self) -> None:
        name, key, parser = ".config/pip/pip.conf", "uploaded-prior-to", configparser.RawConfigParser()
        parser.read_string(self._text(name))
        values = [parser[section].pop(key, None) for section in parser.sections()]
        parser.read_dict(
            {"global": {key: _date(self._strictest([*values, *self._exported("PIP_UPLOADED_PRIOR_TO")]))}}
        )
        parser.write(text := io.StringIO())
        self._found.home_files[name] = text.getvalue().encode()

    def set_uv(self) -> None:
        """Only `uv pip` gets the cutoff, since uv records a general one in a project's lock file."""
        name, key, variable = ".config/uv/uv.toml", "exclude-newer", "UV_EXCLUDE_NEWER"
        document = self._document(name)
        if exported := self._found.environment.get(variable):
            if age_of(exported) >= self._age:
                return
            document[key] = self._found.environment.pop(variable)  # or it would override the cutoff below
        # The table `pip` overrides a project's general setting.
        projects = self._in_project(
            rf"""(?m)^\s*{key}\s*=\s*["']([^"'\n]{{1,40}})""", "uv.toml", "pyproject.toml"
        )
        values = [document.get(key), get(document, f"pip.{key}"), *projects]
        put(document, ("pip", key), _date(self._strictest(values)))
        self._found.home_files[name] = render(name, document)

    def set_bundler(self) -> None:
        """Its setting overrides that of a source in the Gemfile."""
        name, key = ".bundle/config", "BUNDLE_COOLDOWN"
        persons = re.findall(rf"{key}:\W*(\d+)", self._context.read(Path.home() / name))
        age = self._strictest([*persons, *self._in_project(r"\bcooldown:\s*(\d+)", "Gemfile")], DAY)
        self._found.home_files[name] = f'---\n{key}: "{math.ceil(age / DAY)}"\n'.encode()


def set_min_age(found: Provisions, context: ToolContext, folders: Sequence[str]) -> None:
    writer = AgeWriter(found, context)
    writer.set_npm(folders)
    writer.set_pnpm()
    writer.set_pip()
    writer.set_uv()
    for setting in _SETTINGS[1:]:
        writer.set_in_document(setting)
    if context.projects.uses("Gemfile"):
        writer.set_bundler()
    found.notices += age_notices(context, folders)
