"""Compares the versions of Python packages, well enough to pick the source that an install would build.

A wrong pick is harmless: only the version that was shown can be built, and the install then refuses it.
"""

import operator
import re
from collections.abc import Iterable

_VERSION = re.compile(
    r"v?(?:(\d+)!)?(\d+(?:\.\d+)*)(?:[._-]?(a|b|c|rc)[a-z]*[._-]?(\d*))?"
    r"(?:[._-]?(?:post|rev|r|(?<=-))[._-]?(\d+))?(?:[._-]?dev[._-]?(\d*))?(?:\+.*)?"
)
_CLAUSE = re.compile(r"(~=|={2,3}|!=|<=?|>=?)\s*([\w.!+*-]+)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "~=": operator.ge}
_FINAL = (3, 0)
_LAST = 1 << 62

Key = tuple[int, tuple[int, ...], tuple[int, int], int, int]


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _key(version: str) -> Key | None:
    if not (found := _VERSION.fullmatch(version.lower())):
        return None
    epoch, release, phase, number, post, development = found.groups()
    numbers = tuple(map(int, re.sub(r"(\.0+)+$", "", release).split(".")))
    before = (min("abcr".index(phase[0]), 2), int(number or 0)) if phase else _FINAL
    if development is not None and not phase and post is None:
        before = (-1, 0)
    last = _LAST if development is None else int(development or 0)
    return int(epoch or 0), numbers, before, -1 if post is None else int(post), last


def _fits(version: str, sign: str, bound: str) -> bool:
    if bound.endswith(".*"):
        return f"{version}.0.0.0.".startswith(bound[:-1]) == (sign != "!=")
    key, limit = _key(version), _key(bound)
    if sign not in _COMPARISONS or not key or not limit:
        return (key == limit) == (sign != "!=")
    is_near = sign != "~=" or _fits(version, "==", f"{bound.rpartition('.')[0]}.*")
    return is_near and bool(_COMPARISONS[sign](key, limit))


def newest(versions: Iterable[str], specifier: str) -> str | None:
    """The newest version that fits, as in ">=1,<2". A pre-release is taken only if nothing else does."""
    clauses = _CLAUSE.findall(specifier)
    fitting = [
        (key, it) for it in versions if (key := _key(it)) and all(_fits(it, *each) for each in clauses)
    ]
    finals = [(key, it) for key, it in fitting if key[2] == _FINAL and key[4] == _LAST]
    return max(finals or fitting)[1] if fitting else None
