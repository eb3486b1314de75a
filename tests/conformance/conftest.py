"""The design's promises, on every backend in tests/backends.

`person` is set up for the backend under test, and `person.flags` selects it. Where a backend lacks something
(`person.lacks`), the test asserts the weaker behaviour instead: nothing is skipped. The names in use:

    hidden-names    files outside the plan cannot even be seen
    own-processes   the host's processes cannot be seen
    same-path       the worktree lies at the checkout's path
    direct-network  a program that ignores the proxy variables is caught
    dev-tty         /dev/tty can be opened
    host-processes  the sandbox's processes are the host kernel's, so the tests can see them die
    host-tools      the host's programs, package stores and dependency folders are there
    path-grants     a path can be granted to a running session
"""

import importlib
import pkgutil

import pytest

import tests.backends

CASES = [
    case
    for module in pkgutil.iter_modules(tests.backends.__path__)
    for case in importlib.import_module(f"tests.backends.{module.name}").CASES
]


def _parameter(case):
    marks = [pytest.mark.heavy, pytest.mark.timeout(1200)] if case.heavy else [pytest.mark.both_users]
    return pytest.param(case, id=case.name, marks=marks)


@pytest.fixture(params=list(map(_parameter, CASES)))
def person(person, request):
    person.flags, person.lacks = ["--backend", request.param.backend], request.param.lacks
    request.param.prepare(person, request)
    return person
