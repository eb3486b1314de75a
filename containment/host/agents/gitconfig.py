"""The person's git identity and habits, without any setting that needs a program or a secret of the host."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from containment.policy.credentials import Credential

_HARMLESS = (
    r"^(user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.(default|autosetupremote)"
    r"|merge\.conflictstyle|diff\.algorithm|rebase\.auto(squash|stash))$"
)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def gitconfig(root: Path, credentials: Sequence[Credential]) -> bytes:
    """Git is asked in the checkout, so that an identity for just this repository is the one found."""
    command = ["git", "-C", str(root), "config", "--null", "--get-regexp", _HARMLESS]
    listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    lines = []
    for entry in filter(None, listing.decode(errors="replace").split("\0")):
        name, has_value, value = entry.partition("\n")
        section, key = name.split(".")
        lines += [f"[{section}]", f"\t{key} = {_quoted(value) if has_value else 'true'}"]
    for credential in credentials:
        if credential.needs_grant and "authorization" in credential.headers:
            helper = f"!printf 'username=x-access-token\\npassword={credential.placeholder}\\n' #"
            for host in credential.hosts:
                url = f"https://{str(host).removesuffix(':443')}"
                lines += [f"[credential {_quoted(url)}]", f"\thelper = {_quoted(helper)}"]
    return "".join(f"{line}\n" for line in lines).encode()
