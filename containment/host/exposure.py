"""Which of the host's paths may be shown to an agent, and which deserve a warning first."""

import fnmatch
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from containment import places
from containment.errors import ContainmentError

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_SECRET_PLACES = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .password-store
    .vault-token .terraform.d .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
    .config/gcloud .config/gh .config/git/credentials .config/op .config/sops .local/share/keyrings
    .claude .claude.json .codex .gemini .local/share/opencode .bash_history .zsh_history
    .mozilla .thunderbird .config/mozilla .config/google-chrome .config/chromium .config/BraveSoftware
    .config/microsoft-edge .config/vivaldi .config/opera .var/app snap
    Library/Keychains Library/Safari Library/Cookies
    /etc/shadow /etc/ssh /etc/ssl/private /run/secrets /run/user
""".split()  # noqa: SIM905
_SECRET_PLACES.append("Library/Application Support")
_SECRET_NAMES = (".env", ".env.*", "*.pem", "*.key", "*.p12", "*.kdbx", "id_rsa", "id_ed25519", "id_ecdsa")
_MOST_ENTRIES_SEARCHED = 5000


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def check_exposure(
    path: Path, writable: bool, *, checkout: Iterable[Path | None], private: Iterable[Path]
) -> None:
    """Refuse what would hand over the controls. `path` has no symlink in it."""
    for folder in private:
        if overlap(path, folder.resolve()):
            raise ContainmentError(
                f"{path} overlaps containment's own files in {folder}.", "Choose a folder beside them."
            )
    if any(path.is_relative_to(folder) for folder in _KERNEL_FOLDERS):
        raise ContainmentError(f"{path} belongs to the kernel.", "Choose an ordinary file or folder.")
    if not writable:
        return
    if any(overlap(path, folder.resolve()) for folder in checkout if folder):
        raise ContainmentError(
            f"Writing to {path} would change your checkout without a review.",
            "Leave out :rw, or merge instead.",
        )
    code = (str(places.PACKAGE), sys.prefix, sys.base_prefix, *filter(None, sys.path), sys.argv[0])
    if any(overlap(path, Path(place).resolve()) for place in code):
        raise ContainmentError(f"Writing to {path} could change containment's own code.", "Leave out :rw.")


def exposure_warnings(path: Path) -> list[str]:
    known = (Path.home() / name for name in _SECRET_PLACES)
    warnings = [
        f"{place} holds secrets."
        for place in known
        if os.path.lexists(place) and overlap(path, place.resolve())
    ][:3]
    if any(fnmatch.fnmatch(path.name, pattern) for pattern in _SECRET_NAMES):
        warnings.append(f"{path.name} looks like a secret.")
    if socket := _first_socket(path):
        warnings.append(f"{socket} is a socket: whatever listens on it may obey the agent.")
    return warnings


def _first_socket(path: Path) -> str | None:
    pending, seen = [str(path)], 0
    while pending and seen < _MOST_ENTRIES_SEARCHED:
        place, seen = pending.pop(0), seen + 1
        try:
            mode = os.lstat(place).st_mode
            if stat.S_ISSOCK(mode):
                return place
            if stat.S_ISDIR(mode):
                pending += [entry.path for entry in os.scandir(place) if not entry.is_file()]
        except OSError:
            continue
    return None
