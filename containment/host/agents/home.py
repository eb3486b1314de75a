"""Maps the paths in the sandbox's HOME to where an agent keeps those files on the host."""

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
    """Locates an agent's files on the host, where variables such as XDG_CONFIG_HOME may have moved them.

    A name is a path relative to HOME inside, or an absolute one. `folders` names the agent's own folders.
    """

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
        """Rewrite the host paths of the agent's folders in `text` to their paths inside."""
        for outside, inside in self.folders.items():
            text = text.replace(f"{outside}/", f"{inside}/")
        return text
