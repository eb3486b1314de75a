"""Finds where a manifest or a lockfile takes dependencies from, so that a new source can be flagged.

A source is a registry's host, or one repository or archive. Another package or version from a source that
is in use already is routine.
"""

import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.npm import add_npm
from containment.host.toolchains.python import add_python
from containment.host.toolchains.search_path import path_folders
from containment.policy.policy import Policy
from containment.workspace.flags.documents import from_json, is_named, lines, pick, strings

Reader = Callable[[str], Iterable[str]]

_URL = re.compile(
    r"""(?i)(?<![\w+])((?:\w+\+)?\w+://|git@)(?:[^/@\s"']*+@)?([^/:\s"'<>]+)(:\d+)?[:/]?([^\s"'<>#?,;)]*)"""
)
_REPOSITORY = re.compile(r"(?i)^(git|ssh|hg|svn)|\.git\b|/(archive|tarball|tar\.gz|releases|raw)/(?!-/)")
_SHORTHAND = re.compile(r"(?:git(?:hub|lab):|bitbucket:|gist:)[^#]+|[\w.-]+/[\w.-]+(?=#|$)")
_NPM = "dependencies *Dependencies overrides resolutions packageManager pnpm.overrides catalog catalogs"
_PYTHON = (
    "project.dependencies project.optional-dependencies dependency-groups build-system.requires tool.uv "
    "tool.poetry.source tool.poetry.*dependencies tool.poetry.group tool.pdm.source tool.pdm.dev-dependencies"
)
_CARGO = "*dependencies target workspace.dependencies patch replace"


def _named(text: str, *, is_one_place: bool = False) -> Iterator[str]:
    """The sources that the URLs in a text name, without logins, versions and revisions."""
    for match in _URL.finditer(text):
        host, path = match[2].lower(), match[4]
        if is_one_place or _REPOSITORY.search(match[0]):
            yield f"{host}/" + "/".join(re.sub(r"\.git\b.*|@.*", "", path).split("/")[:2])
        else:
            yield host


def _local(folder: str, path: str) -> Iterator[str]:
    if posixpath.normpath(posixpath.join(folder, path)).startswith(("/", "..")) or path.startswith("~/"):
        yield f"{path.rstrip('/')}/"


def _npm(folder: str, text: str) -> Iterator[str]:
    for _, wanted in strings(pick(from_json(text), _NPM)):
        if local := re.match(r"(?:file|link|portal):(.*)|([.~]*/.*)", wanted):
            yield from _local(folder, local[1] or local[2] or "")
        elif short := _SHORTHAND.match(wanted):
            yield short[0]
        else:
            yield from _named(wanted, is_one_place=True)


def _toml(places: str, folder: str, text: str) -> Iterator[str]:
    for key, value in strings(pick(tomllib.loads(text), places)):
        if key == "path":
            yield from _local(folder, value)
        elif key == "registry":
            yield f"the registry {value}"
        else:
            yield from _named(value, is_one_place=key == "git" or bool(re.match(r"[\w.\[\], -]+@", value)))


def _composer(folder: str, text: str) -> Iterator[str]:
    for _, value in strings(pick(from_json(text), "repositories")):
        yield from _named(value, is_one_place=True)


def _npm_lock(folder: str, text: str) -> Iterator[str]:
    for key, value in strings(from_json(text)):
        if key in ("resolved", "version"):
            yield from _named(value)


def _go(folder: str, text: str) -> Iterator[str]:
    for target in re.findall(r"=>\s*(\S+)", text):
        yield from _local(folder, target) if target.startswith((".", "/")) else [target]


def _lines(wanted: str, folder: str, text: str) -> Iterator[str]:
    for line in lines(text):
        if re.search(wanted, line):
            is_git = bool(re.search(r"\b(git|repo|github)\b[\"']?\s*[:=]", line))
            yield from _named(line, is_one_place=is_git)
            yield from re.findall(r"""\bgithub:\s*["']([^"']+)""", line)


def _submodules(folder: str, text: str) -> Iterator[str]:
    for address in re.findall(r"(?im)^[ \t]*url[ \t]*=[ \t]*(\S+)", text):
        yield from list(_named(address, is_one_place=True)) or [address]


def _maven(folder: str, text: str) -> Iterator[str]:
    for block in re.split(r"<(?:pluginR|r)epository>", text)[1:]:
        yield from _named(block.partition("epository>")[0])


_READERS: tuple[tuple[str, Callable[[str, str], Iterable[str]]], ...] = (
    (r"package\.json", _npm),
    (r"package-lock\.json|npm-shrinkwrap\.json", _npm_lock),
    (r"pyproject\.toml", partial(_toml, _PYTHON)),
    (r"pipfile|uv\.toml|bunfig\.toml", partial(_toml, "*")),
    (r"cargo\.toml", partial(_toml, _CARGO)),
    (r"composer\.json", _composer),
    (r"go\.(mod|work)", _go),
    (r"\.gitmodules|\.lfsconfig", _submodules),
    (r"pom\.xml", _maven),
    (r"cargo\.lock", partial(_lines, r'^source = "git')),
    (r"(uv|poetry|pdm)\.lock|pylock\.toml", partial(_lines, r"\b(url|registry|git) = ")),
    (r"yarn\.lock|pnpm-lock\.yaml", partial(_lines, r"^(resolved|resolution|tarball|repo)\b")),
    (r"gemfile(\.lock)?", partial(_lines, r"^(source|gem|git|remote)\b")),
    (r"(build|settings)\.gradle(\.kts)?", partial(_lines, r"\b(maven|url|setUrl|from)\b")),
    (r"setup\.(py|cfg)", partial(_lines, r"@ *\w+(\+\w+)?://|git\+|dependency_links")),
    (
        r"[^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]*\.(txt|in)|bun\.lock|pipfile\.lock"
        r"|\.npmrc|\.yarnrc(\.yml)?|pnpm-workspace\.yaml|pip\.(conf|ini)|\.condarc|environment\.ya?ml",
        partial(_lines, ""),
    ),
    (r"gradle-wrapper\.properties", lambda folder, text: _lines("", folder, text.replace("\\:", ":"))),
)


def reader_for(path: str) -> Reader | None:
    readers = (partial(read, posixpath.dirname(path)) for name, read in _READERS if is_named(path, name))
    return next(readers, None)


def registries(root: Path) -> set[str]:
    """The hosts that the person's own package managers use. A first lockfile names them, and is routine."""
    theirs = ToolContext(Policy(), root, may_ask=False)
    folders = [folder for folder in path_folders() if not theirs.is_in_project(Path(folder))]
    add_npm(theirs, folders)
    add_python(theirs, folders)
    return {rule.pattern.host for rule in theirs.finish().rules}
