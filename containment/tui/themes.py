"""Loads themes from TOML files: the shipped ones, and the person's, which override them by name."""

import dataclasses
from pathlib import Path
from typing import Any

from textual.color import Color, ColorParseError
from textual.theme import Theme

from containment import code_snapshot
from containment.directories import PACKAGE, config_directory
from containment.errors import ContainmentError
from containment.host.config_files import display_path, parse_toml, read_content
from containment.terminal.outer import Traits

FORMAT = 1
DEFAULT = "terminal"
_MIN_CONTRAST = 0.38  # in brightness, from 0 to 1
_ACCENTS = ("primary", "success", "warning", "error")
_REQUIRED = (*_ACCENTS, "foreground", "background")
_OPTIONAL = ("secondary", "accent", "surface", "panel", "line")


def _folders() -> tuple[Path, Path]:
    in_wheel = code_snapshot.package() / "themes"
    return in_wheel if in_wheel.is_dir() else PACKAGE.parent / "themes", config_directory() / "themes"


def load_themes() -> tuple[dict[str, Theme], list[str]]:
    """Return the themes by name, and a problem for each file that could not be loaded."""
    themes, problems = {}, []
    for path in (path for folder in _folders() for path in sorted(folder.glob("*.toml"))):
        try:
            themes[path.stem] = _parse(path.stem, parse_toml(read_content(path), display_path(path)))
        except (OSError, ValueError) as error:
            problems.append(f"The theme {display_path(path)} is left out: {error}.")
        except ContainmentError as error:
            problems.append(str(error))
    return themes, problems


def _parse(name: str, document: dict[str, Any]) -> Theme:
    if document.pop("format", FORMAT) != FORMAT:
        raise ValueError("it is written for another version")
    if not isinstance(dark := document.pop("dark", True), bool):
        raise ValueError("dark must be true or false")
    for key, value in document.items():
        if key not in _REQUIRED + _OPTIONAL:
            raise ValueError(f"{key} is none of {', '.join(_REQUIRED + _OPTIONAL)}")
        try:
            Color.parse(str(value))
        except ColorParseError:
            raise ValueError(f'{key} is not a colour such as "#5f87ff" or "ansi_blue"') from None
    if missing := [key for key in _REQUIRED if key not in document]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    line = document.pop("line", document["primary"])
    ansi = document["background"] == "ansi_default"
    bar = document.get("panel", document["background"])
    variables = {"line": line, "bar": bar, "border": document["primary"], "border-blurred": line}
    variables |= {"block-cursor-background": bar, "block-cursor-foreground": document["primary"]}
    return Theme(name, dark=dark, ansi=ansi, text_alpha=1, variables=variables, **document)


def fit(theme: Theme, traits: Traits) -> Theme:
    """Derive an ANSI theme's shades from the terminal's foreground and background."""
    if not theme.ansi:
        return theme
    colours: dict[str, Any] = {name: _legible(getattr(theme, name), traits) for name in _ACCENTS}
    theme = dataclasses.replace(theme, **colours)
    shades = {"bar": "ansi_default", "line": theme.variables["line"]}
    cursor = {"block-cursor-background": "ansi_default", "block-cursor-text-style": "bold reverse"}
    if traits.background and traits.foreground:
        bg, fg = Color(*traits.background), Color(*traits.foreground)
        shades = {"bar": bg.blend(fg, 0.09).hex, "line": bg.blend(fg, 0.27).hex}
        cursor = {"block-cursor-background": shades["bar"], "block-cursor-foreground": theme.primary}
    others = {
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "border": theme.primary,
        "border-blurred": shades["line"],
        "scrollbar": shades["line"],
        "scrollbar-background": "ansi_default",
        "footer-key-foreground": theme.primary,
    }
    return dataclasses.replace(theme, dark=traits.dark, variables=theme.variables | shades | cursor | others)


def _legible(colour: str, traits: Traits) -> str:
    """Mix a palette colour with the foreground until it is readable, as yellow on white often is not."""
    rgb = traits.palette.get(Color.parse(colour).ansi or 0)
    if not (rgb and traits.foreground and traits.background and colour.startswith("ansi_")):
        return colour
    bg, fg = Color(*traits.background), Color(*traits.foreground)
    for step in range(8):
        mixed = Color(*rgb).blend(fg, step / 10)
        if abs(mixed.brightness - bg.brightness) >= _MIN_CONTRAST:
            break
    return mixed.hex if step else colour
