"""Which of the host's paths may be shown to an agent, and which deserve a warning first."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from containment import places
from containment.errors import ContainmentError
from containment.host.system import is_system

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
_SECRET_NAME = re.compile(
    r"\.env(\.(?!example|sample|template).*)?|.*\.(pem|key|p12|kdbx)|id_(rsa|ed25519|ecdsa)"
)
_SEARCH_BUDGET = 0.05  # seconds of CPU, on the thread that also keeps the deadlines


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
    launcher = Path(sys.argv[0]).parent.resolve() / Path(sys.argv[0]).name  # itself, and not where it leads
    if overlap(path, launcher) or any(overlap(path, Path(place).resolve()) for place in code):
        raise ContainmentError(f"Writing to {path} could change containment's own code.", "Leave out :rw.")


def exposure_warnings(path: Path, writable: bool, *, checkout: Iterable[Path | None]) -> list[str]:
    known = (Path.home() / name for name in _SECRET_PLACES)
    warnings = [
        f"{place} holds secrets."
        for place in known
        if os.path.lexists(place) and overlap(path, place.resolve())
    ][:3]
    if any(overlap(path, folder) for folder in checkout if folder):
        warnings.append("This is your real checkout, with the secret files and the .git that were kept out.")
    if writable and _is_run_by_the_host(path):
        warnings.append("Your shell or your tools run what is written here.")
    return warnings + _search(path)


def _is_run_by_the_host(path: Path) -> bool:
    home = Path.home().resolve()
    is_setting = path.is_relative_to(home) and str(path.relative_to(home)).startswith(".")
    searched = [Path(folder).resolve() for folder in ("/etc", *filter(os.path.isabs, os.get_exec_path()))]
    return is_setting or is_system(path) or any(overlap(path, place) for place in searched)


def _search(path: Path) -> list[str]:
    """The first secret and the first socket at or below `path`, for as long as the budget lasts."""
    found: dict[str, str] = {}
    deadline, folders = time.thread_time() + _SEARCH_BUDGET, [str(path)]

    def look_at(place: str, is_plain: bool) -> None:
        if _SECRET_NAME.fullmatch(os.path.basename(place)):
            found.setdefault("secret", f"{place} looks like a secret.")
        if not is_plain and Path(place).is_socket():
            found.setdefault("socket", f"{place} is a socket: whatever listens on it may obey the agent.")

    with contextlib.suppress(OSError):
        look_at(str(path), False)
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.thread_time() > deadline:
                    return [*found.values(), "It is too large to search for secrets and sockets."]
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif not entry.is_symlink():
                    look_at(entry.path, entry.is_file())
    return list(found.values())
