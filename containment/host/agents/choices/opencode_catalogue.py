"""Reads opencode's catalogue of model providers, from the file that it downloaded or from its executable.

Either is megabytes long, so the part that is needed is cached until its source changes.
"""

import json
import mmap
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from containment import __version__
from containment.directories import cache_directory
from containment.files import write_atomically
from containment.host.agents.documents import Document, as_table, list_at, table_at, text_at
from containment.host.agents.program_files import program_files
from containment.host.agents.redaction import redact

FORMAT = 1  # of the cache
COPY_NAME = "models.json"
MAX_FILE = 64 << 20

_MIN_PROGRAM_SIZE = 1 << 20  # anything less is a wrapper
_ANCHOR = b'id:"anthropic",env:['
_TEXT_FIELDS = rb'(?:\w+:"[^"]*",?)*'
_PROVIDER = rb'\{id:"([^"]+)",env:\[([^\]]*)\],(' + _TEXT_FIELDS + rb")models:\{"
_PER_MODEL = rb"provider:\{(" + _TEXT_FIELDS + rb")\}"


class CatalogueEntry(NamedTuple):
    variables: list[str]  # environment variables: for its API key, and for parts of its URLs
    package: str  # the SDK that speaks to it
    url: str  # empty if the SDK's default applies
    per_model: list[list[str]]  # the package and URL of models that have their own; either may be empty


Catalogue = dict[str, CatalogueEntry]


def fetched_catalogue(file: Path) -> tuple[Catalogue, Path]:
    """The catalogue in `file`, and the folder of a copy for the sandbox, less any secrets.

    Raises ValueError or OSError.
    """
    folder = _cache_of(file).with_suffix("")

    def is_as_copied() -> bool:
        """Whether the copy still equals the file, which opencode often rewrites with the same bytes."""
        return file.stat().st_size <= MAX_FILE and file.read_bytes() == (folder / COPY_NAME).read_bytes()

    def read() -> Catalogue:
        if file.stat().st_size > MAX_FILE:
            raise ValueError(f"it has over {MAX_FILE >> 20} MiB")
        content = redact(file.read_text("utf-8-sig", "replace")).encode()
        try:
            providers = json.loads(content)
        except json.JSONDecodeError as error:
            raise ValueError(f"it has a syntax error in line {error.lineno}") from None
        except RecursionError:
            providers = None
        if not isinstance(providers, dict):
            raise ValueError("it is not a table of providers")
        write_atomically(folder / COPY_NAME, content, 0o644)
        folder.chmod(0o755)
        return {name: _entry(table) for name, table in providers.items() if isinstance(table, dict)}

    if not (folder / COPY_NAME).is_file():
        _cache_of(file).unlink(missing_ok=True)
    return _cached(file, read, is_as_copied), folder


def built_in_catalogue(is_untrusted: Callable[[Path], bool] = lambda _: False) -> Catalogue:
    """The catalogue in opencode's executable. Empty if there is none, or its layout is not recognised."""
    for program in program_files("opencode", "opencode-*", ("bin/opencode*", "bin/.opencode")):
        with suppress(OSError):
            is_program = program.is_file() and program.stat().st_size >= _MIN_PROGRAM_SIZE
            if not is_program or is_untrusted(program):
                continue
            if catalogue := _cached(program, partial(_scan, program), None):
                return catalogue
    return {}


def _cache_of(source: Path) -> Path:
    return cache_directory() / "catalogues" / f"{zlib.crc32(os.fsencode(source)):08x}.json"


def _cached(source: Path, read: Callable[[], Catalogue], is_same: Callable[[], bool] | None) -> Catalogue:
    """`read()`, cached until `source` is written. Even then, the cache stands if `is_same()`."""
    status, catalogue = source.stat(), None
    stamp = [FORMAT, __version__, str(source), status.st_ino, status.st_size, status.st_ctime_ns]
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        kept = json.loads(_cache_of(source).read_bytes())
        providers = {name: CatalogueEntry(*entry) for name, entry in kept["providers"].items()}
        if kept["stamp"] == stamp:
            return providers
        catalogue = providers if kept["stamp"][:3] == stamp[:3] and is_same and is_same() else None
    catalogue = catalogue or read()
    with suppress(OSError):
        write_atomically(_cache_of(source), json.dumps({"stamp": stamp, "providers": catalogue}).encode())
    return catalogue


def _entry(table: Document) -> CatalogueEntry:
    def fields(table: Document) -> tuple[str, str]:
        return text_at(table, "npm"), text_at(table, "api")

    own = (as_table(model).get("provider") for model in table_at(table, "models").values())
    per_model = dict.fromkeys(fields(each) for each in own if isinstance(each, dict))
    package, url = fields(table)
    return CatalogueEntry([*map(str, list_at(table, "env"))], package, url, [*map(list, per_model)])


def _scan(program: Path) -> Catalogue:
    """Extract the catalogue from the program, where it is one line of minified JavaScript."""
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (middle := content.find(_ANCHOR)) < 0:
            return {}
        line = content[content.rfind(b"\n", 0, middle) + 1 : content.find(b"\n", middle)]

    def fields(code: bytes) -> dict[str, str]:
        return dict(re.findall(r'(\w+):"([^"]*)"', code.decode(errors="replace")))

    catalogue: Catalogue = {}
    parts = re.split(_PROVIDER, line)
    for name, variables, head, models in zip(*(parts[start::4] for start in range(1, 5)), strict=True):
        own = {code: {"provider": fields(code)} for code in re.findall(_PER_MODEL, models)}
        table = {**fields(head), "env": re.findall(r"\w+", variables.decode(errors="replace")), "models": own}
        catalogue.setdefault(name.decode(errors="replace"), _entry(table))
    return catalogue
