import contextlib
import json
import shutil

import pytest
import uv

from tests.support.person import AGENTS
from tests.support.servers import Authority, HttpServer
from tests.toolchains.releases import Releases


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


@pytest.fixture
def releases(person):
    """A registry on loopback, which the person's npm, Yarn, pip and uv use."""
    with HttpServer(found := Releases()) as server:
        found.url = server.url
        settings = {
            ".npmrc": f"registry={server.url}/\naudit=false\nfund=false\nupdate-notifier=false\n",
            ".yarnrc": f'registry "{server.url}/"\n',
            "pip.conf": f"[global]\nindex-url = {server.url}/simple\ndisable-pip-version-check = true\n",
            ".config/uv/uv.toml": f'[[index]]\nurl = "{server.url}/simple"\ndefault = true\n',
        }
        person.write(settings, person.home)
        yield found


@pytest.fixture
def with_tool(person):
    """`with_tool(name)` installs one of the tests' npm packages in ~/.local, as `npm install -g` does."""

    def with_tool(name):
        folder = person.home / ".local/lib/node_modules" / name
        shutil.copytree(AGENTS.parent / name, folder)
        (programs := person.home / ".local/bin").mkdir(exist_ok=True)
        (programs / name).symlink_to(folder / json.loads((folder / "package.json").read_text())["bin"][name])
        person.environment["PATH"] = f"{programs}:{person.environment['PATH']}"

    return with_tool
