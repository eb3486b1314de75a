"""Fetches the sdist of a Python package that has no wheel, and reads what building it would run."""

import base64
import contextlib
import hashlib
import os
import re
import tarfile
import tomllib
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from http.client import HTTPResponse
from pathlib import Path, PurePosixPath
from typing import IO

from .protocol import ScriptDescription
from .python_versions import newest, normal_name
from .shown_files import ShownFiles
from .skipped_scripts import SkippedScript, SkippedScripts

MAX_SOURCE_SIZE = 1 << 30
_TIMEOUT = 60
_ARCHIVE = re.compile(r"([\w.-]+?)-(\d[\w.!+]*?)\.(?:tar\.gz|tgz|tar\.bz2|tar\.xz|zip)")
_BUILD_FILES = (
    "setup.py hatch_build.py pdm_build.py build.py build.rs pyproject.toml meson.build CMakeLists.txt"
)
_SETTINGS = (".config/pip/pip.conf", ".config/uv/uv.toml")

Opener = Callable[[], IO[bytes] | None]
Members = dict[str, Opener]


def fetch(url: str, accept: str = "*/*") -> HTTPResponse:
    """Open a URL that a tool has printed. It hides a login, so that is taken from the settings again."""
    parts = urllib.parse.urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    request = urllib.request.Request(
        parts._replace(netloc=host, fragment="").geturl(), headers={"Accept": accept}
    )
    files = (Path.home() / name for name in _SETTINGS)
    settings = [*os.environ.values(), *(file.read_text(errors="replace") for file in files if file.is_file())]
    if host and (login := re.search(rf"://([^\s/@]+)@{re.escape(host)}/", "\n".join(settings))):
        user, _, password = login[1].partition(":")
        pair = urllib.parse.unquote_to_bytes(f"{user}:{password}")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    response: HTTPResponse = urllib.request.urlopen(request, timeout=_TIMEOUT)
    return response


def _file_name(url: str) -> str:
    return urllib.parse.unquote(urllib.parse.urlsplit(url).path).rpartition("/")[2]


def pick(urls: Iterable[str], name: str, specifier: str) -> tuple[str, str] | None:
    """The version and the URL of the newest source among these links that fits."""
    found = ((_ARCHIVE.fullmatch(_file_name(url)), url) for url in urls)
    by_version = {it[2]: url for it, url in found if it and normal_name(it[1]) == name}
    return (version, by_version[version]) if (version := newest(by_version, specifier)) else None


def download(scripts: SkippedScripts, target: str, url: str) -> SkippedScript:
    """Keep a copy of the source, so that the file that is shown is the one that is built. Raises OSError."""
    expected = url.partition("#sha256=")[2][:64]
    folder = scripts.folder / "sdists"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / expected / _file_name(url)
    if not re.fullmatch("[0-9a-f]{64}", expected) or not file.is_file():
        draft, digest = folder / str(os.getpid()), hashlib.sha256()
        try:
            with fetch(url) as response, draft.open("wb") as stream:
                while chunk := response.read(1 << 20):
                    digest.update(chunk)
                    if stream.write(chunk) and stream.tell() > MAX_SOURCE_SIZE:
                        raise OSError("it is larger than 1 GiB")
            if expected and expected != digest.hexdigest():
                raise OSError("its hash is not the one that is listed")
            file = folder / digest.hexdigest() / _file_name(url)
            file.parent.mkdir(exist_ok=True)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    script = scripts.at(str(file)) or SkippedScript(target, "sdist", str(file))
    script.origin = re.sub(r"(?<=://)[^/]*@|#.*", "", url)
    script.directory, script.search_path = os.getcwd(), os.environ.get("PATH", "")
    return script


def wheels(script: SkippedScript) -> str:
    return str(Path(script.path).with_name("wheels"))


def option_words(words: Sequence[str], valued: str, switches: str) -> list[str]:
    """These options of a command, with their values."""
    kept: list[str] = []
    for number, word in enumerate(words):
        if word in valued.split():
            kept += words[number : number + 2]
        elif word in switches.split() or word.partition("=")[0] in valued.split():
            kept.append(word)
    return kept


@contextlib.contextmanager
def _members(path: str) -> Iterator[Members]:
    """The opener of each file, by its path below the top folder. The last of a name wins, as in unpacking."""
    try:
        if path.endswith(".zip"):
            with zipfile.ZipFile(path) as zipped:
                entries = (it for it in zipped.infolist() if not it.is_dir())
                yield _below_top([(it.filename, partial(zipped.open, it)) for it in entries])
        else:
            with tarfile.open(path) as archive:
                files = (it for it in archive if not it.isdir())
                yield _below_top([(it.name, partial(archive.extractfile, it)) for it in files])
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError, RuntimeError) as error:
        raise OSError(f"the archive is damaged ({error})") from None


def _below_top(files: list[tuple[str, Opener]]) -> Members:
    """Refuses an archive that could unpack to other files than its names say."""
    paths = {PurePosixPath(name): opener for name, opener in files}
    is_plain = len({path.parts[:1] for path in paths}) == 1 and not any(
        len(path.parts) < 2
        or path.root
        or ".." in path.parts
        or "\\" in str(path)
        or paths.keys() & path.parents
        for path in paths
    )
    if not is_plain:
        raise OSError("its files do not lie plainly in one folder")
    return {"/".join(path.parts[1:]): opener for path, opener in paths.items()}


def _build_system(members: Members) -> dict[str, object]:
    with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError):
        if stream := members["pyproject.toml"]():
            return dict(tomllib.loads(stream.read(1 << 20).decode())["build-system"])
    return {}


def describe(script: SkippedScript) -> ScriptDescription:
    shown = ShownFiles()
    with open(script.path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with _members(script.path) as members:
        system = _build_system(members)
        backend = str(system.get("build-backend", "setuptools, with setup.py"))
        module, places = backend.partition(":")[0].replace(".", "/"), system.get("backend-path")
        own = [f"{place}/{module}" for place in (places if isinstance(places, list) else ())]
        names = [os.path.normpath(path + ending) for path in own for ending in (".py", "/__init__.py")]
        for name in dict.fromkeys([*names, *_BUILD_FILES.split()]):
            if name in members and (stream := members[name]()):
                size = stream.seek(0, os.SEEK_END)
                stream.seek(0)
                shown.add(name, size, stream)
    commands = [("build backend", backend), ("installs first", str(system.get("requires", ["setuptools"])))]
    return ScriptDescription(digest, script.origin, commands, shown.files, shown.more)
