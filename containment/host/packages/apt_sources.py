"""Reads apt's sources, in both of its formats, and writes those that may be used as one file."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.host.packages.managers import without_login

MAX_SOURCES = 200
_UNSIGNED = ("trusted", "allow-insecure", "allow-weak", "allow-downgrade-to-insecure")
_KEPT = """
    architectures architectures-add architectures-remove signed-by snapshot by-hash pdiffs inrelease-path
    check-valid-until valid-until-min valid-until-max check-date date-max-future
""".split()  # noqa: SIM905
_LONG_NAMES = {"arch": "architectures", "arch+": "architectures-add", "arch-": "architectures-remove"}
_LINE = re.compile(r"\s*deb\s+(?:\[([^\]]*)\]\s*)?(cdrom:\[.*\]\S*|\S+)\s+(\S+)(.*)")
_NO = ("no", "false", "off", "0", "without", "disable")


class AptSource(NamedTuple):
    url: str
    suite: str
    components: list[str]
    options: dict[str, str]  # by their lower-case names in the deb822 format

    @property
    def skips_signatures(self) -> bool:
        return any(self.options.get(option, "no").lower() not in _NO for option in _UNSIGNED)

    @property
    def label(self) -> str:
        return " ".join([without_login(self.url), self.suite, *self.components])

    def paragraph(self) -> str:
        fields = {"Types": "deb", "URIs": self.url, "Suites": self.suite, "Targets": "Packages"}
        fields |= {"Components": " ".join(self.components)}
        fields |= {name: self.options.get(name, "") for name in _KEPT}
        return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)


def paragraphs(text: str) -> Iterator[dict[str, str]]:
    """The paragraphs of a deb822 text, with lower-case names. A value keeps its continuation lines."""
    for block in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        if fields := re.findall(r"(?m)^([^\s:]+):[ \t]*(.*(?:\n[ \t].*)*)", block):
            yield {name.lower(): value.rstrip() for name, value in fields}


def read_sources(main: Path, folder: Path) -> list[AptSource]:
    parts = (
        path for path in sorted(folder.glob("*")) if re.fullmatch(r"[\w.:-]+\.(list|sources)", path.name)
    )
    sources: list[AptSource] = []
    for path in (main, *parts):
        with contextlib.suppress(OSError):
            text = path.read_text(errors="replace")
            found = _from_paragraphs(text) if path.suffix == ".sources" else _from_lines(text)
            sources += itertools.islice(found, MAX_SOURCES + 1)
        if len(sources) > MAX_SOURCES:
            raise ContainmentError(f"apt has more than {MAX_SOURCES} sources.", "Remove some.")
    return sources


def _from_lines(text: str) -> Iterator[AptSource]:
    for line in text.splitlines():
        if found := _LINE.fullmatch(line.partition("#")[0]):
            pairs = (option.partition("=") for option in (found[1] or "").split())
            options = {
                _LONG_NAMES.get(name, name.lower()): value.replace(",", " ") for name, _, value in pairs
            }
            yield AptSource(found[2].strip('"'), found[3], found[4].split(), options)


def _from_paragraphs(text: str) -> Iterator[AptSource]:
    for fields in paragraphs(text):
        if "deb" in fields.get("types", "").split() and fields.get("enabled", "yes").lower() not in _NO:
            for url in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split():
                    yield AptSource(url, suite, fields.get("components", "").split(), fields)
