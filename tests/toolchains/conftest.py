import contextlib
import shutil

import pytest
import uv

from tests.support.servers import Authority, HttpServer


@pytest.fixture
def with_uv(person):
    """uv in ~/.local/bin, where its installer puts it."""
    folder = person.home / ".local/bin"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(uv.find_uv_bin(), folder)
    person.environment["PATH"] = f"{folder}:{person.environment['PATH']}"


@pytest.fixture
def serve(person):
    """`serve(name, handle)` puts an HTTPS server behind a name. The name is pinned, and not allowed."""
    authority, pins = Authority(person.root), []
    person.environment |= authority.environment
    with contextlib.ExitStack() as servers:

        def serve(name, handle):
            server = servers.enter_context(HttpServer(handle, tls=authority))
            pins.append(server.pin(name))
            person.write({"config.toml": f"network.resolve = {pins}"}, under=person.config)
            return server

        yield serve
