import contextlib

import pytest

from tests.support.gateway import Rig
from tests.support.servers import Authority, EchoServer, HttpServer


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def start(authority, monkeypatch):
    """Starts gateways that trust the test CA alone: loading the system's roots is slow."""
    monkeypatch.setattr("containment.gateway.trust._SYSTEM_BUNDLES", (str(authority.path),))
    monkeypatch.setattr("containment.gateway.trust._SYSTEM_FOLDERS", ())

    def start(*rules, environment=None, **options):
        rig = Rig(*rules, environment=environment or {}, **options)
        return rigs.enter_context(contextlib.closing(rig))

    with contextlib.ExitStack() as rigs:
        yield start


@pytest.fixture
def web():
    with HttpServer() as server:
        yield server


@pytest.fixture
def secure_web(authority):
    with HttpServer(tls=authority) as server:
        yield server


@pytest.fixture
def echo():
    with EchoServer() as server:
        yield server
