"""Writes the sandbox's .gitconfig: the person's identity and preferences, less what needs the host."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from containment.host.agents.redaction import may_hold_secret
from containment.host.provisions import Provisions
from containment.host.toolchains.programs import read_head
from containment.policy.credentials import Credential
from containment.policy.left_out import LeftOut
from containment.policy.secrets import scan, scan_text

_HARMLESS = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|(alias|color|pretty)\..+"
    r"|(advice|am|apply|blame|checkout|column|diff|fetch|grep|i18n|log|merge|pull|push|rebase|rerere|stash"
    r"|status|versionsort)\.(?!external|(gui)?tool|gpgsign|\w+signatures?|pushoption)[\w-]+"
    r"|diff\..+\.(xfuncname|wordregex)|branch\.(sort|autosetup\w+)|tag\.sort|format\.pretty|help\.autocorrect"
    r"|commit\.(verbose|cleanup|status)|core\.(abbrev|quotepath|whitespace|commentchar|safecrlf)"
)
# These have done their work outside, or the session's git directory has them.
_ALREADY_HANDLED = re.compile(
    r"(include|includeif|safe|gc|maintenance|filter\.lfs)\..+"
    r"|core\.(excludesfile|attributesfile|hookspath|autocrlf|eol)"
)
_OF_REPOSITORY = re.compile(r"(core|extensions|remote|branch|submodule|lfs|index)\..+")
_MAX_ATTRIBUTES_SIZE = 1 << 20


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def provide_git(root: Path, credentials: Sequence[Credential]) -> Provisions:
    """Provide git's settings, as read in the checkout, so that includes and the repository's own count."""
    provisions, lines, dropped = Provisions(), [], []
    attributes = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/attributes")
    for scope, name, value in _settings(root):
        section, *middle, key = name.split(".")
        # The subsection may be a URL with a login in it.
        shown = f"{section}.*.{key}" if middle else name
        if name == "core.attributesfile" and scope in ("system", "global"):
            attributes = Path(os.path.expanduser(value))
        elif _HARMLESS.fullmatch(name) and not (key.endswith("file") and value.startswith(("/", "~"))):
            if may_hold_secret(value) if name.startswith("alias.") else scan_text(value):
                advice = "Have it take the secret from a variable."
                provisions.left_out.append(LeftOut(f"git's {shown}", "It may hold a secret.", advice=advice))
            else:
                header = f"{section} {_quoted('.'.join(middle))}" if middle else section
                lines += [f"[{header}]", f"\t{key} = {_quoted(value)}"]
        elif not _ALREADY_HANDLED.fullmatch(name) and scope != "system":
            dropped += [shown] if scope == "global" or not _OF_REPOSITORY.fullmatch(name) else []
    if dropped:
        what = f"git's {', '.join(dict.fromkeys(dropped))}"
        reason = "These settings may need a program, a key or a login of this machine."
        advice = "Set one inside with `git config`. A merge commits with all of your settings."
        provisions.left_out.append(LeftOut(what, reason, advice=advice))
    _provide_attributes(provisions, attributes)
    lines += _logins(credentials)
    provisions.first_home_files[".gitconfig"] = os.fsencode("".join(f"{line}\n" for line in lines))
    return provisions


def _settings(root: Path) -> Iterator[tuple[str, str, str]]:
    """Each setting's scope, name and value, in the order in which git reads them."""
    command = ["git", "-C", str(root), "-c", "safe.bareRepository=explicit", "config", "-lz", "--show-scope"]
    listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    fields = os.fsdecode(listing).split("\0")
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        name, has_value, value = entry.partition("\n")
        if "." in name:
            yield scope, name, value if has_value else "true"


def _provide_attributes(provisions: Provisions, file: Path) -> None:
    """Copy the global attributes file. A relative path would be the project's, and is not followed."""
    if file.is_absolute() and os.path.isfile(file) and os.access(file, os.R_OK):
        content = read_head(file, _MAX_ATTRIBUTES_SIZE + 1)
        if len(content) > _MAX_ATTRIBUTES_SIZE or scan(content):
            reason = f"It is larger than {_MAX_ATTRIBUTES_SIZE >> 20} MiB, or holds what looks like a secret."
            provisions.left_out.append(LeftOut(str(file), reason, advice="Keep only git attributes in it."))
        else:
            provisions.home_files[".config/git/attributes"] = content


def _logins(credentials: Sequence[Credential]) -> list[str]:
    lines = []
    for credential in credentials:
        if credential.needs_grant and "authorization" in credential.headers:
            helper = f"!printf 'username=x-access-token\\npassword={credential.placeholder}\\n' #"
            for host in credential.hosts:
                url = f"https://{str(host).removesuffix(':443')}"
                lines += [f"[credential {_quoted(url)}]", f"\thelper = {_quoted(helper)}"]
    return lines
