"""Keeps an agent's deny and ask rules in force after redaction, by widening those that held a secret."""

import ast
import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

from containment.host.agents import documents
from containment.host.agents.redaction import WITHHELD

Redact = Callable[[str], str]

_VERDICTS = ("deny", "ask")
_WILDCARD_LISTS = (*_VERDICTS, "disallowedTools")  # Claude Code's
_PREFIX_LISTS = ("exclude", "excludeTools", "confirmationRequired")  # Gemini CLI's


def _with_wildcards(rule: str) -> str:
    """Put `*` for each secret. A final `:*` becomes `*`, or the other stars would be taken literally."""
    return re.sub(r":\*\)", "*)", rule.replace(WITHHELD, "*"))


def _before_secret(prefix: str) -> str:
    """The whole words of `prefix` before the secret, and before any quotation that contains it."""
    return re.split(r"[\"']", prefix.partition(WITHHELD)[0])[0].rpartition(" ")[0].strip()


def widened_in_list(name: str, rule: str) -> str:
    """Widen `rule`, a redacted item of the list `name`, if that is a list of restrictions."""
    if name in _WILDCARD_LISTS:
        return _with_wildcards(rule)
    if name in _PREFIX_LISTS and (call := re.fullmatch(r"(\w+)\((.*)\)", rule, re.DOTALL)):
        prefix = _before_secret(call[2])
        return f"{call[1]}({prefix})" if prefix else call[1]
    return rule


def with_redacted_keys(table: dict[str, Any], redact: Redact) -> dict[str, Any]:
    """Redact a table's keys, which in opencode are rules.

    The last match wins there, so a widened `ask` becomes a `deny`: it could undo an earlier one.
    """
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (pattern := redact(key)) != key and value in _VERDICTS:
            pattern, value = pattern.replace(WITHHELD, "*"), "deny"
        result.pop(pattern, None)
        result[pattern] = value
    return result


def is_permission_table(value: Any) -> bool:
    return isinstance(value, dict) and all(
        item in ("allow", *_VERDICTS) or is_permission_table(item) for item in value.values()
    )


def widened_in_file(name: str, text: str) -> str:
    """Widen the rules in `text`, the redacted content of the file `name`."""
    try:
        if name.endswith(".rules"):
            return _widened_prefix_rules(text)
        if is_policy(name):
            return _widened_policy(name, text)
    except (SyntaxError, ValueError, RecursionError):
        return text  # the agent says what is wrong with it
    if name.endswith(".md") and (head := re.match(r"(?s)---\r?\n.*?\n---", text)):
        return _widened_front_matter(head[0]) + text[head.end() :]
    return text


def is_policy(name: str) -> bool:
    return re.search(r"/policies/[^/]+\.toml$", name) is not None


def _widened_front_matter(head: str) -> str:
    rule = rf"""(?m)^(.*{WITHHELD}.*: *)["']?(deny|ask)["']?(?=\s*$)"""
    head = re.sub(rule, lambda found: found[1].replace(WITHHELD, "*") + "deny", head)
    return re.sub(r"(?m)^disallowedTools:.*(\n[ -].*)*", lambda rules: _with_wildcards(rules[0]), head)


def _widened_prefix_rules(text: str) -> str:
    """Widen Codex's Starlark rules. They have no wildcard, so a pattern is cut off at the secret."""
    tree = ast.parse(text)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and WITHHELD in ast.unparse(node)]
    is_changed = False
    for call in calls:
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        pattern = given.get("pattern") or next(iter(call.args), None)
        decision = ast.unparse(given["decision"]) if "decision" in given else "'allow'"
        if isinstance(pattern, ast.List) and decision != "'allow'" and WITHHELD in ast.unparse(pattern):
            first = next(at for at, word in enumerate(pattern.elts) if WITHHELD in ast.unparse(word))
            del pattern.elts[max(1, first) :]
            # Its examples are checked when it is loaded, and those that must not match may match now.
            call.keywords = [it for it in call.keywords if it.arg not in ("match", "not_match")]
            is_changed = True
    return ast.unparse(tree) + "\n" if is_changed else text


def _widened_policy(name: str, text: str) -> str:
    """Widen Gemini CLI's rules. Each becomes a `deny`, since a wider question could outrank a denial."""
    document = tomllib.loads(text)
    rules = document.get("rule")
    for rule in rules if isinstance(rules, list) else ():
        if not isinstance(rule, dict) or rule.get("decision") == "allow":
            continue
        for key in ("commandPrefix", "commandRegex", "argsPattern"):
            if WITHHELD not in json.dumps(rule.get(key), default=str):
                continue
            rule["decision"], value = "deny", rule.pop(key)
            if key != "commandPrefix":
                rule[key] = str(value).replace(WITHHELD, ".*")
                continue
            prefixes = map(str, value if isinstance(value, list) else [value])
            shorter = [_before_secret(prefix) if WITHHELD in prefix else prefix for prefix in prefixes]
            rule.setdefault("toolName", "run_shell_command")
            if all(shorter):
                rule[key] = shorter
    return documents.render(name, document).decode()
