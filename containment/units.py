"""Parses and formats durations, sizes and amounts, such as `1h30m` and `4GiB`."""

import math
import re

from containment.errors import ContainmentError

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?)"
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}
_MAX_DURATION = 365 * 86400


def parse_duration(text: str) -> float:
    """Seconds from `90s`, `5m` or `1h30m`. A bare number is seconds."""
    compact = text.strip().lower()
    seconds = 0.0
    if re.fullmatch(_NUMBER, compact):
        seconds = float(compact)
    elif re.fullmatch(rf"(?:{_NUMBER} *[a-z]+ *)+", compact):
        parts = re.findall(rf"{_NUMBER} *([a-z]+)", compact)
        if all(unit in _SECONDS for _, unit in parts):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds <= _MAX_DURATION:
        raise ContainmentError(
            f"{text!r} is not a length of time.", "Write one above zero and up to 365d, as 30s, 5m or 1h30m."
        )
    return seconds


def format_duration(seconds: float) -> str:
    """Write a duration in its two largest units, rounded up so that a countdown shows 0s only at its end."""
    left = max(0, math.ceil(seconds))
    for large, large_name, small, small_name in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if left >= large:
            rest = left % large // small
            return f"{left // large}{large_name}" + (f"{rest}{small_name}" if rest else "")
    return f"{left}s"


def parse_size(text: str) -> int:
    """Bytes from `512M`, `4G`, `4GB` or `4GiB`. Every unit is a power of 1024."""
    match = re.fullmatch(rf"{_NUMBER} *(?:([kmgt])(?:i?b?)|b?)", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size <= 0:
        raise ContainmentError(f"{text!r} is not a size.", "Write one above zero, as 512M, 4G or 4GiB.")
    return size


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"


def format_count(count: int) -> str:
    """Write a count in up to five cells, such as `950`, `12.3k` or `2M`."""
    number, unit = float(count), ""
    for larger in "kMG":
        if number >= 999.5:
            number, unit = number / 1000, larger
    return f"{number:.{0 if number >= 99.95 else 1}f}".removesuffix(".0") + unit


def format_usd(usd: float) -> str:
    """Write dollars to the cent. Something is never shown as nothing."""
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"
