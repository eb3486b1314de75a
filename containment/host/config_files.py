"""Parses settings files, whatever encoding an editor saved them in, and records which ones are trusted."""

import codecs
import hashlib
import json
import os
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import write_atomically

SETTINGS_FORMAT = 1
_MAX_BYTES = 256 << 10
_TRUST_FORMAT = 1
_FIX_FILE = "Fix it or remove it."


def display_path(path: Path) -> str:
    home = Path.home()
    return f"~/{path.relative_to(home)}" if home != Path("/") and home in path.parents else str(path)


def read_content(path: Path) -> bytes:
    """A small file's bytes, or none if it is absent. A pipe or a device is refused without being read."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise ContainmentError(f"{display_path(path)} is a link to nothing.", _FIX_FILE) from None
        return b""
    if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_BYTES:
        raise ContainmentError(f"{display_path(path)} is not a file of up to 256 KiB.", _FIX_FILE)
    with path.open("rb") as file:
        return file.read(_MAX_BYTES)


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    return content.decode()


def parse_toml(content: bytes, name: str) -> dict[str, Any]:
    try:
        text = re.sub(r"\r*\n|\r", "\n", _decode(content).lstrip("\ufeff"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ContainmentError(f"{name}: line {line} is not UTF-8.", "Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ContainmentError(f"{name} is not valid TOML: {error}.", _toml_fix(text, str(error))) from None


def parse_settings(content: bytes, name: str) -> dict[str, Any]:
    """The document of a settings file, less its `format`."""
    document = parse_toml(content, name)
    if document.pop("format", SETTINGS_FORMAT) != SETTINGS_FORMAT:
        raise ContainmentError(f"{name} is written for another version.", "Upgrade containment.")
    return document


def _toml_fix(text: str, problem: str) -> str:
    """Advice for the line at fault. It never quotes a value, which may be a secret."""
    place = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    if re.search("[“”‘’\u00a0]", line):
        return 'Retype that line with plain quotes (") and plain spaces.'
    if line.lstrip().startswith("```"):
        return "Remove the lines of backticks."
    if "\0" in text:
        return "Save the file as UTF-8."
    if "twice" in problem or "overwrite" in problem:
        return "Write each key and each [section] once."
    if bare := re.fullmatch(r"\s*([\w.-]{1,40})\s*=\s*([^\s\"'\[{].*)", line):
        if bare[2].strip().lower() in ("true", "false"):
            return f"Write {bare[1]} = {bare[2].strip().lower()}, in lower case."
        return f'Put the value of {bare[1]} between quotes: {bare[1]} = "…"'
    return 'Write key = "text", key = ["a", "b"] or key = true.'


def _trust_file(root: Path) -> Path:
    return state_directory() / "trust" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}.json"


def stored_trust(root: Path, content: bytes) -> bool | None:
    """Whether the person trusted exactly this content in this checkout. None if they were not asked."""
    try:
        stored = json.loads(_trust_file(root).read_bytes())
        if stored["format"] == _TRUST_FORMAT and stored["sha256"] == hashlib.sha256(content).hexdigest():
            return stored["trusted"] is True
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def record_trust(root: Path, content: bytes, trusted: bool) -> None:
    digest = hashlib.sha256(content).hexdigest()
    record = {"format": _TRUST_FORMAT, "repository": str(root), "sha256": digest, "trusted": trusted}
    write_atomically(_trust_file(root), json.dumps(record).encode())
