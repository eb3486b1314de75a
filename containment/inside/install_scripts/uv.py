"""The stand-in for uv and uvx.

`uv pip` is offered a wheel that was built from the source that was shown. A project's commands would record
that wheel in the lock file, so they build the package themselves, held to the allowed version.
"""

import contextlib
import html
import http.client
import json
import os
import re
import tomllib
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from . import python_install, sdists
from .manager_process import call
from .python_versions import normal_name
from .real_manager import StandIn, become, say, subcommand
from .skipped_scripts import SkippedScripts

_PROJECT_COMMANDS = "sync add remove lock run"
_OTHERS = "pip tool python venv build publish cache self init export tree version help auth"
_LOCKED = re.compile(
    r"Distribution `([\w.-]+)(==\S+) @ registry\S+ can't be installed because it is marked as"
)
_UNRESOLVED = re.compile(r"Wheels are required for `([\w.-]+)` because building from source is disabled")
_JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_MAX_PAGE = 64 << 20
_BUILD_VALUES = "-p --python -i --index-url --extra-index-url --index --default-index -f --find-links -C"
_BUILD_SWITCHES = "--no-index --no-build-isolation --offline"
_PROJECT_VALUES = "--project --directory --package --extra --group -p --python"
_PROJECT_SWITCHES = "--frozen --locked --offline --all-extras --all-groups --all-packages --no-dev"


def _document(file: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return tomllib.loads(file.read_text())
    return {}


def _cutoff() -> str:
    """The newest upload time that `uv pip` takes, as the host has set it."""
    return str(_document(Path.home() / ".config/uv/uv.toml").get("pip", {}).get("exclude-newer", ""))


def _nearest(name: str, words: Sequence[str]) -> Path | None:
    named = sdists.option_words(words, "--project --directory", "")
    with contextlib.suppress(OSError):  # the current folder may be gone
        start = Path(named[-1].split("=")[-1] if named else "").resolve()
        return next((folder / name for folder in (start, *start.parents) if (folder / name).is_file()), None)
    return None


def _locked_links(name: str, words: Sequence[str]) -> Iterator[str]:
    lock = _nearest("uv.lock", words)
    for package in _document(lock).get("package", ()) if lock else ():
        if package.get("name") == name and (url := package.get("sdist", {}).get("url")):
            digest = package["sdist"].get("hash", "")
            yield url + (f"#{digest.replace(':', '=')}" if digest.startswith("sha256:") else "")


def _index_links(name: str, command: Sequence[str], variables: dict[str, str], cutoff: str) -> list[str]:
    """The links on the package's index page. uv tells which page that is when it fails again, with a log."""
    _, logged = call(command, variables | {"RUST_LOG": "uv_client=debug"}, errors="take")
    for page in dict.fromkeys(re.findall(rf"https?://\S+/{re.escape(name)}/(?=\s)", logged)):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
            with sdists.fetch(page, f"{_JSON_PAGE}, text/html;q=0.1") as response:
                text, base = response.read(_MAX_PAGE).decode(errors="replace"), response.url
            return [urllib.parse.urljoin(base, link) for link in _links(text, cutoff)]
    return []


def _links(page: str, cutoff: str) -> Iterator[str]:
    if not page.lstrip().startswith("{"):
        anchors = re.finditer(r"""<a\b(?![^>]*data-yanked)[^>]*?href=["']([^"']+)""", page)
        yield from (html.unescape(anchor[1]) for anchor in anchors)
        return
    for file in json.loads(page)["files"]:
        is_young = re.match(r"\d{4}-", cutoff) and (file.get("upload-time") or "") > cutoff
        if not file.get("yanked") and not is_young:
            digest = file.get("hashes", {}).get("sha256")
            yield file["url"].partition("#")[0] + (f"#sha256={digest}" if digest else "")


def _specifier(name: str, output: str) -> str:
    """The versions that uv would have taken, as far as its explanation names them."""
    named = rf"{re.escape(name)}(?:\[\S*\])?([<>=!~][^\s,]*(?:,\s?[<>=!~][^\s,]*)*)"
    patterns = (f"{named} has no usable wheels", f"(?:requires?|depends on) {named}")
    return next((found[1] for it in patterns if (found := re.search(it, output))), "")


def _attempts(
    stand_in: StandIn, program: str, words: list[str], position: int, errors: Literal["copy", "take"]
) -> tuple[int, list[str], dict[str, str]]:
    """Run a command until no allowed package stops it. Returns its status, and what had to be added to it."""
    is_pip, names, tried = "pip" in words[:position], [], set()
    options: list[str] = []
    variables: dict[str, str] = {}
    for _ in range(python_install.MAX_ROUNDS):
        options = python_install.built_wheels(SkippedScripts(stand_in.folder)) if is_pip else options
        command = [program, *words[:position], *options, *words[position:]]
        status, output = call(command, variables, errors=errors)
        output = " ".join(python_install.undecorated(output).split()) if status else ""
        python_install.explain_dates(output)
        locked = _LOCKED.search(output)
        if not (missing := locked or _UNRESOLVED.search(output)):
            break
        name = normal_name(missing[1])
        specifier = locked[2] if locked else _specifier(name, output)
        in_lock = sdists.pick(_locked_links(name, words), name, specifier) if locked else None
        links = () if in_lock else _index_links(name, command, variables, _cutoff() if is_pip else "")
        if not (source := in_lock or sdists.pick(links, name, specifier)):
            say(f"Install scripts are off. {name} has no wheel, and its source was not found on an index.")
            break
        if source in tried or not (
            script := python_install.fetch_sdist(stand_in, f"{name}@{source[0]}", source[1])
        ):
            break
        tried.add(source)
        given = [*sdists.option_words(words, _BUILD_VALUES, _BUILD_SWITCHES), *options]
        build = [program, "build", "--wheel", "--no-binary-package", name, "--out-dir", sdists.wheels(script)]
        script.build = [*build, *given, script.path] if is_pip else []
        if not python_install.build_or_ask(stand_in, script):
            break
        if not is_pip:
            names.append(name)
            variables = {"UV_NO_BINARY_PACKAGE": " ".join(names)}
            if not in_lock or "--dry-run" in words or words[position - 1] != "sync":  # it may resolve again
                is_fixed = any(
                    it in words or f"UV_{it[2:].upper()}" in os.environ for it in ("--frozen", "--locked")
                )
                options += [] if is_fixed else [f"--upgrade-package={name}=={source[0]}"]
        if errors == "copy":
            say(f"{script.target} is allowed, so the command runs again.")
    return status, options, variables


def run_uv(stand_in: StandIn, name: str, program: str, words: list[str]) -> int:
    word = "tool" if name == "uvx" else subcommand(words, f"{_PROJECT_COMMANDS} {_OTHERS}")
    if word == "tool" and (cutoff := _cutoff()):  # a tool has no lock file in which uv would record it
        os.environ.setdefault("UV_EXCLUDE_NEWER", cutoff)
    position = words.index(word) + 1 if word in words else 0
    if word == "pip" and words[position : position + 1] in (["install"], ["sync"]):
        position += 1
    elif word not in _PROJECT_COMMANDS.split():
        become([program, *words])
    if os.environ.get("UV_NO_BUILD") != "1":
        become([program, *words])
    if word != "run":
        return _attempts(stand_in, program, words, position, "copy")[0]
    options: list[str] = []
    variables: dict[str, str] = {}
    own = _own_words(words, position)
    syncs = not {"--no-sync", "--no-project", "--script", "-h", "--help"} & set(own)
    if syncs and "UV_NO_SYNC" not in os.environ and _nearest("pyproject.toml", own):
        # What it runs keeps its own streams and signals, so a trial finds out beforehand what would stop it.
        given = sdists.option_words(own, _PROJECT_VALUES, _PROJECT_SWITCHES)
        _, options, variables = _attempts(
            stand_in, program, ["sync", "--dry-run", "--inexact", *given], 1, "take"
        )
    return become([program, *words[:position], *options, *words[position:]], variables)


def _own_words(words: list[str], position: int) -> list[str]:
    """The words of `uv run` that come before the command that it runs."""
    for number in range(position, len(words)):
        if not words[number].startswith("-") and words[number - 1] not in _PROJECT_VALUES.split():
            return words[:number]
    return words
