"""The folder layouts of version managers and standalone installs: which parts are the tool itself."""

import os
from pathlib import Path
from typing import NamedTuple


class VersionManager(NamedTuple):
    variable: str  # names the root, here and inside
    roots: str  # where it is when the variable is not set
    parts: str  # what of the root is program; a part that ends in /* holds one install in each entry

    def root(self) -> str:
        """Its root folder: what its variable names, or else the usual one. It must have only one."""
        return os.environ.get(self.variable) or expand(self.roots)

    def root_of(self, path: Path) -> Path | None:
        roots = [os.environ.get(self.variable, ""), *map(expand, self.roots.split())]
        for root in (Path(os.path.realpath(root)) for root in roots if os.path.isabs(root)):
            if path.is_relative_to(root) and not Path.home().resolve().is_relative_to(root):
                return root
        return None


# rustup stops if it cannot make one of its folders, even those that it then leaves alone.
RUSTUP = VersionManager("RUSTUP_HOME", "~/.rustup", "toolchains settings.toml update-hashes downloads tmp")
MISE = VersionManager("MISE_DATA_DIR", "$DATA/mise", "shims plugins installs/*/*")
ASDF = VersionManager("ASDF_DATA_DIR", "~/.asdf", "bin lib libexec shims plugins version.txt installs/*/*")
SDKMAN = VersionManager("SDKMAN_DIR", "~/.sdkman", "candidates/*/*")
MANAGERS = (
    RUSTUP,
    MISE,
    ASDF,
    VersionManager("PYENV_ROOT", "~/.pyenv", "bin libexec shims plugins pyenv.d version versions/*"),
    VersionManager("RBENV_ROOT", "~/.rbenv", "bin libexec shims plugins rbenv.d version versions/*"),
    VersionManager("NODENV_ROOT", "~/.nodenv", "bin libexec shims plugins nodenv.d version versions/*"),
    VersionManager(
        "VOLTA_HOME", "~/.volta", "bin layout.v? tmp tools/user tools/shared tools/inventory tools/image/*/*"
    ),
    VersionManager("PNPM_HOME", "$DATA/pnpm ~/Library/pnpm", "global .tools store/v*/links nodejs/*"),
    SDKMAN,
    VersionManager(
        "HOMEBREW_PREFIX",
        "/home/linuxbrew/.linuxbrew ~/.linuxbrew /opt/homebrew",
        "bin sbin lib libexec include share opt Cellar",
    ),
)

# An install that stands alone is known by a file in it. nvm, fnm, uv, pipx and conda all make these.
PREFIXES = {
    "pyvenv.cfg": "bin lib lib64 include share pyvenv.cfg",
    "lib/python3*/os.py": "bin lib lib64 libexec include share ssl",
    "lib/node_modules": "bin lib include share",
    "pkg/tool": "bin lib pkg src go.env VERSION",
    "lib/modules": "bin lib conf include jmods release",
}
OPT_PARTS = "bin lib lib64 libexec share"

# Within an install: where settings are kept, and the loose files that are known to be harmless.
PRIVATE_FOLDERS = frozenset({"etc", "var", "conda-meta", "envs", "pkgs"})
HARMLESS_FILES = (
    r"(?i)(readme|licen[cs]e|copying|changelog|notice)([.-].*)?|(de)?activate(_this)?(\..*)?"
    r"|pyvenv\.cfg|go\.env|version|release|__pycache__|pydoc\.bat|python[\d.]*-gdb\.py"
)


def expand(place: str) -> str:
    """Expand a leading ~, or $DATA, $CACHE or $CONFIG, which stand for the XDG folders."""
    first, slash, rest = place.partition("/")
    if default := {"$DATA": "~/.local/share", "$CACHE": "~/.cache", "$CONFIG": "~/.config"}.get(first):
        first = os.environ.get(f"XDG_{first[1:]}_HOME") or default
    return os.path.expanduser(first) + slash + rest
