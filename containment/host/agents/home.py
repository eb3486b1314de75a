"""The person's HOME, as one agent sees it."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from containment.host.agents.restrictions import is_policy
from containment.policy.plan import HOME

MAX_FILE = 2 << 20
MAX_TOTAL = 32 << 20
MAX_FILES = 4000

_XDG = {".config": "$XDG_CONFIG_HOME", ".local/share": "$XDG_DATA_HOME", ".local/state": "$XDG_STATE_HOME"}
_NEVER_COPIED = re.compile(r"\.git|\.venv|node_modules|__pycache__|\.system")
_SECRET_FILES = re.compile(
    r"\.env(\..*)?|\.(envrc|netrc|npmrc|pypirc|pgpass|git-credentials|ssh|aws|gnupg)|id_[a-z0-9]+"
    r"|.*\.(env|pem|key|p12|pfx)|\.?(auth|credentials|oauth_creds|secrets|token)\.(json|toml|ya?ml|txt)"
)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *(?:"(.*?)"|'(.*?)'|(\S*))""", re.MULTILINE)


class Home:
    def __init__(self, moved: Mapping[str, str]) -> None:
        self._moved = {
            name: Path(where)
            for name, template in {**moved, **_XDG}.items()
            if os.path.isabs(
                where := Template(template).safe_substitute({k: v for k, v in os.environ.items() if v})
            )
        }
        self._room, self._files = MAX_TOTAL, MAX_FILES
        self.left_out: list[str] = []
        self.secret_files: list[str] = []

    def locate(self, name: str) -> Path:
        for folder, where in self._moved.items():
            if Path(name).is_relative_to(folder):
                return where / Path(name).relative_to(folder)
        return Path.home() / name

    def text(self, name: str) -> str:
        try:
            return self.locate(name).read_text(errors="replace")
        except OSError:
            return ""

    def variables(self, name: str) -> dict[str, str]:
        return {key: "".join(value) for key, *value in _ASSIGNMENT.findall(self.text(name))}

    def relocate(self, text: str, folder: str) -> str:
        """Point mentions of one of the agent's folders at its copy."""
        return text.replace(f"{self.locate(folder)}/", f"{HOME / folder}/")

    def files(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        """The files at or below what fits. Links are followed, as dotfile managers need."""
        parent, _, last = pattern.rpartition("/")
        for path in sorted(self.locate(parent).glob(last)):
            yield from self._walk(path, str(Path(parent, path.name)), ())

    def _walk(self, path: Path, name: str, above: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
        try:
            real = os.path.realpath(path)
            names = (path.name, os.path.basename(real))
            if real in above or any(map(_NEVER_COPIED.fullmatch, names)):
                return
            # Rules about secrets may well be kept in a secrets.toml.
            if any(map(_SECRET_FILES.fullmatch, names)) and not (is_policy(name) and is_policy(real)):
                self.secret_files.append(name)
            elif self._files <= 0 or (path.is_file() and path.stat().st_size > min(MAX_FILE, self._room)):
                self.left_out.append(name)
            elif path.is_dir():
                for child in sorted(path.iterdir()):
                    yield from self._walk(child, f"{name}/{child.name}", (*above, real))
            elif path.is_file() and _is_private_elsewhere(Path(real), above):
                self.left_out.append(name)
            elif path.is_file():
                content = path.read_bytes()
                self._room -= len(content)
                self._files -= 1
                yield name, content
        except OSError:
            self.left_out.append(name)


def _is_private_elsewhere(file: Path, above: tuple[str, ...]) -> bool:
    """A fetched skill can hold a link to any file. Secrets are kept for their owner alone to read."""
    leads_out = bool(above) and not file.is_relative_to(above[0])
    return leads_out and file.suffix != ".md" and not file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
