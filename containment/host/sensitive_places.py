"""Lists the paths on this machine that hold the person's secrets, and those whose content the host runs."""

import contextlib
import glob
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from containment.host.system_folders import is_system
from containment.host.toolchains.programs import read_head

# Whole stores. Single files are known by their names, wherever they lie: see `workspace.secret_files`.
_SECRET_PLACES = """
    .ssh .gnupg .aws .azure .kube .docker .password-store
    .vault-token .terraform.d .m2/settings.xml .gradle/gradle.properties
    .config/gcloud .config/gh .config/git/credentials .config/op .config/sops .local/share/keyrings
    .claude .claude.json .codex .gemini .local/share/opencode .bash_history .zsh_history
    .mozilla .thunderbird .config/mozilla .config/google-chrome .config/chromium .config/BraveSoftware
    .config/microsoft-edge .config/vivaldi .config/opera .var/app snap
    Library/Keychains Library/Safari Library/Cookies
    /etc/shadow /etc/ssh /etc/ssl/private /run/secrets /run/user
""".split()  # noqa: SIM905
_SECRET_PLACES.append("Library/Application Support")
# A link of such a name in HOME makes a secret of what it leads to, whatever that is called.
_SECRET_LINKS = (".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".cargo/credentials.toml")
_SECRET_VARIABLES = """
    KUBECONFIG GNUPGHOME NETRC PGPASSFILE PASSWORD_STORE_DIR DOCKER_CONFIG GH_CONFIG_DIR CLOUDSDK_CONFIG
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS CLAUDE_CONFIG_DIR CODEX_HOME HISTFILE
""".split()  # noqa: SIM905
_MOVED_BY = {".config": "XDG_CONFIG_HOME", ".local/share": "XDG_DATA_HOME"}

SHELL_FILES = frozenset(
    """
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshenv .zprofile .zshrc .zlogin
    .kshrc .cshrc .tcshrc .xprofile .xinitrc .xsession config.fish
    """.split()  # noqa: SIM905
)
_STARTED_FROM = """
    /etc /boot /var/spool/cron /run/systemd /run/user /Library /Applications
    bin Applications Library
""".split()  # noqa: SIM905
_CODE_VARIABLES = """
    PATH LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH PYTHONSTARTUP NODE_PATH PERL5LIB RUBYLIB GEM_HOME CLASSPATH
    BASH_ENV ENV ZDOTDIR XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_DATA_HOME XDG_DATA_DIRS VIRTUAL_ENV CONDA_PREFIX
    CARGO_HOME RUSTUP_HOME NVM_DIR PYENV_ROOT GRADLE_USER_HOME CLAUDE_CONFIG_DIR CODEX_HOME OPENCODE_CONFIG
    GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_TEMPLATE_DIR GIT_EXEC_PATH KUBECONFIG DOCKER_CONFIG
""".split()  # noqa: SIM905
# Where people keep links into a folder of dotfiles.
_LINKED_SETTINGS = (".*", ".config/*", ".config/*/*", ".config/systemd/user/*", ".claude/*", ".ssh/config")
_SOURCED = re.compile(r"""(?m)(?:^|[;&|]|\bthen|\bdo)[ \t]*(?:source|\.)[ \t]+["']?([~$/][^\s"';&|]*)""")
_GIT_PLACES = ("core.hookspath", "core.fsmonitor", "init.templatedir", "include.path")
_GIT_TIMEOUT = 1  # seconds; a settings file may be a pipe


def secret_places() -> list[Path]:
    """The known stores of secrets that exist on this machine."""
    places = [place for name in _SECRET_PLACES for place in _spellings(name)]
    places += (Path.home() / name for name in _SECRET_LINKS if os.path.islink(Path.home() / name))
    places += (place for name in _SECRET_VARIABLES for place in _named_by(name))
    return [place for place in dict.fromkeys(places) if os.path.exists(place)]


def is_setting(path: Path) -> bool:
    """Whether a path is the system's, or lies under a name in HOME that starts with a dot."""
    home = Path.home().resolve()
    return is_system(path) or (path.is_relative_to(home) and str(path.relative_to(home))[0] == ".")


def executed_places(near: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """The paths whose content the host runs, each with the reason. git's settings are read at `near`."""
    home = Path.home()
    for name in _STARTED_FROM:
        yield home / name, f"programs are started from {home / name}"
    for name in _CODE_VARIABLES:
        yield from ((place, f"{name} names {place}") for place in _named_by(name))
    for pattern in _LINKED_SETTINGS:
        for link in filter(os.path.islink, glob.iglob(f"{glob.escape(str(home))}/{pattern}")):
            yield Path(link), f"{link} leads here"
    for file in (home / name for name in (*sorted(SHELL_FILES), ".config/fish/config.fish")):
        for word in _SOURCED.findall(os.fsdecode(read_head(file, 1 << 16))):
            if os.path.isabs(sourced := os.path.expanduser(os.path.expandvars(word))) and "\0" not in sourced:
                yield Path(sourced), f"{file} reads {sourced}"
    for path in near:
        yield from _named_by_git(path)


def _spellings(name: str) -> Iterator[Path]:
    yield Path.home() / name
    for usual, variable in _MOVED_BY.items():
        if name.startswith(f"{usual}/"):
            yield from (folder / name.removeprefix(f"{usual}/") for folder in _named_by(variable))


def _named_by(variable: str) -> list[Path]:
    return [Path(word) for word in os.environ.get(variable, "").split(os.pathsep) if os.path.isabs(word)]


def _named_by_git(path: Path) -> Iterator[tuple[Path, str]]:
    """The settings files that git reads at `path`, and the hooks that they name. `config` runs nothing."""
    top = next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), Path("/"))
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(
            ["git", "-C", top, "-c", "safe.bareRepository=explicit", "config", "-lz", "--show-origin"],
            cwd="/",  # PATH may name the current folder
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT,
        ).stdout
        words = os.fsdecode(listing).split("\0")
        for origin, setting in zip(words[::2], words[1::2], strict=False):
            key, _, value = setting.partition("\n")
            file = top / origin.removeprefix("file:")
            if origin.startswith("file:"):
                yield file, f"git takes its settings from {file}"
            if value and (key in _GIT_PLACES or (key.startswith("includeif.") and key.endswith(".path"))):
                start = file.parent if key.startswith("include") else top
                yield start / os.path.expanduser(value), f"git's {key} names {value}"
