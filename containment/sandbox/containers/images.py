"""Builds, lists and removes containment's own images."""

import contextlib
import io
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.host.agents.catalog import profile_for
from containment.policy.backends import DEFAULT_ORDER, WITH_ENGINE
from containment.sandbox.choice import backend_named, first_available
from containment.sandbox.containers.backend import ContainerBackend
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.roots import EMPTY_IMAGES, check_reference
from containment.text import plain

_AGENTS_LABEL = "containment.agents"
_FOLDER = "/opt/containment"
_PROCESSORS = {"amd64": "x64"}
_MIRRORS = ("npm_config_registry", "PIP_INDEX_URL")
# What the relay and the confined helper need, by whichever package manager the base has.
_PREREQUISITES = """
has() { command -v "$1" >/dev/null; }
if ! has python3 || ! has git; then
    if has apt-get; then
        apt-get update
        apt-get install -y --no-install-recommends python3 python3-venv git ca-certificates curl
        rm -rf /var/lib/apt/lists
    elif has apk; then apk add --no-cache python3 git ca-certificates curl bash
    elif has dnf; then dnf install -y python3 git ca-certificates && dnf clean all
    else echo "The base has no python3 or no git, and no apt, apk or dnf to add them."; exit 1
    fi
fi
python3 -c 'import sys; sys.version_info < (3, 11) and sys.exit("The base has a Python older than 3.11.")'
"""
# Arguments: the npm package, the pip package, the archive, the program's path, the folder, the name.
_INSTALL = """
npm=$1 pip=$2 archive=$3; shift 3
if [ -n "$npm" ] && command -v npm >/dev/null; then set -- npm "$npm" "$@"
elif [ -n "$pip" ]; then set -- pip "$pip" "$@"
elif [ -n "$archive" ]; then set -- archive "$archive" "$@"
else echo "$3 is installed with npm, and the base has none."; exit 1
fi
mkdir -p "$4"
exec python3 -I "${0%/*}/installer.py" "$@"
"""


@dataclass(frozen=True)
class ContainerImage:
    name: str
    agents: list[str]
    size: int


def find_engine(backend: str | None) -> Engine:
    """That backend's engine if it has one, or else the first default engine that answers."""
    return first_available(
        _with_engines(backend), lambda name: cast(ContainerBackend, backend_named(name)).engine
    )


def find_local_engine(backend: str | None) -> Engine:
    """The same, for what must run on this machine even if the sandbox does not."""

    def engine_of(name: str) -> Engine:
        return cast(ContainerBackend, backend_named(name).on_this_machine()).engine

    is_remote = backend in WITH_ENGINE and backend_named(backend or "").capabilities.remote
    return first_available(_with_engines(None if is_remote else backend), engine_of)


def _with_engines(backend: str | None) -> list[str]:
    defaults = [name for name in DEFAULT_ORDER if name in WITH_ENGINE]
    return [backend] if backend and backend in WITH_ENGINE else defaults


def build(engine: Engine, base: str, agents: Sequence[str], name: str) -> Iterator[str]:
    """Build an image with these agents, yielding progress lines. None of the person's files go into it."""
    files = {
        "Dockerfile": _dockerfile(engine, check_reference(base), agents),
        "needs.sh": _PREREQUISITES,
        "install.sh": _INSTALL,
        "installer.py": (PACKAGE / "host/agents/installer.py").read_text(),
    }
    # An image's history keeps its arguments, so a mirror with a login in its URL is left out.
    mirrors = {key: url for key in _MIRRORS if (url := os.environ.get(key)) and "@" not in url}
    with engine.translating_errors():
        for event in engine.api.build(
            fileobj=_archive(files),
            custom_context=True,
            tag=check_reference(name),
            buildargs=mirrors,
            use_config_proxy=not engine.is_remote,  # this machine's proxies, perhaps with logins
            rm=True,
            forcerm=True,
            decode=True,
        ):
            if "error" in event:
                raise ContainmentError(
                    f"The image could not be built: {plain(event['error'].strip(), limit=500)}",
                    "The lines above say why. --base REF starts from another image.",
                )
            if "stream" in event:
                yield from filter(str.strip, event["stream"].splitlines())
            elif "status" in event and not event.get("progressDetail"):
                yield f"{event['status']} {event.get('id', '')}"


def _dockerfile(engine: Engine, base: str, agents: Sequence[str]) -> str:
    lines = [
        f"FROM {base}",
        "USER 0",
        *(f"ARG {key}" for key in _MIRRORS),
        f"COPY needs.sh install.sh installer.py {_FOLDER}/",
        f"RUN {json.dumps(['sh', '-e', f'{_FOLDER}/needs.sh'])}",
    ]
    processor = _PROCESSORS.get(engine.facts.architecture, engine.facts.architecture)
    for agent in agents:
        profile = profile_for(agent) if agent.replace("-", "").replace("_", "").isalnum() else None
        if not (install := profile and profile.install):
            raise ContainmentError(
                f"No profile says how to install {plain(agent)!r}.",
                "Check the name, or put it in an image of your own and start with --image REF.",
            )
        ways = [way.replace("{processor}", processor) for way in (install.npm, install.pip, install.archive)]
        folder = f"{_FOLDER}/agents/{agent}"
        command = ["sh", "-e", f"{_FOLDER}/install.sh", *ways, install.program, folder, agent]
        lines += [f"RUN {json.dumps(command)}", f'ENV PATH="{folder}/bin:$PATH"']
    return "\n".join([*lines, f'LABEL {_AGENTS_LABEL}="{" ".join(agents)}"', ""])


def _archive(files: dict[str, str]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content := text.encode())
            tar.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    return archive


def listed(engine: Engine) -> list[ContainerImage]:
    """The images that a session could start from, built here or not."""
    return [image for image in _all(engine) if not _is_empty(image)]


def remove_empty(engine: Engine) -> int:
    """Remove the empty images, which are made again when needed. Returns how many were removed."""
    count = 0
    for image in filter(_is_empty, _all(engine)):
        with contextlib.suppress(ContainmentError), engine.translating_errors():  # a session may be using it
            engine.api.remove_image(image.name)
            count += 1
    return count


def _is_empty(image: ContainerImage) -> bool:
    return image.name.startswith(f"{EMPTY_IMAGES}:")


def _all(engine: Engine) -> list[ContainerImage]:
    with engine.translating_errors():
        return [
            ContainerImage(name, (each.get("Labels") or {}).get(_AGENTS_LABEL, "").split(), int(each["Size"]))
            for each in engine.api.images()
            for name in each.get("RepoTags") or ()
            if not name.startswith("<none>")
        ]
