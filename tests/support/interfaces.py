"""Describes the names that a caller can use, so that two releases can be compared.

Run as a script with names of modules, it prints as JSON what they define, and every class of the package
that their annotations lead to. It describes whichever `containment` is first on the path.
"""

import ast
import enum
import functools
import inspect
import json
import pkgutil
import sys
import typing


def is_public(name):
    return not name.startswith("_") or name in ("__init__", "__call__", "__add__", "__enter__", "__exit__")


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("containment.")


def names_defined_in(module):
    for node in ast.parse(inspect.getsource(module)).body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        names = (getattr(target, "id", getattr(target, "name", "_")) for target in targets)
        yield from filter(is_public, names)


@functools.cache
def attributes_set_by(cls):
    nodes = ast.walk(ast.parse(inspect.getsource(cls)))
    stored = (it for it in nodes if isinstance(it, ast.Attribute) and isinstance(it.ctx, ast.Store))
    return {it.attr for it in stored if ast.unparse(it.value) == "self"}


def members_of(cls):
    """By name. An attribute that only instances have, or a key of a TypedDict, is None."""
    names = {
        name
        for base in filter(is_ours, cls.__mro__)
        for name in (*vars(base), *inspect.get_annotations(base), *attributes_set_by(base))
    }
    owner = None if typing.is_typeddict(cls) else cls
    return {name: getattr(owner, name, None) for name in sorted(filter(is_public, names))}


def uses_of(member):
    if inspect.isroutine(member):
        return ["called"]
    return ["read"] if isinstance(member, property) and not member.fset else ["read", "set"]


def describe_call(function):
    """What a caller may do, and what it must pass."""
    offers, demands = ["awaited" if inspect.iscoroutinefunction(function) else "called"], []
    for position, it in enumerate(inspect.signature(function).parameters.values()):
        offers.append(f"takes {it.name}")
        if it.kind is it.POSITIONAL_OR_KEYWORD:
            offers.append(f"takes {it.name} at position {position}")
        if isinstance(it.default, int | float | str | tuple | None):
            offers.append(f"{it.name} defaults to {it.default!r}")
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            demands.append(f"needs {it.name}")
    return offers, demands


def describe(thing):
    """Two lists of phrases: what it offers to a caller, and what it demands of a caller or a subclass."""
    if isinstance(thing, enum.Enum):
        return [f"has the value {thing.value!r}"], []
    if is_ours(thing) and inspect.isroutine(thing):
        return describe_call(thing)
    if not (is_ours(thing) and inspect.isclass(thing)):
        return [], []
    offers, demands = describe_call(thing) if issubclass(thing, tuple) else ([], [])
    offers += [f"is a {base.__name__}" for base in thing.__mro__[1:]]
    offers += [f"{name} can be {use}" for name, it in members_of(thing).items() for use in uses_of(it)]
    return offers, demands + [f"{name} is abstract" for name in getattr(thing, "__abstractmethods__", ())]


def classes_in(hints):
    for hint in hints:
        if inspect.isclass(hint) and is_ours(hint):
            yield f"{hint.__module__}.{hint.__qualname__}"
        yield from classes_in(hint if isinstance(hint, list) else typing.get_args(hint))


def reachable_from(modules):
    waiting = [f"{name}.{it}" for name in modules for it in names_defined_in(pkgutil.resolve_name(name))]
    found = {}
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        thing = pkgutil.resolve_name(name)
        found[name] = describe(thing)
        if is_ours(thing := getattr(thing, "fget", thing)) and callable(thing):
            hints = typing.get_type_hints(thing, localns=vars(typing))
            waiting += classes_in(hint for key, hint in hints.items() if is_public(key))
        if is_ours(thing) and inspect.isclass(thing):
            members = members_of(thing).items()
            waiting += [f"{name}.{key}" for key, it in members if is_ours(getattr(it, "fget", it))]
    return found


def breaks_since(described):
    """What would break a caller that was written against `described`."""
    for name, (offered, demanded) in sorted(described.items()):
        try:
            offers, demands = describe(pkgutil.resolve_name(name))
        except (ImportError, AttributeError):
            yield f"{name}: gone"
            continue
        yield from (f"{name}: lost: {it}" for it in offered if it not in offers)
        yield from (f"{name}: new: {it}" for it in demands if it not in demanded)


if __name__ == "__main__":
    json.dump(reachable_from(sys.argv[1:]), sys.stdout)
