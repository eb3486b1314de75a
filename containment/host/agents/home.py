"""The person's HOME, as one agent sees it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template

from containment.host.agents import documents
from containment.policy.plan import HOME

_XDG = {
    ".config": "$XDG_CONFIG_HOME",
    ".local/share": "$XDG_DATA_HOME",
    ".local/state": "$XDG_STATE_HOME",
    ".cache": "$XDG_CACHE_HOME",
}


class AgentHome:
    """A name is a path from HOME inside, or an absolute one. `folders` are the names of the agent's own."""

    def __init__(self, moved: Mapping[str, str], folders: Iterable[str] = ()) -> None:
        variables = {name: value for name, value in os.environ.items() if value}
        self._moved = {
            name: Path(where)
            for name, template in {**moved, **_XDG}.items()
            if os.path.isabs(where := Template(template).safe_substitute(variables))
        }
        self.folders = {self.locate(name): HOME / name for name in folders}  # on the host, and inside

    def locate(self, name: str) -> Path:
        for folder, where in self._moved.items():
            if f"{name}/".startswith(f"{folder}/"):
                return where / name[len(folder) + 1 :]
        return Path.home() / name

    def text(self, name: str) -> str:
        try:
            path = self.locate(name)
            return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        except OSError:
            return ""

    def variables(self, name: str) -> dict[str, str]:
        return documents.read_variables(text)[0] if (text := self.text(name)) else {}

    def relocate(self, text: str) -> str:
        """Point mentions of the agent's folders at their copies."""
        for outside, inside in self.folders.items():
            text = text.replace(f"{outside}/", f"{inside}/")
        return text
