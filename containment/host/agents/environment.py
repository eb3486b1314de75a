"""Passes in the environment variables that configure an agent, and reports those that stay out."""

import json
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial

from containment.host.agents import permission_rules
from containment.host.agents.keyring import Keyring
from containment.host.agents.redaction import is_secret_name, may_hold_secret, redact
from containment.host.agents.settings import with_home
from containment.policy.left_out import LeftOut
from containment.policy.policy import Policy
from containment.policy.profiles import Profile

_REFERENCE = re.compile(r"\{env:(\w+)\}|\$\{?([A-Z_][A-Z0-9_]*)")
_ALWAYS_SET = re.compile(r"(?i)HOME|USER|LOGNAME|SHELL|PWD|PATH|TERM|LANG|LC_.*|TZ|TMPDIR|XDG_.*|.*_PROXY")


def provide_environment(
    profile: Profile, policy: Policy, keyring: Keyring, in_files: Iterable[str], settings: Iterable[str]
) -> None:
    """Add the agent's variables. `in_files` names those that its settings set; `settings` is their text."""
    provisions, settled = keyring.provisions, {*in_files, *policy.environment}
    settled |= {word for entry in provisions.left_out for word in (entry.what, *entry.values)}
    referred_to = {braced or bare for text in settings for braced, bare in _REFERENCE.findall(text)}
    provisions.environment |= {name: with_home(value) for name, value in profile.environment.items()}
    for name, value in keyring.variables.items():
        if name in provisions.environment or _matches(name, profile.private_variables):
            continue
        is_secret = partial(_is_secret, name, value, keyring)
        is_wanted = _matches(name, (*profile.pass_variables, *profile.path_variables))
        if is_wanted and not is_secret():
            provisions.environment[name] = value
            continue
        if is_wanted and (rules := _rules_in(value, keyring)):
            provisions.environment[name] = rules
        if name in settled or not value:
            continue
        if is_wanted:
            reason = "It holds what looks like a secret."
        elif name in referred_to and not _ALWAYS_SET.fullmatch(name):
            reason = "The agent's settings refer to it" + (", and it looks secret." if is_secret() else ".")
        elif _matches(name, profile.own_variables) or name not in os.environ:
            reason = "It is meant for the agent, whose profile does not know it."
        else:
            continue
        if name in os.environ:
            provisions.left_out.append(LeftOut(name, reason, "env", (name,)))
        else:
            provisions.left_out.append(LeftOut(name, reason, advice=f"Export it, and add --env {name}."))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_secret(name: str, value: str, keyring: Keyring) -> bool:
    return is_secret_name(name) or may_hold_secret(value) or redact(value, keyring.secrets) != value


def _rules_in(value: str, keyring: Keyring) -> str:
    """The redacted table of permissions that `value` holds as JSON, if any. Dropping it would lift limits."""
    clean = partial(redact, known=keyring.secrets)
    try:
        rules = json.loads(value, object_hook=lambda table: permission_rules.with_redacted_keys(table, clean))
    except (ValueError, RecursionError):
        return ""
    return json.dumps(rules) if permission_rules.is_permission_table(rules) else ""
