"""Copies the agent's memory of this project into the sandbox, with secrets redacted."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template

from containment.errors import ContainmentError
from containment.host.agents import documents
from containment.host.agents.home import AgentHome
from containment.host.agents.redaction import redact
from containment.host.config_files import display_path
from containment.host.denied_paths import denial_overlapping, denied_entry
from containment.host.memory_places import MemoryPlace
from containment.host.provisions import Provisions
from containment.inside.workspace import memory as reading
from containment.inside.workspace.nofollow import NoFollowFolder
from containment.policy.ceiling import Ceiling
from containment.policy.left_out import LeftOut
from containment.policy.profiles import Profile
from containment.policy.profiles.memory import MemorySpec

_MAX_SETTINGS_SIZE = 1 << 20


def provide_memory(
    provisions: Provisions,
    profile: Profile,
    root: Path,
    directory: Path,
    secrets: Iterable[str],
    ceiling: Ceiling,
) -> None:
    """Add the agent's memory. Call it after its set-up is in `provisions`, which this reads and adjusts."""
    home, known = AgentHome(profile.moved), list(secrets)
    for memory in profile.memory:
        host = _moved(memory, home, provisions) or _usual(memory, home, profile.instructions)
        setting = next((way for way in memory.moved_by if "#" in way), "")
        place = MemoryPlace(
            memory.path, str(host), memory.naming, str(root), str(directory), not memory.all_projects, setting
        )
        if denial := _denial(place, ceiling):
            provisions.left_out.append(denial)
            continue
        provisions.memory.append(place)
        provisions.left_out += _moved_by_project(memory, root)
        try:
            if memory.all_projects:
                provisions.left_out += _of_all_projects(home.locate(memory.part_of or memory.path))
            elif not memory.path.endswith(reading.SUFFIX):
                _bring(place, provisions, known)
        except (ContainmentError, OSError) as error:
            reason = error.cause if isinstance(error, ContainmentError) else f"It cannot be read: {error}."
            advice = "Make it a folder of yours."
            provisions.left_out.append(LeftOut(display_path(host), reason, advice=advice))


def _denial(place: MemoryPlace, ceiling: Ceiling) -> LeftOut | None:
    with suppress(ContainmentError, OSError):  # then it cannot be read either
        if ceiling.denied_paths and (denied := denial_overlapping(ceiling, folder := place.on_host())):
            return denied_entry(ceiling, folder, denied)
    return None


def _usual(memory: MemorySpec, home: AgentHome, instructions: Sequence[str]) -> Path:
    sources = instructions if memory.path in instructions else [memory.path]
    found = (name for name in sources if memory.path.endswith(reading.SUFFIX) and home.text(name))
    return home.locate(next(found, memory.created_as or memory.path))


def _moved(memory: MemorySpec, home: AgentHome, provisions: Provisions) -> Path | None:
    """Where a variable or setting has moved the memory. The variable stays out: review needs a known path."""
    values = []
    for way in memory.moved_by:
        file, is_setting, dotted = way.partition("#")
        if not is_setting:
            provisions.environment.pop(way.removeprefix("$"), None)
            with suppress(KeyError):
                values.append(Template(way).substitute({k: v for k, v in os.environ.items() if v}))
        elif value := _setting(home.locate(file), dotted):
            values.append(value)
    paths = (Path(os.path.normpath(os.path.expanduser(value))) for value in values if "\0" not in value)
    return next((path for path in paths if path.is_absolute() and not Path.home().is_relative_to(path)), None)


def _setting(file: Path, dotted: str) -> str:
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _MAX_SETTINGS_SIZE:
            return documents.text_at(documents.read(file), dotted)
    return ""


def _moved_by_project(memory: MemorySpec, root: Path) -> list[LeftOut]:
    reason = "A project's settings are not followed, so the memory there neither comes in nor is reviewed."
    advice = "Move that setting to your own settings."
    settings = (way.partition("#")[::2] for way in memory.project_settings)
    found = (f"{dotted} in {file}" for file, dotted in settings if _setting(root / file, dotted))
    return [LeftOut(what, reason, advice=advice) for what in found]


def _of_all_projects(folder: Path) -> list[LeftOut]:
    if not folder.is_dir() or not any(folder.iterdir()):
        return []
    advice = "Put what this project needs into its instructions."
    return [LeftOut(display_path(folder), "This memory is of all your projects.", advice=advice)]


def _bring(place: MemoryPlace, provisions: Provisions, secrets: list[str]) -> None:
    folder, left_out = place.on_host(), provisions.left_out
    if not folder.is_dir():
        return
    inside = place.inside()
    for name, content, problem in reading.read(NoFollowFolder(str(folder.parent)), folder.name):
        if problem:
            reason = f"This memory stays out: {reading.PROBLEMS[problem]}."
            advice = "Keep what matters in a small Markdown file in that folder."
            left_out.append(LeftOut(display_path(folder / name), reason, advice=advice))
            continue
        text = content.decode(errors="surrogateescape")
        if (cleaned := redact(text, secrets)) != text:
            reason = "Text that looks like a secret is taken out of this memory."
            advice = "Have it name a variable, and pass that with --env NAME."
            left_out.append(LeftOut(f"a secret in {display_path(folder / name)}", reason, advice=advice))
        provisions.first_home_files[f"{inside}/{name}"] = cleaned.encode(errors="surrogateescape")
