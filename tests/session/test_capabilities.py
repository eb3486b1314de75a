"""Shared code asks what a backend can do, and never what it is called."""

import ast
import re
import socket
import sys
from pathlib import Path

import pytest

from containment.policy.backends import BACKENDS, DEFAULT_ORDER, Capabilities
from containment.sandbox.choice import backend_named
from tests.support.person import PROJECT

PACKAGE = PROJECT / "containment"
# The table, and the loader's map from a name to its class.
MAY_LIST_NAMES = ("policy/backends.py", "sandbox/choice.py")
BACKEND_PACKAGES = re.compile(r"sandbox/(bwrap|containers|kubernetes|landlock|ssh|vm)/")


def is_name(node):
    return isinstance(node, ast.Constant) and node.value in BACKENDS


def uses_of_names(source, may_list=False):
    """The lines that compare with a backend's name, or keep one in a constant or a list to compare with."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left=left, comparators=others):
                suspects = [part for side in (left, *others) for part in getattr(side, "elts", [side])]
            case ast.MatchValue(value=value):
                suspects = [value]
            case ast.Assign(value=value) if not may_list:
                suspects = [value]
            case ast.Tuple(elts=suspects) | ast.List(elts=suspects) | ast.Set(elts=suspects) if not may_list:
                pass
            case _:
                continue
        if any(map(is_name, suspects)):
            yield node.lineno


def test_nothing_outside_a_backends_package_compares_with_its_name():
    paths = (str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))
    assert not [
        f"{path}:{line}"
        for path in paths
        if not BACKEND_PACKAGES.match(path)
        for line in uses_of_names((PACKAGE / path).read_text(), path in MAY_LIST_NAMES)
    ]


@pytest.mark.parametrize(
    "source",
    [
        'policy.backend == "landlock"',
        '"vm" != name',
        'name in ("vm", "gvisor")',
        'ENGINES = {"docker", "podman"}',
        'WEAK = "landlock"',
        'match name:\n case "bwrap": pass',
    ],
)
def test_that_check_can_fail(source):
    assert list(uses_of_names(source))


@pytest.mark.parametrize("name", BACKENDS)
def test_a_backend_has_the_capabilities_of_its_row(name):
    backend = backend_named(name)
    assert (backend.name, backend.capabilities) == (name, BACKENDS[name])
    assert backend.has_mounts is type(backend).has_mounts is BACKENDS[name].mounts


@pytest.mark.parametrize("name", DEFAULT_ORDER)
def test_a_default_backend_can_do_what_is_assumed_before_it_is_chosen(name):
    assert BACKENDS[name]._replace(images=False, linux_only=False) == Capabilities()


def test_reading_capabilities_loads_no_backend(person):
    code = """
import sys
from containment.policy.policy import Policy
print(Policy(backend="docker").capabilities.images, *{"docker", "containment.sandbox"} & set(sys.modules))
"""
    assert person.call(sys.executable, "-c", code).stdout == "True\n"


def test_has_mounts_can_still_be_set(tmp_path):
    class Custom(type(backend_named("bwrap"))):
        name = "custom"
        has_mounts = False

    files, moves = {"rc": b"source /inside/file"}, {Path("/inside"): tmp_path}
    backend = Custom()
    assert not backend.capabilities.mounts
    assert backend.relocate(files, moves) == {"rc": f"source {tmp_path}/file".encode()}
    backend.has_mounts = True
    assert backend.capabilities.mounts and backend.relocate(files, moves) == files


@pytest.mark.parametrize("shares", [True, False])
def test_shares_sockets_can_still_be_set(person, shares):
    hook = f"""
from containment.sandbox.bwrap import sandbox
class Custom(sandbox.BubblewrapSandbox):
    shares_sockets = {shares}
sandbox.BubblewrapSandbox = Custom
"""
    person.write({"sitecustomize.py": hook}, person.root)
    person.environment["PYTHONPATH"] += f":{person.root}"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(person.root / "s"))
        result = person.sh("true", f"--grant=path={path}", status=0 if shares else 125)
    assert ("A unix socket cannot cross" in result.stderr) is not shares
