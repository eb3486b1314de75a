"""Finds where `min_package_age` does not hold in a project, so that the start can say so."""

import glob
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.programs import programs_named, read_head
from containment.text import plain
from containment.units import format_duration

Version = tuple[int, ...]


class AgeSupport(NamedTuple):
    manager: str
    manifests: str  # the files that show that a project uses it
    program: str = ""  # none if it has no such setting
    since: Version = ()


_MANAGERS = (
    AgeSupport("pnpm", "pnpm-lock.yaml", "pnpm", (10, 16)),
    AgeSupport("Yarn", "yarn.lock", "yarn", (4, 10)),
    AgeSupport("Bun", "bun.lock bun.lockb", "bun", (1, 3)),
    AgeSupport("Deno", "deno.lock deno.json", "deno", (2, 8)),
    AgeSupport("pip", "requirements.txt setup.py pyproject.toml", "pip3", (26, 0)),
    AgeSupport("Poetry", "poetry.lock", "poetry", (2, 4)),
    AgeSupport("Cargo", "Cargo.toml", "cargo", (1, 100)),
    AgeSupport("Bundler", "Gemfile", "bundle", (4, 0, 13)),
    AgeSupport("Go", "go.mod"),
    AgeSupport("Maven", "pom.xml"),
    AgeSupport("Gradle", "build.gradle build.gradle.kts"),
    AgeSupport("Composer", "composer.json"),
    AgeSupport("Pipenv", "Pipfile"),
    AgeSupport("PDM", "pdm.lock"),
    AgeSupport("Mix", "mix.exs"),
)
# A project's own setting wins over the one in HOME.
_PROJECT_FILES = ".npmrc pnpm-workspace.yaml .yarnrc.yml bunfig.toml deno.json poetry.toml"
_PROJECT_KEYS = rb"(?mi)^[^#;\n]*(min(imum)?-?(release|dependency)-?age|npmMinimalAgeGate|^before)\W*[:=]"


def installed_version(program: str, folders: Sequence[str]) -> Version | None:
    """A manager's version, where its files tell it. Running it would slow the start."""
    if not (found := next(programs_named(program, folders), None)):
        return None
    top, name = found.resolve().parent.parent, program.removesuffix("3")
    manifest = read_head(top / "package.json", 1 << 16).decode(errors="replace")
    numbers = (
        re.findall(r'"version":\s*"(\d+(?:\.\d+)+)', manifest) if f'"name": "{name}"' in manifest else []
    )
    records = glob.glob(f"lib/python3*/*-packages/{name}-*.dist-info", root_dir=top)
    numbers += re.findall(r"-(\d+(?:\.\d+)+)", " ".join(records))
    return tuple(map(int, numbers[0].split("."))) if numbers else None


def is_too_old(program: str, since: Version, folders: Sequence[str]) -> bool:
    """Whether it is older than `since`, or may be."""
    return (installed_version(program, folders) or ()) < since


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _gaps(context: ToolContext, folders: Sequence[str]) -> Iterator[str]:
    for manager, manifests, program, since in _MANAGERS:
        if not context.projects.uses(*manifests.split()):
            continue
        version = installed_version(program, folders) if program and not context.policy.image else None
        if not program:
            yield f"{manager}, for which containment knows no such setting"
        elif not version or version < since:
            yield f"{manager} before {_dotted(since)}" + (
                f" (yours is {_dotted(version)})" if version else ""
            )
    manifests_of_uv = context.projects.files("uv.toml", "pyproject.toml")
    has_cutoff = any(b"exclude-newer" in read_head(file, 1 << 20) for file in manifests_of_uv)
    if context.projects.uses("uv.lock") and not has_cutoff:
        yield "uv add, lock and sync, which would record it in uv.lock: set exclude-newer in the project"


def age_notices(context: ToolContext, folders: Sequence[str]) -> list[str]:
    age, notices = format_duration(context.policy.min_package_age), []
    if gaps := "; ".join(_gaps(context, folders)):
        notices.append(f"The minimum package age of {age} does not hold for {gaps}.")
    files = context.projects.files(*_PROJECT_FILES.split())
    if own := [
        it.relative_to(context.checkout) for it in files if re.search(_PROJECT_KEYS, read_head(it, 1 << 16))
    ]:
        names = plain(", ".join(map(str, own)), limit=200)
        notices.append(
            f"The project sets its own minimum package age in {names}. That applies in place of {age}."
        )
    return notices
