"""Finds the words in an agent's settings, scripts and instructions that name other files. It does no I/O."""

import itertools
import re
import shlex
from collections.abc import Iterator
from enum import StrEnum, auto
from typing import NamedTuple


class FileUse(StrEnum):
    """How a text uses the file that it names, which decides whether that file comes in."""

    PATH = auto()  # a setting names a file or a folder
    COMMAND = auto()  # a word of a command line, or a script that another one runs or loads
    IMPORT = auto()  # `@path` in instructions
    MENTION = auto()  # anywhere else in a text


class Reference(NamedTuple):
    word: str
    use: FileUse


# Why the references in a file are not followed. Each continues the sentence "FILE names it, ".
FROM_PROJECT = "and a project could name any file"
FROM_AGENT = "and lies where an agent can write"
FROM_THIRD_PARTY = "and may be a stranger's work"
FROM_ELSEWHERE = "and lies in a repository or is not yours"

SCRIPT = re.compile(r"\.(sh|bash|zsh|fish|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk)$")
FROM_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\}|\{env:HOME\})/")

_NAME = r"[\w.@+/-]*[\w/]"
_ROOTED = re.compile(rf"""(?<![\w./}})-])(~|\$HOME|\$\{{HOME\}}|)"?(/{_NAME})""")
_CODE = re.compile(r"(?ms)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`")
_IMPORT = re.compile(r"(?:^|(?<=[\s(]))@\{?((?:\\ |[^\s#}])+)", re.MULTILINE)
_BESIDE_SCRIPT = re.compile(rf"""(?:\)|\$(?!HOME)\w+|\$\{{(?!HOME)[^}}\s]+\}})"?/({_NAME})""")
_PYTHON_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) +\.?(\w+)")
_JS_IMPORT = re.compile(r"""(?:from|import|require)[ (]*["'](\.\.?/[^"'\n]+)["']""")
_JS_ENDINGS = ("", ".js", ".ts", ".mjs", ".json", "/index.js", "/index.ts")
_MAX_COMMAND_LINE = 1 << 17  # of a command that Linux would run; shlex takes minutes over a much longer word
_WRITES_TO = re.compile(r"&?>[>|&]?|tee")


def is_rooted(word: str) -> bool:
    """Whether `word` names the same file from any folder: it is absolute, or starts at HOME."""
    return word.startswith(("/", "file:///")) or FROM_HOME.match(word) is not None


def in_command(line: str) -> list[str]:
    """The words of a command line that may name input files, also within a nested shell command."""
    if len(line) > _MAX_COMMAND_LINE:
        return []
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = line.split()
    found = [line] if is_rooted(line) and len(words) > 1 else []  # one argument, with a space in its name
    written = {word for before, word in itertools.pairwise(words) if _WRITES_TO.fullmatch(before)}
    for word in words:
        if word in written or word.endswith(".log"):
            continue
        if (" " in word or "$(" in word) and word != line and not is_rooted(word):
            found += in_command(word)
        else:
            found += [word if is_rooted(word) else word.rpartition("=")[2]]
            found += word.split()[:1] if " " in word else []
    return found


def in_file(name: str, text: str) -> Iterator[Reference]:
    """The possible references in a file's text. Most relative ones turn out to name no file."""
    if is_script := bool(SCRIPT.search(name)) or text.startswith("#!"):
        yield from _in_script(text)
    elif "@" in text:
        for word in _IMPORT.findall(_CODE.sub("", text)):
            yield Reference(word.replace("\\ ", " ").rstrip(".,;:)!?"), FileUse.IMPORT)
    if "/" in text:
        for home, path in _ROOTED.findall(text):
            is_run = SCRIPT.search(path) or (is_script and "/bin/" in path)
            yield Reference(home + path, FileUse.COMMAND if is_run else FileUse.MENTION)


def _in_script(text: str) -> Iterator[Reference]:
    for path in _BESIDE_SCRIPT.findall(text):
        yield Reference(path, FileUse.COMMAND if SCRIPT.search(path) else FileUse.MENTION)
    for module in _PYTHON_IMPORT.findall(text):
        yield from (Reference(module + ending, FileUse.COMMAND) for ending in (".py", "/__init__.py"))
    for path in _JS_IMPORT.findall(text):
        yield from (Reference(path + ending, FileUse.COMMAND) for ending in _JS_ENDINGS)
