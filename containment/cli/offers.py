"""Questions that a repository's first session asks: about ignored files, and a devcontainer's image."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from containment.cli.common import ask, confirm, tell
from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host import config
from containment.host.agents import documents
from containment.host.agents.catalog import profile_for
from containment.host.toolchains.dependencies import is_dependency_folder
from containment.host.toolchains.programs import read_head
from containment.text import plain
from containment.workspace import secret_files
from containment.workspace.checkout import Checkout

_MAX_LISTED = 20
_DEVCONTAINERS = (".devcontainer/devcontainer.json", ".devcontainer.json")
_MAX_DEVCONTAINER_SIZE = 1 << 16
# What tools leave behind and make again, so it is never offered.
_BUILD_DEBRIS = (
    r"__pycache__|.*\.(py[cod]|log|sw[op]|tmp|o|class|egg-info|tsbuildinfo)|\..*cache|.*~|\.DS_Store|\.idea"
    r"|\.vscode|\.coverage.*|coverage|htmlcov|\.hypothesis|\.[tn]ox|\.turbo|\.next|\.gradle|\.direnv|tmp"
)


def offer_carry(checkout: Checkout) -> None:
    """List the ignored files that stay out, ask which to bring, and remember the answer. Needs a terminal."""
    root = checkout.root
    if config.is_managed("carry", root):
        return
    policy = config.load_stack(root, {})[0].values
    left_out = [
        path
        for path in checkout.ignored()
        if path.isprintable()
        and not re.fullmatch(_BUILD_DEBRIS, Path(path).name)
        and not secret_files.matches(path.rstrip("/"), policy["carry"] + policy["reveal"])
        and not is_dependency_folder(root / path)
    ]
    if not left_out:
        return
    secrets = [path for path in left_out if secret_files.is_secret(path, lambda name: read_head(root / name))]
    offered = sorted(set(left_out) - set(secrets), key=lambda path: (path.count("/"), path))
    if secrets:
        tell(f"Secrets stay out: {', '.join(secrets[:_MAX_LISTED])}. To let one in, add it to `reveal`.")
    chosen = _choose(offered) if offered else []
    config.set_managed("carry", [path.rstrip("/") for path in chosen], root)


def _choose(paths: list[str]) -> list[str]:
    listed = {str(number): path for number, path in enumerate(paths[:_MAX_LISTED], 1)}
    lines = [f"{number:>2}  {path}" for number, path in listed.items()]
    if more := len(paths) - len(listed):
        lines.append(f"and {more:,} more")
    later = "To bring one later: containment config add --here carry PATH"
    tell("\n".join(["Git ignores these, so they stay out of the sandbox:", *lines, later]))
    while True:
        words = ask("Bring any along? Numbers, `all` of those listed, or Enter for none:").lower()
        if words in ("a", "all"):
            return list(listed.values())
        numbers = [] if words in ("n", "no", "none") else words.replace(",", " ").split()
        if all(number in listed for number in numbers):
            return [listed[number] for number in dict.fromkeys(numbers)]


def _devcontainer_image(root: Path) -> str | None:
    """Read the image that a devcontainer names. Its commands, mounts and features are not trusted."""
    for path in (root / name for name in _DEVCONTAINERS):
        if path.is_file() and path.stat().st_size <= _MAX_DEVCONTAINER_SIZE:
            try:
                found = documents.read(path).get("image")
            except ValueError:
                return None
            return found if isinstance(found, str) else None
    return None


def offer_devcontainer(root: Path, flags: Mapping[str, Any], program: str) -> None:
    """Offer to build on a devcontainer's image: once for each, and only if a container is used anyway."""
    if "image" in flags or not (base := _devcontainer_image(root)):
        return
    policy = config.load_policy(root, flags)[0]
    key = hashlib.sha256(os.fsencode(root) + base.encode(errors="replace")).hexdigest()[:16]
    asked = state_directory() / "offers" / f"1-{key}"
    in_container = policy.capabilities.images or sys.platform != "linux"
    if not in_container or asked.exists() or config.is_managed("image", root):
        return
    profile = profile_for(program)
    agents = [Path(program).name] if profile and profile.install else []
    question = f"This repository's devcontainer names the image {plain(base, limit=200)}. "
    if confirm(f"{question}Add {' and '.join([*agents, 'git'])} to it, and use that from now on?"):
        from containment.cli.image import build_image  # late: Docker's client would add 75 ms to a start

        name = f"localhost/containment-{key}"
        try:
            build_image(policy.backend, base, agents, name)
        except ContainmentError as error:
            tell(f"{error}\nThe session goes on without it.")
        else:
            config.set_managed("image", name, root)
    write_atomically(asked, b"")
