"""Calls a package manager directly, as the child process of a supervisor does."""

import os
import time

import pytest

from containment.errors import ContainmentError
from containment.host.packages import cache
from containment.host.packages.managers import PackageSystem, SourceGate
from containment.host.packages.messages import SourceAnswer
from containment.session.hatches.package_program import make_layer

VOUCHED = SourceAnswer("", is_allowed=True, is_vouched=True)


def manager(kind, image=None, answer=VOUCHED):
    system = PackageSystem(str(image), image)
    return kind(system, SourceGate(system, lambda host, port: answer))


def listing(top):
    """Each file's text and each link's target, by path."""
    paths = (path for path in top.rglob("*") if path.is_symlink() or not path.is_dir())
    return {
        str(path.relative_to(top)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in paths
    }


def files_of(manager, bundle):
    make_layer(manager, bundle)
    return listing(cache.layer_folder(bundle.key) / "files")


def refusal(function, *arguments):
    with pytest.raises(ContainmentError) as caught:
        function(*arguments)
    return str(caught.value)


def age_lists(seconds):
    for stamp in cache.packages_directory().glob("*/fetched"):
        os.utime(stamp, (time.time() - seconds,) * 2)
