"""Reports the variables that direnv set and that stay out. It reads DIRENV_DIFF, and runs no `.envrc`."""

import base64
import json
import os
import re
import zlib

from containment.host.agents.documents import as_table
from containment.host.provisions import Provisions
from containment.host.toolchains.settings_filter import looks_secret
from containment.policy.left_out import LeftOut
from containment.policy.policy import Policy

_MAX_RECORD_SIZE = 8 << 20
# A sandbox sets or passes these itself, and the host's values would break it.
_OWN = (
    r"DIRENV_\w+|PATH|HOME|PWD|OLDPWD|USER|LOGNAME|SHELL|SHLVL|TERM|TMPDIR|XDG_\w+_(HOME|DIR)|_"
    r"|LANG|LC_ALL|LC_CTYPE|TZ|COLORTERM|NO_COLOR|EDITOR|VISUAL|GIT_EDITOR|(?i:(https?|all|no)_proxy)"
    r"|(NIX_)?SSL_CERT_FILE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO|(CURL|REQUESTS|AWS)_CA_BUNDLE|DENO_CERT"
)


def _record() -> tuple[dict[str, object], dict[str, object]]:
    """The variables before direnv changed them, and after."""
    packed = base64.urlsafe_b64decode(os.environ["DIRENV_DIFF"] + "==")
    record = as_table(json.loads(zlib.decompressobj().decompress(packed, _MAX_RECORD_SIZE)))
    return as_table(record.get("p")), as_table(record.get("n"))


def report_direnv_variables(found: list[Provisions], policy: Policy, handled: set[str]) -> list[LeftOut]:
    """Report direnv's variables, less those that `policy` or `found` sets, or a tool's module `handled`."""
    if not os.environ.get("DIRENV_DIFF"):
        return []
    try:
        before, after = _record()
    except (ValueError, zlib.error, RecursionError):
        advice = "Run `direnv reload`, or pass each with --env NAME."
        return [LeftOut("direnv's variables", "Its record in DIRENV_DIFF cannot be read.", advice=advice)]
    known = {*policy.environment, *handled, *(name for each in found for name in each.environment)}
    known |= {name for each in found for credential in each.credentials for name in credential.variables}
    absent = sorted(after.keys() & os.environ.keys() - known)
    names = [it for it in absent if re.fullmatch(r"[A-Za-z_]\w*", it, re.A) and not re.fullmatch(_OWN, it)]
    secrets = [name for name in names if _is_secret(name, os.environ[name])]
    left_out = []
    if plain := tuple(name for name in names if name not in secrets):
        reason = "No variable of yours goes in unasked."
        left_out.append(LeftOut(f"direnv's {', '.join(plain)}", reason, "env", plain))
    if secrets:
        advice = "Broker one under [credentials.NAME], or hand in its real value with --env NAME."
        left_out.append(LeftOut(f"direnv's {', '.join(secrets)}", "They look like secrets.", advice=advice))
    old_path, new_path = (str(it.get("PATH", "")).split(os.pathsep) for it in (before, after))
    usual = {*old_path, *(folder for each in found for folder in each.path)}
    added = [folder for folder in new_path if folder not in usual and os.path.isdir(folder)]
    if added and not policy.image:
        reason = "Only folders of the system, the project, your home and /opt stay on PATH."
        advice = "Link their programs into ~/.local/bin."
        left_out.append(LeftOut(f"direnv's {', '.join(added)} on PATH", reason, advice=advice))
    return left_out


def _is_secret(name: str, value: str) -> bool:
    """Whether a variable looks secret. The hash in a path of Nix's store is random, but public."""
    return looks_secret(name, re.sub(r"/nix/store/[a-z0-9]{32}-", "/", value))
