"""The person's JDKs and their build tools."""

from collections.abc import Callable, Sequence

from containment.host.toolchains.registries import Registries


def add_java(registries: Registries, folders: Sequence[str], ignored: Callable[[], list[str]]) -> None:
    """`folders` are those of PATH, and `ignored` the checkout's ignored paths."""
