"""Normalises and matches URL paths. Servers read paths differently: allow strictly, refuse loosely."""

import re
from urllib.parse import unquote

_ESCAPED_UNRESERVED = re.compile(r"%(2[de]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5f|7e)", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[/\\]\.+ *(?:[/\\;?#]|$)|[\x00-\x1f\x7f\ufffd]")
_MAX_ESCAPE_DEPTH = 4
_MAX_TEMPLATED_PATH = 1000
_NAME = r"(?:[\w.@:~-]|%3[Aa]|%40)+"
_NAME_IN_PARTS = rf"(?!\.){_NAME}(?:(?:/|%2[Ff])(?!\.){_NAME})*"
# A name may have slashes only before a fixed ending, which says what the request does.
_NAME_BEFORE_ENDING = re.compile(r"(.*)\{name\}([^{*]+)")


def normalise_path(path: str) -> str:
    """`path` without needless escapes and dot segments, which RFC 3986 holds to be the same path."""
    path = _ESCAPED_UNRESERVED.sub(lambda match: chr(int(match[1], 16)), path)
    if "/." not in path:
        return path
    kept: list[str] = []
    for segment in (segments := path.split("/")[1:]):
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in (".", "..") else kept)


def _unescaped(path: str) -> str:
    for _ in range(_MAX_ESCAPE_DEPTH):
        path = unquote(path)
    return path


def path_matches(pattern: str, path: str) -> bool:
    """Whether a normalised path is `pattern`, or starts with it where that ends in `*`.

    Elsewhere in it, `{name}` is one plain name such as a model's, and `{prefix}` up to eight folders.
    A `{name}` that only fixed text follows may have slashes, as `vendor/model` and an ARN do.
    A path that some server would read as leading elsewhere (`/a/..%2fb`, `/a/..;/b`) matches only `/*`.
    """
    if pattern == "/*":
        return True
    pattern = normalise_path(pattern)
    if "{" in pattern:
        if len(path) > _MAX_TEMPLATED_PATH or not re.fullmatch(_template_regex(pattern), path):
            return False
    elif not (path.startswith(pattern[:-1]) if pattern.endswith("*") else path == pattern):
        return False
    return not _AMBIGUOUS.search(_unescaped(path))


def _template_regex(pattern: str) -> str:
    if parts := _NAME_BEFORE_ENDING.fullmatch(pattern):
        start, end = parts[1], _NAME_IN_PARTS + re.escape(parts[2])
    else:
        start, end = pattern.removesuffix("*"), ".*" if pattern.endswith("*") else ""
    return re.escape(start).replace(r"\{name\}", _NAME).replace(r"/\{prefix\}", f"(?:/{_NAME}){{0,8}}") + end


def loosest_reading(path: str) -> str:
    """What the most forgiving server would make of `path`."""
    bare = re.sub(r";[^/]*", "", _unescaped(path).lower().replace("\\", "/"))
    return normalise_path(re.sub(r"/+", "/", bare)).rstrip("/")
